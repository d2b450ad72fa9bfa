package stream

import (
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/message"
)

// firstEntry returns the oldest entry, if the stream has any.
func (s *Stream) firstEntry(tx *store.Tx) (brief, bool) {
	if len(s.heads) == 0 && s.length > 0 {
		s.heads = s.briefs(tx, selectBriefs, s.first, s.next, 256)
	}
	if len(s.heads) == 0 {
		return brief{}, false
	}
	return s.heads[0], true
}

// trim removes up to limit of the oldest entries, for as long as they are more than keep and their ids
// are at most upTo, and returns how many it removed. It passes over whole segments unread. Once the batch
// is full, it stops before it is done.
func (s *Stream) trim(tx *store.Tx, keep int64, upTo message.ID, limit int64) (removed int64, done bool) {
	for first := true; s.length > keep && removed < limit && s.oldestSegment(tx) != nil; first = false {
		g := s.oldest
		whole := g.count == 0 || g.count <= min(s.length-keep, limit-removed) && g.lastID.Compare(upTo) <= 0
		var head brief
		if !whole {
			var ok bool
			if head, ok = s.firstEntry(tx); !ok || head.ID.Compare(upTo) > 0 {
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
		s.Snapshots.Edit(tx, paged.Range{From: head.Offset, To: head.Offset + 1}, 0)
		s.heads, s.first = s.heads[1:], head.Offset+1
		s.shrink(tx, g, head)
		removed++
	}
	return removed, true
}

// Purge removes all the entries at once, and returns how many there were.
func (s *Stream) Purge(tx *store.Tx) (removed int64) {
	if removed = s.length; removed > 0 && s.oldestSegment(tx) != nil {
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
	s.active, s.oldest, s.heads = nil, nil, nil
}

func (s *Stream) shrink(tx *store.Tx, g *segment, gone brief) {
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
	found := s.briefs(tx, selectBriefs, s.Seek(tx, id), s.next, 1)
	if len(found) == 0 || found[0].ID != id {
		return false
	}
	if s.remove(tx, found[0]); id.Compare(s.maxDeletedID) > 0 {
		s.maxDeletedID = id
	}
	return true
}

func (s *Stream) remove(tx *store.Tx, gone brief) {
	g := s.active
	if gone.Offset < g.first {
		if g = s.findSegment(tx, latestSegment, gone.Offset); g == nil {
			tx.Fail(store.Damaged("entry %d of stream %q is in no segment", gone.Offset, s.name))
			return
		}
	}
	s.Snapshots.Edit(tx, paged.Range{From: gone.Offset, To: gone.Offset + 1}, 0)
	tx.Delete(store.Entries, s.key(gone.Offset), s.key(gone.Offset))
	tx.Charge(0, int(gone.Size))
	s.shrink(tx, g, gone)
	if g != s.active && g != s.oldest {
		s.saveSegment(tx, g)
	}
	s.heads, s.hint = slices.DeleteFunc(s.heads, func(b brief) bool { return b.Offset == gone.Offset }), gone
	for len(s.recent.Rows()) > 0 && Offset(&s.recent.Rows()[0]) <= gone.Offset {
		s.recent.Pop(tx)
	}
	// An entry is usually deleted after it was read, which leaves what was read ahead as it is.
	for _, group := range s.groups {
		group.cursor.forget(tx, gone.Offset)
	}
	for _, r := range s.readers {
		r.cursor.forget(tx, gone.Offset)
	}
	// A stream whose entries are all deleted one by one must not gather empty segments.
	for range droppedAtOnce {
		if g.count > 0 || s.oldestSegment(tx) == nil || s.oldest == s.active || s.oldest.count > 0 {
			break
		}
		s.dropOldest(tx)
	}
}
