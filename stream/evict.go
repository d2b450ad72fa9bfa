package stream

import (
	"github.com/coney/coney/internal/store"
)

// evictedAtOnce bounds the entries that Evict reads.
const evictedAtOnce = 2048

// Footprint returns how many bytes the entries take in the file, at least.
func (s *Stream) Footprint() int64 { return s.bytes + s.length*store.StoredRowBytes }

// Age returns a steady time that no entry is older than. ok is false if the stream has no entries. Unless exact is set,
// Age reads nothing, and the time may be much too early.
func (s *Stream) Age(tx *store.Tx, exact bool) (since int64, ok bool) {
	if s.deleted || s.length == 0 {
		return 0, false
	}
	if !exact && s.segments == 1 {
		return s.active.firstTime + s.active.skew, true
	}
	g := s.oldestSegment(tx)
	if g == nil {
		return 0, false
	}
	if !exact || g.count == 0 || g.first == s.first {
		return g.firstTime + g.skew, true
	}
	head := s.readMeta(tx, selectMeta, s.first, g.next, 1)
	if len(head) == 0 {
		return g.firstTime + g.skew, true
	}
	return head[0].Time + g.skew, true
}

// Evict drops the oldest segment to make room in the file, and returns how many entries it had. If the segment takes
// more than bytes, or goes on past the steady time until, Evict drops only its first entries. The rows are discarded at
// once.
func (s *Stream) Evict(tx *store.Tx, bytes, until int64) (dropped int64) {
	g, before := s.oldestSegment(tx), s.length
	if g == nil {
		return 0
	}
	whole := g.bytes+g.count*store.StoredRowBytes <= bytes && g.lastTime+g.skew <= until
	for !whole && g.count > 0 && bytes > 0 && before-s.length < evictedAtOnce {
		head, ok := s.firstEntry(tx)
		if !ok || head.Offset >= g.next { // rows are missing from a damaged file
			whole = true
			break
		}
		if head.Time+g.skew > until && s.length < before {
			break
		}
		s.dropFirst(tx, head)
		bytes -= head.Size + store.StoredRowBytes
	}
	if whole || g.count == 0 {
		s.dropOldest(tx)
	}
	s.oldestEntries = nil // or every stream of a full file would keep some in memory
	s.save(tx)
	return before - s.length
}
