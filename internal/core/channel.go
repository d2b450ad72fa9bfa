package core

import (
	"slices"
	"time"

	"github.com/coney/coney/internal/store"
)

// MaxUnsettled is the most deliveries that a channel may hold, whatever its prefetch.
const MaxUnsettled = 250_000

// Receiver is where a channel's deliveries go. Its methods run on the loop, and must not call back
// into the session.
type Receiver interface {
	// Congested reports whether deliveries should wait. Call [Session.Wake] when the congestion is over.
	Congested() bool
	// Overrun reports whether the client is so far behind that a live subscription must end.
	Overrun() bool
	// Deliver hands over a message. d is valid only during the call; its Message stays valid.
	Deliver(tx *store.Tx, d *Delivery)
	// Cancelled says that the broker has ended a consumer. cause is nil if the consumer had asked to end after a count,
	// or once it had caught up.
	Cancelled(tx *store.Tx, c *Consumer, cause error)
}

// Worker is a Receiver that can be told to stop working on a delivery.
type Worker interface {
	// JobCancelled says that a delivery's job has been cancelled. The client still settles the delivery, which then has no
	// effect on the queue.
	JobCancelled(tx *store.Tx, c *Consumer, tag uint64)
}

// Delivery is a message on its way to a consumer.
type Delivery struct {
	store.MessageRow
	Consumer *Consumer
	// From is nil for a live subscription.
	From *Destination
	// Tag identifies the delivery when it is settled. Tags count from 1 in each channel.
	Tag uint64
	// MustStart says that the client must wait for [Channel.Start] to be committed before it works on the message.
	MustStart bool
}

// Channel numbers deliveries and settles them. A connection of the native protocol is one channel.
type Channel struct {
	// AckTimeout applies to queues that have none of their own. Zero is no limit.
	AckTimeout time.Duration

	session    *Session
	serial     int64 // counts the channels that the session has opened, from 1
	receiver   Receiver
	consumers  []*Consumer
	getter     *Consumer // the consumer that the latest Get delivered to; it is never subscribed
	prefetch   int
	consumed   int // how many unsettled deliveries count toward prefetch
	lastTag    uint64
	unsettled  unsettled
	unfinished *unfinished
	untracked  bool // some deliveries needed no acknowledgement and were not tracked, but the client may still send one
	delivery   Delivery
	timeout    store.Task

	replyAddress string
}

// OpenChannel adds a channel to the session.
func (s *Session) OpenChannel(receiver Receiver) *Channel {
	s.lastChannel++
	ch := &Channel{session: s, serial: s.lastChannel, receiver: receiver}
	ch.timeout.Do = ch.cancelOverdue
	s.channels = append(s.channels, ch)
	return ch
}

// Close cancels the channel's consumers and requeues their unsettled deliveries.
func (ch *Channel) Close(tx *store.Tx) {
	for len(ch.consumers) > 0 {
		ch.consumers[len(ch.consumers)-1].Cancel(tx)
	}
	if rest := ch.unfinished; rest != nil {
		ch.unfinished = nil
		ch.settleChosen(tx, rest.first, rest.last, rest.Outcome, unreserved)
	}
	ch.takeBack(tx, anyDelivery)
	tx.Cancel(&ch.timeout)
	ch.session.channels = without(ch.session.channels, ch)
}

// abandon forgets the channel's consumers and deliveries. It is called when a dropped batch has replaced the engines.
func (ch *Channel) abandon() {
	for _, c := range ch.consumers {
		c.cancelled = true
	}
	ch.dropReplyAddress()
	ch.consumers, ch.unsettled, ch.unfinished = nil, unsettled{}, nil
}

func (ch *Channel) holdsAnything() bool { return len(ch.consumers)+ch.unsettled.len() > 0 }

// Consumer returns the consumer with this tag, or nil.
func (ch *Channel) Consumer(tag string) *Consumer {
	if i := slices.IndexFunc(ch.consumers, func(c *Consumer) bool { return c.Tag == tag }); i >= 0 {
		return ch.consumers[i]
	}
	return nil
}

// SetPrefetch limits the unsettled deliveries of all the channel's consumers together. Zero is no limit.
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
	return ch.prefetch > 0 && ch.consumed >= ch.prefetch || ch.unsettled.len() >= MaxUnsettled
}

// Holds reports whether a delivery has yet to be settled.
func (ch *Channel) Holds(tag uint64) bool {
	_, found := ch.unsettled.get(tag)
	return found
}
