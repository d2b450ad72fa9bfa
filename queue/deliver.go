package queue

import (
	"math"
	"slices"

	"github.com/coney/coney/internal/codec"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Sink is where a consumer's messages go.
type Sink interface {
	// Ready reports whether it can take a message now. Call [Queue.Wake] when that becomes true.
	Ready() bool
	// TakeMessage delivers r, which is valid only during the call. h is nil with automatic
	// acknowledgement.
	TakeMessage(tx *store.Tx, r *store.Record, h *Held)
	// CaughtUp tells a draining consumer that nothing is left. It must then unsubscribe.
	CaughtUp(tx *store.Tx)
}

// Consumer is one taker of a queue's messages.
type Consumer struct {
	Sink Sink
	// Name shows in the file's pending view.
	Name      string
	Priority  int64
	Exclusive bool
	AutoAck   bool
	Drain     bool

	holding int
}

// Subscribe adds a consumer.
func (q *Queue) Subscribe(tx *store.Tx, c *Consumer) error {
	if len(q.consumers) > 0 && (c.Exclusive || q.consumers[0].Exclusive) || c.Exclusive && q.options.SingleActive {
		return fault.New(message.ErrDenied, "queue %q is in exclusive use, or cannot be", q.name)
	}
	end := slices.IndexFunc(q.consumers, func(other *Consumer) bool { return other.Priority < c.Priority })
	if end < 0 {
		end = len(q.consumers)
	}
	q.consumers = slices.Insert(q.consumers, end, c)
	if q.options.SingleActive && q.active == nil {
		q.active = c
	}
	if c.Drain {
		q.draining++
	}
	tx.Cancel(&q.idle)
	q.Wake(tx)
	return nil
}

// Unsubscribe removes a consumer. What it holds stays unacknowledged.
func (q *Queue) Unsubscribe(tx *store.Tx, c *Consumer) {
	q.consumers = slices.DeleteFunc(q.consumers, func(other *Consumer) bool { return other == c })
	if c.Drain {
		q.draining--
	}
	if q.active == c {
		if q.active = nil; len(q.consumers) > 0 {
			q.active = q.consumers[0]
			q.Wake(tx)
		}
	}
	if len(q.consumers) == 0 && q.options.AutoDelete {
		tx.Soon(&q.idle)
	}
	q.Touch(tx)
}

// Get gives c one message without subscribing it. If there is none for now, because the batch
// filled up with expired ones, again says to ask in the next batch.
func (q *Queue) Get(tx *store.Tx, c *Consumer) (found, again bool) {
	q.Touch(tx)
	q.Wake(tx)
	l := q.nextLive(tx)
	if l == nil {
		return false, q.ready > 0
	}
	q.deliver(tx, l, c)
	return true, false
}

// Ready returns how many messages wait for a consumer.
func (q *Queue) Ready() int64 { return q.ready }

// advance does all that a queue does by itself: deliver, then shed what is over a limit or too old.
// What a full batch leaves undone goes on in the next.
func (q *Queue) advance(tx *store.Tx) {
	if !q.dispatch(tx) || !q.shed(tx) || !q.expire(tx) {
		tx.NextBatch(&q.work)
		return
	}
	if q.ready == 0 && q.draining > 0 {
		for _, c := range slices.Clone(q.consumers) {
			if c.Drain {
				c.Sink.CaughtUp(tx)
			}
		}
	}
}

func (q *Queue) dispatch(tx *store.Tx) (done bool) {
	for delivered := false; q.ready > 0; delivered = true {
		i := q.readyConsumer()
		if i < 0 {
			break
		}
		if delivered && tx.Full() {
			return false
		}
		l := q.nextLive(tx)
		if l == nil {
			return q.ready == 0
		}
		q.deliver(tx, l, q.takeTurn(i))
	}
	return true
}

func (q *Queue) readyConsumer() int {
	// In a quorum queue the active consumer yields to a higher one, once it has settled what it holds.
	if q.active != nil && q.options.Type == Quorum && q.consumers[0].Priority > q.active.Priority {
		if q.active.holding > 0 {
			return -1
		}
		q.active = q.consumers[0]
	}
	for i, c := range q.consumers {
		if (q.active == nil || q.active == c) && c.Sink.Ready() {
			return i
		}
	}
	return -1
}

// takeTurn returns a consumer, and moves it behind the others of its priority.
func (q *Queue) takeTurn(i int) *Consumer {
	c := q.consumers[i]
	for ; q.active == nil && i+1 < len(q.consumers) && q.consumers[i+1].Priority == c.Priority; i++ {
		q.consumers[i], q.consumers[i+1] = q.consumers[i+1], c
	}
	return c
}

func (q *Queue) deliver(tx *store.Tx, l *lane, c *Consumer) {
	if lowest := q.lanes[len(q.lanes)-1]; l == lowest || lowest.isEmpty() {
		q.overtaken = 0
	} else {
		q.overtaken++
	}
	if c.AutoAck {
		r := l.drop(tx)
		c.Sink.TakeMessage(tx, &r, nil)
		return
	}
	r, h := l.pop(tx)
	if h == nil {
		h = l.hold(tx, &r, c)
	} else {
		h.consumer, h.run.time = c, tx.Wall()
		h.deliveries++
		h.run.change(tx)
	}
	q.unacked++
	c.holding++
	c.Sink.TakeMessage(tx, &r, h)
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
		if q.deadLetter(tx, l.drop(tx).Message, reason); tx.Full() {
			break
		}
	}
	return 0, false
}

// deadline returns the steady time at which a message expires.
func (q *Queue) deadline(r *store.Record) int64 {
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
		for !l.isEmpty() && q.exceeds(q.ready, q.readyBytes) {
			if l.front(tx) != nil {
				q.deadLetter(tx, l.drop(tx).Message, reasonMaxLength)
			}
			if tx.Full() {
				return false
			}
		}
	}
	return true
}

// expire drops expired messages from the heads of the lanes, and sets the timer for the next.
func (q *Queue) expire(tx *store.Tx) (done bool) {
	if q.headChecked && tx.Now() < q.nextDeadline {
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
