package stream

import (
	"math"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// share is a reader's part in a group.
type share struct {
	group     *Group
	member    *Member
	rereading bool       // it is going through what it left pending last time
	rereadID  message.ID // from here
	found     []message.ID
	nextClaim int64 // nothing can be claimed before this time
}

func (s *Stream) joinGroup(tx *store.Tx, r *Reader) error {
	g := s.groups[r.Group]
	if g == nil {
		g = s.CreateGroupAt(tx, r.Group, r.From)
	}
	if r.Name != "" && g.reading[r.Name] != nil {
		return fault.New(message.ErrLocked, "consumer %q of group %q is reading now", r.Name, r.Group)
	}
	m := g.members[r.Name]
	if r.Name == "" {
		m = g.addUnnamedMember(tx)
	} else if m == nil {
		m = g.AddMember(tx, r.Name)
	}
	if g.reading == nil {
		g.reading, g.unarmed = map[string]*Reader{}, map[*Reader]struct{}{}
	}
	m.Seen, g.reading[m.name] = tx.Now(), r
	r.share = &share{group: g, member: m, rereading: m.pending > 0}
	return nil
}

func (r *Reader) leaveIfDone(tx *store.Tx) {
	if sh := r.share; sh != nil && !r.subscribed && r.outstanding == 0 && sh.member.unnamed && !sh.member.deleted && !sh.group.deleted {
		sh.group.dismiss(tx, sh.member)
	}
}

// takeShared gives a member its own pending entries first, then released and idle ones, then new ones.
func (r *Reader) takeShared(tx *store.Tx) (entry store.MessageRow, more bool) {
	sh, g := r.share, r.share.group
	if sh.member.deleted {
		sh.member = g.Rejoin(tx, sh.member)
	}
	if len(sh.found) == 0 {
		r.findPending(tx)
	}
	if len(sh.found) == 0 {
		next := g.Next(tx, sh.member, r.AutoAck)
		if next == nil {
			return store.MessageRow{}, false
		}
		return *next, true
	}
	p, ok := g.Find(tx, sh.found[0])
	sh.found = sh.found[1:]
	// It may have been settled or claimed since it was found.
	if idle := r.Claim > 0 && p.Delivered+r.Claim <= tx.Now(); !ok || p.Member != nil && p.Member != sh.member && !idle {
		return store.MessageRow{}, true
	}
	if claimed := g.Claim(tx, p, sh.member); claimed != nil {
		if r.AutoAck {
			g.Ack(tx, p.ID)
		}
		return *claimed, true
	}
	return store.MessageRow{}, true
}

func (r *Reader) findPending(tx *store.Tx) {
	const page = 128
	sh, g := r.share, r.share.group
	var found []Pending
	if sh.rereading {
		if found = g.List(tx, sh.rereadID, sh.member, page); len(found) > 0 {
			sh.rereadID, sh.rereading = found[len(found)-1].ID.Next()
		} else {
			sh.rereading = false
		}
	}
	claiming := r.Claim > 0 && tx.Now() >= sh.nextClaim
	switch {
	case len(found) > 0:
	case claiming:
		if found = g.Idle(tx, tx.Now()-r.Claim, page); len(found) == 0 {
			sh.nextClaim = tx.Now() + r.Claim
			for _, oldest := range g.Idle(tx, math.MaxInt64, 1) {
				sh.nextClaim = oldest.Delivered + r.Claim
			}
		}
	case g.released > 0:
		found = g.listReleased(tx, page)
	}
	if r.Claim > 0 && len(found) == 0 && g.PendingCount() > 0 {
		tx.At(&r.work, sh.nextClaim)
	} else if r.Claim > 0 && len(found) == 0 {
		g.unarmed[r] = struct{}{}
	}
	for _, p := range found {
		sh.found = append(sh.found, p.ID)
	}
}

// armClaims sets the timers of the readers that claim, now that an entry is pending.
func (g *Group) armClaims(tx *store.Tx) {
	for r := range g.unarmed {
		tx.At(&r.work, r.share.nextClaim)
	}
	g.unarmed = map[*Reader]struct{}{}
}

// Assign makes up to limit entries that others have left pending for idle milliseconds a member's
// own, without delivering them. A reader of that name gets them now, or else when it next joins.
func (g *Group) Assign(tx *store.Tx, name string, idle int64, limit int) (assigned []Pending) {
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
	if r := g.reading[name]; r != nil {
		r.share.found = append(r.share.found, ids...)
		r.Wake(tx)
	}
	return assigned
}
