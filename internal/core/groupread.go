package core

import (
	"cmp"
	"math"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// These operations hand a group's entries to a client that asks for them, as XREADGROUP, XCLAIM and XAUTOCLAIM do.
// Each goes in steps, and a step hands over at most one entry. The caller may stop after any step, and must hold
// the stream while the steps go on in later batches.

// pendingPage is how many pending entries a step lists at most.
const pendingPage = 1024

// ErrNoGroup says that a stream or its group is missing.
var ErrNoGroup = fault.New(message.ErrNotFound, "no such stream or group")

// GroupMember names a consumer in a group of a stream. A missing consumer is created.
type GroupMember struct{ Stream, Group, Consumer string }

func (s *Session) findGroupOf(tx *store.Tx, who GroupMember) (*Destination, *stream.Group, error) {
	d, err := s.Key(tx, who.Stream, StreamKind, Consume)
	if d == nil {
		return nil, nil, cmp.Or(err, ErrNoGroup)
	}
	g := d.Stream.Group(who.Group)
	if g == nil {
		return nil, nil, ErrNoGroup
	}
	return d, g, CheckKeyName("consumer", who.Consumer)
}

// GroupReadOptions say what [Session.ReadGroup] reads.
type GroupReadOptions struct {
	// History reads the consumer's own pending entries again, from the first whose id is above After.
	// Otherwise the read takes the entries that the group has not handed out yet.
	History bool
	After   message.ID
	Count   int64
	// NoAck keeps new entries off the pending list.
	NoAck bool
	// Claim first takes over the pending entries that have been idle for MinIdle milliseconds, longest idle first.
	Claim   bool
	MinIdle int64
}

// GroupRead is a read of one stream that is under way.
type GroupRead struct {
	From *Destination
	// Taken counts the entries that the steps have returned.
	Taken int64

	session     *Session
	options     GroupReadOptions
	group       *stream.Group
	consumer    string
	member      *stream.Member // nil before the first step
	deliveredBy int64          // only entries that were delivered at or before this steady time can be claimed
	search      *stream.ClaimSearch
	listed      []stream.PendingEntry // to claim, or to read again
}

// GroupEntry is an entry that a step of a [GroupRead] hands over.
type GroupEntry struct {
	ID message.ID
	// Row is nil for a pending entry that has been deleted from the stream.
	Row *store.MessageRow
	// Idle and Deliveries are what a claimed entry had before the claim. They are 0 for any other.
	Idle, Deliveries int64
}

// ReadGroup checks a read, and changes nothing before the first step. So a client can ask for several streams, and
// take from none if one is refused.
func (s *Session) ReadGroup(tx *store.Tx, who GroupMember, o GroupReadOptions) (GroupRead, error) {
	d, g, err := s.findGroupOf(tx, who)
	if err == nil && !o.History && !o.NoAck {
		err = g.CheckRoom(tx, who.Consumer)
	}
	return GroupRead{From: d, session: s, options: o, group: g, consumer: who.Consumer, deliveredBy: tx.Now() - o.MinIdle}, err
}

// Begin notes that the consumer has been seen. It reports false if another protocol has deleted the group since
// ReadGroup. Call it before each step.
func (r *GroupRead) Begin(tx *store.Tx) bool {
	if r.group.Deleted() {
		return false
	}
	if r.member == nil {
		r.member = r.group.EnsureMember(tx, r.consumer)
		r.session.noteReadsAs(r.group, r.member)
		if r.options.Claim && !r.options.History {
			r.search = r.group.Claimable(r.deliveredBy, int(r.options.Count))
		}
	}
	return true
}

// Step does a bounded part of the read. found says that it has handed over an entry.
func (r *GroupRead) Step(tx *store.Tx) (entry GroupEntry, found, more bool) {
	switch {
	case r.Taken == r.options.Count:
		return entry, false, false
	case r.options.History:
		entry, found = r.readAgain(tx)
		more = found
	case r.search != nil:
		if r.search.Step(tx) {
			r.listed, r.search = r.search.Found, nil
		}
		more = true
	case len(r.listed) > 0:
		entry, found = r.claimNext(tx)
		more = true
	default:
		if row := r.group.Next(tx, r.member, r.options.NoAck); row != nil {
			entry, found, more = GroupEntry{ID: row.ID, Row: row}, true, true
		}
	}
	if found {
		r.Taken++
	}
	return entry, found, more
}

func (r *GroupRead) readAgain(tx *store.Tx) (GroupEntry, bool) {
	if first, ok := r.options.After.Next(); ok && len(r.listed) == 0 {
		r.listed = r.group.List(tx, first, r.member, int(min(r.options.Count-r.Taken, pendingPage)))
	}
	if len(r.listed) == 0 {
		return GroupEntry{}, false
	}
	p := r.listed[0]
	r.listed, r.options.After = r.listed[1:], p.ID
	return GroupEntry{ID: p.ID, Row: r.group.Redeliver(tx, p)}, true
}

func (r *GroupRead) claimNext(tx *store.Tx) (GroupEntry, bool) {
	p := r.listed[0]
	r.listed = r.listed[1:]
	row, _ := r.group.Take(tx, p.ID, stream.Takeover{By: r.member, Delivered: tx.Now(), Deliveries: -1})
	return GroupEntry{ID: p.ID, Row: row, Idle: tx.Now() - p.Delivered, Deliveries: p.Deliveries}, row != nil
}

// NextClaimable returns the steady time at which another pending entry will have been idle long enough to be claimed.
func (r *GroupRead) NextClaimable(tx *store.Tx) (at int64, ok bool) {
	delivered, ok := r.group.DeliveredAfter(tx, r.deliveredBy)
	return delivered + min(r.options.MinIdle, math.MaxInt64-max(delivered, 0)), ok
}

// ClaimByID takes over the pending entries that a client has named.
type ClaimByID struct {
	From *Destination

	group    *stream.Group
	takeover stream.Takeover
	ids      []message.ID
}

// ClaimEntries starts to give entries to a consumer. It first moves the group forward to lastID, if the group is
// behind that id.
func (s *Session) ClaimEntries(tx *store.Tx, who GroupMember, ids []message.ID, t stream.Takeover, lastID message.ID) (*ClaimByID, error) {
	d, g, err := s.findGroupOf(tx, who)
	if err == nil {
		err = g.CheckRoomToJoin(tx, who.Consumer)
	}
	if err != nil {
		return nil, err
	}
	if place, entriesRead := g.Progress(); lastID.Compare(place) > 0 {
		g.SetProgress(tx, lastID, entriesRead)
	}
	t.By = g.EnsureMember(tx, who.Consumer)
	s.noteReadsAs(g, t.By)
	return &ClaimByID{d, g, t, ids}, nil
}

// Step tries the next id. claimed is nil if that entry cannot be taken.
func (c *ClaimByID) Step(tx *store.Tx) (claimed *store.MessageRow, more bool) {
	if len(c.ids) > 0 {
		claimed, _ = c.group.Take(tx, c.ids[0], c.takeover)
		c.ids = c.ids[1:]
	}
	return claimed, len(c.ids) > 0
}

// attemptsPerClaim is how many pending entries an AutoClaim looks at for each that it is asked for.
const attemptsPerClaim = 10

// AutoClaim goes through a group's pending list by id, and takes over the entries that are idle.
type AutoClaim struct {
	From *Destination
	// Deleted has the pending entries that were no longer in the stream. They are now off the pending list.
	Deleted []message.ID

	group            *stream.Group
	takeover         stream.Takeover
	wanted, attempts int64 // how many of each are left
	next             message.ID
	hasNext          bool // false after the highest possible id
	listed           []stream.PendingEntry
}

// ClaimIdle starts to give up to count idle entries to a consumer, from an id on.
func (s *Session) ClaimIdle(tx *store.Tx, who GroupMember, from message.ID, count int64, t stream.Takeover) (*AutoClaim, error) {
	d, g, err := s.findGroupOf(tx, who)
	if err == nil {
		err = g.CheckRoomToJoin(tx, who.Consumer)
	}
	if err != nil {
		return nil, err
	}
	t.By, t.Delivered = g.EnsureMember(tx, who.Consumer), tx.Now()
	s.noteReadsAs(g, t.By)
	return &AutoClaim{From: d, group: g, takeover: t, wanted: count, attempts: attemptsPerClaim * count, next: from, hasNext: true}, nil
}

// Cursor returns the id of the next pending entry that has not been looked at, or the zero id if there is none.
func (c *AutoClaim) Cursor(tx *store.Tx) message.ID {
	if len(c.listed) == 0 && c.hasNext {
		c.listed = c.group.List(tx, c.next, nil, int(min(c.wanted+1, pendingPage)))
	}
	if len(c.listed) == 0 {
		return message.ID{}
	}
	return c.listed[0].ID
}

// Step looks at the next pending entry. claimed is nil if that entry is not idle, or has been deleted.
func (c *AutoClaim) Step(tx *store.Tx) (claimed *store.MessageRow, more bool) {
	id := c.Cursor(tx)
	if len(c.listed) == 0 || c.attempts == 0 || c.wanted == 0 {
		return nil, false
	}
	c.next, c.hasNext = id.Next()
	c.listed, c.attempts = c.listed[1:], c.attempts-1
	claimed, deleted := c.group.Take(tx, id, c.takeover)
	if deleted {
		c.Deleted = append(c.Deleted, id)
	}
	if deleted || claimed != nil {
		c.wanted--
	}
	return claimed, true
}
