package resp

import (
	"errors"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// findGroup returns a stream and one of its groups. Either may be nil.
func (c *connection) findGroup(key, name string, access core.Access) (*core.Destination, *stream.Group, error) {
	d, err := c.Session.Key(c.tx, key, core.StreamKind, access)
	if d == nil {
		return nil, nil, err
	}
	return d, d.Stream.Group(name), nil
}

func errNoGroup(key, name string) error {
	return errorf("NOGROUP No such key '%.255s' or consumer group '%.255s'", key, name)
}

func errNoGroupIn(key, name string) error {
	return errorf("NOGROUP No such consumer group '%.255s' for key name '%.255s'", name, key)
}

// existingGroup returns the stream and the group that the arguments "key group" name, or an error if either is missing.
func (c *connection) existingGroup(args []string, access core.Access) (*core.Destination, *stream.Group, error) {
	d, g, err := c.findGroup(args[0], args[1], access)
	if g == nil && err == nil {
		err = errNoGroup(args[0], args[1])
	}
	return d, g, err
}

const errNoStreamForGroup replyError = "ERR The XGROUP subcommand requires the key to exist. " +
	"Note that for CREATE you may want to use the MKSTREAM option to create an empty stream automatically."

// managedGroup is like existingGroup, but returns the errors of XGROUP.
func (c *connection) managedGroup(args []string) (*core.Destination, *stream.Group, error) {
	d, g, err := c.findGroup(args[0], args[1], core.Consume)
	switch {
	case err != nil:
	case d == nil:
		err = errNoStreamForGroup
	case g == nil:
		err = errNoGroupIn(args[0], args[1])
	}
	return d, g, err
}

func (c *connection) parseGroupOptions(args []string, creating bool) (entriesRead int64, makeStream bool, err error) {
	entriesRead = stream.UnknownCount
	for o := (options{args}); o.more() && err == nil; {
		switch {
		case creating && o.flag("mkstream"):
			makeStream = true
		case o.valued("entriesread"):
			entriesRead, err = integer(o.next())
			if entriesRead < stream.UnknownCount {
				err = replyError("ERR value for ENTRIESREAD must be positive or -1")
			}
		default:
			err = c.errSubcommand()
		}
	}
	return entriesRead, makeStream, err
}

func (c *connection) createGroup(args []string) error {
	entriesRead, makeStream, err := c.parseGroupOptions(args[3:], true)
	if err != nil {
		return err
	}
	d, _, err := c.findGroup(args[0], args[1], core.Consume)
	start := core.NewGroup{AtEnd: args[2] == "$", EntriesRead: entriesRead}
	switch {
	case err != nil:
	case d == nil && !makeStream:
		err = errNoStreamForGroup
	case len(args) > 6:
		err = c.errSubcommand()
	case !start.AtEnd:
		start.After, err = parseID(args[2])
	}
	if err != nil {
		return err
	}
	err = c.Session.AddGroup(c.tx, args[0], args[1], start)
	if errors.Is(err, message.ErrConflict) {
		return replyError("BUSYGROUP Consumer Group name already exists")
	} else if err == nil {
		c.ok()
	}
	return err
}

func (c *connection) setGroupID(args []string) error {
	entriesRead, _, err := c.parseGroupOptions(args[3:], false)
	if err != nil {
		return err
	}
	d, g, err := c.managedGroup(args)
	if err != nil {
		return err
	}
	if len(args) > 5 {
		return c.errSubcommand()
	}
	history := d.Stream.History()
	after := history.LastID
	if args[2] != "$" {
		if after, err = parseBound(args[2], 0); err != nil {
			return err
		}
	}
	g.SetProgress(c.tx, after, min(entriesRead, history.Added))
	c.ok()
	return nil
}

func (c *connection) destroyGroup(args []string) error {
	d, g, err := c.findGroup(args[0], args[1], core.Consume)
	switch {
	case err != nil:
	case d == nil:
		err = errNoStreamForGroup
	case g != nil:
		err = c.Session.DeleteGroup(c.tx, args[0], args[1])
	}
	if err == nil {
		c.bool(g != nil)
	}
	return err
}

func (c *connection) createConsumer(args []string) error {
	if _, _, err := c.managedGroup(args); err != nil {
		return err
	}
	created, err := c.Session.AddMember(c.tx, memberOf(args))
	if err == nil {
		c.bool(created)
	}
	return err
}

func (c *connection) deleteConsumer(args []string) error {
	d, g, err := c.managedGroup(args)
	if err != nil {
		return err
	}
	m := g.Member(args[2])
	if m == nil {
		c.int(0)
		return nil
	}
	held := m.PendingCount()
	return c.inSteps(func() error {
		if !g.DeleteMember(c.tx, m) {
			return errMore
		}
		c.int(held)
		return nil
	}, d)
}

func (c *connection) xack(args []string) error {
	d, g, err := c.findGroup(args[0], args[1], core.Consume)
	var ids []message.ID
	if g != nil {
		ids, err = parseIDs(args[2:])
	}
	if err != nil {
		return err
	}
	return c.countEach(d, ids, func(id message.ID) bool { return g.Ack(c.tx, id) })
}
