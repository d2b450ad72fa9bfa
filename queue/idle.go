package queue

import (
	"database/sql"
	"math"

	"github.com/coney/coney/internal/store"
)

// HasTimedWork reports whether any message will become due.
func (s *Schedule) HasTimedWork(tx *store.Tx) bool {
	var due sql.NullInt64
	tx.Get(selectNextDue, []any{&due}, beforeAll.Due, s.heldBelow)
	return due.Valid
}

// HasTimedWork reports whether time alone will make the queue do what a later start could not make up for:
// dead-letter a message, which starts further clocks, or expire, whose own clock a start resets.
func (q *Queue) HasTimedWork(tx *store.Tx) bool {
	deadLetters := q.options.DeadLetterExchange != nil || q.options.DeadLetterKey != nil
	return !tx.Frozen && (q.options.Expires > 0 || q.retries.len() > 0 || deadLetters && q.ready > 0 && q.nextDeadline < math.MaxInt64)
}
