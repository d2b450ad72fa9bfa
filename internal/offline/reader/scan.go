package reader

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/jsonpath"
	"github.com/coney/coney/internal/search"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

const (
	// One transaction of a scan reads at most scanOffsets entries, and ends once it has read scanBytes of bodies.
	scanOffsets = 8192
	scanBytes   = 8 << 20
	// longestScanWait is how long a scan waits for a slot.
	longestScanWait = time.Minute
)

// scanSlots bounds the scans that run at a time in a process, and so their memory.
var scanSlots = make(chan struct{}, 2)

// LiveStream is a stream in a file that a broker holds or shows.
type LiveStream struct {
	Path string
	ID   int64
	Name string
}

// ScanOptions choose the entries that a scan reads.
type ScanOptions struct {
	Span
	// Original makes the scan go by original times, and not by the times at which the entries were appended.
	Original bool
	search.Filter
}

// sample is what a scan takes from an entry.
type sample struct {
	offset, time int64
	// name is the entry's routing key or origin, as the scan's grouping says.
	name string
	// value is the number at the scan's field. It is set only if hasValue is.
	value    float64
	hasValue bool
}

// scan reads the matching entries of a stream, a page in each transaction. It fetches only the columns that it needs,
// and so does not verify checksums. It does not read entries that were added after it was opened.
type scan struct {
	ScanOptions
	by    Grouping
	field *jsonpath.Path // nil if no value is wanted

	stream  LiveStream
	file    *File
	matcher *search.Matcher
	keys    keyRange
	page    []sample
}

// with opens the file once a slot is free, and calls use, which may call each several times.
func (s *scan) with(ctx context.Context, stream LiveStream, use func() error) (err error) {
	if !s.Since.IsZero() && !s.Until.IsZero() && !s.Since.Before(s.Until) {
		return fault.Invalid("since must be before until")
	}
	s.stream = stream
	if s.matcher, err = search.NewMatcher(s.Filter); err != nil {
		return err
	}
	select {
	case scanSlots <- struct{}{}:
		defer func() { <-scanSlots }()
	case <-time.After(longestScanWait):
		return fault.New(message.ErrLimit, "other plots or timelines are being read, and only %d may be at a time: try again", cap(scanSlots))
	case <-ctx.Done():
		return ctx.Err()
	}
	if s.file, err = OpenDamaged(ctx, stream.Path); err != nil { // to check every page first would take longer than the scan
		return err
	}
	err = s.file.Read(ctx, func(c *Conn) error { return s.findKeys(ctx, c) })
	if err == nil {
		err = use()
	}
	return errors.Join(err, s.file.Close())
}

// findKeys sets the range of keys to read. Segments narrow it, but they index only the times of appending.
func (s *scan) findKeys(ctx context.Context, c *Conn) error {
	if err := c.GetContext(ctx, &s.keys, selectStream, s.stream.ID); err != nil || s.Original || s.Span == (Span{}) {
		return s.explainMissing(err)
	}
	return c.narrowToSpan(ctx, &s.keys, s.Span)
}

func (s *scan) explainMissing(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return fault.New(message.ErrNotFound, "stream %q was deleted while it was being read", s.stream.Name)
	}
	return err
}

// each calls visit with the samples of each page, in the order of their offsets.
func (s *scan) each(ctx context.Context, visit func([]sample)) error {
	query, columns := s.query()
	for from := s.keys.First; from <= s.keys.Last; {
		var next int64
		err := s.file.Read(ctx, func(c *Conn) (err error) {
			next, err = s.readPage(ctx, c, query, columns, from)
			return err
		})
		if err != nil {
			return err
		}
		visit(s.page)
		from = next
	}
	return nil
}

// scanColumns has the indexes of the columns that follow the key and the time. 0 means that a column is not fetched.
type scanColumns struct{ routingKey, origin, body, count int }

