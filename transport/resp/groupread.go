package resp

import (
	"cmp"
	"errors"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/message"
)

// groupRead is an XREADGROUP in progress. Each step writes at most one entry.
type groupRead struct {
	c *connection
	readOptions
	streams    []streamRead
	reply      streamsReply
	sizeBefore int

	at    int // index of the stream that is being read
	begun bool
	start mark // where that stream's part of the reply starts
}

// streamRead is the read of one of the command's streams.
type streamRead struct {
	core.GroupRead
	history, claims bool
}

func (c *connection) xreadgroup(args []string) (err error) {
	r := &groupRead{c: c, reply: streamsReply{start: c.mark()}, sizeBefore: c.replyBytes()}
	if r.readOptions, err = c.parseReadOptions(args, true); err != nil {
		return err
	}
	r.streams = make([]streamRead, len(r.keys))
	keys := make([]*core.Destination, len(r.keys))
	options := core.GroupReadOptions{Count: min(r.count, maxUnpagedElements), NoAck: r.noAck, Claim: r.claim >= 0, MinIdle: r.claim}
	for i, key := range r.keys {
		var idErr error
		options.After, options.History, idErr = parseGroupPosition(r.ids[i])
		if options.History {
			options.Claim = false // once a stream is read from its history, Redis ignores CLAIM for the rest
		}
		read, err := c.Session.ReadGroup(c.tx, core.GroupMember{Stream: key, Group: r.group, Consumer: r.consumer}, options)
		if errors.Is(err, core.ErrNoGroup) {
			return errorf("%s in XREADGROUP with GROUP option", errNoGroup(key, r.group))
		} else if err = cmp.Or(err, idErr); err != nil {
			return err
		}
		r.streams[i], keys[i] = streamRead{read, options.History, options.Claim}, read.From
	}
	return c.inSteps(r.step, keys...)
}

func parseGroupPosition(id string) (after message.ID, history bool, err error) {
	switch id {
	case ">":
		return after, false, nil
	case "$", "+":
		return after, true, replyError(strings.ReplaceAll("ERR The $ ID is meaningless in the context of XREADGROUP: you want to read the "+
			"history of this consumer by specifying a proper ID, or use the > ID to get new messages. The $ ID would just "+
			"return an empty result set.", "$", id))
	}
	after, err = parseID(id)
	return after, after != maxID, err // Redis treats the highest id as ">"
}

func (r *groupRead) step() error {
	c, from := r.c, &r.streams[r.at]
	if from.Begin(c.tx) {
		if !r.begun {
			r.begun, r.start = true, c.mark()
		}
		if r.readMore(from) {
			return errMore
		}
	}
	if from.Taken > 0 || r.begun && from.history { // a stream that is read from its history is listed even if it has no entries
		var room [128]byte
		r.start.insert(appendHeader(c.appendStreamName(room[:0], r.keys[r.at]), '*', from.Taken))
		r.reply.streams++
	}
	r.at, r.begun = r.at+1, false
	switch {
	case r.at < len(r.streams):
		return errMore
	case c.finishRead(&r.readOptions, r.reply):
		return nil
	}
	return r.block()
}

// readMore runs one step of a stream's read, and reports whether there may be more.
func (r *groupRead) readMore(from *streamRead) bool {
	c := r.c
	// Stop when the reply is full, or the client has disconnected and would never get the entries. A read of the
	// history returns at least one entry, or the client would take the history to be empty.
	full := c.replyBytes()-r.sizeBefore >= maxUnpagedBytes || c.released
	if full && (from.Taken > 0 || !from.history) {
		return false
	}
	entry, found, more := from.Step(c.tx)
	format := entryFormat{from.From, r.withOrigin}
	switch {
	case !found:
	case entry.Row == nil:
		c.array(2)
		c.id(entry.ID)
		c.nullArray()
	case from.claims:
		c.array(4)
		c.id(entry.ID)
		*c.out = format.appendFields(*c.out, entry.Row.Message, format.origin(c.tx, entry.Row))
		c.int(entry.Idle)
		c.int(entry.Deliveries)
	default:
		*c.out = format.appendEntry(*c.out, entry.Row, format.origin(c.tx, entry.Row))
	}
	return more
}

func (r *groupRead) block() error {
	c, name := r.c, r.group
	err := c.block(r.keys, core.AnyKind, r.timeout)
	if err == nil { // inside a transaction, block has already answered
		return nil
	}
	if r.claim < 0 {
		// A new entry goes to one member, so the others need not run their commands again.
		c.blocked.waiter.Wants = func(d *core.Destination) bool {
			return d.Stream == nil || d.Stream.Group(name) == nil || d.Stream.Group(name).MayHaveNew()
		}
		return err
	}
	for i := range r.streams {
		if at, ok := r.streams[i].NextClaimable(c.tx); ok {
			c.tx.NoLaterThan(&c.blocked.retry, at)
		}
	}
	return err
}
