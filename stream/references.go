package stream

import (
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// References says what the removal of an entry does about the groups that still need the entry.
type References uint8

// The ways to treat references.
const (
	// KeepReferences removes the entry, but leaves its id in the pending lists.
	KeepReferences References = iota
	// DropReferences removes the entry from every pending list too.
	DropReferences
	// RespectReferences removes the entry only if every group has read and acknowledged it.
	RespectReferences
)

// clearReferences prepares an entry's removal, and reports whether the policy allows the removal.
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

// RemoveWith is like Remove, but follows a policy. allowed is false if the policy forbids the removal, whether or not
// the entry exists.
func (s *Stream) RemoveWith(tx *store.Tx, id message.ID, policy References) (removed, allowed bool) {
	allowed = s.clearReferences(tx, id, policy)
	return allowed && s.Remove(tx, id), allowed
}

// Trim removes up to limit of the oldest entries, while the stream has more than keep entries and their ids are at most
// upTo. It skips the entries that the policy keeps. If the batch fills up, done is false, and Trim must be called again
// with the rest of the limit.
func (s *Stream) Trim(tx *store.Tx, keep int64, upTo message.ID, limit int64, policy References) (removed int64, done bool) {
	if policy == KeepReferences {
		return s.trim(tx, keep, upTo, limit)
	}
	var pending int64
	for _, g := range s.groups {
		pending += g.pending
		if policy == RespectReferences && g.lastID.Compare(upTo) < 0 {
			upTo = g.lastID
		}
	}
	if pending == 0 {
		return s.trim(tx, keep, upTo, limit)
	}
	t := trimming{Stream: s, keep: keep, upTo: upTo, limit: limit, policy: policy}
	if policy == DropReferences {
		t.visitFrom(tx, s.first)
	} else if t.visitAcknowledged(tx) {
		s.skips.below = t.visitFrom(tx, max(s.first, s.skips.below))
	}
	return t.removed, !t.paused
}

// trimSkips remembers which entries earlier trims with RespectReferences have skipped, so that the next trim need not
// check them again.
type trimSkips struct {
	below int64   // every entry before this offset is pending in some group,
	acked []int64 // unless it is one of these
	// sorted says that acked is in order.
	sorted bool
}

// noteAck must be called for each entry that leaves a pending list.
func (p *trimSkips) noteAck(offset int64) {
	const remembered = 1 << 16
	if offset < p.below {
		p.acked, p.sorted = append(p.acked, offset), false
		if len(p.acked) > remembered {
			*p = trimSkips{}
		}
	}
}

// trimming is a trim that checks the entries one at a time.
type trimming struct {
	*Stream
	keep, limit, removed int64
	upTo                 message.ID
	policy               References
	begun, paused        bool
}

// visit removes an entry if the policy allows that. It returns false if the trim stops before this entry.
func (t *trimming) visit(tx *store.Tx, e entryMeta) bool {
	if t.length <= t.keep || t.removed >= t.limit || e.ID.Compare(t.upTo) > 0 {
		return false
	}
	t.paused = t.begun && tx.BatchFull()
	if t.paused {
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

// visitFrom visits the entries from an offset on, and returns the offset at which it stopped.
func (t *trimming) visitFrom(tx *store.Tx, offset int64) int64 {
	for page := 1; t.length > t.keep; page = min(4*page, 256) {
		entries := t.readMeta(tx, selectMeta, offset, t.next, page)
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

// visitAcknowledged visits the entries that were acknowledged after a trim had skipped them. It reports whether the
// trim should continue.
func (t *trimming) visitAcknowledged(tx *store.Tx) bool {
	p := &t.skips
	if !p.sorted {
		slices.Sort(p.acked)
		p.sorted = true
	}
	for ; len(p.acked) > 0; p.acked = p.acked[1:] {
		t.paused = t.begun && tx.BatchFull()
		if t.paused {
			return false
		}
		for _, e := range t.readMeta(tx, selectMeta, max(p.acked[0], t.first), p.acked[0]+1, 1) {
			if !t.visit(tx, e) {
				return false
			}
		}
		t.begun = true
	}
	return true
}
