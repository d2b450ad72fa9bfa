package reader

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// The kinds of destination. An exchange is one only for its delayed messages.
const (
	Queue    = "queue"
	Stream   = "stream"
	List     = "list"
	Exchange = "exchange"
)

// Destination is a queue, a stream or a list in a file.
type Destination struct {
	ID                int64
	Vhost, Name, Kind string
	Options           string
	// Identity is empty unless the destination is a stream.
	Identity string
	// Delayed is 0 unless the value comes from [File.Delayed]. It then counts the delayed messages that it stands for.
	Delayed int64
}

// Destinations lists the file's queues, streams and lists, ordered by vhost and name.
func (f *File) Destinations(ctx context.Context) (all []Destination, err error) {
	err = f.Read(ctx, func(c *Conn) error {
		all = nil
		return c.SelectContext(ctx, &all, `SELECT d.id, v.name AS vhost, d.name, d.kind, d.options, coalesce(s.identity, '') AS identity
			FROM live_destination d JOIN vhost v ON v.id = d.vhost_id LEFT JOIN stream s ON s.id = d.id ORDER BY v.name, d.name`)
	})
	return all, err
}

// Span is the times from Since up to but not including Until. A zero time is no limit.
type Span struct{ Since, Until time.Time }

// Bounds returns the span's first and last Unix millisecond.
func (s Span) Bounds() (first, last int64) {
	first, last = math.MinInt64, math.MaxInt64
	if !s.Since.IsZero() {
		first = s.Since.UnixMilli()
	}
	if !s.Until.IsZero() {
		last = s.Until.UnixMilli() - 1
	}
	return first, last
}

// Entry is a message as a file holds it.
type Entry struct {
	// Message is nil if the row is damaged.
	*message.Message
	From *Destination
	// Offset is an offset in a stream. In a queue it is a number that rises in the order of delivery. In a list it is
	// the index from the left.
	Offset int64
	ID     message.ID
	// Time is when the message was first stored: its original time, if it came from elsewhere.
	Time int64
	// Arrived is when this file stored the message, and Due is when a delayed message is due.
	Arrived, Due int64
	RowID        int64
	// Lane is the priority that a queue gives the message. State and Deliveries are as in the view queue_messages, and
	// are set only on request.
	Lane, Deliveries int64
	State            string
	// Origin is nil unless the entry was merged, imported or forwarded.
	Origin *store.Origin
	// Era is the era in which the stream added the entry.
	Era string
}

// IsIn reports whether the message is in a destination of this kind, and does not wait to join one.
func (e *Entry) IsIn(kind string) bool { return e.From.Kind == kind && e.From.Delayed == 0 }

// OriginName returns the name of the entry's origin, or "" if it has none.
func (e *Entry) OriginName() string {
	if e.Origin == nil {
		return ""
	}
	return e.Origin.Name
}

// Range chooses the messages with offsets from First to Last, and times in a span.
type Range struct {
	First, Last int64
	Span
}

// All is the Range of every message.
var All = Range{Last: math.MaxInt64}

// Cursor reads a destination's messages a page at a time. It does not read messages that were added after it was made.
type Cursor struct {
	// PageBytes is the size at which a page ends. A page has at least one message.
	PageBytes int
	// Overtaken counts the offsets that a live stream's retention dropped before they were read.
	Overtaken int64
	// ReadsState makes the cursor set the State and Deliveries of a queue's messages.
	ReadsState bool

	file  *File
	from  *Destination
	span  Span
	runs  []keyRange
	items []ItemRun // a list has these instead of runs
	coder format.Coder
	page  []Entry
}

// keyRange is a range of the keys of one stream or lane, First to Last inclusive.
type keyRange struct {
	First, Last int64
	// Priority is the lane's priority, and Top is the highest priority of its queue. Both are 0 for a stream.
	Priority, Top int64
}

// offset returns what users see as the offset of the row at this position.
func (r *keyRange) offset(position int64) int64 {
	return format.Key(format.LaneRank(r.Top, r.Priority), position)
}

