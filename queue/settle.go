package queue

import (
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
)

// Held names a message that a consumer holds. It is the key of the message's row.
type Held int64

// Attempts says which deliveries to a consumer count as attempts, toward a queue's delivery limit and
// its retry delay. One that the consumer gives back as failed always does.
type Attempts string

// The ways to count attempts.
const (
	// AttemptsSent counts every delivery. It is for a consumer that cannot say more, and is the default.
	AttemptsSent Attempts = "sent"
	// AttemptsStarted counts a delivery once the consumer says that it starts on it. Where that must be on
	// disk first, the delivery says so; see [Queue.MustStart].
	AttemptsStarted Attempts = "started"
	// AttemptsFailed counts no other. It is for a consumer that no message can crash.
	AttemptsFailed Attempts = "failed"
)

// hand returns a message's status once c has it.
func (q *Queue) hand(tx *store.Tx, before status, c *Consumer) status {
	s := status{consumer: c, deliveries: before.deliveries, doubted: before.doubted, time: tx.Wall()}
	switch c.Attempts {
	case AttemptsStarted:
		// Waiting for the disk before each message is slow. So under a high limit, a message's first attempt
		// goes uncounted if it ends in a crash.
		limit, limited := q.options.deliveryLimit()
		countsExactly := limited && (limit < lowDeliveryLimit || before.shownDeliveries() > 0)
		s.uncounted, s.unannounced = true, !countsExactly
	case AttemptsFailed:
		s.uncounted, s.unannounced = true, true
	default:
		s.deliveries++
	}
	return s
}

func (s *status) countAttempt() {
	if s.uncounted {
		s.deliveries++
		s.uncounted, s.unannounced = false, false
	}
}

func (q *Queue) laneOf(key int64) *lane {
	for _, l := range q.lanes {
		if l.owner == format.Owner(key) {
			return l
		}
	}
	return nil
}

// MustStart reports whether the consumer must wait for Start to be committed before it works on a message.
func (q *Queue) MustStart(h Held) bool {
	it, _ := q.laneOf(int64(h)).held.Get(format.Position(int64(h)))
	return it.Value.uncounted && !it.Value.unannounced
}

// Start counts a delivery as an attempt, unless that is done already.
func (q *Queue) Start(tx *store.Tx, h Held) {
	l := q.laneOf(int64(h))
	if it, _ := l.held.Get(format.Position(int64(h))); it.Value.uncounted && !q.deleted {
		it.Value.countAttempt()
		l.held.Put(it.Key, it.Value, it.Number)
		l.changeRun(tx, it.Key, runChanged)
	}
}

// takeHeld takes a message from its consumer. It returns no lane if the queue has been deleted.
// Other messages share the status.
func (q *Queue) takeHeld(h Held) (l *lane, shared *status, size uint32) {
	if q.deleted {
		return nil, nil, 0
	}
	l = q.laneOf(int64(h))
	shared, size = l.held.TakeShared(format.Position(int64(h)))
	q.unacked--
	shared.consumer.holding--
	return l, shared, size
}

// release is takeHeld for a message whose status is still needed.
func (q *Queue) release(h Held) (*lane, item) {
	l, shared, size := q.takeHeld(h)
	if l == nil {
		return nil, item{}
	}
	it := item{Key: format.Position(int64(h)), Value: *shared, Number: size}
	it.Value.consumer = nil
	return l, it
}

// Ack removes a message from the queue.
func (q *Queue) Ack(tx *store.Tx, h Held) {
	if l, _, size := q.takeHeld(h); l != nil {
		l.forget(tx, item{Key: format.Position(int64(h)), Number: size})
	}
}

// Reject dead-letters a message, or drops it if the queue has no dead-letter exchange.
func (q *Queue) Reject(tx *store.Tx, h Held) {
	if l, it := q.release(h); l != nil {
		it.Value.countAttempt()
		l.killTaken(tx, it, reasonRejected)
	}
}

// Retry gives back a message that its consumer failed at, so the queue's retry delay applies.
func (q *Queue) Retry(tx *store.Tx, h Held) {
	l, it := q.release(h)
	if l == nil {
		return
	}
	it.Value.countAttempt()
	if q.options.RetryDelay == 0 || q.overLimit(it.Value.deliveries) {
		l.putBack(tx, it, runChanged)
	} else {
		l.retryLater(tx, it)
	}
}

// Return gives back a message whose consumer went without a word.
func (q *Queue) Return(tx *store.Tx, h Held) {
	if l, it := q.release(h); l != nil {
		it.Value.doubted = it.Value.doubted || it.Value.unannounced
		l.putBack(tx, it, runOutdated)
	}
}

// Unsend gives back a message that its consumer vouches was never looked at, so that the
// delivery does not count.
func (q *Queue) Unsend(tx *store.Tx, h Held) {
	if l, it := q.release(h); l != nil {
		if !it.Value.uncounted {
			it.Value.deliveries--
		}
		l.putBack(tx, it, runChanged)
	}
}

// putBack returns a message to its original place, unless it is past the delivery limit. If the batch has
// no room to kill it now, it dies when it is next in line.
func (l *lane) putBack(tx *store.Tx, it item, urgency runFlags) {
	it.Value.uncounted, it.Value.unannounced = false, false
	if l.queue.overLimit(it.Value.deliveries) && !tx.BatchOverfull() {
		l.killTaken(tx, it, reasonDeliveryLimit)
		return
	}
	l.addReturned(it)
	l.changeRun(tx, it.Key, urgency)
	l.queue.Wake(tx)
}

func (q *Queue) overLimit(deliveries int64) bool {
	limit, limited := q.options.deliveryLimit()
	return limited && deliveries > limit
}
