package native

import (
	"context"
	"encoding/base64"
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// A query keeps the WAL from being reused while it runs, and its result is one reply.
const (
	longestQueryTime = 5 * time.Second
	mostQueryRows    = 1000
	mostQueryBytes   = 4 << 20
	longestCell      = 16 << 10
)

// querying lets one query run at a time in a process, which bounds their memory and leaves the loop a core.
var querying = make(chan struct{}, 1)

type queryOptions struct {
	Count   uint32        `opt:"count" help:"the most rows to return (default and at most 1000)"`
	Timeout time.Duration `opt:"timeout" help:"give up after this long (default and at most 5s)"`
}

// query is one QUERY and, once it has run, its result as JSON arrays.
type query struct {
	queryOptions
	sql     string
	waited  bool
	pending *core.NotYet

	err       error
	columns   []byte
	rows      []string
	bytes     int
	truncated bool
}

func queryVerb() *Verb {
	return &Verb{
		Name: "QUERY", HasBody: true, Options: option.Fields[queryOptions](), Help: "run one SQL query on the file's views",
		parse: func(_ []string, f *proto.Frame) (action, error) {
			q := &query{sql: string(f.Body)}
			return q.execute, option.Set(&q.queryOptions, f.Options...)
		},
	}
}

// execute starts the query, and answers when it is called after that has ended.
func (q *query) execute(c *connection, _ *store.Tx) (err error) {
	if !q.waited { // for the commands before it to be committed
		q.waited = true
		return core.ErrNotYet
	}
	if q.pending == nil {
		if q.pending, err = c.Session.ReadFile(func(ctx context.Context, path string) { q.err = q.run(ctx, path) }); err != nil {
			return err
		}
	}
	if q.pending.Running() {
		return q.pending
	}
	if q.err == nil {
		q.reply(c)
	}
	return q.err
}

var errEnough = errors.New("enough rows")

// run is called off the loop.
func (q *query) run(ctx context.Context, path string) error {
	if q.Timeout <= 0 || q.Timeout > longestQueryTime {
		q.Timeout = longestQueryTime
	}
	if q.Count == 0 || q.Count > mostQueryRows {
		q.Count = mostQueryRows
	}
	ctx, cancel := context.WithTimeout(ctx, q.Timeout)
	defer cancel()
	select {
	case querying <- struct{}{}:
		defer func() { <-querying }()
	case <-ctx.Done():
		return fault.New(message.ErrLimit, "other queries are running, and only one may at a time")
	}
	switch err := reader.Sandbox(ctx, path, q.sql, q.setColumns, q.addRow); {
	case errors.Is(err, errEnough):
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		return fault.New(message.ErrLimit, "the query was stopped after %s; coney sql has no such limit", option.FormatDuration(q.Timeout))
	case errors.Is(err, context.Canceled):
		return store.ErrClosed
	default:
		return err
	}
}

func (q *query) setColumns(columns []string) {
	q.columns = appendArray(columns, jsonx.AppendString[string])
}

func (q *query) addRow(values []any) error {
	if len(q.rows) == int(q.Count) || q.bytes > mostQueryBytes {
		q.truncated = true
		return errEnough
	}
	row := appendArray(values, appendCell)
	q.rows, q.bytes = append(q.rows, string(row)), q.bytes+len(row)
	return nil
}

func appendArray[T any](elements []T, appendElement func([]byte, T) []byte) []byte {
	b := []byte{'['}
	for i, element := range elements {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendElement(b, element)
	}
	return append(b, ']')
}

// appendCell writes as an object what JSON cannot hold as it is: a blob, a number that a double would
// spoil, and the start of a long text.
func appendCell(b []byte, value any) []byte {
	switch v := value.(type) {
	case int64:
		if v >= 1<<53 || v <= -1<<53 {
			return append(strconv.AppendInt(append(b, `{"number":"`...), v, 10), `"}`...)
		}
		return strconv.AppendInt(b, v, 10)
	case float64:
		if math.IsInf(v, 0) {
			return append(strconv.AppendFloat(append(b, `{"number":"`...), v, 'g', -1, 64), `"}`...)
		}
		return strconv.AppendFloat(b, v, 'g', -1, 64)
	case string:
		if len(v) <= longestCell {
			return jsonx.AppendString(b, v)
		}
		return appendSize(jsonx.AppendString(append(b, `{"text":`...), v[:longestCell]), len(v))
	case []byte:
		b = base64.StdEncoding.AppendEncode(append(b, `{"base64":"`...), v[:min(len(v), longestCell)])
		return appendSize(append(b, '"'), len(v))
	}
	return append(b, "null"...)
}

func appendSize(b []byte, size int) []byte {
	return append(strconv.AppendInt(append(b, `,"bytes":`...), int64(size), 10), '}')
}

func (q *query) reply(c *connection) {
	c.OpenList(c.ref, len(q.rows), func(i int) { c.Literal("values", q.rows[i]) })
	if c.Literal("columns", string(q.columns)); q.truncated {
		c.Literal("truncated", "true")
	}
	c.EndFrame()
}
