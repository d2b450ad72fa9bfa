package stream

import (
	"cmp"
	"math"
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
)

// A hole is an offset whose entry was deleted while older entries stayed. A lag must not count holes, and finding them
// means counting rows. So the stream remembers each result as a mark, and counts only as far as the nearest mark.

// holeMark says how many holes lie at an offset or after it. Appends and trims leave that number unchanged.
type holeMark struct{ offset, holes int64 }

// spareMarks is how many marks a stream keeps, besides two for each of its readers.
const spareMarks = 64

// entriesFrom returns how many entries the stream has at an offset or after it.
func (s *Stream) entriesFrom(tx *store.Tx, offset int64) int64 {
	offset = min(max(offset, s.first), s.next)
	return s.next - offset - s.holesFrom(tx, offset)
}

func (s *Stream) holesFrom(tx *store.Tx, offset int64) (holes int64) {
	low, high := holeMark{s.first, s.next - s.first - s.length}, holeMark{s.next, 0}
	i, _ := slices.BinarySearchFunc(s.marks, offset, func(m holeMark, offset int64) int { return cmp.Compare(m.offset, offset) })
	if i > 0 && s.marks[i-1].offset > s.first {
		low = s.marks[i-1]
	}
	if i < len(s.marks) {
		high = s.marks[i]
	}
	switch {
	case offset == high.offset:
		return high.holes
	case offset == low.offset, low.holes == high.holes:
		return low.holes
	case offset-low.offset < high.offset-offset:
		holes = low.holes - s.countHoles(tx, paged.Range{From: low.offset, To: offset})
	default:
		holes = high.holes + s.countHoles(tx, paged.Range{From: offset, To: high.offset})
	}
	s.marks = slices.Insert(s.marks, i, holeMark{offset, holes})
	s.thinMarks()
	return holes
}

func (s *Stream) countHoles(tx *store.Tx, r paged.Range) int64 {
	_, entries := s.Span(tx, r, math.MaxInt64, false)
	s.counted += min(r.Len(), 2*segmentEntries) // Span reads the rows of at most two segments
	return r.Len() - entries
}

// thinMarks drops every other mark once there are too many.
func (s *Stream) thinMarks() {
	if len(s.marks) <= spareMarks+2*(len(s.groups)+len(s.offsets)+len(s.readers)) {
		return
	}
	kept := s.marks[:0]
	for i := 1; i < len(s.marks); i += 2 {
		kept = append(kept, s.marks[i])
	}
	s.marks = kept
}

// noteHole corrects the marks for an entry that is being deleted.
func (s *Stream) noteHole(offset int64) {
	for i := 0; i < len(s.marks) && s.marks[i].offset <= offset; i++ {
		s.marks[i].holes++
	}
}

// RowsCounted returns about how many rows the stream has counted so far to find lags. A caller that asks for many lags
// uses it to limit its work.
func (s *Stream) RowsCounted() int64 { return s.counted }
