package queue

import (
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
)

// The table unique_key leads from a key to the newest message that joined the queue with it. Its rows are deleted with
// their messages, but sometimes later. So a row only says where to look, and the lane says whether the job is there.
var (
	insertUniqueKey = store.SQL("unique_key.add", `INSERT OR REPLACE INTO unique_key (key, queue_id, name) VALUES (?, ?, ?)`)
	selectUniqueKey = store.SQL("unique_key.find", `SELECT key FROM unique_key WHERE queue_id = ?+0 AND name = ?`)
)

func (l *lane) addUniqueKey(tx *store.Tx, rowID int64, key string) {
	l.hasUniqueKeys = true
	tx.Exec(insertUniqueKey, rowID, l.queue.id, key)
}

// Job is a message that was found by its unique key. It is valid until the queue changes.
type Job struct {
	store.MessageRow
	// Holder is the consumer that holds the message, or nil if the message waits.
	Holder *Consumer
	// RetryAt is the steady time of the message's retry, if it waits for that in its own row. Otherwise it is 0.
	RetryAt int64
}

// FindJob returns the message with a unique key, or nil. A message that will never be delivered again is not found,
// even if it is still in the queue: a dead letter, or a message that has expired or is past the delivery limit. The
// messages in the [Schedule] are not found either.
func (q *Queue) FindJob(tx *store.Tx, key string) *Job {
	var rowID int64
	if !tx.Get(selectUniqueKey, []any{&rowID}, q.id, key) {
		return nil
	}
	l, position := q.laneOf(rowID), format.Position(rowID)
	if l == nil {
		return nil
	}
	s := l.statusAt(position)
	if position < l.head && (s == nil || s.waiting > forRetry) {
		return nil
	}
	rows := l.read(tx, position, position, 1)
	if len(rows) == 0 || rows[0].Message == nil || l.isStale(&rows[0]) || codec.UniqueKey(rows[0].Message) != key {
		return nil
	}
	job := &Job{MessageRow: rows[0]}
	if s != nil {
		job.Deliveries, job.Holder = s.deliveries, s.consumer
	}
	isDead := !tx.Frozen && (q.deadline(&job.MessageRow) < tx.Now() || q.overLimit(job.Deliveries))
	if isDead && job.Holder == nil {
		return nil
	}
	if s != nil && s.waiting == forRetry {
		job.RetryAt = l.findRetry(position).due
	}
	return job
}

// CancelJob removes a job that FindJob has returned. If a consumer holds the job, its sink is told.
func (q *Queue) CancelJob(tx *store.Tx, job *Job) {
	l, position := q.laneOf(job.RowID), format.Position(job.RowID)
	switch {
	case job.Holder != nil:
		q.Ack(tx, PendingID(job.RowID))
		job.Holder.Sink.Withdraw(tx, PendingID(job.RowID))
	case job.RetryAt != 0:
		l.removeTracked(tx, l.takeRetryAt(position))
	default:
		q.Remove(tx, &job.MessageRow)
	}
}
