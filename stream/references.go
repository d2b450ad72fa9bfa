package stream

import (
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// References says what a removal does about the groups that still need an entry.
type References uint8

// The ways to treat references.
const (
	// KeepReferences leaves the entry pending, without its content.
	KeepReferences References = iota
	// DropReferences takes it off every pending list.
	DropReferences
	// RespectReferences removes it only if every group has read and acknowledged it.
	RespectReferences
)

// clearReferences prepares an entry's removal, and reports whether that may go ahead.
func (s *Stream) clearReferences(tx *store.Tx, id message.ID, policy References) bool {
	switch policy {
	case DropReferences:
		for _, g := range s.groups {
			g.Ack(tx, id)
		}
	case RespectReferences:
		for _, g := range s.groups {
			if _, pending := g.Find(tx, id); pending || g.lastID.Compare(id) < 0 {
				return false
			}
		}
	}
	return true
}

// RemoveWith is Remove under a policy. allowed is false if that kept the entry, or would have.
func (s *Stream) RemoveWith(tx *store.Tx, id message.ID, policy References) (removed, allowed bool) {
	allowed = s.clearReferences(tx, id, policy)
	return allowed && s.Remove(tx, id), allowed
}

// Trim removes up to limit of the oldest entries, for as long as they are more than keep and their ids
// are at most upTo. An entry that the policy keeps is passed over. Once the batch is full it stops before
// it is done, and must be called again with what is left of the limit.
func (s *Stream) Trim(tx *store.Tx, keep int64, upTo message.ID, limit int64, policy References) (removed int64, done bool) {
	if policy == KeepReferences {
		return s.trim(tx, keep, upTo, limit)
	}
	var pending int64
	for _, g := range s.groups {
		if pending += g.pending; policy == RespectReferences && g.lastID.Compare(upTo) < 0 {
			upTo = g.lastID
		}
	}
	if pending == 0 {
		return s.trim(tx, keep, upTo, limit)
	}
	t := trimming{Stream: s, keep: keep, upTo: upTo, limit: limit, policy: policy}
	if policy == DropReferences {
		t.from(tx, s.first)
	} else if t.acknowledged(tx) {
		s.passed.below = t.from(tx, max(s.first, s.passed.below))
	}
	return t.removed, !t.paused
}

// passed is what trims that respect references have passed over, so that the next need not look again.
type passed struct {
	below int64   // every entry before this offset is pending in some group,
	acked []int64 // unless it is one of these
	// sorted says that acked is in order.
	sorted bool
}

// noteAck is told of each entry that leaves a pending list.
func (p *passed) noteAck(offset int64) {
	const remembered = 1 << 16
	if offset < p.below {
		if p.acked, p.sorted = append(p.acked, offset), false; len(p.acked) > remembered {
			*p = passed{}
		}
	}
}

// trimming is a trim that judges an entry at a time.
type trimming struct {
	*Stream
	keep, limit, removed int64
	upTo                 message.ID
	policy               References
	begun, paused        bool
}

// visit removes an entry if the policy lets it, and returns false if the trim ends before it.
func (t *trimming) visit(tx *store.Tx, e brief) bool {
	if t.length <= t.keep || t.removed >= t.limit || e.ID.Compare(t.upTo) > 0 {
		return false
	}
	if t.paused = t.begun && tx.BatchFull(); t.paused {
		return false
	}
	t.begun = true
	if t.clearReferences(tx, e.ID, t.policy) {
		if first, _ := t.firstEntry(tx); first.Offset == e.Offset {
			for done := false; !done && !tx.Failed(); { // empty segments may come first
				_, done = t.trim(tx, t.keep, e.ID, 1)
			}
		} else {
			t.remove(tx, e)
		}
		t.removed++
	}
	return true
}

// from visits the entries from an offset on, and returns where it stopped.
func (t *trimming) from(tx *store.Tx, offset int64) int64 {
	for page := 1; t.length > t.keep; page = min(4*page, 256) {
		entries := t.briefs(tx, selectBriefs, offset, t.next, page)
		if len(entries) == 0 {
			break
		}
		for _, e := range entries {
			if !t.visit(tx, e) {
				return offset
			}
			offset = e.Offset + 1
		}
	}
	return offset
}

// acknowledged visits what was acknowledged after it had been passed over, and reports whether to go on.
func (t *trimming) acknowledged(tx *store.Tx) bool {
	p := &t.passed
	if !p.sorted {
		slices.Sort(p.acked)
		p.sorted = true
	}
	for ; len(p.acked) > 0; p.acked = p.acked[1:] {
		if t.paused = t.begun && tx.BatchFull(); t.paused {
			return false
		}
		for _, e := range t.briefs(tx, selectBriefs, max(p.acked[0], t.first), p.acked[0]+1, 1) {
			if !t.visit(tx, e) {
				return false
			}
		}
		t.begun = true
	}
	return true
}
