package queue

import "iter"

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
