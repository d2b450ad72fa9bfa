package reader

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"modernc.org/libc"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// A condition is stopped if it is busy with one message for stuckTicks ticks in a row. Counting ticks instead of reading
// the clock means that a process which is suspended for a while does not fail.
const (
	conditionTick = 100 * time.Millisecond
	stuckTicks    = 20
)

// viewColumn is a column of the views that show messages. value returns what to bind for it.
type viewColumn struct {
	name  string
	value func(*Entry) any
}

// viewColumns are the columns of stream_entries, queue_messages and their like. A column is NULL for a kind of message
// whose view lacks it.
var viewColumns = []viewColumn{
	{"vhost", func(e *Entry) any { return e.From.Vhost }},
	{"stream", func(e *Entry) any { return nullUnless(e.From.Kind == Stream, e.From.Name) }},
	{"queue", func(e *Entry) any { return nullUnless(e.From.Kind == Queue, e.From.Name) }},
	{"list", func(e *Entry) any { return nullUnless(e.From.Kind == List, e.From.Name) }},
	{"offset", func(e *Entry) any { return nullUnless(e.IsIn(Stream), e.Offset) }},
	{"id", func(e *Entry) any { return nullUnless(e.IsIn(Stream), e.ID.String()) }},
	{"seek", func(e *Entry) any { return nullUnless(e.IsIn(Stream), e.RowID) }},
	{"position", func(e *Entry) any { return nullUnless(e.IsIn(Queue) || e.IsIn(List), format.Position(e.Offset)) }},
	{"priority", func(e *Entry) any { return nullUnless(e.IsIn(Queue), e.Lane) }},
	{"state", func(e *Entry) any { return nullUnless(e.IsIn(Queue), e.State) }},
	{"deliveries", func(e *Entry) any { return nullUnless(e.IsIn(Queue), e.Deliveries) }},
	{"due", func(e *Entry) any { return nullUnless(e.From.Delayed > 0, timeText(e.Due)) }},
	{"time", func(e *Entry) any { return timeText(e.Arrived) }},
	{"time_ms", func(e *Entry) any { return e.Arrived }},
	{"exchange", func(e *Entry) any { return e.Exchange }},
	{"routing_key", func(e *Entry) any { return e.Key }},
	{"properties", func(e *Entry) any { properties, _ := jsonColumns(e); return properties }},
	{"headers", func(e *Entry) any { _, headers := jsonColumns(e); return headers }},
	{"body", bodyValue},
	{"json", bodyValue},
	{"text", bodyValue},
	{"origin", func(e *Entry) any { return nullUnless(e.Origin != nil, e.OriginName()) }},
	{"origin_offset", func(e *Entry) any { return nullUnless(e.Origin != nil, cmp.Or(e.Origin, &store.Origin{}).Offset) }},
	{"origin_time", func(e *Entry) any { return nullUnless(e.Origin != nil, timeText(e.Time)) }},
	{"origin_time_ms", func(e *Entry) any { return nullUnless(e.Origin != nil, e.Time) }},
}

func nullUnless[T string | int64](applies bool, value T) any {
	if !applies {
		return nil
	}
	return value
}

func jsonColumns(e *Entry) (properties, headers string) {
	properties, headers = format.EncodeJSON(e.Message, format.FlagsOf(e.Message, e.From.Name))
	return cmp.Or(properties, "{}"), cmp.Or(headers, "{}")
}

func bodyValue(e *Entry) any {
	if e.Body == nil {
		return []byte{} // nil would bind as NULL
	}
	return e.Body
}

func timeText(ms int64) string { return Time(ms).Format("2006-01-02 15:04:05.000") }

// Condition is a user's SQL expression about one message. It runs in an empty database of its own, so it can neither read
// nor change a file. It is for one goroutine.
type Condition struct {
	conn      *Conn
	statement *sql.Stmt
	columns   []viewColumn // those that the expression names
	args      []any
	longest   int // the longest value that the expression may make, in bytes
	// turn is odd while the expression runs.
	turn          atomic.Int64
	stop, stopped chan struct{}
}

