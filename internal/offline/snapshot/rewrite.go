package snapshot

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// holder is what a message belongs to: a destination, an exchange or a vhost.
type holder struct {
	reader.Destination
	// Owner and Priority are set for the holder of keyed rows.
	Owner, Priority int64
}

const (
	selectHolders = `SELECT t.id, v.name AS vhost, t.name, t.kind FROM main.vhost v JOIN (
		SELECT id, vhost_id, name, kind FROM main.destination UNION ALL SELECT id, vhost_id, name, 'exchange' FROM main.exchange
		UNION ALL SELECT id, id, '', 'vhost' FROM main.vhost) t ON t.vhost_id = v.id`
	selectOwners = `SELECT d.id, v.name AS vhost, d.name, d.kind, o.owner, o.priority FROM (
		SELECT id, owner, 0 AS priority FROM main.stream UNION ALL SELECT queue_id, owner, priority FROM main.lane) o
		JOIN main.destination d ON d.id = o.id JOIN main.vhost v ON v.id = d.vhost_id ORDER BY o.owner`
)

// rewriter copies the rows of a table of messages one by one, so that the selection can judge and redact each.
type rewriter struct {
	*copier
	table *format.Table
	// index has the place of each column in values. Two more values follow the table's own columns.
	index  map[string]int
	values []any
	coder  format.Coder
	// holders has the holders by their ids, unless the table is keyed.
	holders map[int64]*holder
}

func (c *copier) newRewriter(ctx context.Context, t *format.Table, columns []string) *rewriter {
	r := &rewriter{copier: c, table: t, index: map[string]int{}, values: make([]any, len(columns)+2), holders: map[int64]*holder{}}
	for i, name := range columns {
		r.index[name] = i
	}
	var all []holder
	if c.err == nil && !t.IsKeyed() {
		c.err = c.conn.SelectContext(ctx, &all, selectHolders)
	}
	for i := range all {
		if t.Name == "delayed" {
			all[i].Delayed = 1
		}
		r.holders[all[i].ID] = &all[i]
	}
	return r
}

// extraColumns returns SQL for the two values that follow the columns of a row m.
func (r *rewriter) extraColumns() string {
	switch {
	case r.table.Name == "message" && r.selection.NeedsState():
		return format.StateAndDeliveries("source")
	case r.table.Name == "delayed":
		return format.DueTime("source") + ", 0"
	}
	return "0, 0"
}

// copyRows copies the selected rows among those that a query of the source gives. from is nil unless the table is keyed.
func (r *rewriter) copyRows(ctx context.Context, columns, rest string, from *holder) (copied int64, err error) {
	quick := context.WithoutCancel(ctx) // a context would cost a goroutine for each statement
	insert, err := r.conn.PrepareContext(quick, `INSERT INTO main.`+r.table.Name+` VALUES (?`+strings.Repeat(", ?", len(r.index)-1)+`)`)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, insert.Close()) }()
	rows, err := r.conn.QueryContext(quick, `SELECT `+columns+`, `+r.extraColumns()+` FROM (SELECT * `+rest+`) m`)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	targets := make([]any, len(r.values))
	for i := range targets {
		targets[i] = &r.values[i]
	}
	for rows.Next() {
		if err := errors.Join(ctx.Err(), rows.Scan(targets...)); err != nil {
			return 0, err
		}
		if keep, err := r.rewrite(ctx, from); err != nil {
			return 0, err
		} else if !keep {
			continue
		}
		if _, err := insert.ExecContext(quick, r.values[:len(r.index)]...); err != nil {
			return 0, err
		}
		copied++
	}
	return copied, rows.Err()
}

// get returns a column of the current row. It is zero if the table lacks the column, or if the value is NULL.
func get[T int64 | string | []byte](r *rewriter, column string) (value T) {
	if i, ok := r.index[column]; ok {
		value, _ = r.values[i].(T)
	}
	return value
}

func (r *rewriter) has(column string) bool {
	i, ok := r.index[column]
	return ok && r.values[i] != nil
}

// rewrite reports whether the current row is selected, and redacts its values.
func (r *rewriter) rewrite(ctx context.Context, from *holder) (bool, error) {
	if from == nil {
		if from = r.holders[get[int64](r, r.table.Parents[0].Column)]; from == nil {
			return false, nil // the row has lost its parent
		}
	}
	e, stamp := r.decode(from)
	if keep, err := r.selection.Keep(ctx, &e); !keep || !r.selection.Redacts() {
		return keep, err
	}
	stamp.Flags = format.FlagsOf(e.Message, "") | stamp.Flags&format.KeyIsName
	columns := r.coder.Encode(e.Message, stamp)
	r.values[r.index["flags"]], r.values[r.index["checksum"]], r.values[r.index["body"]] = int64(stamp.Flags), columns.Checksum, columns.Body
	r.values[r.index["properties"]], r.values[r.index["headers"]] = store.Null(columns.Properties), store.Null(columns.Headers)
	if r.has("unique_key") {
		r.values[r.index["unique_key"]] = store.Null(codec.UniqueKey(e.Message))
	}
	return true, nil
}