var (
	// A lane is above its queue's top priority only if the queue's options were lost.
	selectLanes = format.Expand(`SELECT $KEY(l.owner, 0) AS first, l.priority, max($TOP_PRIORITY, max(l.priority) OVER ()) AS top,
		max(coalesce((SELECT max(key) FROM message WHERE key $OF_OWNER(l.owner)), -1),
			coalesce((SELECT max(key) FROM unsorted WHERE key $OF_OWNER(l.owner)), -1)) AS last
		FROM lane l JOIN destination d ON d.id = l.queue_id WHERE l.queue_id = ? ORDER BY l.priority DESC`)
	selectStream = format.Expand(`SELECT $KEY(owner, first_offset) AS first, coalesce((SELECT max(key) FROM entry WHERE key $OF_OWNER(owner)), -1) AS last
		FROM stream WHERE id = ?`)
	// The newest segment's row may not cover its latest entries yet, so that segment is always assumed to reach the
	// span.
	selectSegmentsInSpan = format.Expand(`WITH g AS (SELECT * FROM segment WHERE key BETWEEN $KEY($OWNER(?1), 0) AND ?2)
		SELECT coalesce((SELECT min(key) FROM g WHERE last_time >= ?3), (SELECT max(key) FROM g), ?1),
		coalesce((SELECT min(key) - 1 FROM g WHERE key > (SELECT coalesce(max(key), -1) FROM g WHERE first_time <= ?4)), ?2)`)
	// A stream may have entries from elsewhere if it, or any exchange that may have routed to it, has had an origin.
	selectMayHaveOrigins = `SELECT EXISTS (SELECT 1 FROM origin WHERE target_id = ?1)
		OR EXISTS (SELECT 1 FROM origin_run WHERE target_id IN (SELECT ?1 UNION ALL SELECT id FROM exchange))`
)

// keyRanges returns the ranges of keys in which a queue or a stream may have messages of a span.
func (c *Conn) keyRanges(ctx context.Context, d *Destination, span Span) (runs []keyRange, err error) {
	if d.Delayed > 0 {
		err = c.SelectContext(ctx, &runs, selectDelayedKeys, d.ID)
		return runs, err
	} else if d.Kind == Queue {
		err = c.SelectContext(ctx, &runs, selectLanes, d.ID)
		return runs, err
	}
	if err := c.SelectContext(ctx, &runs, selectStream, d.ID); err != nil || len(runs) == 0 || span == (Span{}) {
		return runs, err
	}
	var mayHaveOrigins bool // segments do not index original times
	if err := c.GetContext(ctx, &mayHaveOrigins, selectMayHaveOrigins, d.ID); err != nil || mayHaveOrigins {
		return runs, err
	}
	return runs, c.narrowToSpan(ctx, &runs[0], span)
}

// narrowToSpan narrows a stream's keys to the segments in which entries were appended during a span.
func (c *Conn) narrowToSpan(ctx context.Context, r *keyRange, span Span) error {
	var first, last int64
	since, until := span.Bounds()
	if err := c.QueryRowContext(ctx, selectSegmentsInSpan, r.First, r.Last, since, until).Scan(&first, &last); err != nil {
		return err
	}
	r.First, r.Last = max(r.First, first), min(r.Last, last)
	return nil
}

// FirstOffset returns an offset below which a stream has no entry of a span. It reads no entries.
func (c *Conn) FirstOffset(ctx context.Context, stream *Destination, span Span) (int64, error) {
	runs, err := c.keyRanges(ctx, stream, span)
	if len(runs) == 0 {
		return 0, err
	}
	return format.Position(runs[0].First), err
}

// NewCursor returns a cursor on some of a destination's messages. In a queue, it also reads the pending messages. In a
// list, it ignores the range's offsets.
func (f *File) NewCursor(ctx context.Context, d *Destination, r Range) (*Cursor, error) {
	var runs []keyRange
	cursor := &Cursor{PageBytes: store.PageBytes, file: f, from: d, span: r.Span}
	err := f.Read(ctx, func(c *Conn) (err error) {
		if d.Kind != List {
			runs, err = c.keyRanges(ctx, d, r.Span)
			return err
		}
		var order string
		if err = c.GetContext(ctx, &order, `SELECT coalesce(max(runs), '[]') FROM list WHERE id = ?`, d.ID); err == nil {
			cursor.items, err = ParseRuns(d.Name, order)
		}
		return err
	})
	for _, run := range runs {
		base, start := format.Key(format.Owner(run.First), 0), run.offset(0)
		run.First = max(run.First, base+min(max(r.First-start, 0), format.MaxPosition))
		run.Last = min(run.Last, base+min(r.Last-start, format.MaxPosition))
		if run.First <= run.Last {
			cursor.runs = append(cursor.runs, run)
		}
	}
	return cursor, err
}

