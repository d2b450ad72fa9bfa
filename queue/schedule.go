package queue

import (
	"database/sql"

	"github.com/coney/coney/internal/store"
)

// Schedule holds delayed and retried messages in the file until they are due. Memory holds only
// the time of the next.
type Schedule struct {
	release func(tx *store.Tx, d *Delayed)
	timer   store.Task

	heldBelow int64 // messages with lower ids are never due
}

// Delayed is a message in a Schedule. Its record's Row is its id.
type Delayed struct {
	store.Record
	Target int64 // the id of a queue, a stream or an exchange
	Due    int64 // steady time
}

type delayedRow struct {
	Key, Due int64
	TargetID int64 `db:"target_id"`
}

var (
	delayedHeap   = store.ChildHeap("delayed", "target_id", "target_id, key", "key", "length(body)")
	insertDelayed = store.NewInsert("delayed.add", `INSERT INTO delayed
		(key, target_id, due, time, checksum, deliveries, flags, exchange, routing_key, properties, headers, body)`)
	deleteDelayed = store.SQL("delayed.delete", `DELETE FROM delayed WHERE key = ?`)
	selectNextDue = store.SQL("delayed.next", `SELECT due FROM delayed WHERE +key >= ?+0 ORDER BY due LIMIT 1`)
	selectDue     = store.SQL("delayed.due", `SELECT key, due, target_id FROM delayed WHERE due <= ?+0 AND +key >= ?+0 ORDER BY due, key LIMIT 256`)
	selectDelayed = store.SQL("delayed.list",
		`SELECT key, due, target_id FROM delayed WHERE target_id = ?+0 AND key >= ?+0 ORDER BY key LIMIT ?+0`)
	readDelayed = store.Reading{
		Statement: store.SQL("delayed.read", `SELECT `+store.RecordColumns+`, deliveries, 0 FROM delayed WHERE key = ?`),
		Finish:    func(r *store.Record, deliveries, _ int64) { r.Deliveries = deliveries },
	}
)

// LoadSchedule returns the file's schedule. release gets each message when it is due, in order,
// also if its target was deleted a moment ago.
func LoadSchedule(tx *store.Tx, release func(*store.Tx, *Delayed)) *Schedule {
	s := &Schedule{release: release}
	s.timer.Do = s.releaseDue
	s.arm(tx)
	return s
}

// Add keeps r's message and count of deliveries for a target until a steady time.
func (s *Schedule) Add(tx *store.Tx, target int64, r *store.Record, due int64) {
	row := tx.NewRecord(tx.NewID(), r.Message, "")
	c := tx.Encode(&row)
	tx.Insert(insertDelayed, row.Row, target, due, row.Time, c.Checksum, r.Deliveries, int64(row.Flags),
		store.Null(c.Exchange), store.Null(c.Key), store.Null(c.Properties), store.Null(c.Headers), c.Body)
	tx.NoLaterThan(&s.timer, due)
}

func (s *Schedule) arm(tx *store.Tx) {
	var due sql.NullInt64
	if tx.Get(selectNextDue, []any{&due}, s.heldBelow); due.Valid {
		tx.At(&s.timer, due.Int64)
	}
}

func (s *Schedule) releaseDue(tx *store.Tx) {
	for _, row := range store.Select[delayedRow](tx, selectDue, tx.Now(), s.heldBelow) {
		d := row.read(tx)
		s.Cancel(tx, row.Key)
		if d.Message != nil {
			s.release(tx, &d)
			tx.RunWoken()
		}
		if tx.Full() {
			break
		}
	}
	s.arm(tx)
}

func (row delayedRow) read(tx *store.Tx) Delayed {
	d := Delayed{Record: store.Record{Row: row.Key}, Target: row.TargetID, Due: row.Due}
	if records := tx.ReadRecords(nil, readDelayed, "", row.Key); len(records) > 0 {
		d.Record = records[0]
	}
	return d
}

// List returns a target's messages from an id on, up to limit or a page's worth of bytes. next is
// the id to go on from, or -1 if there were none.
func (s *Schedule) List(tx *store.Tx, target, from int64, limit int) (found []Delayed, next int64) {
	next, bytes := int64(-1), 0
	for _, row := range store.Select[delayedRow](tx, selectDelayed, target, from, limit) {
		next = row.Key + 1
		if d := row.read(tx); d.Message != nil {
			found, bytes = append(found, d), bytes+d.Size
		}
		if bytes >= store.PageBytes {
			break
		}
	}
	return found, next
}

// Cancel drops one message by its id.
func (s *Schedule) Cancel(tx *store.Tx, id int64) { tx.Exec(deleteDelayed, id) }

// Drop drops all the messages of a target that is being deleted.
func (s *Schedule) Drop(tx *store.Tx, target int64) { tx.Discard(delayedHeap, target, target) }
