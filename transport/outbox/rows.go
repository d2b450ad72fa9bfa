package outbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/server/publication"
	"github.com/coney/coney/message"
)

const (
	// A page is the rows that are in memory together. It ends with the row that takes it past pageBytes.
	pageRows  = 512
	pageBytes = 1 << 20
	// maxHeadBytes limits all of a row's columns but the body, as the line protocol limits the head of a command.
	maxHeadBytes = 1 << 20
)

// optionColumns are the columns that each hold one option of PUBLISH.
var optionColumns = [...]struct{ column, option string }{
	{"exchange", "exchange"}, {"headers", "headers"}, {"priority", "priority"}, {"ttl", "ttl"}, {"delay", "delay"},
	{"at", "at"}, {"unique_key", "unique"}, {"dedup", "dedup"},
}

// queries are the beginnings of the queries of rows, up to WHERE.
type queries struct {
	// marks selects a row's mark and its body's size. rows also selects the rest, unless that is too large to publish.
	marks, rows string
}

func newQueries(ctx context.Context, db *sql.DB, maxBodyBytes int) queries {
	// octet_length does not load the value, but came only with SQLite 3.43.
	sizeOf := `coalesce(octet_length(%s), 0)`
	if _, err := db.ExecContext(ctx, `SELECT octet_length('')`); err != nil {
		sizeOf = `coalesce(CASE typeof(%[1]s) WHEN 'blob' THEN length(%[1]s) ELSE length(CAST(%[1]s AS BLOB)) END, 0)`
	}
	head := []string{"name", "vhost", "options"}
	for _, c := range optionColumns {
		head = append(head, c.column)
	}
	var sizes, values []string
	for _, column := range head {
		size := fmt.Sprintf(sizeOf, column)
		sizes = append(sizes, size)
		values = append(values, fmt.Sprintf(`CASE WHEN %s <= %d THEN %s END`, size, maxHeadBytes, column))
	}
	bodySize := fmt.Sprintf(sizeOf, "body")
	marks := `SELECT id, coalesce(CAST(token AS INTEGER), 0), coalesce(CAST(created AS INTEGER), 0), ` + bodySize
	return queries{
		marks: marks + ` FROM coney_outbox`,
		rows: fmt.Sprintf(`%s, %s, CASE WHEN %s <= %d THEN body END, %s FROM coney_outbox`,
			marks, strings.Join(sizes, " + "), bodySize, maxBodyBytes, strings.Join(values, ", ")),
	}
}

const selectState = `SELECT (SELECT identity FROM coney_outbox_identity), coalesce((SELECT max(id) FROM coney_outbox), 0),
	EXISTS (SELECT 1 FROM coney_outbox WHERE id = ? AND CAST(token AS INTEGER) = ?)`

// state is a cheap look at the table. It returns the highest id, and whether the table still has the row last.
func (f *appFile) state(ctx context.Context, last core.OutboxMark) (highestID int64, hasLast bool, err error) {
	var identity string
	if err := f.selectState.QueryRowContext(f.bound(ctx), last.ID, last.Token).Scan(&identity, &highestID, &hasLast); err != nil {
		return 0, false, err
	}
	if identity != f.identity {
		return 0, false, errReplaced
	}
	return highestID, hasLast, nil
}

// whereNext finds nothing if the row that the page should follow has gone, since the table may then be another.
const whereNext = ` WHERE id > ?1 AND (?1 = 0 OR EXISTS (SELECT 1 FROM coney_outbox WHERE id = ?1 AND CAST(token AS INTEGER) = ?2))
	ORDER BY id`

// rowsAfter reads the page that follows the row last, or the first page if last is zero.
func (f *appFile) rowsAfter(ctx context.Context, last core.OutboxMark) ([]core.OutboxRow, error) {
	rows, err := f.selectNext.QueryContext(f.bound(ctx), last.ID, last.Token)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var page []core.OutboxRow
	for bytes := 0; len(page) < pageRows && bytes < pageBytes && rows.Next(); {
		row, size, err := f.scan(rows.Scan)
		if err != nil {
			return nil, err
		}
		page, bytes = append(page, row), bytes+size
	}
	return page, rows.Err()
}

const whereHeld = ` WHERE id = ? AND CAST(token AS INTEGER) = ?`

// heldRow reads one row. The error is [sql.ErrNoRows] if the row is gone.
func (f *appFile) heldRow(ctx context.Context, held core.HeldRow) (row core.OutboxRow, size int, err error) {
	return f.scan(f.selectHeld.QueryRowContext(f.bound(ctx), held.ID, held.Token).Scan)
}

// scan reads one result of queries.rows. size is how much memory the row takes.
func (f *appFile) scan(scan func(...any) error) (row core.OutboxRow, size int, err error) {
	var c columns
	targets := []any{&row.ID, &row.Token, &row.Created, &c.bodyBytes, &c.headBytes, &c.body, &c.name, &c.vhost, &c.options}
	for i := range c.single {
		targets = append(targets, &c.single[i])
	}
	if err := scan(targets...); err != nil {
		return row, 0, err
	}
	row.Vhost = cmp.Or(c.vhost.text, core.DefaultVhost)
	row.Invalid = f.broker.CheckSize(c.bodyBytes)
	if row.Invalid == nil {
		row.Publication, row.Invalid = c.publication()
	}
	return row, len(c.body.text) + int(min(c.headBytes, pageBytes)), nil
}

// columns are the values of a row.
type columns struct {
	bodyBytes, headBytes       int64
	body, name, vhost, options value
	single                     [len(optionColumns)]value
}

func (c *columns) publication() (core.Publication, error) {
	if c.headBytes > maxHeadBytes {
		return core.Publication{}, fault.New(message.ErrTooLarge, "the columns besides body have %d bytes, and the limit is %d", c.headBytes, maxHeadBytes)
	}
	var pairs []option.Pair
	for i, v := range c.single {
		if v.text != "" {
			pairs = append(pairs, option.Pair{Name: optionColumns[i].option, Text: v.text, Literal: v.isNumber})
		}
	}
	if c.options.text != "" && !jsonx.IsValidObject(c.options.text) {
		return core.Publication{}, fault.Invalid("column options: %.64q is not a JSON object", c.options.text)
	}
	inColumns := pairs
	for name, raw := range jsonx.Raw(c.options.text).Members() {
		switch {
		case name == "producer" || name == "seq":
			return core.Publication{}, fault.Invalid("column options: %s has no use, since each row is published once anyway", name)
		case slices.ContainsFunc(inColumns, func(p option.Pair) bool { return p.Name == name }):
			return core.Publication{}, fault.Invalid("column options: %s is also given in its own column", name)
		case raw != "null":
			pairs = append(pairs, option.PairOf(name, raw))
		}
	}
	return publication.New(c.name.text, pairs, []byte(c.body.text))
}

// value is a value of any of SQLite's types, as text. NULL is empty.
type value struct {
	text     string
	isNumber bool
}

func (v *value) Scan(source any) error {
	switch s := source.(type) {
	case nil:
	case string:
		v.text = s
	case []byte:
		v.text = string(s)
	case int64:
		*v = value{strconv.FormatInt(s, 10), true}
	case float64:
		*v = value{strconv.FormatFloat(s, 'f', -1, 64), true}
	default:
		return fmt.Errorf("the driver returned a %T", source)
	}
	return nil
}
