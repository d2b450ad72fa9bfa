package queue

import (
	"cmp"
	"math"

	"github.com/google/btree"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
)

// retries orders by due time the retries that wait in place, in the queue's own rows. Most retries wait in the
// [Schedule] instead.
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

// retryLater keeps a message from the consumers until its retry is due. The message moves to the schedule if there is
// room, and otherwise waits in place. There the file does not have its due time, so after a restart the queue's own
// retry delay applies.
func (l *lane) retryLater(tx *store.Tx, it item, due int64) {
	q := l.queue
	if !tx.BatchOverfull() {
		r := l.readTracked(tx, it)
		if r.Message != nil {
			due = min(due-1, max(q.deadline(&r), tx.Now())) + 1 // a message that expires first is due just after its deadline
			r.Message = it.Value.withError(r.Message)
		}
		if r.Message == nil || q.host.Delay(tx, &r, due) {
			l.removeTracked(tx, it)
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

// takeRetry removes and returns the earliest retry, if it is due at or before the steady time dueBy. Otherwise the lane
// is nil.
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

// takeRetryAt removes and returns the retry at a position of the lane.
func (l *lane) takeRetryAt(position int64) item {
	all := l.queue.retries.byDue
	all.Delete(l.findRetry(position))
	it, _ := l.retrying.Take(position)
	return it
}

func (l *lane) findRetry(position int64) (found *dueRetry) {
	l.queue.retries.byDue.Ascend(func(r *dueRetry) bool {
		found = r
		return r.key != l.key(position)
	})
	return found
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

// purgeRetry drops one retry that waits in place, and reports whether there was one.
func (q *Queue) purgeRetry(tx *store.Tx) bool {
	l, it := q.takeRetry(math.MaxInt64)
	if l != nil {
		l.removeTracked(tx, it)
	}
	return l != nil
}