const (
	// pageRows bounds the work of one transaction, and entryBytes is about what an Entry takes besides its content.
	pageRows   = 2048
	entryBytes = 400
)

var (
	selectEntries = format.Expand(`SELECT ` + format.MessageColumns + `, $ENTRY_ID_PARTS, origin_offset FROM entry WHERE key BETWEEN ? AND ? ORDER BY key`)
	selectOrigins = format.Expand(`SELECT key, coalesce(origin, ''), coalesce(origin_stream, ''), origin_offset, $ENTRY_FIRST_STORED
		FROM entry WHERE key BETWEEN ? AND ? AND origin_offset IS NOT NULL ORDER BY key`)
	selectEras = format.Expand(`SELECT key, name FROM era
		WHERE key BETWEEN coalesce((SELECT max(key) FROM era WHERE key BETWEEN $KEY($OWNER(?1), 0) AND ?1), ?1) AND ?2 ORDER BY key DESC`)
	selectMessages          = messagesWith("0, 0")
	selectMessagesWithState = messagesWith(format.StateAndDeliveries("main"))
	selectFirstKey          = format.Expand(`SELECT coalesce((SELECT $KEY(owner, first_offset) FROM stream WHERE id = d.id), 0) FROM live_destination d WHERE id = ?`)
)

func messagesWith(twoColumns string) string {
	return format.SelectQueued(format.MessageColumns + `, ` + twoColumns + `, NULL`)
}

