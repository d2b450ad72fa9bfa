package queue

import "github.com/coney/coney/internal/store"

// delayedCounts counts each target's delayed messages. The file has the counts too, so that a start need
// not read the messages.
type delayedCounts struct {
	of      map[int64]int64
	changed map[int64]struct{}
	flush   store.Task
}

var (
	selectDelayedCounts = store.SQL("delayed_count.load", `SELECT target_id AS target, count FROM delayed_count`)
	saveDelayedCount    = store.SQL("delayed_count.save", `INSERT OR REPLACE INTO delayed_count (target_id, count) VALUES (?, ?)`)
	deleteDelayedCount  = store.SQL("delayed_count.delete", `DELETE FROM delayed_count WHERE target_id = ?`)
)

func (c *delayedCounts) load(tx *store.Tx) {
	c.of, c.changed, c.flush.Do = map[int64]int64{}, map[int64]struct{}{}, c.save
	for _, row := range store.Select[struct{ Target, Count int64 }](tx, selectDelayedCounts) {
		c.of[row.Target] = row.Count
	}
}

// add ignores the messages of a dropped target, which may come due before they are deleted.
func (c *delayedCounts) add(tx *store.Tx, target, n int64) {
	c.of[target] += n
	if c.of[target] <= 0 {
		delete(c.of, target)
	}
	c.changed[target] = struct{}{}
	tx.BeforeCommit(&c.flush)
}

func (c *delayedCounts) save(tx *store.Tx) {
	for target := range c.changed {
		if count := c.of[target]; count > 0 {
			tx.Exec(saveDelayedCount, target, count)
		} else {
			tx.Exec(deleteDelayedCount, target)
		}
	}
	c.changed = map[int64]struct{}{}
}