// NewCondition compiles an expression over the columns of the views.
func NewCondition(ctx context.Context, expression string) (_ *Condition, err error) {
	if expression, err = oneStatement(expression); err != nil {
		return nil, err
	}
	c := &Condition{}
	words, row := regexp.MustCompile(`\w+`).FindAllString(strings.ToLower(expression), -1), "SELECT 0"
	for _, column := range viewColumns {
		if !slices.Contains(words, column.name) {
			continue
		}
		c.columns = append(c.columns, column)
		value := fmt.Sprintf("?%d", len(c.columns))
		switch column.name {
		case "json":
			value = format.BodyAsJSON(value)
		case "text":
			value = format.BodyAsText(value)
		case "time_ms", "origin_time_ms", "origin_offset", "seek", "priority": // in the views these have an affinity, which converts what they are compared with
			value = "CAST(" + value + " AS INTEGER)"
		case "vhost", "stream", "queue", "list", "origin":
			value = "CAST(" + value + " AS TEXT)"
		}
		row += ", " + value + ` AS "` + column.name + `"`
	}
	if c.conn, err = Connect(ctx, ":memory:"); err != nil {
		return nil, err
	}
	if err := c.prepare(ctx, "SELECT count(*) FROM ("+row+") WHERE (\n"+expression+"\n)"); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Condition) prepare(ctx context.Context, query string) error {
	handle, err := store.Handle(c.conn.Conn.Conn)
	if err != nil {
		return err
	}
	c.args, c.stop, c.stopped = make([]any, len(c.columns)), make(chan struct{}), make(chan struct{})
	go c.watch(handle)
	if _, err := c.conn.ExecContext(ctx, "PRAGMA temp_store = MEMORY"); err != nil {
		return err
	}
	err = errors.Join(c.conn.limit(sqlite3.SQLITE_LIMIT_VDBE_OP, mostInstructions), c.conn.limit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, longestPattern),
		c.conn.authorize(withoutRecursion))
	if err != nil {
		return err
	}
	if c.statement, err = c.conn.PrepareContext(ctx, query); err != nil {
		return explainCondition(err)
	}
	_, err = c.run(ctx, 0) // some faults show only when the statement runs
	return err
}

func withoutRecursion(action sqlite.AuthorizerActionCode, _, _, _, _ string) sqlite.AuthorizerReturnCode {
	if action == sqlite.AuthSelect || action == sqlite.AuthRead || action == sqlite.AuthFunction {
		return sqlite.AuthorizerOK
	}
	return sqlite.AuthorizerDeny
}

// watch interrupts an expression that takes too long over one message.
func (c *Condition) watch(handle uintptr) {
	defer close(c.stopped)
	tls, ticker := libc.NewTLS(), time.NewTicker(conditionTick)
	defer tls.Close()
	defer ticker.Stop()
	for last, stuck := int64(0), 0; ; stuck++ {
		select {
		case <-c.stop:
			return
		case <-ticker.C:
		}
		if turn := c.turn.Load(); turn != last || turn%2 == 0 {
			last, stuck = turn, 0
		} else if stuck >= stuckTicks {
			sqlite3.Xsqlite3_interrupt(tls, handle)
		}
	}
}

// Names reports whether the expression names a column.
func (c *Condition) Names(column string) bool {
	return slices.ContainsFunc(c.columns, func(v viewColumn) bool { return v.name == column })
}

// Holds reports whether the expression is true of a message.
func (c *Condition) Holds(ctx context.Context, e *Entry) (bool, error) {
	for i, column := range c.columns {
		c.args[i] = column.value(e)
	}
	return c.run(ctx, len(e.Body))
}

func (c *Condition) run(ctx context.Context, bodyBytes int) (holds bool, err error) {
	const leastLongest = 8 << 20
	if longest := max(leastLongest, 2*min(bodyBytes, longestRow)); longest != c.longest {
		c.longest = longest
		if err := c.conn.limit(sqlite3.SQLITE_LIMIT_LENGTH, longest); err != nil {
			return false, err
		}
	}
	c.turn.Add(1)
	defer c.turn.Add(1)
	var matches integer
	err = c.statement.QueryRowContext(context.WithoutCancel(ctx), c.args...).Scan(&matches) // a context would cost a goroutine for each message
	return matches > 0, explainCondition(err)
}

func explainCondition(err error) error {
	e, ok := errors.AsType[*sqlite.Error](err)
	switch {
	case !ok:
	case e.Code() == sqlite3.SQLITE_INTERRUPT:
		return fault.New(message.ErrLimit, "the condition took more than %v for one message", stuckTicks*conditionTick)
	case e.Code() == sqlite3.SQLITE_TOOBIG || e.Code() == sqlite3.SQLITE_NOMEM:
		return fault.New(message.ErrLimit, "the condition is too complex, or makes too large a value")
	case e.Code() == sqlite3.SQLITE_AUTH || strings.Contains(e.Error(), "no such table") || strings.Contains(e.Error(), "not authorized"):
		return fault.Invalid("the condition sees one message at a time, and can neither read a table nor recurse")
	case strings.Contains(e.Error(), "no such column"):
		names := make([]string, len(viewColumns))
		for i, column := range viewColumns {
			names[i] = column.name
		}
		return fault.Invalid("%v; a field of the body is json ->> 'name', and the columns are %s", explainQuery(err), strings.Join(names, ", "))
	case strings.Contains(e.Error(), "malformed JSON"):
		return fault.Invalid("malformed JSON; the column json is NULL for a body that is not JSON, so write json ->> 'name'")
	}
	return explainQuery(err)
}

// Close frees the condition.
func (c *Condition) Close() (err error) {
	if c.stop != nil {
		close(c.stop)
		<-c.stopped
	}
	if c.statement != nil {
		err = c.statement.Close()
	}
	return errors.Join(err, c.conn.Close())
}
