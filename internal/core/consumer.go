package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// ConsumeOptions are a consumer's settings; broker.ConsumeOptions explains them.
type ConsumeOptions struct {
	Prefetch int   `opt:"prefetch" help:"most messages that may be unacknowledged at once"`
	AutoAck  bool  `opt:"auto-ack" help:"count a message as acknowledged once it is sent"`
	Count    int64 `opt:"count" help:"stop after this many messages"`
	Drain    bool  `opt:"drain" help:"stop when no message is left"`

	Exclusive bool  `opt:"exclusive" help:"in a queue, be the only consumer"`
	Priority  int64 `opt:"priority" help:"in a queue, get messages before consumers of lower priority"`
	// Attempts has no effect in a stream, which has no delivery limit. A stream accepts it anyway, so that a client
	// need not know whether it reads a queue or a stream.
	Attempts   queue.Attempts `opt:"attempts" help:"which deliveries count toward a queue's delivery limit: all that are sent (the default), those that are started with START, or only those that have failed"`
	RetryDelay time.Duration  `opt:"retry-delay" help:"in a queue that has no retry-delay, use this one for the messages that this consumer nacks"`

	From       stream.Position `opt:"from" help:"in a stream, where to start: first, last, next, an offset, an id, a time or an age"`
	Consumer   string          `opt:"consumer" help:"in a stream, a name under which the broker remembers what was acknowledged"`
	Group      string          `opt:"group" help:"in a stream, share the entries with the other consumers of this group"`
	Claim      time.Duration   `opt:"claim" help:"in a group, take over entries that others have left pending this long"`
	Filter     []string        `opt:"filter" help:"in a stream, only entries whose x-stream-filter-value header is this"`
	Unfiltered bool            `opt:"unfiltered" help:"with a filter, also entries that have no such header"`
}

// Consumer takes messages from a queue, a stream or a live subscription.
type Consumer struct {
	// Tag names the consumer in its channel. It is empty in a delivery that Get made.
	Tag string
	// Start is the offset at which a consumer of a stream began. It is -1 for other consumers.
	Start int64

	id             int64
	sinceMs        int64 // when it started, in Unix time
	channel        *Channel
	from           *Destination
	options        ConsumeOptions
	ackTimeout     int64
	unsettledCount int
	delivered      int64
	cancelled      bool

	// streamSubscription is nil unless the consumer speaks RabbitMQ's stream protocol.
	streamSubscription *StreamSubscription

	queueConsumer *queue.Consumer
	reader        *stream.Reader
	subscription  []*binding
	takesReplies  bool
	visited       uint64
	slot          int // the consumer's index in from.consumers
}

func (ch *Channel) newConsumer(tag string, from *Destination, options ConsumeOptions) *Consumer {
	return &Consumer{Tag: tag, Start: -1, channel: ch, from: from, options: options}
}

// Consume subscribes to a queue or a stream under a tag that is not in use. Deliveries start once
// the current command is answered.
func (ch *Channel) Consume(tx *store.Tx, tag, name string, options ConsumeOptions) (*Consumer, error) {
	d, err := ch.session.destination(auth.MayRead, name)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(options.check(), ch.checkConsumerLimit()); err != nil {
		return nil, err
	}
	return ch.consumeFrom(tx, tag, d, options)
}

// consumeFrom is Consume, without its checks.
func (ch *Channel) consumeFrom(tx *store.Tx, tag string, d *Destination, options ConsumeOptions) (*Consumer, error) {
	c := ch.newConsumer(tag, d, options)
	if err := d.engine.subscribe(tx, c); err != nil {
		return nil, err
	}
	c.addToListings()
	c.slot = len(d.consumers)
	d.consumers, ch.consumers = append(d.consumers, c), append(ch.consumers, c)
	return c, nil
}

func (o *ConsumeOptions) check() error {
	switch {
	case o.Prefetch < 0 || o.Count < 0 || o.Claim < 0:
		return fault.Invalid("prefetch, count and claim cannot be negative")
	case o.RetryDelay < 0 || o.RetryDelay > LongestWait:
		return errLongWait
	case !slices.Contains([]queue.Attempts{"", queue.AttemptsSent, queue.AttemptsStarted, queue.AttemptsFailed}, o.Attempts):
		return fault.Invalid("attempts %.64q is not sent, started or failed", o.Attempts)
	}
	if err := codec.CheckName("consumer", cmp.Or(o.Consumer, "unnamed")); err != nil {
		return err
	}
	return codec.CheckName("group", cmp.Or(o.Group, "none"))
}

// tracksAcks reports whether the channel remembers the consumer's deliveries until they are settled. It does not where
// an acknowledgement would have no effect, so such a consumer can read any amount without acknowledging.
func (c *Consumer) tracksAcks() bool {
	o := &c.options
	return !o.AutoAck && c.from != nil && (c.queueConsumer != nil || o.Prefetch > 0 || o.Consumer != "" || o.Group != "")
}

