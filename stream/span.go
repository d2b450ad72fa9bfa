package stream

import (
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/message"
)

// Lookup returns the entry with this id, or nil.
func (s *Stream) Lookup(tx *store.Tx, id message.ID) *store.MessageRow {
	if first, ok := s.firstEntry(tx); !ok || id.Compare(first.ID) < 0 {
		return nil
	}
	if found, _ := s.Read(tx, s.Seek(tx, id), s.next, 1); len(found) > 0 && found[0].ID == id {
		return &found[0]
	}
	return nil
}

// Between returns the offsets of the entries with ids from first to last.
func (s *Stream) Between(tx *store.Tx, first, last message.ID) paged.Range {
	if first.Compare(last) > 0 {
		return paged.Range{}
	}
	r := paged.Range{From: s.Seek(tx, first), To: s.next}
	if after, ok := last.Next(); ok {
		r.To = s.Seek(tx, after)
	}
	return r
}

const countEntries = `SELECT count(*), coalesce(min(key), 0), coalesce(max(key), 0) FROM (SELECT key FROM entry WHERE key BETWEEN ? AND ? ORDER BY key `

var (
	countForward  = store.SQL("entry.count-forward", countEntries+`LIMIT ?+0)`)
	countBackward = store.SQL("entry.count-backward", countEntries+`DESC LIMIT ?+0)`)
)

// Span narrows a range of offsets to its first limit entries, or its last if backward, and counts them. It reads
// entries only from a segment that has holes and is only partly within the result.
func (s *Stream) Span(tx *store.Tx, r paged.Range, limit int64, backward bool) (span paged.Range, count int64) {
	r = paged.Range{From: max(r.From, s.first), To: min(r.To, s.next)}
	if s.knownToHave(r.From) {
		count = min(r.Len(), limit)
		if backward {
			return paged.Range{From: r.To - count, To: r.To}, count
		}
		return paged.Range{From: r.From, To: r.From + count}, count
	}
	for rest := r; ; {
		if rest.Len() == 0 || count == limit {
			if backward {
				return paged.Range{From: max(rest.To, r.From), To: r.To}, count
			}
			return paged.Range{From: r.From, To: min(rest.From, r.To)}, count
		}
		at := rest.From
		if backward {
			at = rest.To - 1
		}
		g := s.active
		if at < g.first {
			g = s.findSegment(tx, latestSegment, at)
			if g == nil || g.next <= at {
				tx.Fail(store.Damaged("entry %d of stream %q is in no segment", at, s.name))
				return paged.Range{}, 0
			}
		}
		part, n := s.spanSegment(tx, g, rest, limit-count, backward)
		count += n
		if backward {
			rest.To = part.From
		} else {
			rest.From = part.To
		}
		count += s.passWholeSegments(tx, &rest, limit-count, backward)
	}
}

const countSegments = `SELECT key, next_offset, count FROM segment WHERE key BETWEEN ? AND ? ORDER BY key`

var (
	segmentsForward  = store.SQL("segment.count-forward", countSegments)
	segmentsBackward = store.SQL("segment.count-backward", countSegments+` DESC`)
)

// passWholeSegments removes whole segments from the leading end of r, while they have fewer than limit entries
// together, and returns how many entries they have. It leaves the oldest and the newest segment, whose rows may be out
// of date.
func (s *Stream) passWholeSegments(tx *store.Tx, r *paged.Range, limit int64, backward bool) (count int64) {
	if r.Len() == 0 || limit == 0 {
		return 0
	}
	query := segmentsForward
	if backward {
		query = segmentsBackward
	}
	var key, next, n int64
	tx.Each(query, []any{&key, &next, &n}, func() bool {
		switch first := format.Position(key); {
		case count+n >= limit:
			return false
		case backward && next == r.To:
			r.To = first
		case !backward && first == r.From && next <= r.To:
			r.From = next
		default:
			return false
		}
		count += n
		return true
	}, s.key(max(r.From, s.first+1)), s.key(min(r.To, s.active.first))-1)
	return count
}

func (s *Stream) spanSegment(tx *store.Tx, g *segment, r paged.Range, limit int64, backward bool) (part paged.Range, count int64) {
	whole := paged.Range{From: max(g.first, s.first), To: g.next}
	part = paged.Range{From: max(r.From, whole.From), To: min(r.To, whole.To)}
	count = min(part.Len(), limit)
	first, last := part.To-count, part.From+count-1
	switch {
	case part == whole && g.count <= limit:
		return part, g.count
	case g.count != whole.Len():
		query := countForward
		if backward {
			query = countBackward
		}
		tx.Get(query, []any{&count, &first, &last}, s.key(part.From), s.key(part.To)-1, limit)
		if count < limit {
			return part, count
		}
		first, last = format.Position(first), format.Position(last)
	}
	if backward {
		return paged.Range{From: first, To: part.To}, count
	}
	return paged.Range{From: part.From, To: last + 1}, count
}
