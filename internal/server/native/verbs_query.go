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

// Queries are limited because a running query keeps the WAL from being reused, and its whole result is one reply.
const (
	maxQueryTime  = 5 * time.Second
	maxQueryRows  = 1000
	maxQueryBytes = 4 << 20
	maxCellBytes  = 16 << 10
)

// querySlot lets only one query run at a time in a process. That bounds their memory, and leaves a processor for the
// loop.
var querySlot = make(chan struct{}, 1)

type queryOptions struct {
	Count   uint32        `opt:"count" help:"the most rows to return (default and at most 1000)"`
	Timeout time.Duration `opt:"timeout" help:"give up after this long (default and at most 5s)"`
}

// query is one QUERY and, once it has run, its result as JSON arrays.
type query struct {
	queryOptions
	sql     string
	waited  bool
	running *core.NotYet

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

// execute is the action of QUERY. It is run several times: to wait for a commit, to start the query, and to reply.
func (q *query) execute(c *connection, tx *store.Tx) (err error) {
	if !q.waited { // the query must see the commands before it, so wait for their commit
		q.waited = true
		tx.ForceSync()
		return core.ErrNotYet
	}
	if q.running == nil {
		if q.running, err = c.Session.ReadFile(func(ctx context.Context, path string) { q.err = q.run(ctx, path) }); err != nil {
			return err
		}
	}
	if q.running.Running() {
		return q.running
	}
	if q.err == nil {
		q.reply(c)
	}
	return q.err
}

var errTruncated = errors.New("enough rows")

// run is called off the loop.
func (q *query) run(ctx context.Context, path string) error {
	if q.Timeout <= 0 || q.Timeout > maxQueryTime {
		q.Timeout = maxQueryTime
	}
	if q.Count == 0 || q.Count > maxQueryRows {
		q.Count = maxQueryRows
	}
	ctx, cancel := context.WithTimeout(ctx, q.Timeout)
	defer cancel()
	select {
	case querySlot <- struct{}{}:
		defer func() { <-querySlot }()
	case <-ctx.Done():
		return fault.New(message.ErrLimit, "other queries are running, and only one may at a time")
	}
	switch err := reader.Sandbox(ctx, path, q.sql, q.setColumns, q.addRow); {
	case errors.Is(err, errTruncated):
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
	if len(q.rows) == int(q.Count) || q.bytes > maxQueryBytes {
		q.truncated = true
		return errTruncated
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

// appendCell appends a value as JSON. Three kinds of value become an object: a blob, a number that a double cannot hold
// exactly or JSON cannot express, and a text that is cut to maxCellBytes.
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
		if len(v) <= maxCellBytes {
			return jsonx.AppendString(b, v)
		}
		return appendSize(jsonx.AppendString(append(b, `{"text":`...), v[:maxCellBytes]), len(v))
	case []byte:
		b = base64.StdEncoding.AppendEncode(append(b, `{"base64":"`...), v[:min(len(v), maxCellBytes)])
		return appendSize(append(b, '"'), len(v))
	}
	return append(b, "null"...)
}

func appendSize(b []byte, size int) []byte {
	return append(strconv.AppendInt(append(b, `,"bytes":`...), int64(size), 10), '}')
}

func (q *query) reply(c *connection) {
	c.OpenList(c.ref, len(q.rows), func(i int) { c.Literal("values", q.rows[i]) })
	c.Literal("columns", string(q.columns))
	if q.truncated {
		c.Literal("truncated", "true")
	}
	c.EndFrame()
}
