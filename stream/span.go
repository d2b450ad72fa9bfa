package stream

import (
	"github.com/coney/coney/internal/paged"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Lookup returns the entry with this id, or nil.
func (s *Stream) Lookup(tx *store.Tx, id message.ID) *store.Record {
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

// Span narrows a range of offsets to its first limit entries, or its last if backward, and counts
// them. It reads entries only in segments that have holes and that it needs a part of.
func (s *Stream) Span(tx *store.Tx, r paged.Range, limit int64, backward bool) (span paged.Range, count int64) {
	r = paged.Range{From: max(r.From, s.first), To: min(r.To, s.next)}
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
			if g = s.findSegment(tx, latestSegment, at); g == nil || g.next <= at {
				tx.Fail(store.Damaged("entry %d of stream %q is in no segment", at, s.name))
				return paged.Range{}, 0
			}
		}
		part, n := s.spanSegment(tx, g, rest, limit-count, backward)
		if count += n; backward {
			rest.To = part.From
		} else {
			rest.From = part.To
		}
	}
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
		if tx.Get(query, []any{&count, &first, &last}, s.key(part.From), s.key(part.To)-1, limit); count < limit {
			return part, count
		}
		first, last = store.Position(first), store.Position(last)
	}
	if backward {
		return paged.Range{From: first, To: part.To}, count
	}
	return paged.Range{From: part.From, To: last + 1}, count
}
