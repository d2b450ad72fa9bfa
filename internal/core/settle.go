package core

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// Outcome is how a consumer settles a delivery.
type Outcome uint8

// The outcomes. In a stream, Reject is the same as Ack.
const (
	// Ack says that the message has been processed.
	Ack Outcome = iota
	// Requeue asks for another try.
	Requeue
	// Reject dead-letters or drops the message.
	Reject
	// Unseen gives back a prefetched message that the client never looked at. The delivery does not count as an
	// attempt.
	Unseen
	// GiveBack gives back a message that the client has seen. The delivery does not count as an attempt.
	GiveBack
	// abandoned is the outcome of a delivery whose consumer left without settling it.
	abandoned
)

// Settlement settles the delivery with a tag and, if Multiple is set, all earlier ones. Multiple with tag 0 settles
// all.
type Settlement struct {
	Tag      uint64
	Multiple bool
	Outcome  Outcome
	// Failure goes with Requeue or Reject in a queue. It may be nil.
	Failure *queue.Failure
}

// checkFailure says why a settlement's failure cannot be honoured.
func (ch *Channel) checkFailure(s Settlement) error {
	o, found := ch.unsettled.get(s.Tag)
	switch delay := s.Failure.Delay; {
	case s.Multiple:
		return fault.Invalid("an error or a delay is for one delivery, and not for multiple")
	case s.Outcome != Requeue && (s.Outcome != Reject || delay != nil):
		return fault.Invalid("a delay is only for a retry, and an error for a retry or a rejection")
	case delay != nil && (*delay < 0 || *delay > LongestWait):
		return errLongWait
	case found && o.consumer.from.Queue == nil || !found && ch.untracked:
		return fault.New(message.ErrWrongType, "an error or a delay is only for the deliveries of a queue")
	}
	return nil
}

// span returns the tags that a settlement covers.
func (ch *Channel) span(s Settlement) (first, last uint64, err error) {
	if s.Multiple && s.Tag == 0 {
		return 1, ch.lastTag, nil
	}
	known := s.Tag > 0 && s.Tag <= ch.lastTag
	if known {
		o, found := ch.unsettled.get(s.Tag)
		known = found && !o.reserved || !found && ch.untracked
	}
	if !known {
		return 1, 0, fault.Invalid("unknown delivery tag %d", s.Tag)
	} else if s.Multiple {
		return 1, s.Tag, nil
	}
	return s.Tag, s.Tag, nil
}

// unfinished is a settlement that did not fit in its batch, with the tags that are left to settle.
type unfinished struct {
	Settlement
	first, last uint64
}

// Settle applies a settlement. If that covers very many deliveries, Settle returns [ErrNotYet] until it is done.
// Deliveries that are made meanwhile are not covered.
func (ch *Channel) Settle(tx *store.Tx, s Settlement) (err error) {
	if s.Failure != nil {
		if err := ch.checkFailure(s); err != nil {
			return err
		}
	}
	if !s.Multiple {
		return ch.settleOne(tx, s)
	}
	rest := unfinished{Settlement: s}
	if ch.unfinished != nil && ch.unfinished.Settlement == s {
		rest, ch.unfinished = *ch.unfinished, nil
	} else if rest.first, rest.last, err = ch.span(s); err != nil {
		return err
	}
	for tag, o := range ch.unsettled.between(rest.first, rest.last) {
		if !o.reserved {
			ch.settle(tx, tag, s.Outcome, nil)
		}
		if tag < rest.last && tx.BatchOverfull() {
			ch.unfinished = &unfinished{s, tag + 1, rest.last}
			return ErrNotYet
		}
	}
	return nil
}

// settleOne is the quick path for a single delivery, which is how most clients settle.
func (ch *Channel) settleOne(tx *store.Tx, s Settlement) error {
	wasFull := ch.isFull()
	var o trackedDelivery
	found := ch.unsettled.take(min(s.Tag, ch.lastTag+1), &o)
	if found && !o.reserved {
		ch.applyOutcome(tx, &o, s.Outcome, s.Failure, wasFull)
		return nil
	} else if found {
		ch.unsettled.put(s.Tag, o)
	}
	_, _, err := ch.span(s)
	return err
}

// SettleAll settles every unsettled delivery in this batch, however many there are.
func (ch *Channel) SettleAll(tx *store.Tx, outcome Outcome) {
	ch.settleChosen(tx, 1, ch.lastTag, outcome, unreserved)
}

// settleChosen settles the chosen deliveries with tags from first to last, however many there are.
func (ch *Channel) settleChosen(tx *store.Tx, first, last uint64, outcome Outcome, chosen func(trackedDelivery) bool) {
	for tag, o := range ch.unsettled.between(first, last) {
		if chosen(o) {
			ch.settle(tx, tag, outcome, nil)
		}
	}
}

func anyDelivery(trackedDelivery) bool  { return true }
func unreserved(o trackedDelivery) bool { return !o.reserved }

