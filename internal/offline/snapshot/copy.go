package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/store"
)

// copier fills the database main from the attached source. It goes by the schema's conventions
// rather than by a list of tables, so that a new table is copied without a change here:
//
//   - An integer column named id, scope or …_id holds an id, and no id is used twice in a file. A row
//     that mentions the id of something left out is left out, and so is whatever mentions its own.
//   - A table with a key and no such column holds the rows of owners.
//
// It keeps its first error, after which it does nothing.
type copier struct {
	conn    *reader.Conn
	options Options
	dropped int64 // not 0 if any destination or exchange is left out
	err     error
}

type table struct {
	name    string
	columns []column
}

type column struct{ Name, Type string }

func build(ctx context.Context, source *reader.File, partial, name string, options Options) (err error) {
	conn, err := reader.Connect(ctx, reader.URI(partial, ""))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	c := &copier{conn: conn, options: options}
	// The file counts only once it is finished, so it needs no journal.
	c.exec(ctx, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY")
	c.exec(ctx, store.CreationScript())
	c.exec(ctx, "ATTACH ? AS source", source.URI())
	c.exec(ctx, "BEGIN; CREATE TEMP TABLE dropped (id INTEGER PRIMARY KEY)")
	tables := c.tables(ctx)
	c.findDropped(ctx, tables)
	for _, t := range tables {
		if !t.isOwned() && t.name != "replica" && t.name != "deleted" && (options.Credentials || !slices.Contains(credentialTables, t.name)) {
			c.copyRows(ctx, t, "NOT ("+t.mentionsDropped()+")")
		}
	}
	for _, t := range tables {
		if t.isOwned() {
			c.copyOwned(ctx, t)
		}
	}
	if options.Span != (reader.Span{}) {
		c.exec(ctx, recountStreams)
		c.exec(ctx, recountLanes)
		c.exec(ctx, `DELETE FROM main.delayed_count; INSERT INTO main.delayed_count SELECT target_id, count(*) FROM main.delayed GROUP BY target_id`)
	}
	c.exec(ctx, `INSERT OR IGNORE INTO main.frozen (id, time, next_id) SELECT 1, ?, next_id FROM main.meta`, time.Now().UnixMilli())
	c.exec(ctx, "COMMIT")
	// Any other failure is the source's.
	if e, ok := errors.AsType[*sqlite.Error](c.err); ok && e.Code() == sqlite3.SQLITE_FULL {
		return store.Describe(name, e)
	} else if ok && e.Code() == sqlite3.SQLITE_IOERR_WRITE {
		return fmt.Errorf("cannot write %s", store.Describe(name, e).Error())
	}
	return c.err
}

func (c *copier) exec(ctx context.Context, sql string, args ...any) (rows int64) {
	if c.err != nil {
		return 0
	}
	result, err := c.conn.ExecContext(ctx, sql, args...)
	if c.err = err; err == nil {
		rows, c.err = result.RowsAffected()
	}
	return rows
}

func selectAll[T any](ctx context.Context, c *copier, sql string, args ...any) (all []T) {
	if c.err == nil {
		c.err = c.conn.SelectContext(ctx, &all, sql, args...)
	}
	return all
}

func (c *copier) tables(ctx context.Context) (all []table) {
	for _, name := range selectAll[string](ctx, c, `SELECT name FROM main.sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'`) {
		all = append(all, table{name, selectAll[column](ctx, c, `SELECT name, type FROM pragma_table_info(?, 'main')`, name)})
	}
	return all
}

func (t table) has(name string) bool {
	return slices.ContainsFunc(t.columns, func(c column) bool { return c.Name == name })
}

// idColumns leaves out the id of a table with one row, which is not from the file's counter.
func (t table) idColumns() (names []string) {
	for _, c := range t.columns {
		if c.Type == "INTEGER" && t.name != "meta" && t.name != "frozen" && t.name != "replica" && (c.Name == "id" || c.Name == "scope" || strings.HasSuffix(c.Name, "_id")) {
			names = append(names, c.Name)
		}
	}
	return names
}

func (t table) isOwned() bool { return t.has("key") && len(t.idColumns()) == 0 }

func (t table) mentionsDropped() string {
	condition := "0"
	for _, name := range t.idColumns() {
		condition += fmt.Sprintf(" OR coalesce(%s, 0) IN temp.dropped", name)
	}
	return condition
}

func (c *copier) findDropped(ctx context.Context, tables []table) {
	if c.options.Only != nil {
		c.dropped += c.exec(ctx, `INSERT INTO dropped SELECT id FROM source.destination`)
		for _, d := range c.options.Only {
			c.exec(ctx, `DELETE FROM dropped WHERE id = ?`, d.ID)
		}
	}
	c.dropped += c.exec(ctx, `INSERT INTO dropped SELECT id FROM source.deleted_vhost`)
	for _, table := range []string{"destination", "exchange"} {
		c.dropped += c.exec(ctx, `INSERT OR IGNORE INTO dropped SELECT id FROM source.deleted CROSS JOIN source.`+table+` ON id BETWEEN first AND last`)
	}
	for more := c.dropped; more > 0; {
		more = 0
		for _, t := range tables {
			for _, own := range t.idColumns() {
				if own == "id" || own == "scope" {
					more += c.exec(ctx, fmt.Sprintf(`INSERT OR IGNORE INTO dropped SELECT %s FROM source.%s WHERE %s`, own, t.name, t.mentionsDropped()))
				}
			}
		}
	}
}

// copyRows copies the rows that meet a condition, apart from those that are outside the span or are garbage.
func (c *copier) copyRows(ctx context.Context, t table, condition string) {
	if since, until := c.options.Span.Bounds(); c.options.Span != (reader.Span{}) && t.has("body") && t.has("flags") {
		when := "time"
		if t.has("origin_time") {
			when = "coalesce(origin_time, time)"
		}
		condition += fmt.Sprintf(" AND %s BETWEEN %d AND %d", when, since, until)
	}
	if len(selectAll[int](ctx, c, `SELECT 1 FROM source.garbage WHERE heap = ? LIMIT 1`, t.name)) > 0 {
		parent := "key"
		if t.name == "group_member" { // its own id comes first
			parent = "group_id"
		} else if !t.isOwned() {
			parent = t.idColumns()[0]
		}
		condition += fmt.Sprintf(" AND NOT EXISTS (SELECT 1 FROM source.garbage g WHERE g.heap = '%s' AND t.%s BETWEEN g.first AND g.last)", t.name, parent)
	}
	c.exec(ctx, fmt.Sprintf(`INSERT INTO main.%[1]s SELECT * FROM source.%[1]s t WHERE %s`, t.name, condition))
}

func (c *copier) copyOwned(ctx context.Context, t table) {
	if c.dropped == 0 {
		c.copyRows(ctx, t, "1")
		return
	}
	for _, owner := range selectAll[int64](ctx, c, `SELECT owner FROM main.stream UNION SELECT owner FROM main.lane
		UNION SELECT next_right >> 45 FROM main.list ORDER BY 1`) {
		c.copyRows(ctx, t, fmt.Sprintf("key BETWEEN %d AND %d", format.Key(owner, 0), format.Key(owner, format.MaxPosition)))
	}
}

// These make the counters agree with the rows that a span has left. Offsets and positions keep their
// numbers, and the next ones are those that the source would give.
const (
	recountStreams = `
UPDATE main.stream AS s SET next_offset = (e.key & 0x1fffffffffff) + 1, entries_added = entries_added + (e.key & 0x1fffffffffff) + 1 - next_offset,
  last_id = printf('%u-%u', coalesce(e.id_ms, e.time), e.id_seq)
FROM source.entry e WHERE e.key = (SELECT max(key) FROM source.entry WHERE key BETWEEN (s.owner << 45) + s.next_offset AND (s.owner << 45) + 0x1fffffffffff);

UPDATE main.segment AS g SET next_offset = s.next_offset FROM main.stream s
WHERE g.key = (SELECT max(key) FROM main.segment WHERE key BETWEEN s.owner << 45 AND (s.owner << 45) + 0x1fffffffffff);

UPDATE main.segment AS g SET (count, bytes) =
  (SELECT count(*), coalesce(sum(length(body)), 0) FROM main.entry WHERE key >= g.key AND key < (g.key >> 45 << 45) + g.next_offset);

DELETE FROM main.segment WHERE count = 0;

UPDATE main.segment AS g SET (last_id, last_time) = (SELECT printf('%u-%u', coalesce(id_ms, time), id_seq), time
  FROM main.entry WHERE key < (g.key >> 45 << 45) + g.next_offset ORDER BY key DESC LIMIT 1);

UPDATE main.stream AS s SET
  (length, bytes, segments) = (SELECT coalesce(sum(g.count), 0), coalesce(sum(g.bytes), 0), count(*)
    FROM main.segment g WHERE key BETWEEN s.owner << 45 AND (s.owner << 45) + 0x1fffffffffff),
  first_offset = coalesce((SELECT min(key) & 0x1fffffffffff FROM main.entry WHERE key BETWEEN s.owner << 45 AND (s.owner << 45) + 0x1fffffffffff), next_offset)`

	recountLanes = `
DELETE FROM main.delivery AS r WHERE NOT EXISTS (SELECT 1 FROM main.message WHERE key BETWEEN r.key AND r.last_key);

UPDATE main.lane AS l SET
  head = max(head, coalesce((SELECT (max(last_key) & 0x1fffffffffff) + 1 FROM source.delivery WHERE key BETWEEN l.owner << 45 AND (l.owner << 45) + 0x1fffffffffff), 0)),
  tail = max(tail, coalesce((SELECT (max(key) & 0x1fffffffffff) + 1 FROM source.message WHERE key BETWEEN l.owner << 45 AND (l.owner << 45) + 0x1fffffffffff), 0));

UPDATE main.lane AS l SET tail = max(head, tail), (count, bytes, transient_count, transient_bytes) =
  (SELECT count(*), coalesce(sum(length(body)), 0), coalesce(sum(flags & 1), 0), coalesce(sum(length(body) * (flags & 1)), 0) FROM main.message
    WHERE key BETWEEN (l.owner << 45) + l.head AND (l.owner << 45) + 0x1fffffffffff AND NOT (flags & 1 AND key < (l.owner << 45) + l.stale_below))`
)
