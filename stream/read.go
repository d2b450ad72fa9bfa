package stream

import (
	"cmp"
	"sort"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// recentLinger is how long after a read at the end a stream still keeps its newest entries in memory.
const recentLinger = 10_000

const entryColumns = format.MessageColumns + `, coalesce(id_ms, time), id_seq`

func finishEntry(r *store.MessageRow, ms, seq int64) {
	r.ID = message.ID{Ms: uint64(ms), Seq: uint64(seq)}
}

var (
	readForward = store.MessageQuery{
		Statement: store.SQL("entry.read", `SELECT `+entryColumns+` FROM entry WHERE key BETWEEN ? AND ? ORDER BY key LIMIT ?+0`),
		Finish:    finishEntry,
	}
	readBackward = store.MessageQuery{
		Statement: store.SQL("entry.read-back", `SELECT `+entryColumns+` FROM entry WHERE key BETWEEN ? AND ? ORDER BY key DESC LIMIT ?+0`),
		Finish:    finishEntry,
	}
)

// Offset returns an entry's offset.
func Offset(r *store.MessageRow) int64 { return format.Position(r.RowID) }

// recentFrom returns the entries from an offset to the end if they are all in memory.
func (s *Stream) recentFrom(tx *store.Tx, offset int64) ([]store.MessageRow, bool) {
	recent := s.recent.Rows()
	skip := offset - (s.next - int64(len(recent)))
	if s.next-offset < 1024 {
		s.recentUntil = tx.Now() + recentLinger
	}
	if skip < 0 {
		return nil, false
	}
	return recent[min(skip, int64(len(recent))):], true
}

// Read returns entries with offsets from from up to but not including to. It stops at limit or after
// a page's worth of bytes; next is the offset to go on from, which is to when nothing is left.
func (s *Stream) Read(tx *store.Tx, from, to int64, limit int) (found []store.MessageRow, next int64) {
	from, end := max(from, s.first), min(to, s.next)
	if recent, ok := s.recentFrom(tx, from); ok || from >= end {
		for bytes := 0; len(found) < limit && from+int64(len(found)) < end && bytes < store.PageBytes; {
			found = append(found, recent[len(found)])
			bytes += found[len(found)-1].Size
		}
	} else {
		found = tx.ReadMessages(nil, readForward, s.name, s.key(from), s.key(end-1), limit)
	}
	if len(found) == 0 {
		return nil, to
	}
	last := &found[len(found)-1]
	if next = Offset(last) + 1; next >= end {
		next = to
	}
	if last.Message != nil {
		s.hint = brief{Offset: Offset(last), ID: last.ID}
	}
	return undamaged(found), next
}

// ReadBack is Read from the other end: newest first, and next is the new to.
func (s *Stream) ReadBack(tx *store.Tx, from, to int64, limit int) (found []store.MessageRow, next int64) {
	found = tx.ReadMessages(nil, readBackward, s.name, s.key(max(from, s.first)), s.key(min(to, s.next))-1, limit)
	if len(found) == 0 {
		return nil, from
	}
	next = Offset(&found[len(found)-1])
	return undamaged(found), next
}

// Entry returns the entry at an offset, or nil if it is gone.
func (s *Stream) Entry(tx *store.Tx, offset int64) *store.MessageRow {
	if found, _ := s.Read(tx, offset, offset+1, 1); len(found) > 0 {
		return &found[0]
	}
	return nil
}

func undamaged(records []store.MessageRow) []store.MessageRow {
	kept := records[:0]
	for _, r := range records {
		if r.Message != nil {
			kept = append(kept, r)
		}
	}
	return kept
}

// cursor walks a stream an entry at a time, reading ahead.
type cursor struct {
	next  int64
	ahead store.Cache
	epoch int64
}

// peek returns the first entry from the cursor on, or nil at the end. It is valid until the stream
// or the cursor changes.
func (c *cursor) peek(tx *store.Tx, s *Stream) *store.MessageRow {
	if c.epoch != s.epoch {
		c.epoch = s.epoch
		c.ahead.Clear(tx)
	}
	for c.next = max(c.next, s.first); ; {
		for len(c.ahead.Rows()) > 0 && Offset(&c.ahead.Rows()[0]) < c.next {
			c.ahead.Pop(tx)
		}
		if ahead := c.ahead.Rows(); len(ahead) > 0 {
			return &ahead[0]
		}
		if recent, ok := s.recentFrom(tx, c.next); ok && len(recent) == 0 {
			return nil
		} else if ok {
			return &recent[0]
		}
		found, next := s.Read(tx, c.next, s.next, c.ahead.NextPage())
		if c.ahead.Fill(tx, source{s}, found); len(found) == 0 {
			c.next = next
		}
	}
}

// source is a stream as a cursor's cache reads it.
type source struct{ *Stream }

func (s source) ReadAfter(tx *store.Tx, offset int64, limit int) []store.MessageRow {
	if s.deleted {
		return nil
	}
	found, _ := s.Read(tx, offset+1, s.next, limit)
	return found
}

// forget makes sure that the cursor does not hold an entry that is being deleted.
func (c *cursor) forget(tx *store.Tx, offset int64) {
	if offset >= c.next {
		c.ahead.Clear(tx)
	}
}

// brief is an entry without its message.
type brief struct {
	Offset, Time, Size int64
	ID                 message.ID
}

const briefColumns = `key, time, coalesce(id_ms, time) AS ms, id_seq AS seq, length(body) AS size`

var (
	selectBriefs    = store.SQL("entry.briefs", `SELECT `+briefColumns+` FROM entry WHERE key BETWEEN ? AND ? ORDER BY key LIMIT ?+0`)
	selectLastBrief = store.SQL("entry.last-brief", `SELECT `+briefColumns+` FROM entry WHERE key BETWEEN ? AND ? ORDER BY key DESC LIMIT ?+0`)
)

// briefs returns up to limit entries from from up to but not including to.
func (s *Stream) briefs(tx *store.Tx, query *store.Statement, from, to int64, limit int) (found []brief) {
	if from >= to {
		return nil
	}
	var row struct{ key, time, ms, seq, size int64 }
	dest := []any{store.Integer(&row.key), store.Integer(&row.time), store.Integer(&row.ms), store.Integer(&row.seq), store.Integer(&row.size)}
	tx.Each(query, dest, func() bool {
		found = append(found, brief{format.Position(row.key), row.time, row.size, message.ID{Ms: uint64(row.ms), Seq: uint64(row.seq)}})
		return true
	}, s.key(from), s.key(to)-1, int64(limit))
	return found
}

// search returns the lowest offset from low to high at or after which every entry has reached the goal.
func (s *Stream) search(tx *store.Tx, low, high int64, reached func(brief) bool) int64 {
	for low < high {
		middle := low + (high-low)/2
		if found := s.briefs(tx, selectBriefs, middle, high, 1); len(found) == 0 || reached(found[0]) {
			high = middle
		} else {
			low = found[0].Offset + 1
		}
	}
	return low
}

// Seek returns the offset from which entries have this id or a later one.
func (s *Stream) Seek(tx *store.Tx, id message.ID) int64 {
	low, high := s.first, s.next
	if id == (message.ID{}) {
		return low
	} else if id.Compare(s.lastID) > 0 {
		return high
	}
	if recent := s.recent.Rows(); len(recent) > 0 && recent[0].ID.Compare(id) <= 0 {
		i := sort.Search(len(recent), func(i int) bool { return recent[i].ID.Compare(id) >= 0 })
		return max(low, Offset(&recent[0])+int64(i))
	}
	if n := len(s.heads); n > 0 && s.heads[n-1].ID.Compare(id) >= 0 {
		return s.heads[sort.Search(n, func(i int) bool { return s.heads[i].ID.Compare(id) >= 0 })].Offset
	}
	if after, ok := s.hint.ID.Next(); ok && s.hint.Offset >= low && after == id {
		return s.hint.Offset + 1
	}
	reached := func(b brief) bool { return b.ID.Compare(id) >= 0 }
	// What is sought mostly lies just after the last read, so one look there may spare a search.
	if near := s.hint.Offset + 1; near > low && near < high && !reached(s.hint) {
		low = near
		for _, b := range s.briefs(tx, selectBriefs, low, high, 1) {
			if reached(b) {
				return b.Offset
			}
		}
	}
	return s.search(tx, low, high, reached)
}

// Segments whose times overlap come from a clock that was stepped. A time is sought in one that
// spans it, or else in the one that starts soonest after it, but never in one from a wrong future.
var (
	segmentAtTime = store.SQL("segment.at-time", `SELECT `+segmentColumns+` FROM segment
		WHERE key BETWEEN ?1 AND ?2 AND last_time >= ?3 AND first_time <= ?4 ORDER BY max(first_time, ?3), key LIMIT 1`)
	segmentAtSteadyTime = store.SQL("segment.at-steady-time", `SELECT `+segmentColumns+` FROM segment
		WHERE key BETWEEN ? AND ? AND last_time + skew >= ? ORDER BY key LIMIT 1`)
)

// seekTime finds a wall time or, if steady, a steady one.
func (s *Stream) seekTime(tx *store.Tx, t int64, steady bool) int64 {
	if s.active == nil {
		return s.next
	}
	closed := s.active.first - 1 // the active segment's row lags, so it is judged from memory
	var g *segment
	if steady {
		g = cmp.Or(s.findSegment(tx, segmentAtSteadyTime, closed, t), s.active)
		t -= g.skew
	} else {
		g = s.findSegment(tx, segmentAtTime, closed, t, max(tx.Wall(), s.active.lastTime, t))
		if g == nil || s.active.lastTime >= t && max(s.active.firstTime, t) < g.firstTime {
			g = s.active
		}
	}
	return s.search(tx, max(g.first, s.first), g.next, func(b brief) bool { return b.Time >= t })
}

// Resolve returns the offset at which a position starts.
func (s *Stream) Resolve(tx *store.Tx, p Position) int64 {
	switch p.kind {
	case atFirst:
		return s.first
	case atLast:
		if last := s.briefs(tx, selectLastBrief, s.first, s.next, 1); len(last) > 0 {
			return last[0].Offset
		}
	case atOffset:
		return min(max(p.number, s.first), s.next)
	case atID:
		return s.Seek(tx, p.id)
	case atTime:
		return s.seekTime(tx, p.number, false)
	case atAge:
		return s.seekTime(tx, tx.Now()-p.number, true)
	}
	return s.next
}
