package resp

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/message"
)

// readOptions is the options of XREAD and XREADGROUP.
type readOptions struct {
	keys, ids       []string
	count           int64
	timeout, claim  int64 // negative when they were not given
	group, consumer string
	hasGroup, noAck bool
	withOrigin      bool
}

func (c *connection) parseReadOptions(args []string, grouped bool) (r readOptions, err error) {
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
		case o.flag("withorigin"):
			r.withOrigin = true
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

// streamsReply is the reply to XREAD or XREADGROUP, which leaves out the streams that have nothing.
type streamsReply struct {
	start   mark
	streams int
}

// appendStreamName starts one stream's part of a streamsReply.
func (c *connection) appendStreamName(b []byte, key string) []byte {
	return appendBulk(append(b, c.choose("*2\r\n", "")...), key)
}

// finishRead completes the reply, and reports false if the command must block instead.
func (c *connection) finishRead(r *readOptions, reply streamsReply) bool {
	switch {
	case reply.streams > 0:
		reply.start.header(c.choose("*", "%")[0], reply.streams)
	case r.timeout < 0:
		c.nullArray()
	default:
		return false
	}
	return true
}

func (c *connection) xread(args []string) error {
	r, err := c.parseReadOptions(args, false)
	if err != nil {
		return err
	}
	streams, after := make([]*core.Destination, len(r.keys)), make([]message.ID, len(r.keys))
	for i, key := range r.keys {
		if streams[i], err = c.Session.Key(c.tx, key, core.StreamKind, core.Read); err != nil {
			return err
		}
		if after[i], err = c.readPosition(streams[i], r.ids[i]); err != nil {
			return err
		}
	}
	// The command may become long only after it has found an entry, and so will not block. A missing stream cannot be
	// held, so it could get its first entry unnoticed between two batches.
	reply, i := streamsReply{start: c.mark()}, 0
	for ; i < len(streams) && reply.streams == 0; i++ {
		c.readStream(&reply, r.keys[i], entryFormat{streams[i], r.withOrigin}, after[i], r.count)
	}
	if i < len(streams) {
		rest := i
		return c.forEach(len(streams)-rest, func(i int) {
			c.readStream(&reply, r.keys[rest+i], entryFormat{streams[rest+i], r.withOrigin}, after[rest+i], r.count)
		}, func() { c.finishRead(&r, reply) }, streams...)
	}
	if c.finishRead(&r, reply) {
		return nil
	}
	for i, id := range r.ids {
		if id == "$" || id == "+" { // store the id, so that it means the same when the command runs again
			r.ids[i] = after[i].String()
		}
	}
	return c.block(r.keys, core.StreamKind, r.timeout)
}

// readStream adds the entries after an id to the reply, if the stream exists and has any.
func (c *connection) readStream(reply *streamsReply, key string, from entryFormat, after message.ID, count int64) {
	d := from.Destination
	first, ok := after.Next()
	if !ok || d == nil {
		return
	}
	start := c.mark()
	*c.out = c.appendStreamName(*c.out, key)
	n := c.elements(entries{entryFormat: from}, d.Stream.Between(c.tx, first, maxID), count)
	c.Session.CountRead(c.tx, d, n)
	if n > 0 {
		reply.streams++
	} else {
		start.undo()
	}
}

// readPosition returns the id after which XREAD starts in a stream, which may be missing.
func (c *connection) readPosition(d *core.Destination, text string) (message.ID, error) {
	switch {
	case text == ">":
		return message.ID{}, replyError("ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.")
	case text != "$" && text != "+":
		return parseID(text)
	case d == nil || text == "+" && d.Stream.Len() == 0:
		return message.ID{}, nil
	case text == "+":
		return previousID(d.Stream.NewestID(c.tx)), nil
	}
	return d.Stream.History().LastID, nil
}
