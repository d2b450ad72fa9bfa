package queue

import (
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
)

// PendingID identifies a pending message: one that was delivered and is not yet settled. It is the key of the message's row.
type PendingID int64

// Attempts says which deliveries to a consumer count as attempts. A queue's delivery limit and retry delay depend on
// the number of attempts. A delivery that the consumer rejects or retries always counts.
type Attempts string

// The ways to count attempts.
const (
	// AttemptsSent counts every delivery. It is the default, for a consumer that cannot report when it starts on a
	// message.
	AttemptsSent Attempts = "sent"
	// AttemptsStarted counts a delivery once the consumer reports that it starts on the message. [Queue.MustStart] says
	// whether that report must be on disk before the consumer starts.
	AttemptsStarted Attempts = "started"
	// AttemptsFailed counts only the deliveries that the consumer rejects or retries. It is for a consumer that a bad
	// message cannot crash, such as a forwarding rule.
	AttemptsFailed Attempts = "failed"
)

// pendingStatus returns the status that a message has after it is delivered to c.
func (q *Queue) pendingStatus(tx *store.Tx, before status, c *Consumer) status {
	s := status{consumer: c, deliveries: before.deliveries, doubted: before.doubted, time: tx.Wall(), lastError: before.lastError}
	switch c.Attempts {
	case AttemptsStarted:
		// Waiting for the disk before each message is slow. So if the delivery limit is high, a message's first attempt
		// is not counted when it ends in a crash.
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
func (q *Queue) MustStart(h PendingID) bool {
	it, _ := q.laneOf(int64(h)).pending.Get(format.Position(int64(h)))
	return it.Value.uncounted && !it.Value.unannounced
}

// Start counts a delivery as an attempt, unless it has been counted already.
func (q *Queue) Start(tx *store.Tx, h PendingID) {
	l := q.laneOf(int64(h))
	if it, _ := l.pending.Get(format.Position(int64(h))); it.Value.uncounted && !q.deleted {
		it.Value.countAttempt()
		l.pending.Put(it.Key, it.Value, it.Number)
		l.changeRun(tx, it.Key, runChanged)
	}
}

// takePending takes a pending message from its consumer. The lane is nil if the queue has been deleted. The caller must
// not change the status, which other messages share.
func (q *Queue) takePending(h PendingID) (l *lane, shared *status, size uint32) {
	if q.deleted {
		return nil, nil, 0
	}
	l = q.laneOf(int64(h))
	shared, size = l.pending.TakeShared(format.Position(int64(h)))
	q.unacked--
	shared.consumer.pending--
	return l, shared, size
}

// takePendingItem is like takePending, but returns a copy of the status that the caller may change.
func (q *Queue) takePendingItem(h PendingID) (*lane, item) {
	l, shared, size := q.takePending(h)
	if l == nil {
		return nil, item{}
	}
	it := item{Key: format.Position(int64(h)), Value: *shared, Number: size}
	it.Value.consumer = nil
	return l, it
}

// Ack removes a message from the queue.
func (q *Queue) Ack(tx *store.Tx, h PendingID) {
	if l, _, size := q.takePending(h); l != nil {
		l.removeTracked(tx, item{Key: format.Position(int64(h)), Number: size})
	}
}

// Reject dead-letters a message, or drops it if the queue has no dead-letter exchange.
func (q *Queue) Reject(tx *store.Tx, h PendingID, f *Failure) {
	if l, it := q.takePendingItem(h); l != nil {
		q.countFailure(&it.Value, f)
		l.deadLetterTracked(tx, it, reasonRejected)
	}
}

// Retry takes back a message that the consumer c failed to process. The message waits for the failure's delay, or else
// for the queue's retry delay, or else for the consumer's.
func (q *Queue) Retry(tx *store.Tx, h PendingID, c *Consumer, f *Failure) {
	l, it := q.takePendingItem(h)
	if l == nil {
		return
	}
	q.countFailure(&it.Value, f)
	delay := q.options.retryDelay(c.RetryDelay, it.Value.deliveries)
	if f != nil && f.Delay != nil {
		delay = f.Delay.Milliseconds()
	}
	if delay == 0 || q.overLimit(it.Value.deliveries) {
		l.putBack(tx, it, runChanged)
	} else {
		l.retryLater(tx, it, tx.Now()+delay)
	}
}

// Return takes back a message whose consumer left without settling it.
func (q *Queue) Return(tx *store.Tx, h PendingID) {
	if l, it := q.takePendingItem(h); l != nil {
		it.Value.doubted = it.Value.doubted || it.Value.unannounced
		l.putBack(tx, it, runOutdated)
	}
}

// GiveBack takes back a message, and does not count its delivery as an attempt. If the consumer has seen the message,
// the next delivery is flagged as a redelivery.
func (q *Queue) GiveBack(tx *store.Tx, h PendingID, seen bool) {
	if l, it := q.takePendingItem(h); l != nil {
		it.Value.doubted = it.Value.doubted || seen
		if !it.Value.uncounted {
			it.Value.deliveries--
		}
		l.putBack(tx, it, runChanged)
	}
}

// putBack returns a message to its original place, or dead-letters it if it is past the delivery limit. If the batch
// has no room for that, the message is returned anyway, and is dead-lettered when it reaches the front. flag is passed
// to changeRun.
func (l *lane) putBack(tx *store.Tx, it item, flag runFlags) {
	it.Value.uncounted, it.Value.unannounced = false, false
	if l.queue.overLimit(it.Value.deliveries) && !tx.BatchOverfull() {
		l.deadLetterTracked(tx, it, reasonDeliveryLimit)
		return
	}
	l.addReturned(it)
	l.changeRun(tx, it.Key, flag)
	l.queue.Wake(tx)
}

func (q *Queue) overLimit(deliveries int64) bool {
	limit, limited := q.options.deliveryLimit()
	return limited && deliveries > limit
}
