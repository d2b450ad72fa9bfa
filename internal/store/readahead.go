package store

import (
	"slices"

	"github.com/coney/coney/internal/format"
)

// A cache that is being emptied fast is topped up to these bounds while no job is waiting, so the file
// is read while the consumer works, instead of while it waits.
const (
	aheadRecords = 4 * longestPage
	aheadBytes   = 2 * PageBytes
)

// Source reads up to limit of the records that follow the one at a position.
type Source interface {
	ReadAfter(tx *Tx, position int64, limit int) []MessageRow
}

// Fill puts a page that was read from source in an empty cache, and lets the loop read on from there.
func (c *Cache) Fill(tx *Tx, source Source, page []MessageRow) {
	c.source = source
	c.Push(tx, page...)
}

func (c *Cache) wantsMore() bool {
	return c.source != nil && c.page == longestPage && len(c.records) > 0 && len(c.records) < aheadRecords && c.bytes < aheadBytes
}

func (tx *Tx) readAheadLater(c *Cache) {
	if !c.hungry && c.wantsMore() && len(tx.caches.hungry) < mostHungry {
		c.hungry = true
		tx.caches.hungry = append(tx.caches.hungry, c)
	}
}

// mostHungry bounds the waiting list of a loop that is never idle. No more would fit in the budget.
const mostHungry = 64

// readAhead reads one page for the cache that has waited longest. It leaves half the budget to those
// that cannot wait.
func (tx *Tx) readAhead() {
	c := tx.caches.hungry[0]
	tx.caches.hungry, c.hungry = slices.Delete(tx.caches.hungry, 0, 1), false
	if !c.wantsMore() || tx.caches.bytes >= cacheBytes/2 {
		return
	}
	if page := c.source.ReadAfter(tx, format.Position(c.records[len(c.records)-1].RowID), longestPage); len(page) > 0 {
		c.Push(tx, page...)
		tx.readAheadLater(c)
		tx.trimCaches()
	} else {
		c.source = nil
	}
}
