package resp

import (
	"cmp"
	"errors"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

func push(end queue.End, create bool) handler {
	return func(c *connection, args []string) error {
		var few [8][]byte // so that a small push allocates nothing here
		values := slices.Grow(few[:0], len(args)-1)
		for _, value := range args[1:] {
			values = append(values, bytesOf(value))
		}
		options := core.PushOptions{End: end, OnlyIfExists: !create, MayTakeSteps: !c.executing()}
		length, large, err := c.Session.PushItems(c.tx, args[0], values, options)
		if large != nil {
			return c.pushInSteps(large)
		}
		if err == nil {
			c.int(length)
		}
		return err
	}
}

func (c *connection) pushInSteps(push *core.LargePush) error {
	c.openDraft()
	return c.inSteps(func() error {
		length, err := push.Step(c.tx)
		switch {
		case errors.Is(err, core.ErrPushAgain):
			return errRestart
		case err != nil:
			return err
		case length == 0:
			return errMore
		}
		c.int(length)
		return nil
	}, push.To)
}

func (c *connection) lset(args []string) error {
	index, err := integer(args[1])
	if err != nil { // Redis looks at the key before the index
		l, keyErr := c.list(args[0], core.Write)
		if l == nil {
			return cmp.Or(keyErr, error(errNoKey))
		}
		return err
	}
	err = c.Session.SetItem(c.tx, args[0], index, bytesOf(args[2]))
	if errors.Is(err, message.ErrNotFound) {
		return errNoKey
	} else if err == nil {
		c.ok()
	}
	return err
}

func (c *connection) linsert(args []string) error {
	after := is(args[1], "after")
	if !after && !is(args[1], "before") {
		return errSyntax
	}
	insertion, err := c.Session.InsertItem(c.tx, args[0], bytesOf(args[2]), bytesOf(args[3]), after)
	if err != nil {
		return err
	}
	if insertion == nil {
		c.int(0)
		return nil
	}
	return c.inSteps(func() error {
		length, done := insertion.Step(c.tx)
		if !done {
			return errMore
		}
		c.int(length)
		return nil
	}, insertion.Into)
}
