package queue

import "github.com/coney/coney/internal/store"

// Thaw applies the deadlines and limits that were held while the file was frozen.
func (q *Queue) Thaw(tx *store.Tx) {
	q.headChecked = false
	q.MarkUsed(tx)
	q.Wake(tx)
	q.Reroute(tx)
	if q.retries.len() > 0 {
		tx.NextBatch(&q.retries.timer)
	}
}

// Hold keeps the messages with ids below this one waiting, however due they are. Zero lets all go.
func (s *Schedule) Hold(tx *store.Tx, below int64) {
	s.heldBelow = below
	s.arm(tx)
}
