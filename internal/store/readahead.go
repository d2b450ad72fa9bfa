package store

import (
	"slices"

	"github.com/coney/coney/internal/format"
)

// While no job is waiting, a cache that is being emptied fast is filled up to these bounds. So the file is read while
// the consumer is working, and the consumer does not wait for the read.
const (
	aheadRows  = 4 * longestPage
	aheadBytes = 2 * PageBytes
)

// Source reads up to limit of the rows that follow a position.
type Source interface {
	ReadAfter(tx *Tx, position int64, limit int) []MessageRow
}

// Fill puts a page that was read from source in an empty cache, and lets the loop read ahead from the page's end.
func (c *Cache) Fill(tx *Tx, source Source, page []MessageRow) {
	c.source = source
	c.Push(tx, page...)
}

func (c *Cache) wantsMore() bool {
	return c.source != nil && c.page == longestPage && len(c.rows) > 0 && len(c.rows) < aheadRows && c.bytes < aheadBytes
}

func (tx *Tx) readAheadLater(c *Cache) {
	if !c.waiting && c.wantsMore() && len(tx.caches.readAhead) < mostReadAheads {
		c.waiting = true
		tx.caches.readAhead = append(tx.caches.readAhead, c)
	}
}

// mostReadAheads bounds the caches that wait to read ahead, in case the loop is never idle. More would not fit in the
// budget.
const mostReadAheads = 64

// readAhead reads one page for the cache that has waited longest. It leaves half the budget for reads that a consumer
// is waiting for.
func (tx *Tx) readAhead() {
	c := tx.caches.readAhead[0]
	tx.caches.readAhead, c.waiting = slices.Delete(tx.caches.readAhead, 0, 1), false
	if !c.wantsMore() || tx.caches.bytes >= cacheBytes/2 {
		return
	}
	if page := c.source.ReadAfter(tx, format.Position(c.rows[len(c.rows)-1].RowID), longestPage); len(page) > 0 {
		c.Push(tx, page...)
		tx.readAheadLater(c)
		tx.trimCaches()
	} else {
		c.source = nil
	}
}
