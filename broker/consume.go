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

// ConsumeOptions are a consumer's settings. With the zero value it waits for messages until its
// context ends, and each one from a queue must be acknowledged.
type ConsumeOptions struct {
	// Prefetch is how many messages may be unacknowledged at once. Unless set it is 1,000, or 1 in a
	// queue with an AckTimeout. A low one shares slow work more evenly.
	Prefetch int
	// AutoAck acknowledges each message that is still unsettled when the loop's body ends.
	AutoAck bool
	// Count ends the sequence after this many messages, and Drain when none is left.
	Count int64
	Drain bool

	// Exclusive makes this a queue's only consumer.
	Exclusive bool
	// Priority serves this consumer of a queue before those with a lower one.
	Priority int64

	// From is where to start in a stream, unless Consumer or Group has a place already.
	From stream.Position
	// Consumer is a name under which a stream remembers what was acknowledged, to resume from there.
	Consumer string
	// Group shares a stream's entries among its consumers. One with a name gets its own
	// unacknowledged entries back when it returns; those of one without go to the others.
	Group string
	// Claim takes over the entries that a group's consumers have left pending for this long.
	Claim time.Duration
	// Filter passes only a stream's entries whose x-stream-filter-value header is one of these, and
	// with Unfiltered those that have none.
	Filter     []string
	Unfiltered bool
}

// Consume yields the messages of a queue or a stream as they come. The consumer lasts as long as the
// loop: when that ends, its acknowledgements are on disk and what it left unacknowledged has returned.
//
// Only a message that the loop has had counts toward a queue's delivery limit, also if the app is killed.
// Under a limit below 10, each one therefore waits for a sync before the loop gets it.
//
// An error ends the sequence. It is the context's error when that ends, and wraps
// [message.ErrClosed] when the broker closes.
func (v *Vhost) Consume(ctx context.Context, name string, options ConsumeOptions) iter.Seq2[Delivery, error] {
	// It leaves out AutoAck, since the broker's own would lose what is prefetched when the loop ends.
	settings := core.ConsumeOptions{
		Prefetch: options.Prefetch, Count: options.Count, Drain: options.Drain,
		Exclusive: options.Exclusive, Priority: options.Priority, Attempts: queue.AttemptsStarted,
		From: options.From, Consumer: options.Consumer, Group: options.Group, Claim: options.Claim,
		Filter: slices.Clone(options.Filter), Unfiltered: options.Unfiltered,
	}
	return v.receive(ctx, options.AutoAck, func(tx *store.Tx, in *inbox) error {
		d, err := in.session.Destination(name)
		if err != nil {
			return err
		}
		settings := settings
		if d.Queue != nil && d.Queue.Options().AckTimeout > 0 {
			settings.Prefetch = cmp.Or(options.Prefetch, 1) // the time runs while a message waits here
		} else if d.Queue != nil || options.Consumer != "" || options.Group != "" {
			settings.Prefetch = cmp.Or(options.Prefetch, defaultPrefetch)
		}
		_, err = in.channel.Consume(tx, "go", name, settings)
		return err
	})
}

// SubscribeOptions choose what a live subscription sees.
type SubscribeOptions struct {
	// Keys are routing keys, or patterns for a topic exchange, where none means everything.
	Keys []string
	// Headers are what a headers exchange matches, as in a [Binding].
	Headers message.Table
	// Count ends the sequence after this many messages.
	Count int64
}

// Subscribe yields what an exchange routes while the loop runs. Nothing is stored, and nothing needs
// acknowledging. A loop that falls 32 MiB behind ends with [message.ErrLimit].
func (v *Vhost) Subscribe(ctx context.Context, exchange string, options SubscribeOptions) iter.Seq2[Delivery, error] {
	options.Keys, options.Headers = slices.Clone(options.Keys), slices.Clone(options.Headers)
	return v.receive(ctx, false, func(_ *store.Tx, in *inbox) error {
		in.live = true
		_, err := in.channel.Subscribe("go", exchange, core.SubscribeOptions(options))
		return err
	})
}

func (v *Vhost) receive(ctx context.Context, autoAck bool, start func(*store.Tx, *inbox) error) iter.Seq2[Delivery, error] {
	return func(yield func(Delivery, error) bool) {
		in, err := v.openInbox(ctx, start)
		if err != nil {
			yield(Delivery{}, err)
			return
		}
		defer in.close() //nolint:errcheck // This is for a loop that breaks or panics, which no error can reach.
		for {
			d, ok, err := in.next(ctx)
			if !ok {
				if err = cmp.Or(err, in.close()); err != nil {
					yield(Delivery{}, err)
				}
				return
			}
			more := yield(d, nil)
			if autoAck && atomic.LoadUint32(d.settled) == 0 {
				_ = d.Ack() // if the consumer has ended, the next turn says why
			}
			if !more {
				return
			}
		}
	}
}

// Get takes one message from a queue, and reports whether there was one. The message stays
// unacknowledged until it is settled or the broker closes.
func (v *Vhost) Get(ctx context.Context, name string) (Delivery, bool, error) {
	var found bool
	in, err := v.openInbox(ctx, func(tx *store.Tx, in *inbox) (err error) {
		in.single = true
		if found, err = in.channel.Get(tx, name, false); !found {
			in.session.Close(tx)
		}
		return err
	})
	if err != nil || !found {
		return Delivery{}, false, err
	}
	return in.next(context.WithoutCancel(ctx))
}

// Delivery is a message that a consumer has received. Its methods are safe from any goroutine.
//
// They do not wait for the disk, so that a loop can settle many messages with one sync: after a power
// cut, the last ones may come again. To wait, acknowledge in a [Transaction].
type Delivery struct {
	message.Stored

	from    *inbox
	tag     uint64
	settled *uint32
}

var errSettled = fault.New(message.ErrConflict, "the delivery is settled already, or has returned to its queue")

// Ack says that the message is dealt with.
func (d Delivery) Ack() error { return d.settle(core.Ack) }

// Nack asks for another try: the message returns to its place, or waits if its queue has a RetryDelay.
func (d Delivery) Nack() error { return d.settle(core.Requeue) }

// Reject gives the message up: its queue dead-letters or drops it.
func (d Delivery) Reject() error { return d.settle(core.Reject) }

func (d Delivery) settle(outcome core.Outcome) error {
	if d.from == nil || atomic.SwapUint32(d.settled, 1) == 1 {
		return errSettled
	}
	return d.from.settle(core.Settlement{Tag: d.tag, Outcome: outcome})
}