func (s *scan) query() (string, scanColumns) {
	clock := "time"
	if s.Original {
		clock = "$ENTRY_FIRST_STORED"
	}
	list, columns := "key, "+clock, scanColumns{count: 2}
	add := func(index *int, expression string) {
		list += ", " + expression
		*index = columns.count
		columns.count++
	}
	if s.by == ByKey || len(s.Keys) > 0 { // NULL stands for the stream's name
		add(&columns.routingKey, fmt.Sprintf("iif(flags & %d, NULL, coalesce(routing_key, ''))", format.KeyIsName))
	}
	if s.by == ByOrigin || len(s.Origins) > 0 {
		add(&columns.origin, "coalesce(origin, '')")
	}
	if s.field != nil || s.Text != "" {
		add(&columns.body, "body")
	}
	return format.Expand(`SELECT ` + list + ` FROM entry WHERE key BETWEEN ? AND ? AND ` + clock + ` BETWEEN ? AND ? ORDER BY key`), columns
}

// selectPageStart gives the first key of a range that a stream still has, or NULL. A live broker may have trimmed or
// deleted the stream since the last page.
var selectPageStart = format.Expand(`SELECT (SELECT min(key) FROM entry WHERE key BETWEEN max(?2, $KEY(s.owner, s.first_offset)) AND ?3)
	FROM live_destination d JOIN stream s ON s.id = d.id WHERE d.id = ?1`)

// readPage fills the page with samples from a key on, and returns the key at which the next page starts.
func (s *scan) readPage(ctx context.Context, c *Conn, query string, columns scanColumns, from int64) (next int64, err error) {
	s.page = s.page[:0]
	var start sql.NullInt64
	if err := c.GetContext(ctx, &start, selectPageStart, s.stream.ID, from, s.keys.Last); err != nil || !start.Valid {
		return s.keys.Last + 1, s.explainMissing(err)
	}
	first := min(max(start.Int64, from), s.keys.Last)
	last := first + min(scanOffsets-1, s.keys.Last-first)
	since, until := s.Bounds()
	next, bytes := last+1, 0
	row := make([]driver.Value, columns.count)
	err = c.eachDirectly(query, []int64{first, last, since, until}, row, func() (bool, error) {
		key, _ := row[0].(int64)
		if key < first || key > last {
			return false, store.Damaged("the rows of stream %q are out of order", s.stream.Name)
		}
		bytes += s.take(format.Position(key), row, columns)
		if bytes >= scanBytes {
			next = key + 1
		}
		return bytes < scanBytes, nil
	})
	return next, err
}

// take adds a row's sample to the page if the row matches. It returns the size of the row's body, if that was fetched.
func (s *scan) take(offset int64, row []driver.Value, columns scanColumns) int {
	key, origin, body := s.stream.Name, "", []byte(nil)
	if columns.routingKey > 0 && row[columns.routingKey] != nil {
		key, _ = row[columns.routingKey].(string)
	}
	if columns.origin > 0 {
		origin, _ = row[columns.origin].(string)
	}
	if columns.body > 0 {
		body, _ = row[columns.body].([]byte)
	}
	if !s.matcher.Matches(key, origin, body) {
		return len(body)
	}
	ms, _ := row[1].(int64)
	taken := sample{offset: offset, time: Time(ms).UnixMilli()}
	switch s.by {
	case ByKey:
		taken.name = key
	case ByOrigin:
		taken.name = origin
	case ByNothing:
	}
	if s.field != nil {
		taken.value, taken.hasValue = numberAt(*s.field, body)
	}
	s.page = append(s.page, taken)
	return len(body)
}

// eachDirectly reads one row after another into row, until visit returns false. It bypasses database/sql, whose
// conversions are a large part of the cost of a small row.
func (c *Conn) eachDirectly(query string, args []int64, row []driver.Value, visit func() (more bool, err error)) error {
	bound := make([]driver.NamedValue, len(args))
	for i, arg := range args {
		bound[i] = driver.NamedValue{Ordinal: i + 1, Value: arg}
	}
	return c.Raw(func(conn any) (err error) {
		queryer, ok := conn.(driver.QueryerContext)
		if !ok {
			return errors.New("the SQLite driver cannot run a query directly")
		}
		rows, err := queryer.QueryContext(context.Background(), query, bound)
		if err != nil {
			return err
		}
		for more := true; more && err == nil; {
			if err = rows.Next(row); err == nil {
				more, err = visit()
			}
		}
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return errors.Join(err, rows.Close())
	})
}
