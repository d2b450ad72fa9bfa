package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/selection"
	"github.com/coney/coney/message"
)

// copier fills the database main from the attached database source, table by table as [format.Tables] lists them.
// It keeps its first error, and does nothing after that.
//
// What is left out or redacted is never inserted. SQLite may keep the bytes of a deleted row in the unused part of a page.
type copier struct {
	conn        *reader.Conn
	selection   *selection.Selection
	credentials bool
	// dropsAny says that the temporary table dropped has a row. That table holds the id of everything that is left out.
	// A row whose parent is left out is left out too. One table is enough, since no id is used twice in a file.
	dropsAny bool
	messages int64 // how many have been copied
	err      error
}

// fill makes the blank database at a URI a snapshot. It is called within a Read of the source.
func fill(ctx context.Context, source *reader.File, uri string, s *selection.Selection, credentials bool) (r Result, err error) {
	began := time.Now()
	conn, err := reader.Connect(ctx, uri)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	s.Restart()
	c := &copier{conn: conn, selection: s, credentials: credentials}
	// The file is used only once it is finished, so it needs no journal.
	c.exec(ctx, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY")
	c.exec(ctx, format.CreationScript())
	c.exec(ctx, "ATTACH ? AS source", source.URI())
	c.exec(ctx, "BEGIN; CREATE TEMP TABLE dropped (id INTEGER PRIMARY KEY)")
	c.findDropped(ctx)
	for i := range format.Tables {
		c.copyTable(ctx, &format.Tables[i])
	}
	c.recordOmissions(ctx, began)
	if !s.Span.Until.IsZero() {
		c.exec(ctx, forgetLaterSequences)
	}
	if c.losesMessages() {
		c.exec(ctx, format.AdvanceScript("source"))
		c.exec(ctx, format.Expand(startAtFirstEntries))
		c.exec(ctx, format.RecountScript())
	}
	c.exec(ctx, `INSERT OR IGNORE INTO main.frozen (id, time, next_id) SELECT 1, ?, next_id FROM main.meta`, began.UnixMilli())
	r.Notes = c.notes(ctx)
	c.exec(ctx, "COMMIT")
	if c.err == nil {
		r.Mark, c.err = selection.ReadMark(ctx, conn, source.Name())
	}
	r.Messages = c.messages
	return r, c.err
}

// losesMessages reports whether a chosen destination may end up with other messages than it has in the source.
func (c *copier) losesMessages() bool { return c.selection.IsNarrow() || c.selection.Redacts() }

// readsMessages reports whether the selection must see each message.
func (c *copier) readsMessages() bool { return c.selection.Filters() || c.selection.Redacts() }

// isExcerpt reports whether the snapshot is meant for study only. Its lists are cut, and it has no forwarding rules.
func (c *copier) isExcerpt() bool { return c.readsMessages() || c.selection.After != "" }

func (c *copier) exec(ctx context.Context, sql string, args ...any) {
	if c.err == nil {
		_, c.err = c.conn.ExecContext(ctx, sql, args...)
	}
}

func selectAll[T any](ctx context.Context, c *copier, sql string, args ...any) (all []T) {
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
	if c.selection.Only != nil {
		c.exec(ctx, `INSERT INTO dropped SELECT id FROM source.destination`)
		for _, d := range c.selection.Only {
			c.exec(ctx, `DELETE FROM dropped WHERE id = ?`, d.ID)
		}
	}
	c.exec(ctx, `INSERT OR IGNORE INTO dropped SELECT id FROM source.deleted_vhost`)
	if c.isExcerpt() { // once thawed, the snapshot would forward as the device, and the hub would drop the device's own messages
		c.exec(ctx, `INSERT INTO dropped SELECT id FROM source.forward`)
	} else if !c.selection.Span.Until.IsZero() { // a rule that pulls would skip the entries that are left out
		c.exec(ctx, `INSERT INTO dropped SELECT id FROM source.forward WHERE position != ''`)
	}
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
	if c.isExcerpt() {
		c.rewriteLists(ctx)
	}
	c.dropsAny = len(selectAll[int64](ctx, c, `SELECT id FROM dropped LIMIT 1`)) > 0
}

func (c *copier) skips(t *format.Table) bool {
	isUnwantedSecret := t.Access == format.Secret && !c.credentials
	isNotChosen := t.OutsideDestinations && c.selection.Only != nil
	isRewritten := (t.Name == "list" || t.Name == "list_item") && c.isExcerpt()
	holdsDroppedHeader := t.Name == "unique_key" && c.selection.DropsHeader(message.UniqueHeader)
	return t.ListsDeletions || t.PerNode || isUnwantedSecret || isNotChosen || isRewritten || holdsDroppedHeader ||
		t.RemembersMessages && c.readsMessages()
}

func quote(text string) string { return fmt.Sprintf("CAST(x'%x' AS TEXT)", text) }

// matchesOnDroppedHeader returns an SQL condition on a row t of binding. Such a binding holds a value of that header.
func (c *copier) matchesOnDroppedHeader() string {
	condition := "(0"
	for _, name := range c.selection.DropHeaders {
		condition += ` OR EXISTS (SELECT 1 FROM json_each(t.arguments) WHERE lower(key) = lower(` + quote(name) + `) AND key NOT LIKE 'x-mqtt-%')`
	}
	return condition + ")"
}

// notes returns what a user would not expect of the snapshot.
func (c *copier) notes(ctx context.Context) (notes []string) {
	droppedBindings := `SELECT count(*) FROM source.binding t WHERE NOT ` + hasDroppedParent(format.TableNamed("binding")) + ` AND ` + c.matchesOnDroppedHeader()
	for _, n := range selectAll[int](ctx, c, droppedBindings+` HAVING count(*)`) {
		notes = append(notes, fmt.Sprintf("left out %s with a dropped header in the arguments, so the snapshot routes differently", english.Plural(n, "binding", "")))
	}
	if c.losesMessages() && !c.isExcerpt() {
		for _, n := range selectAll[int](ctx, c, `SELECT count(*) FROM main.list HAVING count(*)`) {
			notes = append(notes, fmt.Sprintf("kept %s whole, since a span of time alone does not cut lists; --stream or --queue leaves lists out", english.Plural(n, "list", "")))
		}
	}
	return notes
}

// condition returns SQL that is true of the rows t to copy, as far as SQL can tell.
func (c *copier) condition(ctx context.Context, t *format.Table) string {
	s, terms := c.selection, []string{"NOT " + hasDroppedParent(t)}
	if t.LiveView != "" || t.Name == "forward" {
		terms = append(terms, t.ID+` NOT IN temp.dropped`)
	}
	if s.Span != (reader.Span{}) && t.FirstStored != "" {
		since, until := s.Span.Bounds()
		terms = append(terms, fmt.Sprintf("%s BETWEEN %d AND %d", format.Expand(t.FirstStored), since, until))
	}
	if since, ok := s.ArrivedSince(); ok && t.FirstStored != "" && t.Name != "entry" {
		terms = append(terms, fmt.Sprintf("time >= %d", since))
	}
	if len(selectAll[int64](ctx, c, `SELECT id FROM source.garbage WHERE heap = ? LIMIT 1`, t.Name)) > 0 {
		terms = append(terms, `NOT `+t.IsGarbage("source"))
	}
	switch {
	case t.Name == "unsorted":
		terms = append(terms, format.UnsortedCounts("source"))
	case t.Name == "omission":
		terms = append(terms, inheritedOmissions)
	case t.Name == "delivery" && c.losesMessages():
		terms = append(terms, `EXISTS (SELECT 1 FROM main.message WHERE key BETWEEN t.key AND t.last_key)`)
	case t.Name == "unique_key" && c.losesMessages():
		terms = append(terms, `EXISTS (SELECT 1 FROM main.message WHERE key = t.key)`)
	case t.Name == "binding":
		terms = append(terms, `NOT `+c.matchesOnDroppedHeader())
	case (t.Name == "origin" || t.Name == "origin_run") && len(s.Origins) > 0:
		names := make([]string, len(s.Origins))
		for i, name := range s.Origins {
			names[i] = quote(name)
		}
		terms = append(terms, `name IN (`+strings.Join(names, ", ")+`)`)
	}
	return strings.Join(terms, " AND ")
}

func (c *copier) copyTable(ctx context.Context, t *format.Table) {
	if c.skips(t) {
		return
	}
	names := selectAll[string](ctx, c, `SELECT name FROM pragma_table_info(?, 'main') ORDER BY cid`, t.Name)
	values := slices.Clone(names)
	quotesLeftOut := c.selection.Redacts() || c.selection.Filters() && t.OutsideDestinations
	if i := slices.Index(names, t.ErrorText); i >= 0 && quotesLeftOut {
		values[i] = fmt.Sprintf(`iif(%s != '', '(redacted)', %[1]s)`, t.ErrorText)
	}
	columns, rest := strings.Join(values, ", "), `FROM source.`+t.Name+` t WHERE `+c.condition(ctx, t)
	into := t
	if t.Name == "unsorted" { // a snapshot has all its messages sorted
		into = format.TableNamed("message")
	}
	copyRows := func(rest string, _ *holder) (int64, error) {
		result, err := c.conn.ExecContext(ctx, `INSERT INTO main.`+into.Name+` SELECT `+columns+` `+rest)
		if err != nil {
			return 0, err
		}
		return result.RowsAffected()
	}
	isRewritten := t.Holds == format.Messages && c.readsMessages()
	if isRewritten {
		r := c.newRewriter(ctx, into, names)
		copyRows = func(rest string, from *holder) (int64, error) { return r.copyRows(ctx, columns, rest, from) }
	}
	copyAndCount := func(rest string, from *holder) {
		var copied int64
		if c.err == nil {
			copied, c.err = copyRows(rest, from)
		}
		if t.Holds != format.Bookkeeping && !t.HoldsCopies && (t.Holds != format.ListItems || !c.selection.IsNarrow()) {
			c.messages += copied
		}
	}
	ofOwner := func(owner, first int64) string {
		return fmt.Sprintf("%s AND key BETWEEN %d AND %d", rest, format.Key(owner, first), format.Key(owner, format.MaxPosition))
	}
	switch {
	case t.IsKeyed() && t.Holds == format.Messages && c.losesMessages():
		for _, h := range selectAll[holder](ctx, c, selectOwners) {
			if (h.Kind == reader.Stream) == (t.Name == "entry") {
				copyAndCount(ofOwner(h.Owner, c.selection.FirstOffset(h.ID)), &h)
			}
		}
	case t.IsKeyed() && c.dropsAny:
		// The owners' tables are copied already, and a name without a database is looked up in main first.
		for _, owner := range selectAll[int64](ctx, c, t.Owners()+` ORDER BY 1`) {
			copyAndCount(ofOwner(owner, 0), nil)
		}
	default:
		copyAndCount(rest, nil)
	}
}

// forgetLaterSequences deletes the publishers' sequences of each stream that has entries after the span. A broker on the
// snapshot would otherwise confirm those messages as duplicates if they were sent again, and would not store them.
const forgetLaterSequences = `
DELETE FROM main.stream_publisher WHERE stream_id IN (SELECT id FROM main.stream WHERE identity IN (SELECT name FROM main.omission WHERE kind = 'offset'))`

// startAtFirstEntries makes each stream start at its first entry in the snapshot. Offsets keep their numbers.
const startAtFirstEntries = `
UPDATE main.stream AS s SET first_offset =
  coalesce((SELECT $POSITION(min(key)) FROM main.entry WHERE key $FROM_POSITION(s.owner, s.first_offset)), next_offset)`
