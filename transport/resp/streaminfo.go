package resp

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

func (c *connection) streamInfo(args []string) error {
	d, err := c.existingKey(args[0], core.StreamKind, core.Read)
	if err != nil {
		return err
	}
	o, count := options{args[1:]}, int64(10)
	full := o.flag("full")
	if full && len(o.rest) == 2 && o.flag("count") {
		if count, err = integer(o.next()); err != nil {
			return err
		} else if count < 0 {
			count = 10
		}
	}
	if o.more() {
		return c.errSubcommand()
	}
	var tokens stream.TokenCount
	var steps stepStack
	steps.add(func() error {
		if !d.Stream.CountTokens(c.tx, &tokens) {
			return errMore
		}
		return nil
	}, once(func() {
		if full {
			c.fullStreamInfo(&steps, d, &tokens, unlimited(count))
		} else {
			c.shortStreamInfo(d, &tokens)
		}
	}))
	return c.inSteps(steps.next, d)
}

func (c *connection) shortStreamInfo(d *core.Destination, tokens *stream.TokenCount) {
	c.streamCounters(d.Stream, tokens, 3)
	c.namedInt("groups", int64(d.Stream.Info().Groups))
	all := d.Stream.Between(c.tx, message.ID{}, maxID)
	for i, name := range []string{"first-entry", "last-entry"} {
		var found int64
		c.bulk(name)
		*c.out, _, found = (entries{entryFormat{Destination: d}, i == 1}).page(c.tx, *c.out, all, 1)
		if found == 0 {
			c.null()
		}
	}
}

func (c *connection) fullStreamInfo(steps *stepStack, d *core.Destination, tokens *stream.TokenCount, limit int64) {
	c.streamCounters(d.Stream, tokens, 2)
	c.bulk("entries")
	c.elements(entries{entryFormat: entryFormat{Destination: d}}, d.Stream.Between(c.tx, message.ID{}, maxID), limit)
	c.bulk("groups")
	groups := d.Stream.Groups()
	c.array(len(groups))
	steps.add(each(groups, func(g *stream.Group) { c.fullGroupInfo(steps, g, int(min(limit, maxUnpagedElements))) }))
}

// streamCounters starts the map of XINFO STREAM. more is the number of pairs that the caller will add.
func (c *connection) streamCounters(s *stream.Stream, tokens *stream.TokenCount, more int) {
	history, idempotence, segments := s.History(), s.Idempotence(), s.Info().Segments
	c.pairs(13 + more)
	c.namedInt("length", s.Len())
	c.namedInt("radix-tree-keys", segments)
	c.namedInt("radix-tree-nodes", segments)
	c.namedID("last-generated-id", history.LastID)
	c.namedID("max-deleted-entry-id", history.MaxDeletedID)
	c.namedInt("entries-added", history.Added)
	c.namedID("recorded-first-entry-id", s.FirstID(c.tx))
	c.namedInt("idmp-duration", idempotence.Seconds)
	c.namedInt("idmp-maxsize", idempotence.PerProducer)
	c.namedInt("pids-tracked", tokens.Producers)
	c.namedInt("iids-tracked", tokens.Tokens)
	c.namedInt("iids-added", idempotence.Added)
	c.namedInt("iids-duplicates", idempotence.Duplicates)
}

// groupProgress writes the three pairs last-delivered-id, entries-read and lag.
func (c *connection) groupProgress(g *stream.Group) {
	last, entriesRead := g.Progress()
	c.namedID("last-delivered-id", last)
	lag, known := g.Lag(c.tx)
	c.namedCount("entries-read", entriesRead, entriesRead != stream.UnknownCount)
	c.namedCount("lag", lag, known)
}

func (c *connection) namedCount(name string, n int64, known bool) {
	c.bulk(name)
	if known {
		c.int(n)
	} else {
		c.null()
	}
}

func (c *connection) fullGroupInfo(steps *stepStack, g *stream.Group, limit int) {
	c.pairs(8)
	c.namedBulk("name", g.Name())
	c.groupProgress(g)
	c.namedInt("pel-count", g.PendingCount())
	c.namedInt("nacked-count", g.ReleasedCount())
	steps.add(c.pendingInfo(g, nil, limit), once(func() {
		members := g.Members()
		c.bulk("consumers")
		c.array(len(members))
		steps.add(each(members, func(m *stream.Member) {
			c.fullMemberInfo(m)
			steps.add(c.pendingInfo(g, m, int(min(int64(limit), m.PendingCount()))))
		}))
	}))
}

func (c *connection) fullMemberInfo(m *stream.Member) {
	c.pairs(5)
	c.namedBulk("name", m.Name())
	c.namedInt("seen-time", m.Seen-c.tx.Skew())
	if m.Active < 0 {
		c.namedInt("active-time", -1)
	} else {
		c.namedInt("active-time", m.Active-c.tx.Skew())
	}
	c.namedInt("pel-count", m.PendingCount())
}

// pendingInfo starts the list of a member's pending entries, and returns the step that writes them. If of is nil, it
// lists the whole group's entries, each with its member's name.
func (c *connection) pendingInfo(g *stream.Group, of *stream.Member, limit int) step {
	c.bulk("pending")
	start, n, selection := c.mark(), 0, stream.Selection{To: maxID, Member: of, Limit: limit}
	return func() error {
		for _, p := range g.Select(c.tx, &selection) {
			c.pendingDetails(p, of == nil)
			n++
		}
		if selection.Limit > 0 {
			return errMore
		}
		start.header('*', n)
		return nil
	}
}

func (c *connection) pendingDetails(p stream.PendingEntry, withHolder bool) {
	holder, delivered := "", int64(0)
	if p.Member != nil {
		holder, delivered = p.Member.Name(), p.Delivered-c.tx.Skew()
	}
	if withHolder {
		c.array(4)
		c.id(p.ID)
		c.bulk(holder)
	} else {
		c.array(3)
		c.id(p.ID)
	}
	c.int(delivered)
	c.int(p.Deliveries)
}

func (c *connection) groupsInfo(args []string) error {
	d, err := c.existingKey(args[0], core.StreamKind, core.Read)
	if err != nil {
		return err
	}
	groups := d.Stream.Groups()
	c.array(len(groups))
	return c.inSteps(each(groups, func(g *stream.Group) {
		c.pairs(6)
		c.namedBulk("name", g.Name())
		c.namedInt("consumers", int64(g.MemberCount()))
		c.namedInt("pending", g.PendingCount())
		c.groupProgress(g)
	}), d)
}

func (c *connection) consumersInfo(args []string) error {
	d, err := c.existingKey(args[0], core.StreamKind, core.Read)
	if err != nil {
		return err
	}
	g := d.Stream.Group(args[1])
	if g == nil {
		return errNoGroupIn(args[0], args[1])
	}
	c.array(g.MemberCount())
	return c.inSteps(each(g.Members(), func(m *stream.Member) {
		c.pairs(4)
		c.namedBulk("name", m.Name())
		c.namedInt("pending", m.PendingCount())
		c.namedInt("idle", max(c.tx.Now()-m.Seen, 0))
		if m.Active < 0 {
			c.namedInt("inactive", -1)
		} else {
			c.namedInt("inactive", max(c.tx.Now()-m.Active, 0))
		}
	}), d)
}
