package store

import "slices"

// cacheBytes bounds the records that all caches hold between batches.
const cacheBytes = 6 << 20

// longestPage is the most records that a cache reads at once.
const longestPage = 256

// Cache holds some consecutive records of one queue or stream, so that a consumer that keeps up
// reads nothing from the file. All caches share one budget.
type Cache struct {
	records []MessageRow
	bytes   int
	page    int
	listed  bool
	source  Source // nil unless there may be more to read
	hungry  bool   // it is among caches.hungry
}

// caches is every Cache that has held something since they were last emptied.
type caches struct {
	all    []*Cache
	hungry []*Cache // those to read ahead for
	bytes  int
	kept   int // how many were listed when the empty ones were last taken off
}

// trimCaches empties all caches when they exceed the budget. Those in use fill again, by small pages.
func (tx *Tx) trimCaches() {
	if list := &tx.caches; len(list.all) > 2*list.kept+16 {
		// A listed cache keeps its queue or list in memory, even a deleted one.
		list.all = slices.DeleteFunc(list.all, func(c *Cache) bool {
			c.listed = len(c.records) > 0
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

// NextPage returns how many records to read now that the cache is empty. It grows with use.
func (c *Cache) NextPage() int {
	c.page = min(max(c.page*4, 1), longestPage)
	return c.page
}

func (r *MessageRow) footprint() int {
	const record, field = 400, 128
	if r.Message == nil {
		return record
	}
	size := record + r.Size
	for _, f := range r.Headers {
		text, isText := f.Value.Text()
		if size += field + len(text); !isText {
			size += 4 * field // a guess that covers small nested values
		}
	}
	return size
}

// Rows returns what the cache holds, oldest first. The slice is valid until the cache changes.
func (c *Cache) Rows() []MessageRow { return c.records }

// Bytes returns about how much memory the cache holds.
func (c *Cache) Bytes() int { return c.bytes }

// Push adds records at the end. They stay at least until the batch ends.
func (c *Cache) Push(tx *Tx, records ...MessageRow) {
	for i := range records {
		size := records[i].footprint()
		c.bytes += size
		tx.caches.bytes += size
	}
	c.records = append(c.records, records...)
	if !c.listed {
		c.listed = true
		tx.caches.all = append(tx.caches.all, c)
	}
}

// Pop removes the oldest record.
func (c *Cache) Pop(tx *Tx) {
	size := c.records[0].footprint()
	c.bytes -= size
	tx.caches.bytes -= size
	c.records[0] = MessageRow{}
	if c.records = c.records[1:]; len(c.records) == 0 {
		c.records = nil
	}
	tx.readAheadLater(c)
}

// Clear empties the cache.
func (c *Cache) Clear(tx *Tx) {
	tx.caches.bytes -= c.bytes
	c.records, c.bytes, c.source = nil, 0, nil
}
