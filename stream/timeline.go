package stream

import (
	"time"

	"github.com/coney/coney/internal/store"
)

// SegmentInfo describes a segment: a run of entries that retention drops together.
type SegmentInfo struct {
	FirstOffset int64 `opt:"first-offset,always"`
	LastOffset  int64 `opt:"last-offset,always"`
	Length      int64 `opt:"length,always"`
	Bytes       int64 `opt:"bytes,always"`
	// FirstTime is when it was started, and LastTime when its newest entry was appended.
	FirstTime time.Time `opt:"first-time,always"`
	LastTime  time.Time `opt:"last-time,always"`
	// Expires is when MaxAge drops it, unless it grows. It is zero if nothing will.
	Expires time.Time `opt:"expires"`
}

var nextSegment = store.SQL("segment.next", `SELECT `+segmentColumns+` FROM segment WHERE key BETWEEN ?1 + ?3 AND ?2 ORDER BY key LIMIT 1`)

// Segments describes up to limit segments, from the one that holds an offset. next is the offset to
// go on from, or -1 at the end.
func (s *Stream) Segments(tx *store.Tx, from int64, limit int) (all []SegmentInfo, next int64) {
	if from = max(from, s.first); s.active == nil || from >= s.next {
		return nil, -1
	}
	if g := s.findSegment(tx, latestSegment, from); g != nil && from < g.next {
		from = g.first
	}
	for len(all) < limit {
		g := s.active // whose row may not be written yet
		if from < g.first {
			if closed := s.findSegment(tx, nextSegment, g.first-1, from); closed != nil {
				g = closed
			}
		}
		if all, from = append(all, s.describeSegment(tx, g)), g.next; g == s.active {
			return all, -1
		}
	}
	return all, from
}

func (s *Stream) describeSegment(tx *store.Tx, g *segment) SegmentInfo {
	info := SegmentInfo{
		FirstOffset: max(g.first, s.first), LastOffset: g.next - 1, Length: g.count, Bytes: g.bytes,
		FirstTime: time.UnixMilli(g.firstTime), LastTime: time.UnixMilli(g.lastTime),
	}
	if age := s.Info().MaxAge; age > 0 && !tx.Frozen {
		info.Expires = time.UnixMilli(g.lastTime + g.skew - tx.Skew()).Add(age)
	}
	return info
}

// Times returns when the oldest and the newest entry were appended, and whether there are any.
func (s *Stream) Times(tx *store.Tx) (oldest, newest time.Time, found bool) {
	first, last := s.briefs(tx, selectBriefs, s.first, s.next, 1), s.briefs(tx, selectLastBrief, s.first, s.next, 1)
	if len(first) == 0 || len(last) == 0 {
		return oldest, newest, false
	}
	return time.UnixMilli(first[0].Time), time.UnixMilli(last[0].Time), true
}
