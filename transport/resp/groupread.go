package resp

import (
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// readFrom is one stream of an XREADGROUP.
type readFrom struct {
	*core.Destination
	group *stream.Group
	after message.ID
	fresh bool // it asks for what the group has not handed out
}

// groupRead is an XREADGROUP that is under way. A step writes at most one entry.
type groupRead struct {
	c *connection
	reading
	streams    []readFrom
	reply      streamsReply
	sizeBefore int
	began      int64 // steady time

	// These are about the stream that is being read.
	at      int
	member  *stream.Member // nil until it has been begun
	start   mark
	written int
	search  *stream.ClaimSearch
	listed  []stream.Pending // to claim, or to read again
}

func (c *connection) xreadgroup(args []string) (err error) {
	r := &groupRead{c: c, reply: streamsReply{start: c.mark()}, sizeBefore: c.replyBytes(), began: c.tx.Now()}
	if r.reading, err = c.parseReading(args, true); err != nil {
		return err
	}
	r.count, r.streams = min(r.count, takenElements), make([]readFrom, len(r.keys))
	keys := make([]*core.Destination, len(r.keys))
	for i, key := range r.keys {
		if r.streams[i], err = c.groupPosition(key, r.group, r.ids[i]); err != nil {
			return err
		}
		if from := r.streams[i]; from.fresh && !r.noAck {
			if err := from.group.CheckRoom(c.tx, r.consumer); err != nil {
				return err
			}
		}
		keys[i] = r.streams[i].Destination
	}
	return c.inSteps(r.step, keys...)
}

func (c *connection) groupPosition(key, group, id string) (from readFrom, err error) {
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

func (r *groupRead) step() error {
	c, from := r.c, &r.streams[r.at]
	if !from.group.Deleted() { // another protocol can do that between two batches
		if r.member == nil {
			r.begin(from)
		}
		if from.fresh && r.readFresh(from) || !from.fresh && r.readHistory(from) {
			return errMore
		}
	}
	if r.written > 0 || r.member != nil && !from.fresh {
		var room [128]byte
		r.start.insert(appendHeader(c.appendStreamName(room[:0], r.keys[r.at]), '*', int64(r.written)))
		r.reply.streams++
	}
	r.at, r.member, r.written, r.search, r.listed = r.at+1, nil, 0, nil, nil
	switch {
	case r.at < len(r.streams):
		return errMore
	case c.finishRead(&r.reading, r.reply):
		return nil
	}
	return r.block()
}

func (r *groupRead) begin(from *readFrom) {
	tx := r.c.tx
	r.member, r.start = from.group.Greet(tx, r.consumer), r.c.mark()
	if !from.fresh {
		r.claim = -1 // Redis ignores CLAIM for every stream after one of history
	} else if r.claim >= 0 {
		r.search = from.group.Claimable(r.began-r.claim, int(r.count))
	}
}

// replyIsFull is also true once the client has gone, so that it takes no more with it.
func (r *groupRead) replyIsFull() bool {
	return r.c.replyBytes()-r.sizeBefore >= takenBytes || r.c.released
}

// readHistory writes the next of the member's own pending entries, and reports whether there may be more.
func (r *groupRead) readHistory(from *readFrom) (more bool) {
	const page = 1024
	c := r.c
	if int64(r.written) == r.count || r.written > 0 && r.replyIsFull() {
		return false
	}
	if first, ok := from.after.Next(); ok && len(r.listed) == 0 {
		r.listed = from.group.List(c.tx, first, r.member, int(min(r.count-int64(r.written), page)))
	}
	if len(r.listed) == 0 {
		return false
	}
	p := r.listed[0]
	r.listed, from.after = r.listed[1:], p.ID
	if entry := from.group.Redeliver(c.tx, p); entry != nil {
		*c.out = appendEntry(*c.out, entry, from.Name())
	} else {
		c.array(2)
		c.id(p.ID)
		c.nullArray()
	}
	r.written++
	return true
}

// readFresh writes the next of the idle entries that the reading claims, or else the next that no one
// has had, and reports whether there may be more.
func (r *groupRead) readFresh(from *readFrom) (more bool) {
	tx := r.c.tx
	switch {
	case int64(r.written) == r.count || r.replyIsFull():
		return false
	case r.search != nil:
		if r.search.Step(tx) {
			r.listed, r.search = r.search.Found, nil
		}
	case len(r.listed) > 0:
		p := r.listed[0]
		r.listed = r.listed[1:]
		if entry, _ := from.group.Take(tx, p.ID, stream.Takeover{By: r.member, Delivered: tx.Now(), Deliveries: -1}); entry != nil {
			r.write(from, entry, tx.Now()-p.Delivered, p.Deliveries)
		}
	default:
		entry := from.group.Next(tx, r.member, r.noAck)
		if entry == nil {
			return false
		}
		r.write(from, entry, 0, 0)
	}
	return true
}

func (r *groupRead) write(from *readFrom, entry *store.MessageRow, idle, deliveries int64) {
	c := r.c
	if r.written++; r.claim < 0 {
		*c.out = appendEntry(*c.out, entry, from.Name())
		return
	}
	c.array(4)
	c.id(entry.ID)
	*c.out = appendFields(*c.out, entry.Message, from.Name())
	c.int(idle)
	c.int(deliveries)
}

func (r *groupRead) block() error {
	c, name := r.c, r.group
	err := c.block(r.keys, core.AnyKind, r.timeout)
	if err == nil { // it is inside a transaction
		return nil
	}
	if r.claim < 0 {
		// A new entry goes to one member, so the others need not run their commands again.
		c.blocked.waiter.Wants = func(d *core.Destination) bool {
			return d.Stream == nil || d.Stream.Group(name) == nil || d.Stream.Group(name).MayHaveNew()
		}
		return err
	}
	for _, from := range r.streams {
		if delivered, ok := from.group.DeliveredAfter(c.tx, r.began-r.claim); ok {
			c.tx.NoLaterThan(&c.blocked.retry, later(delivered, r.claim))
		}
	}
	return err
}
