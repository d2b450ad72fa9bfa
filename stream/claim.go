package stream

import (
	"math"
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// EntryOf returns the stream entry that p refers to, or nil if the entry has been deleted.
func (g *Group) EntryOf(tx *store.Tx, p PendingEntry) *store.MessageRow {
	s := g.stream
	if r := s.Entry(tx, p.Offset); r != nil {
		return r
	}
	// After SetHistory, an entry at a later offset may have p's id. The id of the next entry usually rules that out
	// without a search.
	if next := s.readMeta(tx, selectMeta, max(p.Offset, s.first), s.next, 1); len(next) == 0 || next[0].ID.Compare(p.ID) > 0 {
		return nil
	}
	return s.Lookup(tx, p.ID)
}

// knownToHave reports whether the stream is known to have an entry at this offset, without a read. That is known only
// if the stream has no holes.
func (s *Stream) knownToHave(offset int64) bool {
	return offset >= s.first && s.length == s.next-s.first
}

// Redeliver delivers a pending entry again to the member that holds it. It returns nil if the entry has been deleted.
func (g *Group) Redeliver(tx *store.Tx, p PendingEntry) *store.MessageRow {
	r := g.EntryOf(tx, p)
	_, pending := g.Find(tx, p.ID) // a consumer on another protocol may have acknowledged it since it was listed
	if r != nil && pending && !p.Member.deleted {
		p.Delivered, p.Deliveries = tx.Now(), oneMore(p.Deliveries)
		g.Put(tx, p)
	}
	return r
}

// oneMore adds one to a delivery count, without overflowing.
func oneMore(deliveries int64) int64 { return max(deliveries, deliveries+1) }

// Takeover says how a member takes pending entries from the others.
type Takeover struct {
	By *Member
	// MinIdle skips entries that were delivered less than this many milliseconds ago.
	MinIdle int64
	// Delivered becomes the entries' delivery time. It is a steady time.
	Delivered int64
	// Deliveries becomes the entries' delivery count. If it is negative, the count rises by one instead, unless
	// Uncounted is set.
	Deliveries int64
	Uncounted  bool
	// Force takes an entry even if it is not pending.
	Force bool
}

// Take reassigns an entry to t.By and returns the entry, or returns nil if the entry cannot be taken. gone is true if
// the entry was pending but had been deleted from the stream. Take then removes it from the pending list.
func (g *Group) Take(tx *store.Tx, id message.ID, t Takeover) (r *store.MessageRow, gone bool) {
	p, pending := g.Find(tx, id)
	notIdle := p.Member != nil && t.MinIdle > 0 && tx.Now()-p.Delivered < t.MinIdle
	switch {
	case t.By.deleted, notIdle && g.stream.knownToHave(p.Offset):
		return nil, false
	case pending:
		r = g.EntryOf(tx, p)
	case t.Force:
		r, p = g.stream.Lookup(tx, id), PendingEntry{ID: id, Deliveries: 1}
	}
	if r == nil {
		return nil, pending && g.Ack(tx, id)
	}
	if notIdle {
		return nil, false
	}
	if t.Deliveries >= 0 {
		p.Deliveries = t.Deliveries
	} else if !t.Uncounted {
		p.Deliveries = oneMore(p.Deliveries)
	}
	p.Offset, p.Member, p.Delivered, t.By.Active = Offset(r), t.By, t.Delivered, tx.Now()
	g.Put(tx, p)
	tx.CountDelivery(&g.stream.Traffic, 1)
	g.wake(tx) // a reader that claims may be waiting for the entry to become idle
	return r, false
}

// Nack releases an entry, and replaces its delivery count with the result of recount. With force, it also releases an
// entry that is in the stream but not pending. It reports whether it released the entry.
func (g *Group) Nack(tx *store.Tx, id message.ID, force bool, recount func(int64) int64) bool {
	p, found := g.Find(tx, id)
	if !found && force && !g.deleted {
		if r := g.stream.Lookup(tx, id); r != nil {
			p, found = PendingEntry{ID: id, Offset: Offset(r)}, true
		}
	}
	if found {
		p.Deliveries = recount(p.Deliveries)
		g.Release(tx, p)
	}
	return found
}

// ClaimSearch finds the pending entries that are still in the stream and were delivered no later than a given steady
// time.
type ClaimSearch struct {
	// Found holds the results, longest idle first.
	Found []PendingEntry

	group *Group
	by    int64
	limit int
	after pendingRow
	page  int
}

// Claimable starts a search for up to limit entries that were delivered no later than the steady time by.
func (g *Group) Claimable(by int64, limit int) *ClaimSearch {
	return &ClaimSearch{group: g, by: max(by, ReleasedAt), limit: limit, after: beforeAllRuns}
}

// Step does a bounded part of the search, and reports whether the search is complete.
func (c *ClaimSearch) Step(tx *store.Tx) (done bool) {
	g, s := c.group, c.group.stream
	if g.pending == 0 || s.length == 0 {
		return true
	}
	c.page = min(4*c.page+1, 64)
	rows, looked := g.idleRuns(tx, c.after, s.FirstID(tx), c.by, c.page), 0
	for _, c.after = range rows {
		for _, p := range g.appendRun(tx, nil, c.after) {
			looked++
			exists := s.knownToHave(p.Offset) ||
				len(s.readMeta(tx, selectMeta, max(p.Offset, s.first), p.Offset+1, 1)) > 0 ||
				g.EntryOf(tx, p) != nil
			if exists {
				c.Found = append(c.Found, p)
			}
			if len(c.Found) == c.limit {
				return true
			}
		}
		if looked >= runLength {
			return false
		}
	}
	return len(rows) < c.page
}

var earliestDelivery = store.SQL("group_pending.earliest",
	`SELECT delivered FROM group_pending WHERE group_id = ?+0 AND delivered > ?+0 ORDER BY delivered LIMIT 1`)

// DeliveredAfter returns the earliest delivery time among the pending entries that were delivered after a steady time.
func (g *Group) DeliveredAfter(tx *store.Tx, after int64) (delivered int64, ok bool) {
	g.writeWindow(tx)
	ok = g.pending > 0 && tx.Get(earliestDelivery, []any{&delivered}, g.id, after)
	return delivered, ok
}

// Selection chooses some of a group's pending entries.
type Selection struct {
	From, To message.ID // inclusive
	Member   *Member    // nil selects all members
	MinIdle  int64      // milliseconds
	Limit    int

	page int // how many the last call of Select listed
}

// Select returns the next page of the selected pending entries, sorted by id, and subtracts their number from s.Limit.
// Call it until s.Limit is zero.
func (g *Group) Select(tx *store.Tx, s *Selection) (found []PendingEntry) {
	const longestPage = 1024
	by := int64(math.MaxInt64)
	if s.MinIdle > 0 {
		by = max(tx.Now()-s.MinIdle, ReleasedAt)
	}
	unwanted := func(p PendingEntry) bool {
		return p.Delivered > by || p.ID.Compare(s.From) < 0 || p.ID.Compare(s.To) > 0 || s.Member != nil && p.Member != s.Member
	}
	// Usually few entries are idle, and the index by delivery time finds them without reading the others.
	if s.MinIdle > 0 && s.page == 0 {
		if idle := g.Idle(tx, by, longestPage); len(idle) < longestPage {
			idle = slices.DeleteFunc(idle, unwanted)
			slices.SortFunc(idle, func(a, b PendingEntry) int { return a.ID.Compare(b.ID) })
			found, s.Limit = idle[:min(len(idle), s.Limit)], 0
			return found
		}
	}
	s.page = min(max(4*s.page, min(s.Limit, runLength)), longestPage)
	found = g.List(tx, s.From, s.Member, s.page)
	next, more := s.From, len(found) > 0 && len(found) == s.page && found[s.page-1].ID.Compare(s.To) < 0
	if more {
		next, _ = found[s.page-1].ID.Next()
	}
	found = slices.DeleteFunc(found, unwanted)
	found = found[:min(len(found), s.Limit)]
	s.From, s.Limit = next, s.Limit-len(found)
	if !more {
		s.Limit = 0
	}
	return found
}
