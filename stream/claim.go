package stream

import (
	"math"
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Content returns a pending entry's record, or nil if the entry is gone.
func (g *Group) Content(tx *store.Tx, p Pending) *store.Record {
	if r := g.stream.Entry(tx, p.Offset); r != nil {
		return r
	}
	return g.stream.Lookup(tx, p.ID) // after SetHistory, another entry may have its id
}

// Redeliver hands a member one of its own pending entries again, or returns nil if the entry is gone.
func (g *Group) Redeliver(tx *store.Tx, p Pending) *store.Record {
	r := g.Content(tx, p)
	if r != nil {
		p.Delivered, p.Deliveries = tx.Now(), oneMore(p.Deliveries)
		g.Put(tx, p)
	}
	return r
}

func oneMore(deliveries int64) int64 { return max(deliveries, deliveries+1) }

// Takeover says how a member takes pending entries from the others.
type Takeover struct {
	By *Member
	// MinIdle passes over entries that were delivered less than this many milliseconds ago.
	MinIdle int64
	// Delivered is the steady time that the entries get.
	Delivered int64
	// Deliveries replaces their count, unless it is negative. Then the count rises, unless Uncounted.
	Deliveries int64
	Uncounted  bool
	// Force takes an entry even if it is not pending.
	Force bool
}

// Take gives an entry to a member and returns it, or returns nil. gone says that the entry was pending
// and had been deleted, and is now off the pending list.
func (g *Group) Take(tx *store.Tx, id message.ID, t Takeover) (r *store.Record, gone bool) {
	p, pending := g.Find(tx, id)
	early := p.Member != nil && t.MinIdle > 0 && tx.Now()-p.Delivered < t.MinIdle
	switch s := g.stream; {
	case early && p.Offset >= s.first && s.length == s.next-s.first: // with no holes, it need not be read
		return nil, false
	case pending:
		r = g.Content(tx, p)
	case t.Force:
		r, p = g.stream.Lookup(tx, id), Pending{ID: id, Deliveries: 1}
	}
	if r == nil {
		return nil, pending && g.Ack(tx, id)
	}
	if early {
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
	g.stream.Wake(tx) // someone may be waiting for the entry to become idle
	return r, false
}

// Nack releases an entry, with the count of deliveries that recount makes of its own. It reports
// whether the entry was pending or, if force, at least in the stream.
func (g *Group) Nack(tx *store.Tx, id message.ID, force bool, recount func(int64) int64) bool {
	p, found := g.Find(tx, id)
	if !found && force {
		if r := g.stream.Lookup(tx, id); r != nil {
			p, found = Pending{ID: id, Offset: Offset(r)}, true
		}
	}
	if found {
		p.Deliveries = recount(p.Deliveries)
		g.Release(tx, p)
	}
	return found
}

// Claimable returns up to limit pending entries that are still in the stream and were delivered by a
// steady time, longest idle first.
func (g *Group) Claimable(tx *store.Tx, by int64, limit int) []Pending {
	if g.pending == 0 || g.stream.length == 0 {
		return nil
	}
	for ask := limit; ; ask *= 4 {
		idle := g.idleFrom(tx, g.stream.FirstID(tx), max(by, ReleasedAt), ask)
		all := len(idle) < ask
		if idle = slices.DeleteFunc(idle, func(p Pending) bool { return g.Content(tx, p) == nil }); all || len(idle) >= limit {
			return idle[:min(len(idle), limit)]
		}
	}
}

var earliestDelivery = store.SQL("group_pending.earliest",
	`SELECT delivered FROM group_pending WHERE group_id = ?+0 AND delivered > ?+0 ORDER BY delivered LIMIT 1`)

// DeliveredAfter returns the earliest time of delivery of a pending entry that is later than a steady time.
func (g *Group) DeliveredAfter(tx *store.Tx, after int64) (delivered int64, ok bool) {
	g.writeWindow(tx)
	ok = g.pending > 0 && tx.Get(earliestDelivery, []any{&delivered}, g.id, after)
	return delivered, ok
}

// Selection chooses some of a group's pending entries.
type Selection struct {
	From, To message.ID // inclusive
	Member   *Member    // nil: any
	MinIdle  int64      // milliseconds
	Limit    int
}

// Select returns the chosen pending entries, by id.
func (g *Group) Select(tx *store.Tx, s Selection) (found []Pending) {
	const page = 1024
	by := int64(math.MaxInt64)
	if s.MinIdle > 0 {
		by = max(tx.Now()-s.MinIdle, ReleasedAt)
	}
	unwanted := func(p Pending) bool {
		return p.Delivered > by || p.ID.Compare(s.From) < 0 || p.ID.Compare(s.To) > 0 || s.Member != nil && p.Member != s.Member
	}
	// Few entries are idle as a rule, and the index by age finds those without reading the others.
	if s.MinIdle > 0 {
		if idle := g.Idle(tx, by, page); len(idle) < page {
			idle = slices.DeleteFunc(idle, unwanted)
			slices.SortFunc(idle, func(a, b Pending) int { return a.ID.Compare(b.ID) })
			return idle[:min(len(idle), s.Limit)]
		}
	}
	for from, more, ask := s.From, true, min(s.Limit, runLength); more && len(found) < s.Limit; ask = min(4*ask, page) {
		listed := g.List(tx, from, s.Member, ask)
		if more = len(listed) == ask && listed[ask-1].ID.Compare(s.To) < 0; more {
			from, _ = listed[ask-1].ID.Next()
		}
		found = append(found, slices.DeleteFunc(listed, unwanted)...)
	}
	return found[:min(len(found), s.Limit)]
}
