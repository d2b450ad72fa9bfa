package snapshot

import (
	"context"
	"errors"
	"fmt"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/store"
)

// copier fills the database main from the attached database source, table by table as [format.Tables] lists them.
// It keeps its first error, and does nothing after that.
type copier struct {
	conn    *reader.Conn
	options Options
	// dropsAny says that the temporary table dropped has a row. That table holds the id of everything that is left out.
	// A row whose parent is left out is left out too. One table is enough, since no id is used twice in a file.
	dropsAny bool
	err      error
}

func build(ctx context.Context, source *reader.File, partial, name string, options Options) (err error) {
	conn, err := reader.Connect(ctx, store.URI(partial, ""))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	c := &copier{conn: conn, options: options}
	// The file is used only once it is finished, so it needs no journal.
	c.exec(ctx, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY")
	c.exec(ctx, format.CreationScript())
	c.exec(ctx, "ATTACH ? AS source", source.URI())
	c.exec(ctx, "BEGIN; CREATE TEMP TABLE dropped (id INTEGER PRIMARY KEY)")
	c.findDropped(ctx)
	for i := range format.Tables {
		c.copyTable(ctx, &format.Tables[i])
	}
	if options.Span != (reader.Span{}) {
		_, until := options.Span.Bounds()
		c.exec(ctx, format.Expand(forgetLaterSequences), until)
		c.exec(ctx, format.AdvanceScript("source"))
		c.exec(ctx, format.Expand(trimToSpan))
		c.exec(ctx, format.RecountScript())
	}
	c.exec(ctx, `INSERT OR IGNORE INTO main.frozen (id, time, next_id) SELECT 1, ?, next_id FROM main.meta`, time.Now().UnixMilli())
	c.exec(ctx, "COMMIT")
	// A failed write is named after the snapshot. Any other failure comes from the source.
	if e, ok := errors.AsType[*sqlite.Error](c.err); ok && e.Code() == sqlite3.SQLITE_FULL {
		return store.Describe(name, e)
	} else if ok && e.Code() == sqlite3.SQLITE_IOERR_WRITE {
		return fmt.Errorf("cannot write %s", store.Describe(name, e).Error())
	}
	return c.err
}

func (c *copier) exec(ctx context.Context, sql string, args ...any) {
	if c.err == nil {
		_, c.err = c.conn.ExecContext(ctx, sql, args...)
	}
}

func (c *copier) selectNumbers(ctx context.Context, sql string, args ...any) (all []int64) {
	if c.err == nil {
		c.err = c.conn.SelectContext(ctx, &all, sql, args...)
	}
	return all
}

// hasDroppedParent returns an SQL condition on the rows of a table.
func hasDroppedParent(t *format.Table) string {
	condition := "0"
	for _, parent := range t.Parents {
		condition += " OR " + parent.Column + " IN temp.dropped"
	}
	return "(" + condition + ")"
}

// findDropped fills the table dropped with the ids of what was not chosen, of what is being deleted, and of all that
// belongs to either.
func (c *copier) findDropped(ctx context.Context) {
	if c.options.Only != nil {
		c.exec(ctx, `INSERT INTO dropped SELECT id FROM source.destination`)
		for _, d := range c.options.Only {
			c.exec(ctx, `DELETE FROM dropped WHERE id = ?`, d.ID)
		}
	}
	c.exec(ctx, `INSERT OR IGNORE INTO dropped SELECT id FROM source.deleted_vhost`)
	for i := range format.Tables {
		t := &format.Tables[i]
		drop := `INSERT OR IGNORE INTO dropped SELECT ` + t.ID + ` FROM source.` + t.Name
		if t.LiveView != "" {
			c.exec(ctx, drop+` EXCEPT SELECT `+t.ID+` FROM source.`+t.LiveView)
		}
		if t.ID != "" && t.Holds == format.Bookkeeping { // no row belongs to a message, and there may be many messages
			c.exec(ctx, drop+` WHERE `+hasDroppedParent(t))
		}
	}
	c.dropsAny = len(c.selectNumbers(ctx, `SELECT id FROM dropped LIMIT 1`)) > 0
}

func (c *copier) copyTable(ctx context.Context, t *format.Table) {
	isUnwantedSecret := t.Access == format.Secret && !c.options.Credentials
	isNotChosen := t.OutsideDestinations && c.options.Only != nil
	if t.ListsDeletions || t.PerNode || isUnwantedSecret || isNotChosen {
		return
	}
	insert := `INSERT INTO main.` + t.Name + ` SELECT * FROM source.` + t.Name + ` t WHERE NOT ` + hasDroppedParent(t)
	if t.LiveView != "" {
		insert += ` AND ` + t.ID + ` NOT IN temp.dropped`
	}
	if span := c.options.Span; span != (reader.Span{}) && t.FirstStored != "" {
		since, until := span.Bounds()
		insert += fmt.Sprintf(" AND %s BETWEEN %d AND %d", format.Expand(t.FirstStored), since, until)
	}
	if len(c.selectNumbers(ctx, `SELECT id FROM source.garbage WHERE heap = ? LIMIT 1`, t.Name)) > 0 {
		insert += ` AND NOT ` + t.IsGarbage("source")
	}
	if !t.IsKeyed() || !c.dropsAny {
		c.exec(ctx, insert)
		return
	}
	// The owners' tables are copied already, and a name without a database is looked up in main first.
	for _, owner := range c.selectNumbers(ctx, t.Owners()+` ORDER BY 1`) {
		c.exec(ctx, insert+` AND key BETWEEN ? AND ?`, format.Key(owner, 0), format.Key(owner, format.MaxPosition))
	}
}

// forgetLaterSequences deletes the publishers' sequences of each stream that has entries after the span. A broker on the
// snapshot would otherwise confirm those messages as duplicates if they were sent again, and would not store them.
const forgetLaterSequences = `
DELETE FROM main.stream_publisher WHERE stream_id IN (SELECT id FROM main.stream s WHERE id IN (SELECT stream_id FROM main.stream_publisher)
  AND EXISTS (SELECT 1 FROM source.entry WHERE key $FROM_POSITION(s.owner, s.first_offset) AND $ENTRY_FIRST_STORED > ?))`

// trimToSpan makes each stream start at its first entry in the span, and deletes the deliveries and unique keys of
// messages that were left out. Offsets and positions keep their numbers.
const trimToSpan = `
UPDATE main.stream AS s SET first_offset =
  coalesce((SELECT $POSITION(min(key)) FROM main.entry WHERE key $FROM_POSITION(s.owner, s.first_offset)), next_offset);
DELETE FROM main.delivery AS r WHERE NOT EXISTS (SELECT 1 FROM main.message WHERE key BETWEEN r.key AND r.last_key);
DELETE FROM main.unique_key WHERE key NOT IN (SELECT key FROM main.message)`
