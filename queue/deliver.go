package queue

import (
	"cmp"
	"math"
	"slices"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
)

// Get delivers one message to c without subscribing c. If the batch filled up with expired messages before a live one
// was found, again is true, and the caller should try again in the next batch.
func (q *Queue) Get(tx *store.Tx, c *Consumer) (found, again bool) {
	q.MarkUsed(tx)
	q.Wake(tx)
	l := q.nextLive(tx)
	if l == nil {
		return false, q.ready > 0
	}
	q.deliver(tx, l, c)
	return true, false
}

// advance does the queue's own work: it delivers messages, and then drops those that overflow or have expired. If the
// batch fills up, the work continues in the next batch.
func (q *Queue) advance(tx *store.Tx) {
	// One command can wake any number of queues, and each may have a large message to read. So in an overfull batch, a
	// queue that would have to read from the file waits for the next batch.
	mustWait := tx.BatchOverfull() && slices.ContainsFunc(q.lanes, func(l *lane) bool { return !l.hasFront() })
	done := !mustWait && q.dispatch(tx) && q.dropOverflow(tx) && q.expire(tx)
	q.wakeWaiters(tx)
	if !done {
		tx.NextBatch(&q.work)
		return
	}
	if q.ready == 0 && q.draining > 0 {
		for c := range q.consumers.all() {
			if c.Drain {
				c.Sink.CaughtUp(tx)
			}
		}
	}
}

// dispatch delivers messages while a consumer is ready. done is false if the batch filled up first.
func (q *Queue) dispatch(tx *store.Tx) (done bool) {
	for delivered := false; q.ready > 0; delivered = true {
		c := q.readyConsumer()
		if c == nil {
			break
		}
		if delivered && tx.BatchFull() {
			return false
		}
		l := q.nextLive(tx)
		if l == nil {
			return q.ready == 0
		}
		noRoomForRun := tx.AlmostOutOfRoom() && l.runs.byFirst.Len() >= maxRunsWhenFull
		if noRoomForRun && c.pending > 0 {
			tx.WhenRoom(&q.work)
			break
		}
		if q.active == nil && c.next != nil { // round robin: c moves behind the others of its priority
			q.consumers.remove(c)
			q.consumers.add(c)
		}
		q.deliver(tx, l, c)
	}
	return true
}

// maxRunsWhenFull limits a lane's rows in the delivery table while the disk is almost full. Only neighbouring messages
// share a row, so consumers that take turns need one row for each pending message.
const maxRunsWhenFull = 1024

// readyConsumer returns the consumer that gets the next message, or nil.
func (q *Queue) readyConsumer() *Consumer {
	// In a quorum queue, a consumer of higher priority takes over once the active consumer has no pending messages.
	if q.active != nil && q.options.Type == Quorum && q.consumers.first.Priority > q.active.Priority {
		if q.active.pending > 0 {
			return nil
		}
		q.active = q.consumers.first
	}
	for c := cmp.Or(q.active, q.consumers.first); c != nil; c = c.next {
		if c.Sink.Ready() {
			return c
		} else if c == q.active {
			break
		}
	}
	return nil
}

func (q *Queue) deliver(tx *store.Tx, l *lane, c *Consumer) {
	if lowest := q.lanes[len(q.lanes)-1]; l == lowest || lowest.isEmpty() {
		q.overtaken = 0
	} else {
		q.overtaken++
	}
	r, it, inRun := l.pop(tx)
	r.Deliveries = it.Value.shownDeliveries()
	l.savePopped(tx, it, inRun, c.AutoAck)
	if !c.AutoAck {
		l.pending.Put(it.Key, q.pendingStatus(tx, it.Value, c), it.Number)
		q.unacked++
		c.pending++
	}
	c.Sink.TakeMessage(tx, r)
}

// nextLive returns the lane whose front message is the next to deliver. It returns nil if the queue is empty, or if the
// batch filled up while dead messages were being dropped.
func (q *Queue) nextLive(tx *store.Tx) *lane {
	if q.options.Type == Quorum && q.overtaken >= quorumHighShare {
		lowest := q.lanes[len(q.lanes)-1]
		if _, found := q.dropDead(tx, lowest, tx.Now()-1); found {
			return lowest
		}
	}
	for _, l := range q.lanes {
		// A message can still be delivered at its deadline, so that one with a TTL of 0 reaches a waiting consumer.
		if _, found := q.dropDead(tx, l, tx.Now()-1); found {
			return l
		} else if !l.isEmpty() {
			return nil
		}
	}
	return nil
}

// dropDead dead-letters the messages at a lane's front that are past the delivery limit, or whose deadline is at or
// before expiredBy. It returns the deadline of the first live message. found is false if the lane empties or the batch
// fills up first.
func (q *Queue) dropDead(tx *store.Tx, l *lane, expiredBy int64) (deadline int64, found bool) {
	for r := l.front(tx); r != nil; r = l.front(tx) {
		reason := reasonExpired
		if tx.Frozen {
			return math.MaxInt64, true
		} else if q.overLimit(r.Deliveries) {
			reason = reasonDeliveryLimit
		} else if deadline := q.deadline(r); deadline > expiredBy {
			return deadline, true
		}
		l.deadLetterFront(tx, reason)
		if tx.BatchFull() {
			break
		}
	}
	return 0, false
}

// deadline returns the steady time at which a message expires.
func (q *Queue) deadline(r *store.MessageRow) int64 {
	deadline, joined := int64(math.MaxInt64), r.Time+r.Skew
	if ttl := q.options.MessageTTL; ttl != nil {
		deadline = joined + ttl.Milliseconds()
	}
	if codec.HasTTL(r.Message) {
		deadline = min(deadline, joined+r.TTL.Milliseconds())
	}
	return deadline
}

// dropOverflow dead-letters messages from the front while the queue is over its length or byte limit.
func (q *Queue) dropOverflow(tx *store.Tx) (done bool) {
	dropsHead := q.options.Overflow == "" || q.options.Overflow == DropHead
	if tx.Frozen || !dropsHead {
		return true
	}
	for _, l := range q.lanes {
		for !l.isEmpty() && q.exceeds(q.ready, q.readyBytes) && !q.tooManyLettersWait(tx) {
			if l.front(tx) != nil {
				l.deadLetterFront(tx, reasonMaxLength)
			}
			if tx.BatchFull() {
				return false
			}
		}
	}
	return true
}

// expire dead-letters the expired messages at the front of each lane, and sets the timer for the next deadline.
func (q *Queue) expire(tx *store.Tx) (done bool) {
	nothingDue := q.headChecked && tx.Now() < q.nextDeadline
	if nothingDue || q.tooManyLettersWait(tx) {
		return true
	}
	q.nextDeadline = math.MaxInt64
	for _, l := range q.lanes {
		if deadline, found := q.dropDead(tx, l, tx.Now()); found {
			q.nextDeadline = min(q.nextDeadline, deadline)
		} else if !l.isEmpty() {
			q.headChecked = false
			return false
		}
	}
	q.headChecked = true
	if q.nextDeadline < math.MaxInt64 {
		tx.At(&q.work, q.nextDeadline)
	}
	return true
}
