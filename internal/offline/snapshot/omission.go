package snapshot

import (
	"context"
	"time"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
)

// inheritedOmissions is true of the source's rows of omission that a snapshot keeps. A thawed source has gone on from
// where it was cut off.
const inheritedOmissions = `kind != 'time' AND (kind != 'offset' OR EXISTS (SELECT 1 FROM source.frozen))`

const addOmission = `INSERT INTO main.omission VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET number = number + excluded.number`

var recordFirstLaterOffset = format.Expand(`INSERT INTO main.omission SELECT 'offset', identity, $POSITION(later) FROM (
	SELECT identity, (SELECT min(key) FROM source.entry WHERE key $FROM_POSITION(s.owner, ?2) AND $ENTRY_FIRST_STORED >= ?3) AS later
	FROM main.stream s WHERE id = ?1) WHERE later NOT NULL ON CONFLICT DO UPDATE SET number = min(number, excluded.number)`)

// recordOmissions adds to the table omission, once every table is copied. began is when the snapshot was begun.
func (c *copier) recordOmissions(ctx context.Context, began time.Time) {
	s := c.selection
	for i, path := range s.Redact {
		c.exec(ctx, addOmission, "path", path, s.FromPaths[i])
	}
	for i, name := range s.DropHeaders {
		c.exec(ctx, addOmission, "header", name, s.FromHeaders[i])
	}
	if s.Unparsed > 0 {
		c.exec(ctx, addOmission, "unparsed", "", s.Unparsed)
	}
	if s.Filters() { // the filter itself is not recorded, since it may name what is redacted
		c.exec(ctx, addOmission, "filter", "", 0)
	}
	if s.Span != (reader.Span{}) || s.After != "" {
		c.exec(ctx, addOmission, "span", "", 0)
	}
	if until := s.Span.Until; !until.IsZero() {
		for _, h := range selectAll[holder](ctx, c, selectOwners) {
			c.exec(ctx, recordFirstLaterOffset, h.ID, s.FirstOffset(h.ID), until.UnixMilli())
		}
	}
	c.exec(ctx, addOmission, "time", "", c.reach(ctx, began))
}

// reach returns the time from which the next snapshot of a series takes the messages that are not entries. It follows the
// newest such message in this snapshot. The present would be too late: a message gets its time before it is committed.
func (c *copier) reach(ctx context.Context, began time.Time) int64 {
	reach, last := c.selection.Span.Bounds()
	if since, ok := c.selection.ArrivedSince(); ok {
		reach = max(reach, since)
	}
	for i := range format.Tables {
		if t := &format.Tables[i]; t.Holds != format.Bookkeeping && t.Name != "entry" {
			for _, newest := range selectAll[int64](ctx, c, `SELECT max(time) FROM main.`+t.Name+` HAVING count(*)`) {
				reach = max(reach, newest+1)
			}
		}
	}
	return min(reach, min(last, began.UnixMilli())+1)
}
