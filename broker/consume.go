package broker

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

const defaultPrefetch = 1000

// ConsumeOptions are a consumer's settings. With the zero value, the consumer waits for messages until its context
// ends, and must acknowledge each message from a queue.
type ConsumeOptions struct {
	// Prefetch is how many messages may be unacknowledged at once. The default is 1,000, or 1 in a queue that has an
	// AckTimeout. A low value spreads slow work more evenly among consumers.
	Prefetch int
	// AutoAck acknowledges each message when the loop's body ends, unless the body has called Ack, Nack or Reject.
	AutoAck bool
	// Count, if not zero, ends the loop after this many messages. Drain ends the loop when no message is left.
	Count int64
	Drain bool

	// Exclusive makes this the queue's only consumer.
	Exclusive bool
	// Priority ranks the consumers of a queue. Those with a higher priority get messages first.
	Priority int64

	// From is where to start in a stream. It is ignored if Consumer or Group already has a stored position.
	From stream.Position
	// Consumer is a name under which a stream stores how far this consumer has acknowledged. The next consumer with
	// that name resumes there.
	Consumer string
	// Group joins a consumer group, whose consumers share a stream's entries. If Consumer is set too, unacknowledged
	// entries wait for that consumer to return. Otherwise they go to the group's other consumers when the loop ends.
	Group string
	// Claim, if not zero, takes over entries that the group's consumers have left unacknowledged for this long.
	Claim time.Duration
	// Filter selects the entries of a stream whose x-stream-filter-value header is one of these values. Unfiltered also
	// selects the entries that lack the header.
	Filter     []string
	Unfiltered bool

	// Ready, if it is not nil, is called once the consumer has started, before the first message is yielded.
	Ready func()
}

// Consume yields the messages of a queue or a stream as they arrive. The consumer exists for as long as the range loop
// runs. By the time the loop ends, its acknowledgements are on disk and its unacknowledged messages have been returned.
//
// A message counts toward a queue's delivery limit only once the loop has received it, and then counts even if the app
// is killed. If the limit is below 10, this costs a sync before each message is yielded.
//
// An error is the last thing that is yielded. When the context ends, it is the context's error. When the broker closes,
// it wraps [message.ErrClosed].
func (v *Vhost) Consume(ctx context.Context, name string, options ConsumeOptions) iter.Seq2[Delivery, error] {
	// AutoAck is not passed on. The broker would acknowledge on sending, and so lose the messages that are still
	// prefetched when the loop ends.
	settings := core.ConsumeOptions{
		Prefetch: options.Prefetch, Count: options.Count, Drain: options.Drain,
		Exclusive: options.Exclusive, Priority: options.Priority, Attempts: queue.AttemptsStarted,
		From: options.From, Consumer: options.Consumer, Group: options.Group, Claim: options.Claim,
		Filter: slices.Clone(options.Filter), Unfiltered: options.Unfiltered,
	}
	return v.receive(ctx, options.AutoAck, options.Ready, func(tx *store.Tx, in *inbox) error {
		d, err := in.session.Destination(name)
		if err != nil {
			return err
		}
		settings := settings
		if d.Queue != nil && d.Queue.Options().AckTimeout > 0 {
			settings.Prefetch = cmp.Or(options.Prefetch, 1) // the timeout also runs while a message is prefetched
		} else if d.Queue != nil || options.Consumer != "" || options.Group != "" {
			settings.Prefetch = cmp.Or(options.Prefetch, defaultPrefetch)
		}
		_, err = in.channel.Consume(tx, "go", name, settings)
		return err
	})
}

// SubscribeOptions select the messages that a live subscription receives.
type SubscribeOptions struct {
	// Keys are routing keys. For a topic exchange they are patterns, and an empty list matches every message.
	Keys []string
	// Headers are what a headers exchange matches, as in a [Binding].
	Headers message.Table
	// Count, if not zero, ends the loop after this many messages.
	Count int64
	// Ready, if it is not nil, is called once the subscription is live, before the first message is yielded. The loop
	// gets every message that is published from then on.
	Ready func()
}

// Subscribe yields the messages that an exchange routes while the loop runs. They are not stored, and need no
// acknowledgement. A loop that falls 32 MiB behind ends with [message.ErrLimit].
func (v *Vhost) Subscribe(ctx context.Context, exchange string, options SubscribeOptions) iter.Seq2[Delivery, error] {
	settings := core.SubscribeOptions{Keys: slices.Clone(options.Keys), Headers: slices.Clone(options.Headers), Count: options.Count}
	return v.receive(ctx, false, options.Ready, func(_ *store.Tx, in *inbox) error {
		in.isSubscription = true
		_, err := in.channel.Subscribe("go", exchange, settings)
		return err
	})
}

func (v *Vhost) receive(ctx context.Context, autoAck bool, ready func(), start func(*store.Tx, *inbox) error) iter.Seq2[Delivery, error] {
	return func(yield func(Delivery, error) bool) {
		in, err := v.openInbox(ctx, start)
		if err != nil {
			yield(Delivery{}, err)
			return
		}
		defer in.close() //nolint:errcheck // A loop that breaks or panics cannot be given an error.
		if ready != nil {
			ready()
		}
		for {
			d, ok, err := in.next(ctx)
			if !ok {
				closeErr := in.close()
				if err := cmp.Or(err, closeErr); err != nil {
					yield(Delivery{}, err)
				}
				return
			}
			more := yield(d, nil)
			if autoAck && atomic.LoadUint32(d.settled) == 0 {
				_ = d.Ack() // if the consumer has ended, the next call of in.next reports why
			}
			if !more {
				return
			}
		}
	}
}

// Get takes one message from a queue without waiting, and reports whether there was one. The message stays
// unacknowledged until the app calls Ack, Nack or Reject, or closes the broker.
func (v *Vhost) Get(ctx context.Context, name string) (Delivery, bool, error) {
	var found bool
	in, err := v.openInbox(ctx, func(tx *store.Tx, in *inbox) (err error) {
		in.isGet = true
		found, err = in.channel.Get(tx, name, false)
		if !found {
			in.session.Close(tx)
		}
		return err
	})
	if err != nil || !found {
		return Delivery{}, false, err
	}
	return in.next(context.WithoutCancel(ctx))
}

// Delivery is a message that a consumer has received. Settle it once, with Ack, Nack, Reject or Settle. These methods
// may be called from any goroutine.
//
// They do not wait for the disk, so that a loop can settle many messages with one sync. After a power cut, the last few
// messages may therefore be delivered again. To wait for the disk, acknowledge in a [Transaction].
type Delivery struct {
	message.Stored

	from    *inbox
	tag     uint64
	settled *uint32
	ofQueue bool
}

var errSettled = fault.New(message.ErrConflict, "the delivery is settled already, or has returned to its queue")

// Ack acknowledges the message as processed, so that it is not delivered again.
func (d Delivery) Ack() error { return d.settle(core.Ack, nil) }

// Nack asks for the message to be delivered again. It returns to its place in the queue, or waits first if the queue
// has a RetryDelay.
func (d Delivery) Nack() error { return d.settle(core.Requeue, nil) }

// Reject refuses the message without asking for another delivery. Its queue dead-letters or drops it.
func (d Delivery) Reject() error { return d.settle(core.Reject, nil) }

func (d Delivery) settle(outcome core.Outcome, failure *queue.Failure) error {
	if d.from == nil || atomic.SwapUint32(d.settled, 1) == 1 {
		return errSettled
	}
	return d.from.settle(core.Settlement{Tag: d.tag, Outcome: outcome, Failure: failure})
}
