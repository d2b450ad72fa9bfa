package store

import (
	"slices"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// cacheBytes bounds the memory that all caches together hold between batches.
const cacheBytes = 6 << 20

// longestPage is the most rows that a cache reads at once.
const longestPage = 256

// Cache holds some consecutive rows of one queue or stream, so that a consumer that keeps up reads nothing from the
// file. All caches share one budget.
type Cache struct {
	rows    []MessageRow
	bytes   int
	page    int
	listed  bool
	all     *caches // set once it has held rows
	source  Source  // nil unless there may be more to read
	waiting bool    // it is in caches.readAhead
}

// caches lists every Cache that has held rows since trimCaches last emptied them all.
type caches struct {
	all       []*Cache
	readAhead []*Cache // those that are waiting to read ahead
	bytes     int
	kept      int  // the length of all when the empty caches were last removed from it
	used      bool // this batch has looked at cached rows, which may not be committed yet
}

// trimCaches empties all caches when they exceed the budget. Those in use fill again, starting with small pages.
func (tx *Tx) trimCaches() {
	if list := &tx.caches; len(list.all) > 2*list.kept+16 {
		// A listed cache keeps its queue or list in memory, even after that is deleted.
		list.all = slices.DeleteFunc(list.all, func(c *Cache) bool {
			c.listed = len(c.rows) > 0
			return !c.listed
		})
		list.kept = len(list.all)
	}
	if tx.caches.bytes <= cacheBytes {
		return
	}
	for _, c := range tx.caches.all {
		c.Clear(tx)
		c.page, c.listed = c.page/16, false
	}
	tx.caches.all, tx.caches.kept = nil, 0
}

// NextPage returns how many rows to read now that the cache is empty. The number grows with each call.
func (c *Cache) NextPage() int {
	c.page = min(max(c.page*4, 1), longestPage)
	return c.page
}

func (r *MessageRow) footprint() int {
	const row, field = 400, 128
	if r.Message == nil {
		return row
	}
	size := row + r.Size + len(r.Envelope)
	for _, f := range r.Headers {
		text, _ := f.Value.Text()
		size += field + len(text)
		if kind := f.Value.Kind(); kind == message.KindTable || kind == message.KindArray {
			const smallestValue = 6 // as Measure counts it
			nested, _ := codec.Measure(message.Table{f})
			size += field * nested / smallestValue
		}
	}
	return size
}

// Rows returns what the cache holds, oldest first. The slice is valid until the cache changes.
func (c *Cache) Rows() []MessageRow {
	if len(c.rows) > 0 {
		c.all.used = true
	}
	return c.rows
}

// Bytes returns about how much memory the cache holds.
func (c *Cache) Bytes() int { return c.bytes }

// Push adds rows at the end. They stay at least until the batch ends.
func (c *Cache) Push(tx *Tx, rows ...MessageRow) {
	for i := range rows {
		size := rows[i].footprint()
		c.bytes += size
		tx.caches.bytes += size
	}
	c.rows = append(c.rows, rows...)
	if !c.listed {
		c.listed, c.all = true, &tx.caches
		tx.caches.all = append(tx.caches.all, c)
	}
}

// Pop removes the oldest row.
func (c *Cache) Pop(tx *Tx) {
	size := c.rows[0].footprint()
	c.bytes -= size
	tx.caches.bytes -= size
	c.rows[0] = MessageRow{}
	c.rows = c.rows[1:]
	if len(c.rows) == 0 {
		c.rows = nil
	}
	tx.readAheadLater(c)
}

// Clear empties the cache.
func (c *Cache) Clear(tx *Tx) {
	tx.caches.bytes -= c.bytes
	c.rows, c.bytes, c.source = nil, 0, nil
}
