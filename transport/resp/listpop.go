package resp

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/queue"
)

// A command that changes the data that it returns cannot send its reply in pages. These constants roughly limit such a
// reply.
const (
	maxUnpagedBytes    = 64 << 20
	maxUnpagedElements = 1 << 18
)

// popSome pops and writes up to count values from one end, and returns how many it wrote. It skips damaged items.
func (c *connection) popSome(l *queue.List, end queue.End, count int64) (n int) {
	count = min(count, maxUnpagedElements)
	for start := c.mark(); int64(n) < count && l.Len() > 0 && start.written() < maxUnpagedBytes && !c.tx.Failed(); {
		for _, item := range l.Pop(c.tx, end, count-int64(n)) {
			if item.Body != nil {
				c.bulk(textOf(item.Body))
				n++
			}
		}
	}
	return n
}

// poppedAtOnce is the largest count that is popped without steps.
const poppedAtOnce = 1024

// popArray pops up to count values from one end, and writes them as an array.
func (c *connection) popArray(d *core.Destination, end queue.End, count int64) error {
	l, start := d.List, c.mark()
	if count <= poppedAtOnce {
		start.header('*', c.popSome(l, end, count))
		return nil
	}
	// The values are removed only after all have been read, so that a crash between steps loses none.
	wanted := l.Edge(end, min(count, maxUnpagedElements))
	unread, n, sizeBefore := wanted, 0, c.replyBytes()
	return c.inSteps(func() error {
		items := l.ReadFrom(c.tx, end, unread)
		for _, item := range items {
			if item.Body != nil {
				c.bulk(textOf(item.Body))
				n++
			}
		}
		read := wanted
		if end == queue.Left {
			unread.From += int64(len(items))
			read.To = unread.From
		} else {
			unread.To -= int64(len(items))
			read.From = unread.To
		}
		if len(items) > 0 && unread.Len() > 0 && c.replyBytes()-sizeBefore < maxUnpagedBytes {
			return errMore
		}
		if !c.released {
			l.PopRange(c.tx, read)
		}
		start.header('*', n)
		return nil
	}, d)
}

func pop(end queue.End) handler {
	return func(c *connection, args []string) (err error) {
		count, many := int64(1), len(args) == 2
		if len(args) > 2 {
			return errArity(c.current.spec.name)
		} else if many {
			if count, err = atLeast(args[1], 0, "ERR value is out of range, must be positive"); err != nil {
				return err
			}
		}
		switch d, err := c.Session.Key(c.tx, args[0], core.ListKind, core.Consume); {
		case err != nil:
			return err
		case many && d == nil:
			c.nullArray()
		case many:
			return c.popArray(d, end, count)
		case d == nil || c.popSome(d.List, end, 1) == 0:
			c.null()
		}
		return nil
	}
}

// popFirst pops from the first of the named lists that exists. It writes that list's name and an array of up to count
// values. If count is 0, it writes a single value instead of the array.
func (c *connection) popFirst(names []string, end queue.End, count int64) (found bool, err error) {
	for _, name := range names {
		d, err := c.Session.Key(c.tx, name, core.ListKind, core.Consume)
		if err != nil {
			return false, err
		}
		if d == nil {
			continue
		}
		start := c.mark()
		c.array(2)
		c.bulk(name)
		if count > poppedAtOnce {
			return true, c.popArray(d, end, count)
		}
		values := c.mark()
		n := c.popSome(d.List, end, max(count, 1))
		if n == 0 { // all the items were damaged
			start.undo()
			continue
		}
		if count > 0 {
			values.header('*', n)
		}
		return true, nil
	}
	return false, nil
}

func blockingPop(end queue.End) handler {
	return func(c *connection, args []string) error {
		names := args[:len(args)-1]
		timeout, err := c.seconds(args[len(names)])
		if err != nil {
			return err
		}
		if found, err := c.popFirst(names, end, 0); found || err != nil {
			return err
		}
		return c.block(names, core.ListKind, timeout)
	}
}

func parseListEnd(text string) (queue.End, error) {
	switch {
	case is(text, "left"):
		return queue.Left, nil
	case is(text, "right"):
		return queue.Right, nil
	}
	return 0, errSyntax
}

// parseMultiPop reads "numkeys key… LEFT|RIGHT [COUNT count]".
func parseMultiPop(args []string) (names []string, end queue.End, count int64, err error) {
	n, err := atLeast(args[0], 1, "ERR numkeys should be greater than 0")
	if err != nil {
		return nil, 0, 0, err
	}
	if n > int64(len(args)-2) {
		return nil, 0, 0, errSyntax
	}
	end, err = parseListEnd(args[n+1])
	count = 1
	o := options{args[n+2:]}
	if err == nil && o.valued("count") {
		count, err = atLeast(o.next(), 1, "ERR count should be greater than 0")
	}
	if err == nil && o.more() {
		err = errSyntax
	}
	return args[1 : n+1], end, count, err
}

func (c *connection) lmpop(args []string) error {
	names, end, count, err := parseMultiPop(args)
	if err != nil {
		return err
	}
	found, err := c.popFirst(names, end, count)
	if !found && err == nil {
		c.nullArray()
	}
	return err
}

func (c *connection) blmpop(args []string) error {
	names, end, count, err := parseMultiPop(args[1:])
	if err != nil {
		return err
	}
	timeout, err := c.seconds(args[0])
	if err != nil {
		return err
	}
	if found, err := c.popFirst(names, end, count); found || err != nil {
		return err
	}
	return c.block(names, core.ListKind, timeout)
}

func (c *connection) lmove(args []string) error {
	from, err := parseListEnd(args[2])
	if err != nil {
		return err
	}
	to, err := parseListEnd(args[3])
	if err != nil {
		return err
	}
	return c.move(args[:2], from, to, args[4:])
}

func (c *connection) rpoplpush(args []string) error {
	return c.move(args[:2], queue.Right, queue.Left, args[2:])
}

// move moves a value from the first list to the second. It blocks if it is given a timeout.
func (c *connection) move(names []string, from, to queue.End, timeouts []string) (err error) {
	var timeout int64
	for _, text := range timeouts {
		if timeout, err = c.seconds(text); err != nil {
			return err
		}
	}
	body, err := c.Session.MoveItem(c.tx, names[0], from, names[1], to)
	if err != nil {
		return err
	}
	if body == nil && len(timeouts) > 0 && !c.executing() {
		return c.block(names[:1], core.ListKind, timeout)
	}
	c.value(body)
	return nil
}
