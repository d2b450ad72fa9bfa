package queue

import (
	"cmp"
	"math"

	"github.com/google/btree"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
)

// retries orders the messages that wait for a retry in their own rows. Most wait in the [Schedule] instead.
type retries struct {
	byDue *btree.BTreeG[*dueRetry]
	timer store.Task
}

type dueRetry struct{ due, key int64 }

func (r *retries) len() int64 {
	if r == nil {
		return 0
	}
	return int64(r.byDue.Len())
}

// retryLater keeps a message from the consumers until its retry is due. It moves to the schedule if there
// is room, and otherwise waits where it is.
func (l *lane) retryLater(tx *store.Tx, it item) {
	q := l.queue
	due := tx.Now() + q.options.retryDelay(it.Value.deliveries)
	if !tx.BatchOverfull() {
		r := l.readTaken(tx, it)
		if r.Message != nil {
			due = min(due-1, max(q.deadline(&r), tx.Now())) + 1 // it need not wait any longer only to expire
		}
		if r.Message == nil || q.host.Delay(tx, &r, due) {
			l.forget(tx, it)
			return
		}
	}
	it.Value.waiting, it.Value.time = forRetry, tx.Wall()
	l.addRetrying(it, due)
	l.changeRun(tx, it.Key, runChanged)
	tx.NoLaterThan(&q.retries.timer, due)
}

func (l *lane) addRetrying(it item, due int64) {
	q := l.queue
	if q.retries == nil {
		q.retries = &retries{byDue: btree.NewG(32, func(a, b *dueRetry) bool {
			return cmp.Or(cmp.Compare(a.due, b.due), cmp.Compare(a.key, b.key)) < 0
		})}
		q.retries.timer.Do = q.releaseRetries
	}
	l.retrying.Put(it.Key, it.Value, it.Number)
	q.retries.byDue.ReplaceOrInsert(&dueRetry{due, l.key(it.Key)})
}

// takeRetry removes the retry that is due first, if that is no later than a steady time.
func (q *Queue) takeRetry(dueBy int64) (*lane, item) {
	if q.retries == nil {
		return nil, item{}
	}
	first, found := q.retries.byDue.Min()
	if !found || first.due > dueBy {
		return nil, item{}
	}
	q.retries.byDue.DeleteMin()
	l := q.laneOf(first.key)
	it, _ := l.retrying.Take(format.Position(first.key))
	return l, it
}

func (q *Queue) releaseRetries(tx *store.Tx) {
	for !tx.BatchFull() {
		l, it := q.takeRetry(tx.Now())
		if l == nil {
			break
		}
		it.Value.waiting = notWaiting
		l.putBack(tx, it, runOutdated)
		tx.Charge(1, 0)
	}
	if next, found := q.retries.byDue.Min(); found {
		tx.At(&q.retries.timer, next.due)
	}
}

// purgeRetry drops one of them, and reports whether there was any.
func (q *Queue) purgeRetry(tx *store.Tx) bool {
	l, it := q.takeRetry(math.MaxInt64)
	if l != nil {
		l.forget(tx, it)
	}
	return l != nil
}
