package queue

import (
	"iter"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Sink is where a consumer's messages go.
type Sink interface {
	// Ready reports whether the sink can take a message now. Call [Queue.Wake] when it becomes ready.
	Ready() bool
	// TakeMessage delivers r. The consumer settles the message with PendingID(r.RowID).
	TakeMessage(tx *store.Tx, r store.MessageRow)
	// CaughtUp tells a draining consumer that the queue is empty. The consumer must then unsubscribe.
	CaughtUp(tx *store.Tx)
	// Withdraw says that a pending message has been cancelled, and has left the queue. The consumer must not settle it.
	Withdraw(tx *store.Tx, h PendingID)
}

// Consumer receives messages from a queue.
type Consumer struct {
	Sink Sink
	// Name shows in the file's pending view.
	Name      string
	Priority  int64
	Exclusive bool
	AutoAck   bool
	Drain     bool
	Attempts  Attempts
	// RetryDelay applies to the messages that this consumer retries, if the queue has no retry delay.
	RetryDelay time.Duration

	pending        int // how many pending messages the consumer has
	previous, next *Consumer
}

// Subscribe adds a consumer.
func (q *Queue) Subscribe(tx *store.Tx, c *Consumer) error {
	first := q.consumers.first
	conflicts := first != nil && (c.Exclusive || first.Exclusive)
	if conflicts || c.Exclusive && q.options.SingleActive {
		return fault.New(message.ErrDenied, "queue %q is in exclusive use, or cannot be", q.name)
	}
	q.consumers.add(c)
	if q.options.SingleActive && q.active == nil {
		q.active = c
	}
	if c.Drain {
		q.draining++
	}
	tx.Cancel(&q.deletion)
	q.Wake(tx)
	return nil
}

// Unsubscribe removes a consumer. Its pending messages stay pending.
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
		tx.AfterCommand(&q.deletion)
	}
	q.MarkUsed(tx)
}

// StandsBy reports whether c is an inactive consumer of a single-active queue.
func (q *Queue) StandsBy(c *Consumer) bool { return q.active != nil && q.active != c }

// consumerList holds a queue's consumers, highest priority first, and in round-robin order within a priority. It is a
// linked list, so that rotating or removing a consumer takes constant time among thousands.
type consumerList struct {
	first, last *Consumer
	count       int
}

// add puts c after the other consumers of its priority.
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

// after returns the link that points to the consumer after c, or to the first consumer if c is nil.
func (list *consumerList) after(c *Consumer) **Consumer {
	if c == nil {
		return &list.first
	}
	return &c.next
}

// before returns the link that points to the consumer before c, or to the last consumer if c is nil.
func (list *consumerList) before(c *Consumer) **Consumer {
	if c == nil {
		return &list.last
	}
	return &c.previous
}

// all yields each consumer. The caller may remove the consumer that it was given.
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