// Start says that the client has started to work on a delivery, which then counts as an attempt.
func (ch *Channel) Start(tx *store.Tx, tag uint64) error {
	if _, _, err := ch.span(Settlement{Tag: tag}); err != nil {
		return err
	}
	if o, found := ch.unsettled.get(tag); found {
		o.start(tx)
	}
	return nil
}

func (o *trackedDelivery) start(tx *store.Tx) {
	if q := o.consumer.from.Queue; q != nil && !o.withdrawn {
		q.Start(tx, o.pendingID())
	}
}

// Recover returns every unsettled delivery to its queue, except those that an open transaction will settle.
func (ch *Channel) Recover(tx *store.Tx) { ch.takeBack(tx, unreserved) }

// Unsend settles every delivery after a tag as [Unseen].
func (ch *Channel) Unsend(tx *store.Tx, after uint64) {
	ch.settleChosen(tx, after+1, ch.lastTag, Unseen, anyDelivery)
}

// progressReporter is a Receiver that knows which deliveries its client has started on.
type progressReporter interface {
	// LastStarted returns the tag of the latest such delivery. The client starts on them in order.
	LastStarted() uint64
}

func (ch *Channel) takeBack(tx *store.Tx, chosen func(trackedDelivery) bool) {
	if reporter, ok := ch.receiver.(progressReporter); ok {
		for _, o := range ch.unsettled.between(1, reporter.LastStarted()) {
			if chosen(o) {
				o.start(tx)
			}
		}
	}
	ch.settleChosen(tx, 1, ch.lastTag, abandoned, chosen)
}

func (ch *Channel) settle(tx *store.Tx, tag uint64, outcome Outcome, failure *queue.Failure) {
	wasFull := ch.isFull()
	var o trackedDelivery
	ch.unsettled.take(tag, &o)
	ch.applyOutcome(tx, &o, outcome, failure, wasFull)
}

// applyOutcome settles a delivery that has been removed from the channel's unsettled deliveries.
func (ch *Channel) applyOutcome(tx *store.Tx, o *trackedDelivery, outcome Outcome, failure *queue.Failure, wasFull bool) {
	if wasFull {
		ch.wake(tx)
	}
	c := o.consumer
	c.countSettlement(tx, outcome)
	c.unsettledCount--
	if c.Tag != "" {
		ch.consumed--
	}
	c.wake(tx)
	switch q := c.from.Queue; {
	case o.withdrawn:
	case q == nil && (outcome == Requeue || outcome == GiveBack):
		c.reader.Retry(tx, o.receipt())
	case q == nil && (outcome == abandoned || outcome == Unseen):
		c.reader.Abandon(tx)
	case q == nil:
		c.reader.Ack(tx, o.receipt())
	case outcome == Ack:
		q.Ack(tx, o.pendingID())
	case outcome == Requeue:
		q.Retry(tx, o.pendingID(), c.queueConsumer, failure)
	case outcome == Reject:
		q.Reject(tx, o.pendingID(), failure)
	case outcome == Unseen || outcome == GiveBack:
		q.GiveBack(tx, o.pendingID(), outcome == GiveBack)
	default:
		q.Return(tx, o.pendingID())
	}
}

// Extend moves a delivery's acknowledgement timeout, if it has one, to no sooner than a span of time from now.
func (ch *Channel) Extend(tx *store.Tx, tag uint64, by time.Duration) error {
	if by <= 0 || by > LongestWait {
		return fault.Invalid("a delivery can be extended by 1ms to 10 years")
	}
	if _, _, err := ch.span(Settlement{Tag: tag}); err != nil {
		return err
	}
	if o, found := ch.unsettled.get(tag); found && o.consumer.ackTimeout > 0 {
		o.time = max(o.time, tx.Now()+by.Milliseconds()-o.consumer.ackTimeout)
		ch.unsettled.put(tag, o)
	}
	return nil
}

// ErrAckTimeout is the cause when a consumer is cancelled for holding a message too long.
var ErrAckTimeout = fault.New(message.ErrLimit, "a message was not acknowledged in time, and has returned to its queue")

func (ch *Channel) cancelOverdue(tx *store.Tx) {
	overdue := map[*Consumer]uint64{} // each with the tag of its first overdue delivery
	next := int64(math.MaxInt64)
	for tag, o := range ch.unsettled.between(1, ch.lastTag) {
		if c := o.consumer; c.ackTimeout == 0 || overdue[c] != 0 {
			continue
		} else if due := o.time + c.ackTimeout; due > tx.Now() {
			next = min(next, due)
		} else {
			overdue[c] = tag
		}
	}
	if next < math.MaxInt64 {
		tx.At(&ch.timeout, next)
	}
	if len(overdue) == 0 {
		return
	}
	ch.takeBack(tx, func(o trackedDelivery) bool { return overdue[o.consumer] != 0 })
	for _, c := range slices.SortedFunc(maps.Keys(overdue), func(a, b *Consumer) int { return cmp.Compare(overdue[a], overdue[b]) }) {
		c.Cancel(tx)
		ch.receiver.Cancelled(tx, c, ErrAckTimeout)
	}
}
