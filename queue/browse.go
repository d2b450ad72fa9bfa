package queue

import (
	"math"
	"slices"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
)

// Place returns a number that orders a browsed or delivered message within its whole queue. It combines the message's
// priority and its position in the lane. Places start at 0 and rise in the order of delivery. A message keeps its place
// for as long as it is in the queue.
func (q *Queue) Place(r *store.MessageRow) int64 {
	return format.Key(format.LaneRank(int64(q.options.topPriority()), int64(q.laneOf(r.RowID).priority)), format.Position(r.RowID))
}

// Era returns the era in which a delivered message joined the queue. Eras are noted only while the queue is Forwarded.
func (q *Queue) Era(tx *store.Tx, r *store.MessageRow) string {
	return q.laneOf(r.RowID).eras.Of(tx, r.RowID)
}

// HasEra reports whether messages have joined the queue in an era while it was Forwarded.
func (q *Queue) HasEra(tx *store.Tx, era string) bool {
	return slices.ContainsFunc(q.lanes, func(l *lane) bool { return tx.HasEra(l.owner, era) })
}

// StartPulling sets Forwarded for a broker that pulls the queue. The messages that have never been delivered get the
// present era, since none was noted when they were published, and a copy of this file may have others in their places.
func (q *Queue) StartPulling(tx *store.Tx) {
	if q.Forwarded {
		return
	}
	q.Forwarded = true
	for _, l := range q.lanes {
		l.eras.Enter(tx, l.key(min(max(l.head, l.doubtBelow), l.tail)))
	}
}

// Browse returns ready messages in order, starting at the place from, and changes nothing. It stops after limit
// messages or one page of reading. next is the place to continue from, or -1 at the end.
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
		found, position = l.browse(tx, position, limit)
		if position >= 0 {
			return found, format.Key(rank, position)
		}
	}
	return nil, -1
}

// browse is Browse for one lane, with positions instead of places. If the lane has nothing at or after from, browse
// returns no messages and next is -1.
func (l *lane) browse(tx *store.Tx, from int64, limit int) (found []store.MessageRow, next int64) {
	next = -1
	bytes := 0
	for it := range l.returned.Between(from, l.head) {
		if r := l.readTracked(tx, it); r.Message != nil {
			r.Deliveries = it.Value.shownDeliveries()
			found, bytes = append(found, r), bytes+r.Size
		}
		next = it.Key + 1
		if len(found) == limit || bytes >= store.PageBytes {
			break
		}
	}
	from = max(from, l.head)
	if next >= 0 || from >= l.tail {
		return found, next
	}
	for _, r := range l.read(tx, from, l.tail-1, limit) {
		next = format.Position(r.RowID) + 1
		if r.Message != nil && !l.isStale(&r) {
			s := l.statusOf(&r)
			r.Deliveries = s.shownDeliveries()
			found = append(found, r)
		}
	}
	return found, next
}

// Pending is a message that a consumer holds. Its Deliveries do not count the present delivery.
type Pending struct {
	store.MessageRow
	Holder *Consumer
	// Since is the wall time of the delivery.
	Since int64
}

// BrowsePending is Browse for the messages that consumers hold.
func (q *Queue) BrowsePending(tx *store.Tx, from int64, limit int) (found []Pending, next int64) {
	examined, bytes := 0, 0
	for _, l := range q.lanes {
		rank := format.LaneRank(int64(q.options.topPriority()), int64(l.priority))
		if rank < format.Owner(from) {
			continue
		}
		for it := range l.pending.Between(format.Position(max(from, format.Key(rank, 0))), l.head) {
			if examined == limit || bytes >= store.PageBytes {
				return found, format.Key(rank, it.Key)
			}
			examined++
			if r := l.readTracked(tx, it); r.Message != nil {
				if !it.Value.uncounted {
					it.Value.deliveries--
				}
				r.Deliveries = it.Value.shownDeliveries()
				found, bytes = append(found, Pending{r, it.Value.consumer, it.Value.time}), bytes+r.Size
			}
		}
	}
	return found, -1
}

// JoinedAfterNow returns a function that reports whether a message joined the queue after this call.
func (q *Queue) JoinedAfterNow() func(*store.MessageRow) bool {
	tails := map[int64]int64{}
	for _, l := range q.lanes {
		tails[l.owner] = l.tail
	}
	return func(r *store.MessageRow) bool { return format.Position(r.RowID) >= tails[format.Owner(r.RowID)] }
}

// Remove takes a message out of the queue. Browse must have returned the message in this batch.
func (q *Queue) Remove(tx *store.Tx, r *store.MessageRow) {
	l, position := q.laneOf(r.RowID), format.Position(r.RowID)
	if position < l.head {
		l.removeTracked(tx, l.takeReturned(tx, position))
	} else {
		// Delete the row now and not at the commit, because the next read from the head must not find it.
		l.sortUpTo(tx, position)
		l.deleteRows(tx, position, position)
		l.count(r, -1)
		l.cache.Clear(tx)
		l.saveAtCommit(tx)
	}
	q.nextDeadline = math.MinInt64
	q.Wake(tx)
}

// NextPriority returns the first place of the next priority below r's.
func (q *Queue) NextPriority(r *store.MessageRow) int64 {
	return format.Key(format.Owner(q.Place(r))+1, 0)
}
