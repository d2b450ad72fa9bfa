package core

import (
	"cmp"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// StreamSubscription is a consumer of RabbitMQ's stream protocol. It acknowledges nothing: its client stores an offset
// when it wants to. It has a channel of its own.
type StreamSubscription struct {
	consumer *Consumer
	receiver StreamReceiver
	options  StreamSubscriptionOptions

	state   turnState
	group   *singleActiveGroup // nil unless the option SingleActive is set
	timeout store.Task
}

// StreamReceiver is where a [StreamSubscription] delivers.
type StreamReceiver interface {
	Receiver
	// Accepts reports whether Deliver may be called with this entry. If not, the receiver must be congested from then
	// on, and is offered the entry again when the subscription is woken.
	Accepts(entry *store.MessageRow) bool
	// AskToSwitch tells a single active consumer that its turn starts or ends. Pass its answer to
	// [StreamSubscription.Switched].
	AskToSwitch(tx *store.Tx, active bool)
	// Credit returns how many more chunks the client has asked for. Only listings use it.
	Credit() int
}

// StreamSubscriptionOptions describe a new [StreamSubscription].
type StreamSubscriptionOptions struct {
	// ID is the client's number for the subscription, and Properties are as the client gave them. Only listings use
	// these two.
	ID         int
	Properties message.Table

	// These are as in [ConsumeOptions], except that the last position is the start of the last chunk, as in RabbitMQ.
	From       stream.Position
	Filter     []string
	Unfiltered bool

	// SingleActive delivers to only one of the stream's subscriptions that have this Name. If the stream is a partition
	// of SuperStream, the partitions are spread over the subscribers.
	SingleActive      bool
	Name, SuperStream string
}

// SubscribeToStream starts a subscription. Deliveries start once the current command is answered.
func (s *Session) SubscribeToStream(tx *store.Tx, name, tag string, receiver StreamReceiver, options StreamSubscriptionOptions) (*StreamSubscription, error) {
	d, err := s.find(auth.MayRead, StreamKind, name)
	if err != nil {
		return nil, err
	}
	if options.SingleActive && options.Name == "" {
		return nil, fault.Invalid("a single active consumer needs a name")
	}
	if err := cmp.Or(codec.CheckName("consumer", cmp.Or(options.Name, "unnamed")), checkHeaders(options.Properties)); err != nil {
		return nil, err
	}
	sub := &StreamSubscription{receiver: receiver, options: options}
	if options.SingleActive {
		if sub.group, err = d.singleActiveGroup(options.Name, options.SuperStream); err != nil {
			return nil, err
		}
	}
	ch := s.OpenChannel(receiver)
	sub.consumer, err = ch.Consume(tx, tag, name, ConsumeOptions{AutoAck: true, Filter: options.Filter, Unfiltered: options.Unfiltered})
	if err != nil {
		ch.Close(tx)
		return nil, err
	}
	sub.consumer.streamSubscription, sub.consumer.reader.Accepts = sub, receiver.Accepts
	if sub.group != nil {
		sub.group.join(tx, sub)
	} else {
		sub.moveTo(tx, options.From)
	}
	return sub, nil
}

func (sub *StreamSubscription) moveTo(tx *store.Tx, from stream.Position) {
	if from == stream.Last() {
		from = stream.AtOffset(sub.consumer.from.Stream.LastBatch(tx))
	}
	sub.consumer.reader.MoveTo(tx, from)
}

// Wake resumes the deliveries that stopped because the receiver was congested.
func (sub *StreamSubscription) Wake(tx *store.Tx) { sub.consumer.wake(tx) }

// Cancel ends the subscription.
func (sub *StreamSubscription) Cancel(tx *store.Tx) { sub.consumer.Cancel(tx) }

// release is called when the subscription's consumer has been cancelled, by the client or by the broker.
func (sub *StreamSubscription) release(tx *store.Tx) {
	ch := sub.consumer.channel
	ch.session.channels = without(ch.session.channels, ch)
	if sub.group != nil {
		sub.group.leave(tx, sub)
	}
}

// Reading reports whether the subscription gets deliveries. It does unless it is a single active consumer that waits
// for its turn.
func (sub *StreamSubscription) Reading() bool { return sub.state == turnReading }

// standsBy reports whether the consumer is a stream subscription that is not reading.
func (c *Consumer) standsBy() bool {
	return c.streamSubscription != nil && !c.streamSubscription.Reading()
}

// StoreOffset notes that a named consumer has processed a stream up to and including an offset. That is -1 for a
// consumer that has processed nothing.
func (s *Session) StoreOffset(tx *store.Tx, name, consumer string, offset int64) error {
	d, err := s.find(auth.MayRead, StreamKind, name)
	if err := cmp.Or(err, codec.CheckName("consumer", consumer)); err != nil {
		return err
	}
	if offset < -1 || offset >= format.MaxPosition {
		return fault.Invalid("no stream has an entry at offset %d", uint64(offset))
	}
	if err := s.roomForOffset(tx, d, consumer); err != nil {
		return err
	}
	return d.Stream.StoreOffset(tx, consumer, offset+1)
}

// StoredOffset returns the last offset that a named consumer has processed, or -1 if there is none.
func (s *Session) StoredOffset(tx *store.Tx, name, consumer string) (int64, error) {
	d, err := s.find(auth.MayRead, StreamKind, name)
	if err != nil {
		return 0, err
	}
	tx.AwaitCommit() // reading an offset back is how a client learns that the offset is kept
	next, _ := d.Stream.FindOffset(consumer)
	return next - 1, nil
}

// StreamBounds returns the offsets of a stream's oldest and newest entries, which are -1 if it has none.
func (s *Session) StreamBounds(tx *store.Tx, name string) (oldest, newest int64, err error) {
	d, err := s.find(auth.MayRead, StreamKind, name)
	if err != nil || d.Stream.Len() == 0 {
		return -1, -1, err
	}
	return d.Stream.Resolve(tx, stream.First()), d.Stream.Resolve(tx, stream.Last()), nil
}
