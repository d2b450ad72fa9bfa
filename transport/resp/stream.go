package resp

import (
	"cmp"
	"math"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

func (c *connection) xlen(args []string) error {
	switch d, err := c.Session.Key(c.tx, args[0], core.StreamKind, core.Look); {
	case err != nil:
		return err
	case d == nil:
		c.int(0)
	default:
		c.int(d.Stream.Len())
	}
	return nil
}

func xrange(backward bool) handler {
	return func(c *connection, args []string) error {
		start, end := args[1], args[2]
		if backward {
			start, end = end, start
		}
		first, err := parseStart(start)
		if err != nil {
			return err
		}
		last, err := parseEnd(end)
		count, withOrigin := int64(math.MaxInt64), false
		for o := (options{args[3:]}); o.more() && err == nil; {
			switch {
			case o.valued("count"):
				count, err = integer(o.next())
			case o.flag("withorigin"):
				withOrigin = true
			default:
				err = errSyntax
			}
		}
		if err != nil {
			return err
		}
		switch d, err := c.Session.Key(c.tx, args[0], core.StreamKind, core.Read); {
		case err != nil:
			return err
		case d == nil:
			c.array(0)
		case count <= 0:
			c.nullArray()
		default:
			c.elements(entries{entryFormat{d, withOrigin}, backward}, d.Stream.Between(c.tx, first, last), count)
		}
		return nil
	}
}

func (c *connection) xdel(args []string) error {
	d, err := c.Session.Key(c.tx, args[0], core.StreamKind, core.Write)
	var ids []message.ID
	if d != nil {
		ids, err = parseIDs(args[1:])
	}
	if err != nil {
		return err
	}
	return c.countEach(d, ids, func(id message.ID) bool { return d.Stream.Remove(c.tx, id) })
}

// countEach answers with the number of ids for which do returns true.
func (c *connection) countEach(d *core.Destination, ids []message.ID, do func(message.ID) bool) error {
	n := 0
	return c.forEach(len(ids), func(i int) {
		if do(ids[i]) {
			n++
		}
	}, func() { c.count(n) }, d)
}

// What XDELEX and XACKDEL answer for each id.
const (
	entryNotFound   = -1
	entryDeleted    = 1
	entryReferenced = 2
)

// parseRemoval reads a policy and "IDS count id…", in either order.
func parseRemoval(args []string) (policy stream.References, ids []string, err error) {
	hasPolicy := false
	for o := (options{args}); o.more(); {
		if o.valued("ids") {
			n, err := atLeast(o.next(), 1, "ERR Number of IDs must be a positive integer")
			if err != nil {
				return 0, nil, err
			}
			if n > int64(len(o.rest)) {
				return 0, nil, replyError("ERR The `numids` parameter must match the number of arguments")
			}
			ids, o.rest = o.rest[:n], o.rest[n:]
			continue
		}
		if hasPolicy {
			return 0, nil, errSyntax
		}
		policy, hasPolicy = o.referencePolicy()
		if !hasPolicy {
			return 0, nil, errSyntax
		}
	}
	if ids == nil {
		return 0, nil, replyError("ERR IDS option is required")
	}
	return policy, ids, nil
}

// answerEach writes an array with the outcome for each id. If the stream or group does not exist, every id gets
// entryNotFound.
func (c *connection) answerEach(d *core.Destination, texts []string, exists bool, outcome func(message.ID) int64) (err error) {
	ids := make([]message.ID, len(texts))
	if !exists {
		outcome = func(message.ID) int64 { return entryNotFound }
	} else if ids, err = parseIDs(texts); err != nil {
		return err
	}
	c.array(len(ids))
	return c.forEach(len(ids), func(i int) { c.int(outcome(ids[i])) }, func() {}, d)
}

func (c *connection) xdelex(args []string) error {
	d, err := c.Session.Key(c.tx, args[0], core.StreamKind, core.Write)
	if err != nil {
		return err
	}
	policy, ids, err := parseRemoval(args[1:])
	if err != nil {
		return err
	}
	return c.answerEach(d, ids, d != nil, func(id message.ID) int64 {
		switch removed, allowed := d.Stream.RemoveWith(c.tx, id, policy); {
		case removed:
			return entryDeleted
		case allowed:
			return entryNotFound
		}
		return entryReferenced
	})
}

func (c *connection) xackdel(args []string) error {
	d, g, err := c.findGroup(args[0], args[1], core.Write)
	if err = cmp.Or(c.Session.Permit(auth.MayRead, args[0]), err); err != nil {
		return err
	}
	policy, ids, err := parseRemoval(args[2:])
	if err != nil {
		return err
	}
	return c.answerEach(d, ids, g != nil, func(id message.ID) int64 {
		if !g.Ack(c.tx, id) {
			return entryNotFound
		}
		_, allowed := d.Stream.RemoveWith(c.tx, id, policy)
		if allowed {
			return entryDeleted
		}
		return entryReferenced
	})
}

func (c *connection) xsetid(args []string) error {
	last, err := parseID(args[1])
	var maxDeleted message.ID
	added := int64(-1)
	for o := (options{args[2:]}); o.more() && err == nil; {
		switch {
		case o.valued("entriesadded"):
			added, err = notNegative(o.next(), "ERR entries_added must be positive")
		case o.valued("maxdeletedid"):
			maxDeleted, err = parseID(o.next())
			if err == nil && last.Compare(maxDeleted) < 0 {
				err = replyError("ERR The ID specified in XSETID is smaller than the provided max_deleted_entry_id")
			}
		default:
			err = errSyntax
		}
	}
	if err != nil {
		return err
	}
	d, err := c.existingKey(args[0], core.StreamKind, core.Write)
	if err != nil {
		return err
	}
	h := d.Stream.History()
	h.LastID, h.MaxDeletedID = last, cmp.Or(maxDeleted, h.MaxDeletedID)
	if added >= 0 {
		h.Added = added
	}
	err = d.Stream.SetHistory(c.tx, h)
	if err == nil {
		c.ok()
	}
	return err
}
