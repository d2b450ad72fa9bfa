package store

// CountsTable has the statements of a table whose rows are an id and a count.
type CountsTable struct {
	// Load selects the id and the count of every row. Save takes an id and a count, and Delete takes an id.
	Load, Save, Delete *Statement
}

// Counts keeps a number for each id, and saves the changed numbers with each commit. It spares a start from counting
// rows, which takes as long as the backlog is large.
type Counts struct {
	table   CountsTable
	total   int64
	of      map[int64]int64
	changed map[int64]struct{}
	flush   Task
}

// Load reads the counts from their table.
func (c *Counts) Load(tx *Tx, table CountsTable) {
	*c = Counts{table: table, of: map[int64]int64{}, changed: map[int64]struct{}{}}
	c.flush.Do = c.save
	var id, count int64
	tx.Each(table.Load, []any{&id, &count}, func() bool {
		c.of[id] = count
		c.total += count
		return true
	})
}

// Of returns the count of an id.
func (c *Counts) Of(id int64) int64 { return c.of[id] }

// Total returns the sum of all the counts.
func (c *Counts) Total() int64 { return c.total }

// Add changes the count of an id by n. A count never falls below zero: after its owner is deleted, rows may still be
// removed one by one until they are swept.
func (c *Counts) Add(tx *Tx, id, n int64) {
	n = max(n, -c.of[id])
	if n == 0 {
		return
	}
	c.of[id] += n
	c.total += n
	c.changed[id] = struct{}{}
	tx.BeforeCommit(&c.flush)
}

func (c *Counts) save(tx *Tx) {
	for id := range c.changed {
		if count := c.of[id]; count > 0 {
			tx.Exec(c.table.Save, id, count)
		} else {
			tx.Exec(c.table.Delete, id)
			delete(c.of, id)
		}
	}
	c.changed = map[int64]struct{}{}
}
