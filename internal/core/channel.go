package core

import (
	"math"
	"slices"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// MaxUnsettled is the most deliveries that a channel may hold, whatever its prefetch.
const MaxUnsettled = 250_000

// Receiver is where a channel's deliveries go. Its methods run on the loop, and must not call back
// into the session.
type Receiver interface {
	// Congested reports whether deliveries should wait. Call [Session.Wake] when that has passed.
	Congested() bool
	// Overrun reports whether the client is so far behind that a live subscription must end.
	Overrun() bool
	// Deliver hands over a message. d is valid only during the call; its Message stays valid.
	Deliver(tx *store.Tx, d *Delivery)
	// Cancelled says that the broker has ended a consumer. cause is nil if that had asked to end at
	// a count or when caught up.
	Cancelled(tx *store.Tx, c *Consumer, cause error)
}

// Delivery is a message on its way to a consumer.
type Delivery struct {
	store.Record
	Consumer *Consumer
	// From is nil for a live subscription.
	From *Destination
	// Tag settles it. Tags count from 1 in each channel.
	Tag uint64
}

// Channel numbers deliveries and settles them. A connection of the native protocol is one channel.
type Channel struct {
	// AckTimeout applies to queues that have none of their own. Zero is no limit.
	AckTimeout time.Duration

	session   *Session
	receiver  Receiver
	consumers []*Consumer
	getter    *Consumer // the stand-in for the latest Get
	prefetch  int
	consumed  int // outstanding deliveries that count toward prefetch
	lastTag   uint64
	unsettled unsettled
	untracked bool // it has had deliveries that need no acknowledgement, but may get one
	delivery  Delivery
	timeout   store.Task

	replyAddress string
}

// OpenChannel adds a channel to the session.
func (s *Session) OpenChannel(receiver Receiver) *Channel {
	ch := &Channel{session: s, receiver: receiver}
	ch.timeout.Do = ch.cancelOverdue
	s.channels = append(s.channels, ch)
	return ch
}

// Close cancels the channel's consumers and returns what they hold.
func (ch *Channel) Close(tx *store.Tx) {
	for len(ch.consumers) > 0 {
		ch.consumers[0].Cancel(tx)
	}
	ch.takeBack(tx, func(*outstanding) bool { return true })
	tx.Cancel(&ch.timeout)
	ch.session.channels = without(ch.session.channels, ch)
}

// abandon forgets what the channel holds, when the engines that it came from are gone.
func (ch *Channel) abandon() {
	for _, c := range ch.consumers {
		c.cancelled = true
	}
	ch.dropReplyAddress()
	ch.consumers, ch.unsettled = nil, unsettled{}
}

func (ch *Channel) holdsAnything() bool { return len(ch.consumers)+ch.unsettled.live > 0 }

// Consumers returns the channel's consumers, oldest first. The slice is valid until they change.
func (ch *Channel) Consumers() []*Consumer { return ch.consumers }

// Consumer returns the consumer with this tag, or nil.
func (ch *Channel) Consumer(tag string) *Consumer {
	if i := slices.IndexFunc(ch.consumers, func(c *Consumer) bool { return c.Tag == tag }); i >= 0 {
		return ch.consumers[i]
	}
	return nil
}

// SetPrefetch limits the deliveries that all the channel's consumers hold together. Zero is no limit.
func (ch *Channel) SetPrefetch(tx *store.Tx, n int) {
	ch.prefetch = n
	ch.wake(tx)
}

func (ch *Channel) wake(tx *store.Tx) {
	for _, c := range ch.consumers {
		c.wake(tx)
	}
}

func (ch *Channel) isFull() bool {
	return ch.prefetch > 0 && ch.consumed >= ch.prefetch || ch.unsettled.live >= MaxUnsettled
}

// Outcome is how a consumer settles a delivery.
type Outcome uint8

// The outcomes. In a stream, Reject is the same as Ack.
const (
	// Ack says that the message is dealt with.
	Ack Outcome = iota
	// Requeue asks for another try.
	Requeue
	// Reject dead-letters or drops the message.
	Reject
	// Unseen gives back a prefetched message that nobody looked at. The delivery does not count.
	Unseen
	// abandoned is a delivery whose consumer went without a word.
	abandoned
)

// Settlement settles the delivery with a tag and, if Multiple, all before it. Multiple with tag 0 is all.
type Settlement struct {
	Tag      uint64
	Multiple bool
	Outcome  Outcome
}

// span returns the range of entries that a settlement covers.
func (ch *Channel) span(s Settlement) (first, end int, err error) {
	if s.Multiple && s.Tag == 0 {
		return 0, len(ch.unsettled.entries), nil
	}
	i, found := ch.unsettled.index(s.Tag)
	switch {
	case found && !ch.unsettled.entries[i].reserved:
		end = i + 1
	case !found && ch.untracked && s.Tag > 0 && s.Tag <= ch.lastTag:
		end = i
	default:
		return 0, 0, fault.Invalid("unknown delivery tag %d", s.Tag)
	}
	if s.Multiple {
		return 0, end, nil
	}
	return i, end, nil
}

// Settle carries out a settlement.
func (ch *Channel) Settle(tx *store.Tx, s Settlement) error {
	first, end, err := ch.span(s)
	for i := first; i < end; i++ {
		if o := &ch.unsettled.entries[i]; o.consumer != nil && !o.reserved {
			ch.settle(tx, i, s.Outcome)
		}
	}
	ch.unsettled.tidy()
	return err
}

// Recover returns every outstanding delivery to its queue, except those that a transaction has settled.
func (ch *Channel) Recover(tx *store.Tx) {
	ch.takeBack(tx, func(o *outstanding) bool { return !o.reserved })
}

// Unsend settles every outstanding delivery after a tag as [Unseen].
func (ch *Channel) Unsend(tx *store.Tx, after uint64) {
	for i, o := range ch.unsettled.entries {
		if o.consumer != nil && o.tag > after {
			ch.settle(tx, i, Unseen)
		}
	}
	ch.unsettled.tidy()
}

func (ch *Channel) takeBack(tx *store.Tx, chosen func(*outstanding) bool) {
	for i := range ch.unsettled.entries {
		if o := &ch.unsettled.entries[i]; o.consumer != nil && chosen(o) {
			ch.settle(tx, i, abandoned)
		}
	}
	ch.unsettled.tidy()
}

func (ch *Channel) settle(tx *store.Tx, i int, outcome Outcome) {
	if ch.isFull() {
		ch.wake(tx)
	}
	o := ch.unsettled.take(i)
	c := o.consumer
	c.countSettlement(tx, outcome)
	if c.holding--; c.Tag != "" {
		ch.consumed--
	}
	c.wake(tx)
	switch {
	case o.held == nil && outcome == Requeue:
		c.reader.Retry(tx, o.receipt)
	case o.held == nil && (outcome == abandoned || outcome == Unseen):
		c.reader.Abandon(tx)
	case o.held == nil:
		c.reader.Ack(tx, o.receipt)
	case outcome == Ack:
		o.held.Ack(tx)
	case outcome == Requeue:
		o.held.Retry(tx)
	case outcome == Reject:
		o.held.Reject(tx)
	case outcome == Unseen:
		o.held.Unsend(tx)
	default:
		o.held.Return(tx)
	}
}

// ErrAckTimeout is the cause when a consumer is cancelled for holding a message too long.
var ErrAckTimeout = fault.New(message.ErrLimit, "a message was not acknowledged in time, and has returned to its queue")

func (ch *Channel) cancelOverdue(tx *store.Tx) {
	var overdue []*Consumer
	next := int64(math.MaxInt64)
	for _, o := range ch.unsettled.entries {
		if c := o.consumer; c == nil || c.ackTimeout == 0 {
			continue
		} else if due := o.time + c.ackTimeout; due > tx.Now() {
			next = min(next, due)
		} else if !slices.Contains(overdue, c) {
			overdue = append(overdue, c)
		}
	}
	if next < math.MaxInt64 {
		tx.At(&ch.timeout, next)
	}
	ch.takeBack(tx, func(o *outstanding) bool { return slices.Contains(overdue, o.consumer) })
	for _, c := range overdue {
		c.Cancel(tx)
		ch.receiver.Cancelled(tx, c, ErrAckTimeout)
	}
}
