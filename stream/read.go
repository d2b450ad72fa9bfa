package stream

import (
	"cmp"
	"sort"
	"time"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// recentLinger is how many milliseconds a stream keeps its newest entries in memory after a read near its end.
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

// Read returns the entries with offsets in [from, to). It stops after limit entries or a page's worth of bytes. next is
// the offset at which to continue, and equals to when nothing is left.
func (s *Stream) Read(tx *store.Tx, from, to int64, limit int) (found []store.MessageRow, next int64) {
	from, end := max(from, s.first), min(to, s.next)
	if recent, ok := s.recentFrom(tx, from); ok || from >= end {
		for bytes := 0; len(found) < limit && from+int64(len(found)) < end && bytes < store.PageBytes; {
			found = append(found, recent[len(found)])
			bytes += found[len(found)-1].Size
		}
	} else {
		const mostReserved = 256
		found = make([]store.MessageRow, 0, min(int64(limit), end-from, mostReserved))
		found = tx.ReadMessages(found, readForward, s.name, s.key(from), s.key(end-1), limit)
	}
	if len(found) == 0 {
		return nil, to
	}
	last := &found[len(found)-1]
	next = Offset(last) + 1
	if next >= end {
		next = to
	}
	if last.Message != nil {
		s.hint = entryMeta{Offset: Offset(last), ID: last.ID}
	}
	return undamaged(found), next
}

// ReadBack is like Read, but returns the newest entries first. To continue, pass next as to.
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

// TimeAt returns when the entry at an offset was appended, or 0 if there is no such entry.
func (s *Stream) TimeAt(tx *store.Tx, offset int64) int64 {
	if offset < s.first || offset >= s.next {
		return 0
	}
	if recent, ok := s.recentFrom(tx, offset); ok {
		return recent[0].Time
	}
	for _, found := range s.readMeta(tx, selectMeta, offset, offset+1, 1) {
		return found.Time
	}
	return 0
}

func undamaged(rows []store.MessageRow) []store.MessageRow {
	kept := rows[:0]
	for _, r := range rows {
		if r.Message != nil {
			kept = append(kept, r)
		}
	}
	return kept
}

// cursor walks a stream an entry at a time, reading ahead.
type cursor struct {
	next         int64
	ahead        store.Cache
	cacheVersion int64
}

// peek returns the first entry from the cursor on, or nil at the end. It is valid until the stream
// or the cursor changes.
func (c *cursor) peek(tx *store.Tx, s *Stream) *store.MessageRow {
	if c.cacheVersion != s.cacheVersion {
		c.cacheVersion = s.cacheVersion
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
		c.ahead.Fill(tx, source{s}, found)
		if len(found) == 0 {
			c.next = next
		}
	}
}

// source lets a cursor's cache read ahead in a stream.
type source struct{ *Stream }

func (s source) ReadAfter(tx *store.Tx, offset int64, limit int) []store.MessageRow {
	if s.deleted {
		return nil
	}
	found, _ := s.Read(tx, offset+1, s.next, limit)
	return found
}

// forget drops the cursor's cache if that may hold the entry at this offset, which is being deleted.
func (c *cursor) forget(tx *store.Tx, offset int64) {
	if offset >= c.next {
		c.ahead.Clear(tx)
	}
}

// entryMeta describes an entry without holding its message.
type entryMeta struct {
	Offset, Time, Size int64
	ID                 message.ID
}

const metaColumns = `key, time, coalesce(id_ms, time) AS ms, id_seq AS seq, length(body) AS size`

var (
	selectMeta     = store.SQL("entry.briefs", `SELECT `+metaColumns+` FROM entry WHERE key BETWEEN ? AND ? ORDER BY key LIMIT ?+0`)
	selectLastMeta = store.SQL("entry.last-brief", `SELECT `+metaColumns+` FROM entry WHERE key BETWEEN ? AND ? ORDER BY key DESC LIMIT ?+0`)
)

// readMeta describes up to limit entries with offsets in [from, to).
func (s *Stream) readMeta(tx *store.Tx, query *store.Statement, from, to int64, limit int) (found []entryMeta) {
	if from >= to {
		return nil
	}
	var row struct{ key, time, ms, seq, size int64 }
	dest := []any{&row.key, &row.time, &row.ms, &row.seq, &row.size}
	tx.Each(query, dest, func() bool {
		found = append(found, entryMeta{format.Position(row.key), row.time, row.size, message.ID{Ms: uint64(row.ms), Seq: uint64(row.seq)}})
		return true
	}, s.key(from), s.key(to)-1, int64(limit))
	return found
}

// search does a binary search over the offsets from low to high. It returns the lowest offset from which reached is
// true for every entry.
func (s *Stream) search(tx *store.Tx, low, high int64, reached func(entryMeta) bool) int64 {
	for low < high {
		middle := low + (high-low)/2
		if found := s.readMeta(tx, selectMeta, middle, high, 1); len(found) == 0 || reached(found[0]) {
			high = middle
		} else {
			low = found[0].Offset + 1
		}
	}
	return low
}

// Seek returns the offset from which all entries have this id or a later one.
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
	if n := len(s.oldestEntries); n > 0 && s.oldestEntries[n-1].ID.Compare(id) >= 0 {
		return s.oldestEntries[sort.Search(n, func(i int) bool { return s.oldestEntries[i].ID.Compare(id) >= 0 })].Offset
	}
	if after, ok := s.hint.ID.Next(); ok && s.hint.Offset >= low && after == id {
		return s.hint.Offset + 1
	}
	reached := func(b entryMeta) bool { return b.ID.Compare(id) >= 0 }
	// The id is usually just after the last read, so checking there first often saves a search.
	if near := s.hint.Offset + 1; near > low && near < high && !reached(s.hint) {
		low = near
		for _, b := range s.readMeta(tx, selectMeta, low, high, 1) {
			if reached(b) {
				return b.Offset
			}
		}
	}
	return s.search(tx, low, high, reached)
}

