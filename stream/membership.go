package stream

import (
	"math"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// membership is the state of a reader that is a member of a group.
type membership struct {
	group     *Group
	member    *Member
	rereading bool       // the reader is getting the entries that it left pending last time
	rereadID  message.ID // the id at which rereading continues
	found     []message.ID
	nextClaim int64 // nothing can be claimed before this time
}

func (s *Stream) joinGroup(tx *store.Tx, r *Reader) error {
	g := s.groups[r.Group]
	if g == nil {
		g = s.CreateGroupAt(tx, r.Group, r.From)
	}
	if r.Name != "" && g.readers[r.Name] != nil {
		return fault.New(message.ErrLocked, "consumer %q of group %q is reading now", r.Name, r.Group)
	}
	m := g.members[r.Name]
	if r.Name == "" {
		m = g.addUnnamedMember(tx)
	} else if m == nil {
		m = g.AddMember(tx, r.Name)
	}
	if g.readers == nil {
		g.readers, g.needTimer = map[string]*Reader{}, map[*Reader]struct{}{}
	}
	m.Seen, g.readers[m.name] = tx.Now(), r
	r.membership = &membership{group: g, member: m, rereading: m.pending > 0}
	return nil
}

// leaveIfDone removes an unnamed member from its group once it has unsubscribed and has no outstanding deliveries.
func (r *Reader) leaveIfDone(tx *store.Tx) {
	state := r.membership
	done := state != nil && !r.subscribed && r.outstanding == 0
	if done && state.member.unnamed && !state.member.deleted && !state.group.deleted {
		state.group.releaseAndRemove(tx, state.member)
	}
}

// takeFromGroup gives a member its own pending entries first, then released and idle entries, and then new entries.
func (r *Reader) takeFromGroup(tx *store.Tx) (entry store.MessageRow, more bool) {
	state, g := r.membership, r.membership.group
	if state.member.deleted {
		state.member = g.Rejoin(tx, state.member)
	}
	if len(state.found) == 0 {
		r.findPending(tx)
	}
	if len(state.found) == 0 {
		next := g.Next(tx, state.member, r.AutoAck)
		if next == nil {
			return store.MessageRow{}, false
		}
		return *next, true
	}
	p, ok := g.Find(tx, state.found[0])
	state.found = state.found[1:]
	// The entry may have been acknowledged or claimed since it was found.
	idle := r.Claim > 0 && p.Delivered+r.Claim <= tx.Now()
	heldByOther := p.Member != nil && p.Member != state.member
	if !ok || heldByOther && !idle {
		return store.MessageRow{}, true
	}
	if claimed := g.Claim(tx, p, state.member); claimed != nil {
		if r.AutoAck {
			g.Ack(tx, p.ID)
		}
		return *claimed, true
	}
	return store.MessageRow{}, true
}

func (r *Reader) findPending(tx *store.Tx) {
	const page = 128
	state, g := r.membership, r.membership.group
	var found []PendingEntry
	if state.rereading {
		found = g.List(tx, state.rereadID, state.member, page)
		if len(found) > 0 {
			state.rereadID, state.rereading = found[len(found)-1].ID.Next()
		} else {
			state.rereading = false
		}
	}
	claiming := r.Claim > 0 && tx.Now() >= state.nextClaim
	switch {
	case len(found) > 0:
	case claiming:
		found = g.Idle(tx, tx.Now()-r.Claim, page)
		if len(found) == 0 {
			state.nextClaim = tx.Now() + r.Claim
			for _, oldest := range g.Idle(tx, math.MaxInt64, 1) {
				state.nextClaim = oldest.Delivered + r.Claim
			}
		}
	case g.released > 0:
		found = g.listReleased(tx, page)
	}
	if r.Claim > 0 && len(found) == 0 && g.PendingCount() > 0 {
		tx.At(&r.work, state.nextClaim)
	} else if r.Claim > 0 && len(found) == 0 {
		g.needTimer[r] = struct{}{}
	}
	for _, p := range found {
		state.found = append(state.found, p.ID)
	}
}

// startClaimTimers sets the timers of the readers that claim, now that an entry is pending.
func (g *Group) startClaimTimers(tx *store.Tx) {
	for r := range g.needTimer {
		tx.At(&r.work, r.membership.nextClaim)
	}
	g.needTimer = map[*Reader]struct{}{}
}

// Assign reassigns to the named member up to limit entries that other members have left pending for idle milliseconds.
// It does not deliver them itself. A reader of that name gets them now, or else when it next joins.
func (g *Group) Assign(tx *store.Tx, name string, idle int64, limit int) (assigned []PendingEntry) {
	m := g.members[name]
	if m == nil {
		m = g.AddMember(tx, name)
	}
	var ids []message.ID
	for _, p := range g.Idle(tx, tx.Now()-idle, limit+int(min(m.pending, 16*int64(limit)))) {
		if p.Member != m && len(assigned) < limit {
			p.Member, p.Delivered = m, tx.Now()
			g.Put(tx, p)
			assigned, ids = append(assigned, p), append(ids, p.ID)
		}
	}
	if r := g.readers[name]; r != nil {
		r.membership.found = append(r.membership.found, ids...)
		r.Wake(tx)
	}
	return assigned
}
