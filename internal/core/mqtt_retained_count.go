package core

import "github.com/coney/coney/internal/store"

// retainedCounts counts each vhost's retained messages. The counts are saved in the file, since counting a million rows
// would stall the loop.
type retainedCounts struct {
	total   int64
	of      map[int64]int64 // by the vhost's id
	changed map[int64]struct{}
	flush   store.Task
}

var (
	selectRetainedCounts = store.SQL("mqtt_retained_count.load", `SELECT vhost_id, count FROM mqtt_retained_count`)
	saveRetainedCount    = store.SQL("mqtt_retained_count.save", `INSERT OR REPLACE INTO mqtt_retained_count (vhost_id, count) VALUES (?, ?)`)
	deleteRetainedCount  = store.SQL("mqtt_retained_count.delete", `DELETE FROM mqtt_retained_count WHERE vhost_id = ?`)
)

func (c *retainedCounts) load(tx *store.Tx) {
	c.of, c.changed, c.flush.Do = map[int64]int64{}, map[int64]struct{}{}, c.save
	var vhostID, count int64
	tx.Each(selectRetainedCounts, []any{&vhostID, &count}, func() bool {
		c.of[vhostID] = count
		c.total += count
		return true
	})
}

// add changes a vhost's count by n. A count never falls below zero, although a deleted vhost's messages may expire before
// their rows are swept.
func (c *retainedCounts) add(tx *store.Tx, vhostID, n int64) {
	n = max(n, -c.of[vhostID])
	if n == 0 {
		return
	}
	c.of[vhostID] += n
	c.total += n
	c.changed[vhostID] = struct{}{}
	tx.BeforeCommit(&c.flush)
}

func (c *retainedCounts) save(tx *store.Tx) {
	for vhostID := range c.changed {
		if count := c.of[vhostID]; count > 0 {
			tx.Exec(saveRetainedCount, vhostID, count)
		} else {
			tx.Exec(deleteRetainedCount, vhostID)
			delete(c.of, vhostID)
		}
	}
	clear(c.changed)
}