// A jump of the wall clock can make the times of segments overlap. A time is sought in a segment that spans it, or else
// in the segment that starts soonest after it. Segments that were written while the clock was wrongly in the future are
// skipped.
var (
	segmentAtTime = store.SQL("segment.at-time", `SELECT `+segmentColumns+` FROM segment
		WHERE key BETWEEN ?1 AND ?2 AND last_time >= ?3 AND first_time <= ?4 ORDER BY max(first_time, ?3), key LIMIT 1`)
	segmentAtSteadyTime = store.SQL("segment.at-steady-time", `SELECT `+segmentColumns+` FROM segment
		WHERE key BETWEEN ? AND ? AND last_time + skew >= ? ORDER BY key LIMIT 1`)
)

// seekTime returns the offset of the first entry at or after t. t is a steady time if steady is set, and otherwise a
// wall time.
func (s *Stream) seekTime(tx *store.Tx, t int64, steady bool) int64 {
	if s.active == nil {
		return s.next
	}
	closed := s.active.first - 1 // the active segment's row may be out of date, so its copy in memory is used
	var g *segment
	if steady {
		g = cmp.Or(s.findSegment(tx, segmentAtSteadyTime, closed, t), s.active)
		t -= g.skew
	} else {
		g = s.findSegment(tx, segmentAtTime, closed, t, max(tx.Wall(), s.active.lastTime, t))
		activeIsNearer := g == nil || s.active.lastTime >= t && max(s.active.firstTime, t) < g.firstTime
		if activeIsNearer {
			g = s.active
		}
	}
	return s.search(tx, max(g.first, s.first), g.next, func(b entryMeta) bool { return b.Time >= t })
}

// Resolve returns the offset at which a position starts.
func (s *Stream) Resolve(tx *store.Tx, p Position) int64 {
	switch p.kind {
	case atFirst:
		return s.first
	case atLast:
		if last := s.readMeta(tx, selectLastMeta, s.first, s.next, 1); len(last) > 0 {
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

// LastBatch returns the offset of the first entry that was appended in the same millisecond as the newest entry.
func (s *Stream) LastBatch(tx *store.Tx) int64 {
	for _, newest := range s.readMeta(tx, selectLastMeta, s.first, s.next, 1) {
		from := min(max(s.active.first, s.first), newest.Offset) // times rise only within a segment
		return s.search(tx, from, newest.Offset, func(b entryMeta) bool { return b.Time >= newest.Time })
	}
	return s.next
}

// Times returns when the oldest and the newest entry were appended, and whether there are any.
func (s *Stream) Times(tx *store.Tx) (oldest, newest time.Time, found bool) {
	first, last := s.readMeta(tx, selectMeta, s.first, s.next, 1), s.readMeta(tx, selectLastMeta, s.first, s.next, 1)
	if len(first) == 0 || len(last) == 0 {
		return oldest, newest, false
	}
	return time.UnixMilli(first[0].Time), time.UnixMilli(last[0].Time), true
}
