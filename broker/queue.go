package broker

import (
	"context"
	"iter"
	"slices"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// DeclareQueue creates a queue. If it exists with other options, the error wraps [message.ErrConflict]. A queue
// declared as exclusive can be used only by the app, and is deleted by Close.
func (v *Vhost) DeclareQueue(ctx context.Context, name string, options queue.Options) error {
	if err := codec.CheckName("queue", name); err != nil {
		return err
	}
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		_, err := s.DeclareQueue(tx, name, options)
		return err
	})
}

// SetQueue gives a queue exactly these options, and creates the queue if it is missing. So a new version of an app can
// call it at every start. The messages stay where they are, and the new options apply to them too.
//
// Type, Transient and Exclusive cannot change. MaxPriority cannot go below a priority in which messages wait. If the
// queue has been forwarded, it can change only once the queue is empty and no rule uses it. The error then wraps
// [message.ErrConflict].
func (v *Vhost) SetQueue(ctx context.Context, name string, options queue.Options) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		return s.Update(tx, core.QueueDefinition{Name: name, Kind: core.QueueKind, Queue: options})
	})
}

// DeleteOptions make a deletion conditional. If a condition does not hold, the error wraps [message.ErrConflict].
type DeleteOptions struct {
	// IfUnused refuses the deletion if there are consumers. IfEmpty refuses it if messages are ready, delayed, or waiting
	// for a retry or as dead letters. As in RabbitMQ, unacknowledged messages do not count, so set both to protect those.
	IfUnused, IfEmpty bool
}

// DeleteQueue deletes a queue with its messages and bindings, and ends its consumers.
func (v *Vhost) DeleteQueue(ctx context.Context, name string, options DeleteOptions) error {
	return v.delete(ctx, core.QueueKind, name, options)
}

func (v *Vhost) delete(ctx context.Context, kind core.Kind, name string, options DeleteOptions) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		_, err := s.Delete(tx, kind, name, core.DeleteOptions(options))
		return err
	})
}

// PurgeQueue drops a queue's ready messages and those that wait for a retry, and returns how many there were.
func (v *Vhost) PurgeQueue(ctx context.Context, name string) (int64, error) {
	return ask(ctx, v, func(tx *store.Tx, s *core.Session) (int64, error) { return s.Purge(tx, name) })
}

// Queue describes a queue.
func (v *Vhost) Queue(ctx context.Context, name string) (queue.Info, error) {
	return ask(ctx, v, func(_ *store.Tx, s *core.Session) (queue.Info, error) { return s.Queue(name) })
}

// Queues describes all the queues, sorted by name.
func (v *Vhost) Queues(ctx context.Context) ([]queue.Info, error) {
	return collect(ctx, v, core.Destinations(core.OwnVhost, core.QueueKind.Includes, (*core.Destination).QueueInfo))
}

// Lists describes the lists that Redis clients have created, sorted by name. Use Browse to read a list's items.
func (v *Vhost) Lists(ctx context.Context) ([]queue.ListInfo, error) {
	return collect(ctx, v, core.Destinations(core.OwnVhost, core.ListKind.Includes, (*core.Destination).ListInfo))
}

// pages yields the items of a paged read. The first call of read gets -1 as from, and each later call gets the previous
// next. A next of -1 ends the read.
func pages[T any](ctx context.Context, v *Vhost, read func(tx *store.Tx, s *core.Session, from int64) (items []T, next int64, err error)) iter.Seq2[T, error] {
	type page struct {
		items []T
		next  int64
	}
	return func(yield func(T, error) bool) {
		for from := int64(-1); ; {
			got, err := ask(ctx, v, func(tx *store.Tx, s *core.Session) (p page, err error) {
				p.items, p.next, err = read(tx, s, from)
				return p, err
			})
			if err != nil {
				var none T
				yield(none, err)
				return
			}
			for _, item := range got.items {
				if !yield(item, nil) {
					return
				}
			}
			from = got.next
			if from < 0 {
				return
			}
		}
	}
}

// Browse yields a queue's ready messages, or a stream's entries, without consuming them. The zero Position starts at
// the first message, and a queue can be browsed only from there. An error ends the sequence.
func (v *Vhost) Browse(ctx context.Context, name string, from stream.Position) iter.Seq2[message.Stored, error] {
	return pages(ctx, v, func(tx *store.Tx, s *core.Session, next int64) ([]message.Stored, int64, error) {
		start := from
		if next >= 0 {
			start = stream.AtOffset(next)
		}
		page, err := s.Browse(tx, name, start, core.MaxPage)
		return convert(page.Rows, func(r store.MessageRow) message.Stored {
			stored := page.From.Stored(&r)
			stored.Origin = page.From.Origin(tx, &r)
			return stored
		}), page.Next, err
	})
}

// DelayedTarget names the destination of delayed messages: a queue or a stream, or with OfExchange an exchange that was
// declared as Delayed.
type DelayedTarget struct {
	Name       string
	OfExchange bool
}

// Delayed is a message that is not due yet. It was published with a Delay, or is waiting for a retry.
type Delayed struct {
	message.Message
	ID  int64
	Due time.Time
}

// Delayed yields a target's delayed messages, in the order in which they were stored. An error ends the sequence.
func (v *Vhost) Delayed(ctx context.Context, target DelayedTarget) iter.Seq2[Delayed, error] {
	return pages(ctx, v, func(tx *store.Tx, s *core.Session, from int64) ([]Delayed, int64, error) {
		found, next, err := s.Delayed(tx, core.DelayedTarget(target), from, core.MaxPage)
		return convert(found, func(d queue.Delayed) Delayed { return Delayed{d.Clone(), d.RowID, d.Due(tx)} }), next, err
	})
}

// CancelDelayed drops a delayed message.
func (v *Vhost) CancelDelayed(ctx context.Context, target DelayedTarget, id int64) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.CancelDelayed(tx, core.DelayedTarget(target), id) })
}

// RedriveOptions select dead letters by the last time that they were dead-lettered. The zero value selects all.
type RedriveOptions struct {
	// Origin is the queue that dead-lettered the messages.
	Origin string
	// Reason is rejected, expired, maxlen or delivery_limit.
	Reason string
	// Key is a topic pattern for the routing key that the messages had in that queue.
	Key string
	// Headers selects the messages that have all of these headers.
	Headers message.Table
	// Count, if not zero, is the most messages to move.
	Count int64
	// DryRun counts the selected messages and changes nothing.
	DryRun bool
}

// RedriveResult counts the dead letters that were selected.
type RedriveResult struct {
	// Stuck messages were not moved, because their original queue is gone or full, or has a job with their unique key.
	Moved, Stuck int64
}

// Redrive sends the dead letters in a queue back to the queues that dead-lettered them. Each move is atomic, but the
// redrive as a whole is not: after an error, some messages may have moved.
func (v *Vhost) Redrive(ctx context.Context, name string, options RedriveOptions) (RedriveResult, error) {
	options.Headers = slices.Clone(options.Headers)
	r := &core.Redrive{Name: name, Options: core.RedriveOptions(options)}
	return ask(ctx, v, func(tx *store.Tx, s *core.Session) (RedriveResult, error) {
		err := s.Redrive(tx, r)
		return RedriveResult{r.Result.Moved, r.Result.Stuck}, err
	})
}