// Get takes one message from a queue, if there is one, and passes it to the receiver before returning. It may return
// [ErrNotYet].
func (ch *Channel) Get(tx *store.Tx, name string, autoAck bool) (found bool, err error) {
	d, err := ch.session.find(auth.MayRead, QueueKind, name)
	if err != nil {
		return false, err
	}
	if !autoAck && ch.unsettled.len() >= MaxUnsettled {
		return false, fault.New(message.ErrLimit, "%d messages are unacknowledged, which is the limit", MaxUnsettled)
	}
	if c := ch.getter; c == nil || c.from != d || c.options.AutoAck != autoAck {
		ch.getter = ch.newConsumer("", d, ConsumeOptions{AutoAck: autoAck})
		ch.getter.takeFromQueue()
		ch.getter.cancelled = true // it was never subscribed
	}
	found, again := d.Queue.Get(tx, ch.getter.queueConsumer)
	if again {
		return false, ErrNotYet
	}
	return found, nil
}

// Cancel stops the deliveries. Earlier deliveries can still be settled.
func (c *Consumer) Cancel(tx *store.Tx) {
	if c.cancelled {
		return
	}
	c.cancelled = true
	c.removeFromListings()
	c.channel.consumers = without(c.channel.consumers, c)
	if c.streamSubscription != nil {
		c.streamSubscription.release(tx)
	}
	switch {
	case c.takesReplies:
		c.channel.dropReplyAddress()
		return
	case c.from == nil:
		c.unsubscribe()
		return
	case c.reader != nil:
		c.reader.Unsubscribe(tx)
	default:
		c.from.Queue.Unsubscribe(tx, c.queueConsumer)
	}
	all := c.from.consumers
	last := all[len(all)-1]
	all[c.slot], last.slot = last, c.slot
	all[len(all)-1], c.from.consumers = nil, all[:len(all)-1]
}

// end cancels the consumer and tells the client why.
func (c *Consumer) end(tx *store.Tx, cause error) {
	if !c.cancelled {
		c.Cancel(tx)
		c.channel.receiver.Cancelled(tx, c, cause)
	}
}

func (c *Consumer) wake(tx *store.Tx) {
	switch {
	case c.cancelled:
	case c.reader != nil:
		c.reader.Wake(tx)
	case c.queueConsumer != nil:
		c.from.Queue.Wake(tx)
	}
}

func (c *Consumer) deliver(tx *store.Tx, r *store.MessageRow) {
	ch := c.channel
	ch.lastTag++
	c.noteSize(r.Size)
	c.countDelivery(tx, r)
	if c.options.Group != "" {
		tx.NeedSync() // or a crash could bring the entry back as new
	}
	if c.tracksAcks() {
		ch.unsettled.put(ch.lastTag, c.track(tx, r))
		c.unsettledCount++
		if c.Tag != "" {
			ch.consumed++
		}
		if c.ackTimeout > 0 {
			tx.NoLaterThan(&ch.timeout, tx.Now()+c.ackTimeout)
		}
	} else if !c.options.AutoAck {
		ch.untracked = true
	}
	ch.delivery = Delivery{MessageRow: *r, Consumer: c, From: c.from, Tag: ch.lastTag}
	if c.queueConsumer != nil && c.queueConsumer.Attempts == queue.AttemptsStarted && !c.queueConsumer.AutoAck {
		ch.delivery.MustStart = c.from.Queue.MustStart(queue.PendingID(r.RowID))
	}
	ch.receiver.Deliver(tx, &ch.delivery)
	ch.delivery = Delivery{}
	c.delivered++
	if c.delivered == c.options.Count {
		c.end(tx, nil)
	}
}

func (c *Consumer) track(tx *store.Tx, r *store.MessageRow) trackedDelivery {
	o := trackedDelivery{consumer: c, time: tx.Now()}
	switch {
	case c.queueConsumer != nil:
		o.place = r.RowID
	case o.isOfGroup():
		o.id = r.ID
	default:
		o.place, o.deliveries = stream.Offset(r), r.Deliveries
	}
	return o
}

// sink has the methods through which the engines deliver to a consumer.
type sink struct{ *Consumer }

func (s sink) Ready() bool {
	ch := s.channel
	if s.tracksAcks() && (s.options.Prefetch > 0 && s.unsettledCount >= s.options.Prefetch || ch.isFull()) {
		return false
	}
	return !ch.session.broker.draining && !ch.receiver.Congested() && !s.crowdedOut() && !s.revoked() && !s.standsBy()
}

func (s sink) TakeMessage(tx *store.Tx, r store.MessageRow) { s.deliver(tx, &r) }
func (s sink) TakeEntry(tx *store.Tx, r *store.MessageRow)  { s.deliver(tx, r) }
func (s sink) CaughtUp(tx *store.Tx)                        { s.end(tx, nil) }
