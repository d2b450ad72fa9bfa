package stream

import (
	"time"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/message"
)

const (
	defaultSegmentBytes = 8 << 20
	// segmentEntries is the most entries in a segment. It bounds the work of trimming inside a segment of tiny entries.
	segmentEntries = 65536
	// segmentsPerLimit is how many segments a retention limit is divided into, if no segment size is given.
	segmentsPerLimit = 8
	// droppedAtOnce is how many segments retention may drop in a batch even if the batch is full.
	droppedAtOnce = 256
)

// segment describes a run of entries that retention drops together. firstID and firstTime do not change when its first
// entries are removed.
type segment struct {
	first, next         int64
	count, bytes        int64
	firstID, lastID     message.ID
	firstTime, lastTime int64
	skew                int64
	changed             bool
}

// endsSegment reports whether r belongs in a new segment.
func (s *Stream) endsSegment(r *store.MessageRow) bool {
	a, o := s.active, &s.options
	if r.Skew != a.skew || r.Time < a.lastTime || a.next-a.first >= segmentEntries {
		return true
	}
	if o.SegmentBytes > 0 {
		return a.bytes >= o.SegmentBytes
	}
	return a.bytes >= defaultSegmentBytes ||
		o.MaxBytes > 0 && a.bytes >= o.MaxBytes/segmentsPerLimit ||
		o.MaxLength > 0 && a.count >= o.MaxLength/segmentsPerLimit ||
		o.MaxAge > 0 && r.Time-a.firstTime > o.MaxAge.Milliseconds()/segmentsPerLimit
}

func (s *Stream) startSegment(tx *store.Tx, r *store.MessageRow) {
	if s.active != nil {
		s.saveSegment(tx, s.active)
	}
	s.active = &segment{first: s.next, firstID: r.ID, firstTime: r.Time, skew: r.Skew}
	s.segments++
	s.saveAtCommit(tx)
}

const segmentColumns = `key, next_offset, count, bytes, first_id, last_id, first_time, last_time, skew`

var (
	saveSegment   = store.SQL("segment.save", `INSERT OR REPLACE INTO segment (`+segmentColumns+`) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`)
	firstSegment  = store.SQL("segment.first", `SELECT `+segmentColumns+` FROM segment WHERE key BETWEEN ? AND ? AND next_offset > ? ORDER BY key LIMIT 1`)
	latestSegment = store.SQL("segment.latest", `SELECT `+segmentColumns+` FROM segment WHERE key BETWEEN ? AND ? ORDER BY key DESC LIMIT 1`)
)

func (s *Stream) saveSegment(tx *store.Tx, g *segment) {
	tx.Exec(saveSegment, s.key(g.first), g.next, g.count, g.bytes, g.firstID.String(), g.lastID.String(), g.firstTime, g.lastTime, g.skew)
	g.changed = false
}

// findSegment runs a query over the stream's segments that start at or before the offset upTo. If the result is a
// segment that is in memory, it returns that copy, which may be newer than the row.
func (s *Stream) findSegment(tx *store.Tx, query *store.Statement, upTo int64, args ...any) *segment {
	var g segment
	dest := []any{&g.first, &g.next, &g.count, &g.bytes, (*idColumn)(&g.firstID), (*idColumn)(&g.lastID), &g.firstTime, &g.lastTime, &g.skew}
	if !tx.Get(query, dest, append([]any{s.key(0), s.key(upTo)}, args...)...) {
		return nil
	}
	g.first = format.Position(g.first)
	for _, held := range []*segment{s.active, s.oldest} {
		if held != nil && held.first == g.first {
			return held
		}
	}
	return &g
}

func (s *Stream) oldestSegment(tx *store.Tx) *segment {
	if s.oldest == nil && s.active != nil {
		s.oldest = s.active
		if s.segments > 1 {
			s.oldest = s.findSegment(tx, firstSegment, format.MaxPosition, s.first) // rows of earlier segments may remain after a purge
		}
	}
	return s.oldest
}

// dropOldest drops the segment that oldestSegment returned. Its entries are discarded as one range at the commit.
func (s *Stream) dropOldest(tx *store.Tx) {
	g := s.oldest
	s.Snapshots.Edit(tx, paged.Range{From: s.first, To: g.next}, 0)
	tx.Delete(store.Segments, s.key(g.first), s.key(g.first))
	s.first = g.next
	s.length -= g.count
	s.bytes -= g.bytes
	s.segments--
	s.oldest, s.oldestEntries = nil, nil
	if g == s.active {
		s.active = nil
	}
	s.saveAtCommit(tx)
	if g.count > 0 {
		s.Changed(tx)
	}
}

func (s *Stream) applyRetention(tx *store.Tx) {
	o := &s.options
	for dropped := 0; !tx.Frozen && s.oldestSegment(tx) != nil; dropped++ {
		g := s.oldest
		expiry := g.lastTime + g.skew + o.MaxAge.Milliseconds()
		tooOld := o.MaxAge > 0 && expiry <= tx.Now()
		tooMuch := o.MaxBytes > 0 && s.bytes > o.MaxBytes || o.MaxLength > 0 && s.length-g.count >= o.MaxLength
		switch {
		case !tooOld && (!tooMuch || g == s.active):
			if o.MaxAge > 0 {
				tx.NoLaterThan(&s.retain, expiry)
			}
			return
		case dropped >= droppedAtOnce && tx.BatchFull():
			tx.NextBatch(&s.retain)
			return
		}
		s.dropOldest(tx)
	}
}

// idColumn scans an id that is stored as text.
type idColumn message.ID

func (c *idColumn) Scan(value any) error {
	text, _ := value.(string)
	id, err := message.ParseID(text)
	if err != nil {
		return store.Damaged("%v", err)
	}
	*c = idColumn(id)
	return nil
}

// SegmentInfo describes a segment: a run of entries that retention drops together.
type SegmentInfo struct {
	FirstOffset int64 `opt:"first-offset,always"`
	LastOffset  int64 `opt:"last-offset,always"`
	Length      int64 `opt:"length,always"`
	Bytes       int64 `opt:"bytes,always"`
	// FirstTime is when the segment was started, and LastTime when its newest entry was appended.
	FirstTime time.Time `opt:"first-time,always"`
	LastTime  time.Time `opt:"last-time,always"`
	// Expires is when MaxAge will drop the segment, unless the segment grows. It is zero if the segment does not
	// expire.
	Expires time.Time `opt:"expires"`
}

var nextSegment = store.SQL("segment.next", `SELECT `+segmentColumns+` FROM segment WHERE key BETWEEN ?1 + ?3 AND ?2 ORDER BY key LIMIT 1`)

// Segments describes up to limit segments, starting with the segment that holds the offset from. next is the offset at
// which to continue, or -1 at the end.
func (s *Stream) Segments(tx *store.Tx, from int64, limit int) (all []SegmentInfo, next int64) {
	from = max(from, s.first)
	if s.active == nil || from >= s.next {
		return nil, -1
	}
	if g := s.findSegment(tx, latestSegment, from); g != nil && from < g.next {
		from = g.first
	}
	for len(all) < limit {
		g := s.active // its row may not be written yet
		if from < g.first {
			if closed := s.findSegment(tx, nextSegment, g.first-1, from); closed != nil {
				g = closed
			}
		}
		all, from = append(all, s.describeSegment(tx, g)), g.next
		if g == s.active {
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
