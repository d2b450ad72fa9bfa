package resp

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/queue"
)

// A push of more values or bytes than these is written in steps, and takes effect with the last.
const (
	pushedAtOnce      = 8192
	pushedBytesAtOnce = 4 << 20
)

func push(end queue.End, create bool) handler {
	return func(c *connection, args []string) error {
		name, values := args[0], args[1:]
		d, err := c.listToGrow(name, values)
		if err != nil {
			return err
		}
		if d == nil && !create {
			c.int(0)
			return nil
		}
		large := len(values) > pushedAtOnce || len(values) > 1 && c.current.size > pushedBytesAtOnce
		// A recorder's copies could not take effect all at once.
		if large && !c.executing() && !c.Session.IsRecorded() {
			return c.bulkPush(d, name, end, values)
		}
		if d == nil {
			if d, err = c.Session.EnsureKey(c.tx, name, core.ListKind); err != nil {
				return err
			}
		}
		for _, value := range values {
			d.List.Push(c.tx, end, bytesOf(value))
			c.Session.CountPublished(c.tx, true)
			c.Session.RecordItem(c.tx, name, bytesOf(value))
		}
		c.int(d.List.Len())
		return nil
	}
}

func listOf(d *core.Destination) *queue.List {
	if d == nil {
		return nil
	}
	return d.List
}

// bulkPush pushes to a list, or to a new one if d is nil.
func (c *connection) bulkPush(d *core.Destination, name string, end queue.End, values []string) error {
	bulk, err := queue.NewBulkPush(c.tx, listOf(d), end, len(values))
	if err != nil {
		return err
	}
	written, admitted := 0, c.tx.Batch()
	c.openDraft()
	return c.inSteps(func() (err error) {
		switch {
		case written == len(values):
			err = c.finishBulkPush(bulk, name, written)
		case c.tx.Batch() != admitted: // others may have taken the room since
			err = c.tx.Room(1, len(values[written]))
		}
		if err != nil {
			bulk.Abandon(c.tx)
		}
		if err != nil || written == len(values) {
			return err
		}
		bulk.Write(c.tx, bytesOf(values[written]))
		written++
		return errMore
	}, d)
}

func (c *connection) finishBulkPush(bulk *queue.BulkPush, name string, n int) error {
	d, err := c.Session.Key(c.tx, name, core.ListKind, core.Write)
	switch {
	case err != nil:
		return err
	case !bulk.IsFor(listOf(d)) || c.Session.IsRecorded() || c.released:
		return errRestart
	case d == nil:
		if d, err = c.Session.EnsureKey(c.tx, name, core.ListKind); err != nil {
			return err
		}
	}
	bulk.Finish(c.tx, d.List)
	for range n {
		c.Session.CountPublished(c.tx, true)
	}
	c.int(d.List.Len())
	return nil
}
