package stream

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/message"
)

// firstEntry returns the oldest entry, if the stream has any.
func (s *Stream) firstEntry(tx *store.Tx) (entryMeta, bool) {
	if len(s.oldestEntries) == 0 && s.length > 0 {
		s.oldestEntries = s.readMeta(tx, selectMeta, s.first, s.next, 256)
	}
	if len(s.oldestEntries) == 0 {
		return entryMeta{}, false
	}
	return s.oldestEntries[0], true
}

// trim removes up to limit of the oldest entries, while the stream has more than keep entries and their ids are at most
// upTo. It returns how many it removed. It drops whole segments without reading them. If the batch fills up, it stops
// and done is false.
func (s *Stream) trim(tx *store.Tx, keep int64, upTo message.ID, limit int64) (removed int64, done bool) {
	for first := true; s.length > keep && removed < limit && s.oldestSegment(tx) != nil; first = false {
		g := s.oldest
		whole := g.count == 0 || g.count <= min(s.length-keep, limit-removed) && g.lastID.Compare(upTo) <= 0
		var head entryMeta
		if !whole {
			var ok bool
			head, ok = s.firstEntry(tx)
			if !ok || head.ID.Compare(upTo) > 0 {
				break
			}
		}
		if !first && tx.BatchFull() {
			return removed, false
		}
		if whole {
			removed += g.count
			s.dropOldest(tx)
			continue
		}
		s.dropFirst(tx, head)
		removed++
	}
	return removed, true
}

// dropFirst removes the entry that firstEntry returned, which is in the oldest segment.
func (s *Stream) dropFirst(tx *store.Tx, head entryMeta) {
	s.Snapshots.Edit(tx, paged.Range{From: head.Offset, To: head.Offset + 1}, 0)
	s.oldestEntries, s.first = s.oldestEntries[1:], head.Offset+1
	s.shrink(tx, s.oldest, head)
}

// TrimTo removes the oldest entries while they lie before the offset before, or the stream is over the MaxLength or
// MaxBytes of the options. It removes none from the offset end on. If the batch fills up, done is false, and TrimTo
// must be called again.
func (s *Stream) TrimTo(tx *store.Tx, o *TrimOptions, before, end int64) (removed int64, done bool) {
	maxLength, maxBytes := *cmp.Or(o.MaxLength, &s.length), *cmp.Or(o.MaxBytes, &s.bytes)
	for first := true; s.oldestSegment(tx) != nil; first = false {
		if !first && tx.BatchFull() {
			return removed, false
		}
		g := s.oldest
		allAreExcess := g.next <= before || s.length-g.count >= maxLength || s.bytes-g.bytes >= maxBytes && s.bytes > maxBytes
		if g.count == 0 || allAreExcess && g.next <= end {
			removed += g.count
			s.dropOldest(tx)
			tx.ChargeTime()
			continue
		}
		head, found := s.firstEntry(tx)
		isExcess := head.Offset < before || s.length > maxLength || s.bytes > maxBytes
		if !found || !isExcess || head.Offset >= end {
			break
		}
		s.dropFirst(tx, head)
		removed++
	}
	return removed, true
}

// Purge removes all the entries at once, and returns how many there were.
func (s *Stream) Purge(tx *store.Tx) (removed int64) {
	removed = s.length
	if removed > 0 && s.oldestSegment(tx) != nil {
		s.Snapshots.Edit(tx, paged.Range{From: s.first, To: s.next}, 0)
		tx.Discard(store.Segments, s.key(s.oldest.first), s.key(s.next)-1)
		s.forgetEntries()
		s.saveAtCommit(tx)
		s.Changed(tx)
	}
	return removed
}

func (s *Stream) forgetEntries() {
	s.first, s.length, s.bytes, s.segments = s.next, 0, 0, 0
	s.active, s.oldest, s.oldestEntries, s.marks = nil, nil, nil, nil
}

func (s *Stream) shrink(tx *store.Tx, g *segment, gone entryMeta) {
	g.count--
	g.bytes -= gone.Size
	g.changed = true
	s.length--
	s.bytes -= gone.Size
	s.saveAtCommit(tx)
	s.Changed(tx)
}

// Remove deletes the entry with this id, and reports whether there was one. Its offset stays unused.
func (s *Stream) Remove(tx *store.Tx, id message.ID) bool {
	if first, ok := s.firstEntry(tx); !ok || id.Compare(first.ID) < 0 {
		return false
	}
	found := s.readMeta(tx, selectMeta, s.Seek(tx, id), s.next, 1)
	if len(found) == 0 || found[0].ID != id {
		return false
	}
	s.forgetLatest(tx, found[0].Offset)
	s.remove(tx, found[0])
	if id.Compare(s.maxDeletedID) > 0 {
		s.maxDeletedID = id
	}
	return true
}

// forgetLatest removes the copy of an entry that a client deletes by its id, since the entry must then be gone for good.
func (s *Stream) forgetLatest(tx *store.Tx, offset int64) {
	if s.latest == nil {
		return
	}
	if entry := s.Entry(tx, offset); entry != nil {
		s.latest.Forget(tx, entry.Key, s.Origins(tx, offset, offset)[offset].Name, offset)
	}
}

func (s *Stream) remove(tx *store.Tx, gone entryMeta) {
	g := s.active
	if gone.Offset < g.first {
		g = s.findSegment(tx, latestSegment, gone.Offset)
		if g == nil {
			tx.Fail(store.Damaged("entry %d of stream %q is in no segment", gone.Offset, s.name))
			return
		}
	}
	s.Snapshots.Edit(tx, paged.Range{From: gone.Offset, To: gone.Offset + 1}, 0)
	tx.Delete(store.Entries, s.key(gone.Offset), s.key(gone.Offset))
	tx.Charge(0, int(gone.Size))
	s.shrink(tx, g, gone)
	s.noteHole(gone.Offset)
	if g != s.active && g != s.oldest {
		s.saveSegment(tx, g)
	}
	s.oldestEntries, s.hint = slices.DeleteFunc(s.oldestEntries, func(b entryMeta) bool { return b.Offset == gone.Offset }), gone
	for len(s.recent.Rows()) > 0 && Offset(&s.recent.Rows()[0]) <= gone.Offset {
		s.recent.Pop(tx)
	}
	// An entry is usually deleted after it was read. The cursors are then past it, and keep their caches.
	for _, group := range s.groups {
		group.cursor.forget(tx, gone.Offset)
	}
	for _, r := range s.readers {
		r.cursor.forget(tx, gone.Offset)
	}
	// Drop empty segments, or they would accumulate in a stream whose entries are all deleted one by one.
	for range droppedAtOnce {
		if g.count > 0 || s.oldestSegment(tx) == nil || s.oldest == s.active || s.oldest.count > 0 {
			break
		}
		s.dropOldest(tx)
	}
}
