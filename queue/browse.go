package queue

import (
	"math"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
)

// Place returns where a browsed or delivered record stands in its queue. Places rise in the order
// of delivery, from 0, and a message keeps its place for as long as it is in the queue.
func (q *Queue) Place(r *store.MessageRow) int64 {
	return format.Key(format.LaneRank(int64(q.options.topPriority()), int64(q.priorityOf(r.Message))), format.Position(r.RowID))
}

// Era returns the era in which a delivered record joined the queue, if that was noted.
func (q *Queue) Era(tx *store.Tx, r *store.MessageRow) string {
	return q.laneOf(r.RowID).eras.Of(tx, r.RowID)
}

// Browse returns ready messages from a place on, in order, and changes nothing. It stops at limit
// or after a page's worth of reading; next is the place to go on from, or -1 at the end.
func (q *Queue) Browse(tx *store.Tx, from int64, limit int) (found []store.MessageRow, next int64) {
	for _, l := range q.lanes {
		rank := format.LaneRank(int64(q.options.topPriority()), int64(l.priority))
		if rank < format.Owner(from) || l.isEmpty() {
			continue
		}
		position := int64(0)
		if rank == format.Owner(from) {
			position = format.Position(from)
		}
		if found, position = l.browse(tx, position, limit); position >= 0 {
			return found, format.Key(rank, position)
		}
	}
	return nil, -1
}

// browse returns -1 as next only with no records, when nothing is left from this position on.
func (l *lane) browse(tx *store.Tx, from int64, limit int) (found []store.MessageRow, next int64) {
	next = -1
	bytes := 0
	for it := range l.returned.Between(from, l.head) {
		if r := l.readTaken(tx, it); r.Message != nil {
			r.Deliveries = it.Value.shownDeliveries()
			found, bytes = append(found, r), bytes+r.Size
		}
		if next = it.Key + 1; len(found) == limit || bytes >= store.PageBytes {
			break
		}
	}
	if from = max(from, l.head); next >= 0 || from >= l.tail {
		return found, next
	}
	for _, r := range l.read(tx, from, l.tail-1, limit) {
		if next = format.Position(r.RowID) + 1; r.Message != nil && !l.isStale(&r) {
			s := l.statusOf(&r)
			r.Deliveries = s.shownDeliveries()
			found = append(found, r)
		}
	}
	return found, next
}

// JoinedAfterNow returns a function that reports whether a record joined the queue after this call.
func (q *Queue) JoinedAfterNow() func(*store.MessageRow) bool {
	tails := map[int64]int64{}
	for _, l := range q.lanes {
		tails[l.owner] = l.tail
	}
	return func(r *store.MessageRow) bool { return format.Position(r.RowID) >= tails[format.Owner(r.RowID)] }
}

// Remove takes a record that Browse returned in this batch out of the queue.
func (q *Queue) Remove(tx *store.Tx, r *store.MessageRow) {
	l, position := q.findLane(q.priorityOf(r.Message)), format.Position(r.RowID)
	if position < l.head {
		l.forget(tx, l.takeReturned(tx, position))
	} else {
		// At once, since a read from head on must not find the row.
		tx.Delete(store.Messages, r.RowID, r.RowID)
		l.count(r, -1)
		l.cache.Clear(tx)
		l.saveAtCommit(tx)
	}
	q.nextDeadline = math.MinInt64
	q.Wake(tx)
}

// NextPriority returns the place where the priority after a record's own begins.
func (q *Queue) NextPriority(r *store.MessageRow) int64 {
	return format.Key(format.Owner(q.Place(r))+1, 0)
}
