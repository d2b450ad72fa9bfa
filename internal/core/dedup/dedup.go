// Package dedup recognises a message that has been published before, in either of two ways:
//
//   - by a deduplication id, which each queue, stream or delayed exchange remembers for a window of time;
//   - by a producer's sequence number, which a vhost remembers until a day after the producer's last message.
//
// Both are stored in the file, in the same batch as the message, and only the current batch's producers are in memory.
// Everything here runs on the store's loop.
package dedup

import (
	"database/sql"
	"time"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// sweepDelay is how many milliseconds expired rows are left to gather, so that one commit deletes many.
const sweepDelay = 60_000

// History is what has been published before.
type History struct {
	window               int64       // how many milliseconds a deduplication id is remembered
	producers            []*Producer // those that have published in this batch
	saveProducers, sweep store.Task
}

var (
	selectID      = store.SQL("dedup.find", `SELECT entry_offset, entry_id FROM dedup WHERE destination_id = ? AND dedup_id = ? AND expires > ?`)
	insertID      = store.SQL("dedup.add", `INSERT OR REPLACE INTO dedup (destination_id, dedup_id, expires, entry_offset, entry_id) VALUES (?, ?, ?, ?, ?)`)
	firstIDExpiry = store.SQL("dedup.oldest", `SELECT min(expires) FROM dedup`)
	sweepIDs      = store.SQL("dedup.sweep-some", `DELETE FROM dedup WHERE (destination_id, dedup_id) IN
		(SELECT destination_id, dedup_id FROM dedup WHERE expires <= ?+0 ORDER BY expires, destination_id, dedup_id LIMIT ?+0)`)
)

// Load returns the history in the file. window is how long a deduplication id is remembered.
func Load(tx *store.Tx, window time.Duration) *History {
	h := &History{window: window.Milliseconds()}
	h.saveProducers.Do = h.saveSequenceNumbers
	h.sweep.Do = func(tx *store.Tx) {
		rows := tx.BatchRows() / 8
		tx.Exec(sweepIDs, tx.Now(), rows)
		tx.Exec(sweepProducers, tx.Now(), rows)
		h.scheduleSweep(tx)
	}
	h.scheduleSweep(tx)
	return h
}

func (h *History) scheduleSweep(tx *store.Tx) {
	for _, firstExpiry := range []*store.Statement{firstIDExpiry, firstProducerExpiry} {
		var expires sql.NullInt64
		tx.Get(firstExpiry, []any{&expires})
		if expires.Valid {
			tx.NoLaterThan(&h.sweep, expires.Int64+sweepDelay)
		}
	}
}

// Seen reports whether a target has had a deduplication id within the window. If so, it also returns what was
// given to Remember. A target is the id of a queue, a stream or a delayed exchange.
func (h *History) Seen(tx *store.Tx, target int64, dedupID string) (offset int64, entryID message.ID, seen bool) {
	var text string
	if !tx.Get(selectID, []any{&offset, &text}, target, dedupID, tx.Now()) {
		return 0, message.ID{}, false
	}
	entryID, _ = message.ParseID(text) // a damaged row still marks a repeat
	return offset, entryID, true
}

// Remember stores that a target has had a deduplication id, with the offset and the id that the message got there.
func (h *History) Remember(tx *store.Tx, target int64, dedupID string, offset int64, entryID message.ID) {
	tx.Exec(insertID, target, dedupID, tx.Now()+h.window, offset, entryID.String())
	tx.NoLaterThan(&h.sweep, tx.Now()+h.window+sweepDelay)
}
