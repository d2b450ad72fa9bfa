package resp

import (
	"cmp"
	"errors"
	"math"
	"strconv"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// parseSelection reads "[IDLE ms] start end count [consumer]".
func parseSelection(args []string) (s stream.Selection, consumers []string, err error) {
	o := options{args}
	if len(args) < 3 || len(args) > 6 {
		return s, nil, errSyntax
	}
	if o.flag("idle") {
		s.MinIdle, err = integer(o.next())
		if err != nil || len(o.rest) < 3 {
			return s, nil, cmp.Or(err, error(errSyntax))
		}
	}
	count, countErr := integer(o.rest[2])
	from, fromErr := parseStart(o.rest[0])
	to, toErr := parseEnd(o.rest[1])
	s.From, s.To, s.Limit = from, to, int(min(max(count, 0), maxUnpagedElements))
	return s, o.rest[3:], cmp.Or(countErr, fromErr, toErr)
}

func (c *connection) xpending(args []string) (err error) {
	var selection stream.Selection
	var consumers []string
	if len(args) > 2 {
		if selection, consumers, err = parseSelection(args[2:]); err != nil {
			return err
		}
	}
	d, g, err := c.existingGroup(args, core.Read)
	if err != nil {
		return err
	}
	if len(args) == 2 {
		return c.pendingSummary(d, g)
	}
	if len(consumers) > 0 {
		selection.Member = g.Member(consumers[0])
		if selection.Member == nil {
			selection.Limit = 0
		}
	}
	start, n, sizeBefore := c.mark(), 0, c.replyBytes()
	return c.inSteps(func() error {
		for _, p := range g.Select(c.tx, &selection) {
			c.pendingEntry(p)
			n++
		}
		if selection.Limit > 0 && c.replyBytes()-sizeBefore < maxUnpagedBytes {
			return errMore
		}
		start.header('*', n)
		return nil
	}, d)
}

func (c *connection) pendingEntry(p stream.PendingEntry) {
	c.array(4)
	c.id(p.ID)
	if p.Member == nil {
		c.bulk("")
		c.int(-1)
	} else {
		c.bulk(p.Member.Name())
		c.int(max(c.tx.Now()-p.Delivered, 0))
	}
	c.int(p.Deliveries)
}

func (c *connection) pendingSummary(d *core.Destination, g *stream.Group) error {
	c.array(4)
	c.int(g.PendingCount())
	first := g.List(c.tx, message.ID{}, nil, 1)
	if len(first) == 0 {
		c.null()
		c.null()
		c.nullArray()
		return nil
	}
	last, _ := g.LastPending(c.tx)
	c.id(first[0].ID)
	c.id(last)
	holders := g.MembersWithPending()
	c.array(len(holders))
	return c.inSteps(each(holders, func(m *stream.Member) {
		c.bulks([]string{m.Name(), strconv.FormatInt(m.PendingCount(), 10)})
	}), d)
}

// claimed writes an entry that was claimed, or only its id.
func (c *connection) claimed(from entryFormat, r *store.MessageRow, justID bool) {
	if justID {
		c.id(r.ID)
	} else {
		*c.out = from.appendEntry(*c.out, r, from.origin(c.tx, r))
	}
}

// claimOptions is the options of XCLAIM and XAUTOCLAIM.
type claimOptions struct {
	stream.Takeover
	withOrigin bool
}

func (o *claimOptions) check() error {
	if o.Uncounted && o.withOrigin {
		return replyError("ERR JUSTID returns no fields, so it cannot be used with WITHORIGIN")
	}
	return nil
}

// parseTakeover reads the options of XCLAIM.
func (c *connection) parseTakeover(args []string, t *claimOptions) (last message.ID, err error) {
	now := c.tx.Wall()
	at := now
	for o := (options{args}); o.more() && err == nil; {
		switch {
		case o.flag("force"):
			t.Force = true
		case o.flag("justid"):
			t.Uncounted = true
		case o.flag("withorigin"):
			t.withOrigin = true
		case o.valued("idle"):
			at, err = atLeast(o.next(), math.MinInt64, "ERR Invalid IDLE option argument for XCLAIM")
			at = now - max(at, 0)
		case o.valued("time"):
			at, err = atLeast(o.next(), math.MinInt64, "ERR Invalid TIME option argument for XCLAIM")
		case o.valued("retrycount"):
			t.Deliveries, err = atLeast(o.next(), math.MinInt64, "ERR Invalid RETRYCOUNT option argument for XCLAIM")
		case o.valued("lastid"):
			last, err = parseID(o.next())
		default:
			err = errorf("ERR Unrecognized XCLAIM option '%.128s'", o.next())
		}
	}
	if at < 0 || at > now {
		at = now
	}
	t.Delivered = at + c.tx.Skew()
	return last, cmp.Or(err, t.check())
}

// memberOf reads "key group consumer".
func memberOf(args []string) core.GroupMember {
	return core.GroupMember{Stream: args[0], Group: args[1], Consumer: args[2]}
}

// explainNoGroup converts core.ErrNoGroup into Redis's error for the arguments "key group". It returns other errors
// unchanged.
func explainNoGroup(args []string, err error) error {
	if errors.Is(err, core.ErrNoGroup) {
		return errNoGroup(args[0], args[1])
	}
	return err
}

// parseClaim reads "min-idle-time id… [option…]".
func (c *connection) parseClaim(args []string) (t claimOptions, ids []message.ID, last message.ID, err error) {
	t.Deliveries = -1
	if t.MinIdle, err = atLeast(args[0], math.MinInt64, "ERR Invalid min-idle-time argument for XCLAIM"); err != nil {
		return t, nil, last, err
	}
	for _, text := range args[1:] {
		id, err := parseID(text)
		if err != nil {
			break // the options start here
		}
		ids = append(ids, id)
	}
	last, err = c.parseTakeover(args[1+len(ids):], &t)
	return t, ids, last, err
}

func (c *connection) xclaim(args []string) error {
	t, ids, last, err := c.parseClaim(args[3:])
	if err != nil { // Redis looks for the group before it reads the arguments
		_, _, groupErr := c.existingGroup(args, core.Consume)
		return cmp.Or(groupErr, err)
	}
	claim, err := c.Session.ClaimEntries(c.tx, memberOf(args), ids, t.Takeover, last)
	if err != nil {
		return explainNoGroup(args, err)
	}
	return c.writeClaimed(entryFormat{claim.From, t.withOrigin}, t.Uncounted, claim.Step, func(mark) {})
}

// writeClaimed runs the steps of a claim until the claim ends or the reply is full, and writes an array of the claimed
// entries. It then calls finish, with the start of that array, to complete the reply.
func (c *connection) writeClaimed(from entryFormat, justID bool, next func(*store.Tx) (*store.MessageRow, bool), finish func(start mark)) error {
	start, n, sizeBefore := c.mark(), 0, c.replyBytes()
	return c.inSteps(func() error {
		claimed, more := next(c.tx)
		if claimed != nil {
			c.claimed(from, claimed, justID)
			n++
		}
		if more && c.replyBytes()-sizeBefore < maxUnpagedBytes {
			return errMore
		}
		start.header('*', n)
		finish(start)
		return nil
	}, from.Destination)
}

func parseAutoClaim(args []string) (t claimOptions, from message.ID, count int64, err error) {
	const errCount replyError = "ERR COUNT must be > 0"
	t.Deliveries, count = -1, 100
	t.MinIdle, err = atLeast(args[0], math.MinInt64, "ERR Invalid min-idle-time argument for XAUTOCLAIM")
	if err == nil {
		from, err = parseStart(args[1])
	}
	for o := (options{args[2:]}); o.more() && err == nil; {
		switch {
		case o.flag("justid"):
			t.Uncounted = true
		case o.flag("withorigin"):
			t.withOrigin = true
		case o.valued("count"):
			count, err = atLeast(o.next(), 1, errCount)
			if count > math.MaxInt64/16 {
				err = errCount
			}
		default:
			err = errSyntax
		}
	}
	return t, from, min(count, maxUnpagedElements), cmp.Or(err, t.check())
}

func (c *connection) xautoclaim(args []string) error {
	t, from, count, err := parseAutoClaim(args[3:])
	if err != nil {
		return err
	}
	claim, err := c.Session.ClaimIdle(c.tx, memberOf(args), from, count, t.Takeover)
	if err != nil {
		return explainNoGroup(args, err)
	}
	// The reply has the id at which to continue, the claimed entries, and the ids of deleted entries.
	return c.writeClaimed(entryFormat{claim.From, t.withOrigin}, t.Uncounted, claim.Step, func(start mark) {
		start.insert(appendID([]byte("*3\r\n"), claim.Cursor(c.tx)))
		c.array(len(claim.Deleted))
		for _, id := range claim.Deleted {
			c.id(id)
		}
	})
}

func parseNackMode(mode string) (recount func(int64) int64, err error) {
	switch {
	case is(mode, "silent"):
		return func(n int64) int64 { return max(n-1, 0) }, nil
	case is(mode, "fail"):
		return func(n int64) int64 { return n }, nil
	case is(mode, "fatal"):
		return func(int64) int64 { return math.MaxInt64 }, nil
	}
	return nil, replyError("ERR mode must be SILENT, FAIL, or FATAL")
}

func (c *connection) xnack(args []string) error {
	d, g, err := c.existingGroup(args, core.Consume)
	if err != nil {
		return err
	}
	recount, err := parseNackMode(args[2])
	var ids []message.ID
	force := false
	for o := (options{args[3:]}); o.more() && err == nil; {
		var n int64
		switch {
		case o.valued("ids"):
			n, err = atLeast(o.next(), 1, "ERR numids must be a positive integer")
			if n > int64(len(o.rest)) {
				err = replyError("ERR number of IDs doesn't match numids")
			} else if err == nil {
				ids, err = parseIDs(o.rest[:n])
				o.rest = o.rest[n:]
			}
		case o.flag("force"):
			force = true
		case o.valued("retrycount"):
			n, err = notNegative(o.next(), "ERR Invalid RETRYCOUNT value, must be >= 0")
			recount = func(int64) int64 { return n }
		default:
			err = errorf("ERR Unrecognized XNACK option '%.128s'", o.next())
		}
	}
	if err != nil || ids == nil {
		return cmp.Or(err, error(replyError("ERR syntax error, expected IDS keyword")))
	}
	return c.countEach(d, ids, func(id message.ID) bool { return g.Nack(c.tx, id, force, recount) })
}
