package core

import (
	"cmp"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// queueEngine is the engine of a queue.
type queueEngine struct{ d *Destination }

func (e queueEngine) admit(tx *store.Tx, m *message.Message, earlier queue.Admitted) error {
	if m.Delay > 0 { // the length limits apply when it is due
		return nil
	}
	return e.d.Queue.Admit(tx, m, earlier)
}

func (e queueEngine) add(tx *store.Tx, m *message.Message, past queue.Past, _ *store.Origin) place {
	e.d.Queue.Publish(tx, m, past)
	return noPlace
}

func (e queueEngine) subscribe(tx *store.Tx, c *Consumer) error {
	if o := &c.options; !startsAtFirst(o.From) || o.Group != "" || o.Claim != 0 || len(o.Filter) > 0 || o.Unfiltered {
		return fault.New(message.ErrWrongType, "%q is a queue, and from, group, claim and filter are for streams", e.d.name)
	}
	c.takeFromQueue()
	return e.d.Queue.Subscribe(tx, c.queueConsumer)
}

// startsAtFirst reports whether a position is unset or the first, which are the only ones that a queue has.
func startsAtFirst(from stream.Position) bool {
	return from == stream.Position{} || from == stream.First()
}

// takeFromQueue makes c a consumer of its queue.
func (c *Consumer) takeFromQueue() {
	o := &c.options
	c.ackTimeout = c.queueTimeout()
	c.queueConsumer = &queue.Consumer{
		Sink: sink{c}, Name: cmp.Or(o.Consumer, c.Tag, "get"),
		Priority: o.Priority, Exclusive: o.Exclusive, AutoAck: o.AutoAck, Drain: o.Drain, Attempts: o.Attempts, RetryDelay: o.RetryDelay,
	}
}

// queueTimeout is how many milliseconds a queue's consumer may hold a message, or 0 for no limit.
func (c *Consumer) queueTimeout() int64 {
	if _, forwards := c.channel.receiver.(outflowClient); forwards { // a rule holds its messages while the link is down
		return 0
	}
	return cmp.Or(c.from.Queue.Options().AckTimeout, c.channel.AckTimeout).Milliseconds()
}

func (e queueEngine) browse(tx *store.Tx, from, _ stream.Position, count int) (Page, error) {
	start, err := e.d.browseStart(from)
	if err != nil {
		return Page{}, err
	}
	// The queue returns requeued messages, and each priority, in separate pages. They are joined here.
	page, bytes := Page{From: e.d, Next: start}, 0
	for page.Next >= 0 && len(page.Rows) < count && bytes < store.PageBytes {
		var found []store.MessageRow
		found, page.Next = e.d.Queue.Browse(tx, page.Next, count-len(page.Rows))
		for _, r := range found {
			bytes += r.Size
		}
		page.Rows = append(page.Rows, found...)
		if tx.BatchFull() {
			break
		}
	}
	return page, nil
}

func (e queueEngine) counts() DestinationCounts {
	q := e.d.Queue
	return DestinationCounts{Ready: q.Ready(), Unacked: q.Unacked(), Bytes: q.Bytes(), Delayed: q.Delayed(), DeadLetters: q.DeadLetters()}
}

func (e queueEngine) traffic() *store.Traffic { return &e.d.Queue.Traffic }

func (e queueEngine) definition() QueueDefinition {
	return QueueDefinition{Queue: e.d.Queue.Info().Declared}
}

func (e queueEngine) policyKind() string {
	if e.d.Queue.Options().Type == queue.Quorum {
		return ApplyToQuorum
	}
	return ApplyToClassic
}

func (e queueEngine) applyPolicy(tx *store.Tx, p *policy) {
	e.d.Queue.SetPolicy(tx, p.Name, p.ForQueue())
	for _, c := range e.d.consumers {
		old := c.ackTimeout
		c.ackTimeout = c.queueTimeout()
		if c.ackTimeout != old && c.ackTimeout > 0 && c.unsettledCount > 0 {
			tx.NoLaterThan(&c.channel.timeout, tx.Now())
		}
	}
}

func (e queueEngine) thaw(tx *store.Tx)  { e.d.Queue.Thaw(tx) }
func (e queueEngine) stop(tx *store.Tx)  { e.d.Queue.Stop(tx) }
func (e queueEngine) erase(tx *store.Tx) { e.d.Queue.Delete(tx) }

// queueHost is the [queue.Host] of a destination's queue. Its DeadLetter method is in deadletter.go.
type queueHost struct{ *Destination }

func (h queueHost) Delay(tx *store.Tx, r *store.MessageRow, due int64) bool {
	if tx.RoomFor(store.ForGrowth, 1, storedSize(r.Message)) != nil {
		return false
	}
	h.vhost.broker.schedule.Add(tx, h.id, r.Message, queue.Past{Deliveries: r.Deliveries, Joined: r.Time + r.Skew}, due)
	return true
}

func (h queueHost) Scheduled() int64 { return h.vhost.broker.schedule.Count(h.id) }

func (h queueHost) FindQueue(name string) *queue.Queue {
	if d := h.vhost.destinations[name]; d != nil {
		return d.Queue
	}
	return nil
}

// DeleteUnused deletes the queue. It keeps a queue whose consumers left because the broker is closing, since they may return.
func (h queueHost) DeleteUnused(tx *store.Tx) {
	if h.vhost.broker.draining || tx.Frozen {
		return
	}
	if backlog := h.Ready(); backlog > 0 && h.isMQTTQueue() {
		tx.Log.Warn("a policy has expired an MQTT queue with its messages", "queue", h.name, "vhost", h.vhost.name, "messages", backlog)
	}
	h.delete(tx)
}

// Purge drops a queue's messages that are ready, wait for a retry, or wait to leave as dead letters, and returns
// how many there were. It may return [ErrNotYet].
func (s *Session) Purge(tx *store.Tx, name string) (int64, error) {
	purged := s.purged
	s.purged = 0
	d, err := s.find(auth.MayRead, QueueKind, name)
	if err != nil {
		return 0, err
	}
	count, done := s.broker.schedule.PurgeRetries(tx, d.id)
	purged += count
	if done {
		count, done = d.Queue.Purge(tx)
		purged += count
	}
	if !done {
		s.purged = purged
		return 0, ErrNotYet
	}
	return purged, nil
}
