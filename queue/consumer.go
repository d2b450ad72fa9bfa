package queue

import (
	"iter"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Sink is where a consumer's messages go.
type Sink interface {
	// Ready reports whether it can take a message now. Call [Queue.Wake] when that becomes true.
	Ready() bool
	// TakeMessage delivers r. Its Row is the [Held] that settles it.
	TakeMessage(tx *store.Tx, r store.MessageRow)
	// CaughtUp tells a draining consumer that nothing is left. It must then unsubscribe.
	CaughtUp(tx *store.Tx)
}

// Consumer is one taker of a queue's messages.
type Consumer struct {
	Sink Sink
	// Name shows in the file's pending view.
	Name      string
	Priority  int64
	Exclusive bool
	AutoAck   bool
	Drain     bool
	Attempts  Attempts

	holding        int
	previous, next *Consumer
}

// Subscribe adds a consumer.
func (q *Queue) Subscribe(tx *store.Tx, c *Consumer) error {
	if first := q.consumers.first; first != nil && (c.Exclusive || first.Exclusive) || c.Exclusive && q.options.SingleActive {
		return fault.New(message.ErrDenied, "queue %q is in exclusive use, or cannot be", q.name)
	}
	q.consumers.add(c)
	if q.options.SingleActive && q.active == nil {
		q.active = c
	}
	if c.Drain {
		q.draining++
	}
	tx.Cancel(&q.idle)
	q.Wake(tx)
	return nil
}

// Unsubscribe removes a consumer. What it holds stays unacknowledged.
func (q *Queue) Unsubscribe(tx *store.Tx, c *Consumer) {
	q.consumers.remove(c)
	if c.Drain {
		q.draining--
	}
	if q.active == c {
		q.active = q.consumers.first
		q.Wake(tx)
	}
	if q.consumers.count == 0 && q.options.AutoDelete {
		tx.AfterCommand(&q.idle)
	}
	q.MarkUsed(tx)
}

// StandsBy reports whether c waits for its turn in a single-active queue.
func (q *Queue) StandsBy(c *Consumer) bool { return q.active != nil && q.active != c }

// consumerList holds a queue's consumers by falling priority, and then by whose turn it is. It is linked, so
// that taking a turn and leaving cost the same among thousands.
type consumerList struct {
	first, last *Consumer
	count       int
}

// add puts c behind the others of its priority.
func (list *consumerList) add(c *Consumer) {
	c.previous, c.next = list.last, nil
	for c.previous != nil && c.previous.Priority < c.Priority {
		c.previous, c.next = c.previous.previous, c.previous
	}
	*list.after(c.previous), *list.before(c.next) = c, c
	list.count++
}

func (list *consumerList) remove(c *Consumer) {
	*list.after(c.previous), *list.before(c.next) = c.next, c.previous
	c.previous, c.next = nil, nil
	list.count--
}

// after returns the link to what follows c. The first consumer follows nil.
func (list *consumerList) after(c *Consumer) **Consumer {
	if c == nil {
		return &list.first
	}
	return &c.next
}

// before is the reverse of after.
func (list *consumerList) before(c *Consumer) **Consumer {
	if c == nil {
		return &list.last
	}
	return &c.previous
}

// all yields each consumer, which may then be removed.
func (list *consumerList) all() iter.Seq[*Consumer] {
	return func(yield func(*Consumer) bool) {
		for c := list.first; c != nil; {
			next := c.next
			if !yield(c) {
				return
			}
			c = next
		}
	}
}
