package core

import (
	"slices"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// resolveTime returns m with the Delay that its At stands for now. A time that has passed gives no delay.
func resolveTime(tx *store.Tx, m *message.Message) (*message.Message, error) {
	if m.At.IsZero() {
		return m, nil
	}
	wait := m.At.Sub(time.UnixMilli(tx.Wall())).Truncate(time.Millisecond)
	if wait > LongestWait {
		return nil, fault.Invalid("the time %s is more than 10 years away", m.At.UTC().Format(time.RFC3339))
	}
	m = new(*m)
	m.Delay = max(wait, 0)
	return m, nil
}

// dueTime returns when a delayed message is due, in the terms of [queue.Schedule.Add].
func dueTime(tx *store.Tx, m *message.Message) int64 {
	if m.At.IsZero() {
		return tx.Now() + m.Delay.Milliseconds()
	}
	return queue.DueAtWall(tx, m.At.UnixMilli())
}

// delay stores m for a target until m is due. A delayed exchange routes the message only then, so the further routing
// keys are stored with it, in a BCC header.
func (b *Broker) delay(tx *store.Tx, t *target, m *message.Message, keys []string, due int64) {
	if b.exchanges[t.id] != nil && len(keys) > 0 {
		values := make([]message.Value, len(keys))
		for i, key := range keys {
			values[i] = message.String(key)
		}
		kept := *m
		kept.Headers = m.Headers.With("BCC", message.Array(values...))
		m = &kept
	}
	b.schedule.Add(tx, t.id, m, queue.Past{}, due)
}

// release stores a message that is due, and reports whether there was room on the disk. The publisher had its
// confirmation long ago, so even a full queue accepts the message.
func (b *Broker) release(tx *store.Tx, due *queue.Delayed) bool {
	var to routes
	m, past := due.Message, queue.Past{Deliveries: due.Deliveries, Joined: due.Joined}
	if d := b.destinations[due.Target]; d != nil {
		to.destinations = append(to.destinations, d)
	} else if x := b.exchanges[due.Target]; x != nil {
		var keys []string
		m, keys, _ = takeCopyKeys(m) // they were checked when it was published
		x.vhost.route(&to, x, m, keys)
		to.destinations = slices.DeleteFunc(to.destinations, func(d *Destination) bool { return d.jobLike(tx, m) != nil })
	}
	purpose := store.ForMoving
	if len(to.destinations) > 1 {
		purpose = store.ForGrowth
	}
	vacate := func() { b.schedule.Vacate(tx, due) }
	if len(to.destinations) > 0 && tx.RoomToMove(purpose, len(to.destinations), storedSize(m), vacate) != nil {
		return false
	}
	for _, d := range to.destinations {
		if m := to.copyFor(d, m); b.admitBeyondLimits(tx, d, m) == nil {
			d.add(tx, m, past)
		} else {
			const retryDelay = 60_000
			b.schedule.Add(tx, d.id, m, past, tx.Now()+retryDelay)
		}
	}
	to.notify(tx, m)
	return true
}

// DelayedTarget names a queue or a stream, or a delayed exchange.
type DelayedTarget struct {
	Name       string
	OfExchange bool
}

// namedTarget finds a queue or a stream, or else an exchange.
func (s *Session) namedTarget(right auth.Right, name string, isExchange bool) (*target, error) {
	if isExchange {
		x, err := s.exchange(right, name)
		if err != nil {
			return nil, err
		}
		return &x.target, nil
	}
	d, err := s.destination(right, name)
	if err != nil {
		return nil, err
	}
	return &d.target, nil
}

// Delayed lists a page of a target's delayed messages, starting at the id from. next is where the following page
// starts, or -1 at the end.
func (s *Session) Delayed(tx *store.Tx, named DelayedTarget, from int64, limit int) (found []queue.Delayed, next int64, err error) {
	t, err := s.namedTarget(auth.MayRead, named.Name, named.OfExchange)
	if err != nil {
		return nil, 0, err
	}
	found, next = s.broker.schedule.List(tx, t.id, from, pageSize(limit))
	return found, next, nil
}

// CancelDelayed drops one of a target's delayed messages.
func (s *Session) CancelDelayed(tx *store.Tx, named DelayedTarget, id int64) error {
	found, _, err := s.Delayed(tx, named, id, 1)
	if err != nil {
		return err
	}
	if len(found) == 0 || found[0].RowID != id {
		return fault.New(message.ErrNotFound, "%q has no delayed message with id %d", named.Name, id)
	}
	s.broker.schedule.Cancel(tx, found[0].Target, id)
	return nil
}