// decode returns the current row as a Cursor would.
func (r *rewriter) decode(from *holder) (reader.Entry, format.Stamp) {
	key, extra := get[int64](r, "key"), r.values[len(r.index):]
	stamp := format.Stamp{Time: get[int64](r, "time"), Flags: format.Flags(get[int64](r, "flags"))}
	e := reader.Entry{From: &from.Destination, RowID: key, Offset: format.Position(key), Time: stamp.Time, Arrived: stamp.Time, Lane: from.Priority}
	switch r.table.Name {
	case "entry":
		stamp.ID = message.ID{Ms: uint64(stamp.Time), Seq: uint64(get[int64](r, "id_seq"))}
		if r.has("id_ms") {
			stamp.ID.Ms = uint64(get[int64](r, "id_ms"))
		}
		e.ID = stamp.ID
	case "latest_entry":
		e.Offset = get[int64](r, "entry_offset")
		e.ID, _ = message.ParseID(get[string](r, "entry_id")) // only a condition reads it
	case "message":
		state, _ := extra[0].(int64)
		e.State = format.MessageStates[state]
		e.Deliveries, _ = extra[1].(int64)
	case "delayed":
		e.Due, _ = extra[0].(int64)
	}
	if r.has("origin_offset") {
		e.Time = get[int64](r, "origin_time")
		e.Origin = &store.Origin{Name: get[string](r, "origin"), Offset: get[int64](r, "origin_offset"), Time: e.Time}
	}
	e.Message = r.coder.Decode(&format.Columns{
		Checksum: get[int64](r, "checksum"), Exchange: get[string](r, "exchange"), Key: get[string](r, "routing_key"),
		Properties: get[string](r, "properties"), Headers: get[string](r, "headers"), Body: get[[]byte](r, "body"),
	}, stamp, from.Name)
	return e, stamp
}

var selectLists = format.Expand(`SELECT d.id, v.name AS vhost, d.name, d.kind, $OWNER(l.next_right) AS owner, l.runs
	FROM source.list l JOIN source.destination d ON d.id = l.id JOIN source.vhost v ON v.id = d.vhost_id WHERE l.id NOT IN temp.dropped ORDER BY owner`)

// rewriteLists fills the tables list and list_item. Each list becomes one run of its selected items. A list that has none
// is dropped, since an empty list does not exist.
func (c *copier) rewriteLists(ctx context.Context) {
	var lists []struct {
		holder
		Runs string
	}
	if c.err == nil {
		c.err = c.conn.SelectContext(ctx, &lists, selectLists)
	}
	for i := 0; i < len(lists) && c.err == nil; i++ {
		list := &lists[i]
		keys := format.FirstListKeys(list.Owner)
		var length int64
		if length, c.err = c.rewriteItems(ctx, &list.Destination, list.Runs, keys[0]); length == 0 {
			c.exec(ctx, `INSERT INTO dropped VALUES (?)`, list.ID)
			continue
		}
		c.messages += length
		c.exec(ctx, `INSERT INTO main.list (id, length, next_right, next_left, next_middle, runs) VALUES (?, ?, ?, ?, ?, ?)`,
			list.ID, length, keys[0]+length, keys[1], keys[2], fmt.Sprintf("[[0,%d,%d]]", keys[0], keys[0]+length-1))
	}
}

func (c *copier) rewriteItems(ctx context.Context, list *reader.Destination, order string, firstKey int64) (length int64, err error) {
	runs, err := reader.ParseRuns(list.Name, order)
	if err != nil {
		return 0, err
	}
	quick := context.WithoutCancel(ctx)
	insert, err := c.conn.PrepareContext(quick, `INSERT INTO main.list_item (key, time, checksum, body) VALUES (?, ?, ?, ?)`)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, insert.Close()) }()
	since, until := c.selection.Span.Bounds()
	copyItem := func(e *reader.Entry) bool {
		if e.Time < since || e.Time > until {
			return true
		}
		var keep bool
		if keep, err = c.selection.Keep(ctx, e); keep {
			_, err = insert.ExecContext(quick, firstKey+length, e.Time, format.ItemChecksum(e.Body), append([]byte{}, e.Body...)) // nil would bind as NULL
			length++
		}
		err = errors.Join(err, ctx.Err())
		return err == nil
	}
	for _, run := range runs {
		if readErr := c.conn.ReadItems(quick, "source", list, run, copyItem); readErr != nil || err != nil {
			return 0, errors.Join(readErr, err)
		}
	}
	return length, nil
}