// Next returns the next page, or an empty page at the end. The slice is valid until the next call, but the messages
// that it points to stay valid.
func (c *Cursor) Next(ctx context.Context) ([]Entry, error) {
	if c.from.Kind == List {
		return c.nextItems(ctx)
	}
	for len(c.runs) > 0 {
		var first, next int64
		err := c.file.Read(ctx, func(conn *Conn) (err error) {
			first, err = c.firstKey(ctx, conn)
			if err == nil {
				next, err = c.readPage(context.WithoutCancel(ctx), conn, first) // a page is short, and a context costs time for each row
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		run := &c.runs[0]
		c.Overtaken += min(first, run.Last+1) - run.First
		run.First = next
		if next > run.Last {
			c.runs = c.runs[1:]
		}
		if page := c.inSpan(); len(page) > 0 {
			return page, nil
		}
	}
	return nil, nil
}

// firstKey returns the key at which the next page starts. It reads the destination's row again, since a live broker may
// have trimmed or deleted it.
func (c *Cursor) firstKey(ctx context.Context, conn *Conn) (int64, error) {
	if c.from.Delayed > 0 {
		return c.runs[0].First, nil
	}
	var first int64
	err := conn.GetContext(ctx, &first, selectFirstKey, c.from.ID)
	if errors.Is(err, sql.ErrNoRows) {
		err = fault.New(message.ErrNotFound, "%s %q was deleted while it was being read", c.from.Kind, c.from.Name)
	}
	return max(first, c.runs[0].First), err
}

func (c *Cursor) inSpan() []Entry {
	since, until := c.span.Bounds()
	kept := c.page[:0]
	for _, e := range c.page {
		if e.Time >= since && e.Time <= until {
			kept = append(kept, e)
		}
	}
	return kept
}

func (c *Cursor) readPage(ctx context.Context, conn *Conn, first int64) (next int64, err error) {
	run, query := c.runs[0], selectEntries
	switch {
	case c.from.Delayed > 0:
		query = selectDelayed
	case c.from.Kind == Queue && c.ReadsState:
		query = selectMessagesWithState
	case c.from.Kind == Queue:
		query = selectMessages
	}
	isStream := query == selectEntries
	clear(c.page)
	c.page = c.page[:0]
	rows, err := conn.QueryContext(ctx, query, first, run.Last, c.from.ID) // only delayed messages need the id
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	var (
		key         int64
		stamp       format.Stamp
		columns     format.Columns
		flags, a, b int64 // a and b are the two columns that differ from table to table
		origin      present
		hasOrigins  bool
	)
	dest := []any{
		(*integer)(&key), (*integer)(&stamp.Time), (*integer)(&columns.Checksum), (*integer)(&flags),
		(*text)(&columns.Exchange), (*text)(&columns.Key), (*text)(&columns.Properties), (*text)(&columns.Headers), (*blob)(&columns.Body),
		(*integer)(&a), (*integer)(&b), &origin,
	}
	for bytes := 0; next == 0 && rows.Next(); {
		if err := rows.Scan(dest...); err != nil {
			return 0, err
		}
		if key < first || key > run.Last {
			return 0, store.Damaged("the rows of %s %q are out of order", c.from.Kind, c.from.Name)
		}
		e := Entry{From: c.from, Offset: run.offset(format.Position(key)), Time: stamp.Time, Arrived: stamp.Time, RowID: key, Lane: run.Priority}
		switch {
		case isStream:
			e.ID = message.ID{Ms: uint64(a), Seq: uint64(b)}
		case c.from.Delayed > 0:
			e.Due = a
		case c.ReadsState:
			e.State, e.Deliveries = format.MessageStates[a], b
		}
		stamp.Flags, stamp.ID = format.Flags(flags), e.ID
		e.Message = c.coder.Decode(&columns, stamp, c.from.Name)
		c.page = append(c.page, e)
		hasOrigins = hasOrigins || bool(origin)
		bytes += entryBytes + len(columns.Body) + len(columns.Properties) + len(columns.Headers)
		if bytes >= c.PageBytes || len(c.page) == pageRows {
			next = key + 1
		}
	}
	if next == 0 {
		next = run.Last + 1
	}
	if err := errors.Join(rows.Err(), rows.Close()); err != nil || !isStream {
		return next, err
	}
	if err := c.readEras(ctx, conn, first, next-1); err != nil || !hasOrigins {
		return next, err
	}
	return next, c.readOrigins(ctx, conn, first, next-1)
}

func (c *Cursor) readEras(ctx context.Context, conn *Conn, first, last int64) error {
	var eras []struct {
		Key  int64
		Name string
	}
	err := conn.SelectContext(ctx, &eras, selectEras, first, last)
	i := len(c.page) - 1
	for _, era := range eras {
		for ; i >= 0 && c.page[i].Offset >= format.Position(era.Key); i-- {
			c.page[i].Era = era.Name
		}
	}
	return err
}

// readOrigins adds the origins to the page. It is a separate query, so that entries without an origin cost no more to
// read.
func (c *Cursor) readOrigins(ctx context.Context, conn *Conn, first, last int64) error {
	rows, err := conn.QueryContext(ctx, selectOrigins, first, last)
	if err != nil {
		return err
	}
	defer rows.Close()
	for i := 0; rows.Next(); {
		var key int64
		var o store.Origin
		if err := rows.Scan((*integer)(&key), (*text)(&o.Name), (*text)(&o.Stream), (*integer)(&o.Offset), (*integer)(&o.Time)); err != nil {
			return err
		}
		for i < len(c.page) && c.page[i].Offset < format.Position(key) {
			i++
		}
		if i < len(c.page) {
			c.page[i].Origin, c.page[i].Time = &o, o.Time
		}
	}
	return rows.Err()
}

// These types scan a column without reflection or a second copy. A value of the wrong type reads as zero, and then
// fails the checksum.
type (
	integer int64
	text    string
	blob    []byte
	present bool
)

func (n *integer) Scan(value any) error {
	i, _ := value.(int64)
	*n = integer(i)
	return nil
}

func (t *text) Scan(value any) error {
	s, _ := value.(string)
	*t = text(s)
	return nil
}

func (b *blob) Scan(value any) error {
	*b, _ = value.([]byte)
	return nil
}

func (p *present) Scan(value any) error {
	*p = value != nil
	return nil
}
