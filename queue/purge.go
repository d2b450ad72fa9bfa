package queue

import (
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/packed"
)

// Purge drops the messages that are ready, the dead letters that wait, and the retries that wait in the
// queue's own rows. It returns how many it dropped. Those that were delivered before go one by one; if the batch
// has no room for them all, it must be called again in the next.
func (q *Queue) Purge(tx *store.Tx) (purged int64, done bool) {
	for q.purgeTaken(tx) {
		purged++
		if tx.BatchOverfull() {
			return purged, false
		}
	}
	for _, l := range q.lanes {
		if l.waiting.Count > 0 {
			purged += l.waiting.Count
			l.dropWaiting(tx)
		}
	}
	q.Wake(tx)
	return purged, true
}

// purgeTaken drops one such message below a lane's head, and reports whether there was any.
func (q *Queue) purgeTaken(tx *store.Tx) bool {
	for _, l := range q.lanes {
		if it, found := l.returned.Next(0); found {
			l.forget(tx, l.takeReturned(tx, it.Key))
			return true
		}
		for _, letters := range [...]*packed.Map[status]{&l.letters, &l.stranded} {
			if it, found := letters.Next(0); found {
				l.takeLetter(letters, it)
				l.forget(tx, it)
				return true
			}
		}
	}
	return q.purgeRetry(tx)
}

// Stop ends all that the queue does by itself, before it is deleted. The caller has removed the consumers;
// settling what they still hold does nothing.
func (q *Queue) Stop(tx *store.Tx) {
	q.deleted = true
	tx.Cancel(&q.work)
	tx.Cancel(&q.idle)
	if q.letters != nil {
		tx.Cancel(&q.letters.send)
		tx.Cancel(&q.letters.reroute)
	}
	if q.retries != nil {
		tx.Cancel(&q.retries.timer)
	}
	q.offerPlace(tx)
}

// Delete drops every message of a queue that is stopped.
func (q *Queue) Delete(tx *store.Tx) {
	for _, l := range q.lanes {
		l.delete(tx)
	}
}
