package resp

import (
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// reading is the options of XREAD and XREADGROUP.
type reading struct {
	keys, ids       []string
	count           int64
	timeout, claim  int64 // negative when they were not given
	group, consumer string
	hasGroup, noAck bool
}

func (c *conn) parseReading(args []string, grouped bool) (r reading, err error) {
	r.timeout, r.claim = -1, -1
	onlyGrouped := func(option string) {
		if !grouped {
			err = errorf("ERR The %s option is only supported by XREADGROUP. You called XREAD instead.", option)
		}
	}
	o := options{args}
	for err == nil && !o.valued("streams") {
		switch {
		case o.valued("count"):
			r.count, err = integer(o.next())
		case o.valued("block"):
			r.timeout, err = c.milliseconds(o.next())
		case o.take("group", 2):
			r.group, r.consumer, r.hasGroup = o.next(), o.next(), true
			err = core.CheckKeyName("consumer", r.consumer)
			onlyGrouped("GROUP")
		case o.valued("claim"):
			r.claim, err = atLeast(o.next(), 0, "ERR min-idle-time must be a positive integer")
			onlyGrouped("CLAIM")
		case o.flag("noack"):
			r.noAck = true
			onlyGrouped("NOACK")
		default:
			err = errSyntax
		}
	}
	switch n := len(o.rest) / 2; {
	case err != nil:
	case len(o.rest)%2 != 0 && grouped:
		err = replyError("ERR Unbalanced 'xreadgroup' list of streams: for each stream key an ID or '>' must be specified.")
	case len(o.rest)%2 != 0:
		err = replyError("ERR Unbalanced 'xread' list of streams: for each stream key an ID, '+', or '$' must be specified.")
	case grouped && !r.hasGroup:
		err = replyError("ERR Missing GROUP option for XREADGROUP")
	default:
		r.keys, r.ids, r.count = o.rest[:n], o.rest[n:], unlimited(r.count)
	}
	return r, err
}

// readFrom is one stream of a read.
type readFrom struct {
	*core.Destination
	group *stream.Group
	after message.ID
	fresh bool // it asks for what the group has not handed out
}

// answerRead writes the streams for which write reports something, and reports whether there were any.
func (c *conn) answerRead(r *reading, write func(i int) bool) bool {
	start, n := c.mark(), 0
	for i, key := range r.keys {
		entry := c.mark()
		if !c.resp3 {
			c.array(2)
		}
		if c.bulk(key); write(i) {
			n++
		} else {
			entry.undo()
		}
	}
	switch {
	case n > 0:
		start.header(c.choose("*", "%")[0], n)
	case r.timeout < 0:
		c.nullArray()
	default:
		return false
	}
	return true
}

func (c *conn) xread(args []string) error {
	r, err := c.parseReading(args, false)
	if err != nil {
		return err
	}
	streams := make([]readFrom, len(r.keys))
	for i, key := range r.keys {
		from := &streams[i]
		if from.Destination, err = c.Session.Key(c.tx, key, core.StreamKind, core.Read); err != nil {
			return err
		}
		if from.after, err = c.readPosition(from.Destination, r.ids[i]); err != nil {
			return err
		}
	}
	answered := c.answerRead(&r, func(i int) bool {
		d := streams[i].Destination
		first, ok := streams[i].after.Next()
		if !ok || d == nil {
			return false
		}
		n := c.elements(entries{Destination: d}, d.Stream.Between(c.tx, first, lastID), r.count)
		c.Session.CountRead(c.tx, d, n)
		return n > 0
	})
	if answered {
		return nil
	}
	for i, id := range r.ids {
		if id == "$" || id == "+" { // it must mean the same when the command runs again
			r.ids[i] = streams[i].after.String()
		}
	}
	return c.block(r.keys, core.StreamKind, r.timeout)
}

// readPosition returns the id after which XREAD starts in a stream, which may be missing.
func (c *conn) readPosition(d *core.Destination, text string) (message.ID, error) {
	switch {
	case text == ">":
		return message.ID{}, replyError("ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.")
	case text != "$" && text != "+":
		return parseID(text)
	case d == nil || text == "+" && d.Stream.Len() == 0:
		return message.ID{}, nil
	case text == "+":
		return previousID(d.Stream.TopID(c.tx)), nil
	}
	return d.Stream.History().LastID, nil
}

func (c *conn) xreadgroup(args []string) error {
	r, err := c.parseReading(args, true)
	if err != nil {
		return err
	}
	streams := make([]readFrom, len(r.keys))
	for i, key := range r.keys {
		if streams[i], err = c.groupPosition(key, r.group, r.ids[i]); err != nil {
			return err
		}
	}
	r.count = min(r.count, takenElements)
	whole := c.mark()
	answered := c.answerRead(&r, func(i int) bool {
		from, start := &streams[i], c.mark()
		member := from.group.Greet(c.tx, r.consumer)
		if !from.fresh {
			start.header('*', c.readHistory(from, member, r.count, whole))
			r.claim = -1 // Redis ignores CLAIM for every stream after one of history
			return true
		}
		n := c.readFresh(from, member, &r, whole)
		start.header('*', n)
		return n > 0
	})
	if answered {
		return nil
	}
	if err = c.block(r.keys, core.AnyKind, r.timeout); err != nil && r.claim >= 0 {
		for _, from := range streams {
			if delivered, ok := from.group.DeliveredAfter(c.tx, c.tx.Now()-r.claim); ok {
				c.tx.NoLaterThan(&c.blocked.retry, later(delivered, r.claim))
			}
		}
	}
	return err
}

func (c *conn) groupPosition(key, group, id string) (from readFrom, err error) {
	switch from.Destination, from.group, err = c.findGroup(key, group, core.Consume); {
	case err != nil:
	case from.group == nil:
		err = errorf("%s in XREADGROUP with GROUP option", errNoGroup(key, group))
	case id == "$" || id == "+":
		err = replyError(strings.ReplaceAll("ERR The $ ID is meaningless in the context of XREADGROUP: you want to read the "+
			"history of this consumer by specifying a proper ID, or use the > ID to get new messages. The $ ID would just "+
			"return an empty result set.", "$", id))
	case id == ">":
		from.fresh = true
	default:
		from.after, err = parseID(id)
		from.fresh = from.after == lastID // Redis's own way to write >
	}
	return from, err
}

// readHistory writes a member's own pending entries.
func (c *conn) readHistory(from *readFrom, member *stream.Member, count int64, reply mark) (n int) {
	first, _ := from.after.Next()
	for _, p := range from.group.List(c.tx, first, member, int(count)) {
		if n > 0 && reply.written() >= takenBytes {
			break
		}
		if r := from.group.Redeliver(c.tx, p); r != nil {
			*c.out = appendEntry(*c.out, r, from.Name())
		} else {
			c.array(2)
			c.id(p.ID)
			c.nullArray()
		}
		n++
	}
	return n
}

// readFresh writes the idle entries that the reading claims, and then those that no one has had.
func (c *conn) readFresh(from *readFrom, member *stream.Member, r *reading, reply mark) (n int) {
	hasRoom := func() bool { return int64(n) < r.count && reply.written() < takenBytes }
	write := func(entry *store.Record, idle, deliveries int64) {
		if n++; r.claim < 0 {
			*c.out = appendEntry(*c.out, entry, from.Name())
			return
		}
		c.array(4)
		c.id(entry.ID)
		*c.out = appendFields(*c.out, entry.Message, from.Name())
		c.int(idle)
		c.int(deliveries)
	}
	if r.claim >= 0 {
		for _, p := range from.group.Claimable(c.tx, c.tx.Now()-r.claim, int(r.count)) {
			if !hasRoom() {
				break
			}
			if entry, _ := from.group.Take(c.tx, p.ID, stream.Takeover{By: member, Delivered: c.tx.Now(), Deliveries: -1}); entry != nil {
				write(entry, c.tx.Now()-p.Delivered, p.Deliveries)
			}
		}
	}
	for hasRoom() {
		entry := from.group.Next(c.tx, member, r.noAck)
		if entry == nil {
			break
		}
		write(entry, 0, 0)
	}
	return n
}
