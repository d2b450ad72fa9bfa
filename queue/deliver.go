package queue

import (
	"cmp"
	"math"
	"slices"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
)

// Get gives c one message without subscribing it. If there is none for now, because the batch
// filled up with expired ones, again says to ask in the next batch.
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

// advance does all that a queue does by itself: deliver, then shed what is over a limit or too old.
// What a full batch leaves undone goes on in the next.
func (q *Queue) advance(tx *store.Tx) {
	// One command can wake any number of queues, and each may have a large message to read.
	mustWait := tx.BatchOverfull() && slices.ContainsFunc(q.lanes, func(l *lane) bool { return !l.hasFront() })
	done := !mustWait && q.dispatch(tx) && q.shed(tx) && q.expire(tx)
	q.offerPlace(tx)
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
		if tx.AlmostOutOfRoom() && l.runs.byFirst.Len() >= mostCrampedRuns && c.holding > 0 {
			tx.WhenRoom(&q.work)
			break
		}
		if q.active == nil && c.next != nil { // it goes behind the others of its priority
			q.consumers.remove(c)
			q.consumers.add(c)
		}
		q.deliver(tx, l, c)
	}
	return true
}

// mostCrampedRuns bounds a lane's delivery rows while the disk has no room for them. Consumers that take
// turns need a row for each message that they hold.
const mostCrampedRuns = 1024

// readyConsumer returns the consumer that gets the next message, or nil.
func (q *Queue) readyConsumer() *Consumer {
	// In a quorum queue the active consumer yields to a higher one, once it has settled what it holds.
	if q.active != nil && q.options.Type == Quorum && q.consumers.first.Priority > q.active.Priority {
		if q.active.holding > 0 {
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
	l.notePopped(tx, it, inRun, c.AutoAck)
	if !c.AutoAck {
		l.held.Put(it.Key, q.hand(tx, it.Value, c), it.Number)
		q.unacked++
		c.holding++
	}
	c.Sink.TakeMessage(tx, r)
}

// nextLive returns the lane whose front message is the next to deliver.
func (q *Queue) nextLive(tx *store.Tx) *lane {
	if q.options.Type == Quorum && q.overtaken >= quorumHighShare {
		lowest := q.lanes[len(q.lanes)-1]
		if _, found := q.dropDead(tx, lowest, tx.Now()-1); found {
			return lowest
		}
	}
	for _, l := range q.lanes {
		// A message is still good at its deadline, so that a TTL of 0 reaches a waiting consumer.
		if _, found := q.dropDead(tx, l, tx.Now()-1); found {
			return l
		} else if !l.isEmpty() {
			return nil
		}
	}
	return nil
}

// dropDead dead-letters messages at a lane's front that are due by then or past the delivery limit,
// and returns the deadline of the first that is not. It finds none if the lane empties or the batch fills.
func (q *Queue) dropDead(tx *store.Tx, l *lane, then int64) (deadline int64, found bool) {
	for r := l.front(tx); r != nil; r = l.front(tx) {
		reason := reasonExpired
		if tx.Frozen {
			return math.MaxInt64, true
		} else if q.overLimit(r.Deliveries) {
			reason = reasonDeliveryLimit
		} else if deadline := q.deadline(r); deadline > then {
			return deadline, true
		}
		l.killFront(tx, reason)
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

// shed drops messages from the head while the queue is over its limits.
func (q *Queue) shed(tx *store.Tx) (done bool) {
	if tx.Frozen || q.options.Overflow != "" && q.options.Overflow != DropHead {
		return true
	}
	for _, l := range q.lanes {
		for !l.isEmpty() && q.exceeds(q.ready, q.readyBytes) && !q.lettersPileUp(tx) {
			if l.front(tx) != nil {
				l.killFront(tx, reasonMaxLength)
			}
			if tx.BatchFull() {
				return false
			}
		}
	}
	return true
}

// expire drops expired messages from the heads of the lanes, and sets the timer for the next.
func (q *Queue) expire(tx *store.Tx) (done bool) {
	if q.headChecked && tx.Now() < q.nextDeadline || q.lettersPileUp(tx) {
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
	if q.headChecked = true; q.nextDeadline < math.MaxInt64 {
		tx.At(&q.work, q.nextDeadline)
	}
	return true
}
