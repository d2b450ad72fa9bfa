package queue

import (
	"database/sql"
	"math"
	"time"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Schedule keeps delayed messages and retries in the file until they are due. Memory holds only the next due time, and
// the number of messages for each target.
type Schedule struct {
	release func(tx *store.Tx, d *Delayed) bool
	counts  store.Counts

	heldBelow int64 // messages with lower ids are not released; see FreezeBelow

	steady, wall timeline
}

// wallDue is added to a wall time to make a due time. So the messages that wait for the wall clock come after all those
// that wait for the steady clock, in the same index.
const wallDue = 1 << 62

// DueAtWall returns the due time of a message that waits until a wall time, however the clock is set meanwhile.
func DueAtWall(_ *store.Tx, wall int64) int64 { return wallDue + wall }

// timeline releases the messages that wait for one of the two clocks.
type timeline struct {
	*Schedule
	isWall bool
	timer  store.Task

	// A target is blocked when there was no room to release its first due message. The messages of blocked targets are
	// skipped, so that they delay no other target. skippedTo is the last message that was looked at while any target
	// was blocked.
	skippedTo delayedRow
	blocked   map[int64]delayedRow // the first due message of each blocked target
	unblock   store.Task
}

// Delayed is a message in a Schedule. Its RowID is its id.
type Delayed struct {
	store.MessageRow
	Target int64 // the id of a queue, a stream or an exchange
	Joined int64 // see Past.Joined
	due    int64
}

// Due returns when the message is due, by the wall clock.
func (d *Delayed) Due(tx *store.Tx) time.Time {
	if d.due >= wallDue {
		return time.UnixMilli(d.due - wallDue)
	}
	return time.UnixMilli(d.due - tx.Skew())
}

type delayedRow struct {
	Key, Due int64
	TargetID int64 `db:"target_id"`
}

// beforeAll returns a row that comes before all the timeline's messages.
func (s *timeline) beforeAll() delayedRow {
	if s.isWall {
		return delayedRow{Due: wallDue - 1}
	}
	return delayedRow{Due: math.MinInt64}
}

// now returns the latest due time that has come.
func (s *timeline) now(tx *store.Tx) int64 {
	if s.isWall {
		return DueAtWall(tx, tx.Wall())
	}
	return tx.Now()
}

var (
	insertDelayed = store.NewInsert("delayed.add", `INSERT INTO delayed
		(key, target_id, due, time, checksum, deliveries, flags, exchange, routing_key, properties, headers, body)`)
	insertDelayedFull = store.NewInsert("delayed.add-full", `INSERT INTO delayed
		(key, target_id, due, time, checksum, deliveries, flags, exchange, routing_key, properties, headers, body, joined, unique_key)`)
	selectUniqueDelayed = store.SQL("delayed.find",
		`SELECT key, due, target_id FROM delayed INDEXED BY delayed_by_unique_key WHERE target_id = ?+0 AND unique_key = ? LIMIT 1`)
	deleteDelayed = store.SQL("delayed.delete", `DELETE FROM delayed WHERE key = ?`)
	selectNextDue = store.SQL("delayed.next", `SELECT due FROM delayed WHERE due > ?+0 AND +key >= ?+0 ORDER BY due LIMIT 1`)
	// This query has two parts, so that each part can seek in the index.
	selectDue = store.SQL("delayed.due", `SELECT key, due, target_id FROM delayed WHERE due = ?1+0 AND key > ?2+0 AND +key >= ?3+0
		UNION ALL SELECT key, due, target_id FROM delayed WHERE due > ?1+0 AND due <= ?4+0 AND +key >= ?3+0 ORDER BY due, key LIMIT ?5+0`)
	selectDelayed = store.SQL("delayed.list",
		`SELECT key, due, target_id FROM delayed WHERE target_id = ?+0 AND key >= ?+0 ORDER BY key LIMIT ?+0`)
	selectRetries = store.SQL("delayed.retries",
		`SELECT key, length(body) AS size FROM delayed INDEXED BY delayed_retries WHERE target_id = ?+0 AND deliveries > 0 LIMIT ?+0`)
	readDelayed = store.MessageQuery{
		Statement: store.SQL("delayed.read", `SELECT `+format.MessageColumns+`, deliveries, joined FROM delayed WHERE key = ?`),
		Finish: func(r *store.MessageRow, deliveries, joined int64) {
			r.Deliveries, r.Skew = deliveries, joined-r.Time
		},
	}
)

// LoadSchedule returns the file's schedule. The schedule calls release for each message when it is due, in order, even
// if the message's target has just been deleted. release reports whether there was room to store the message.
func LoadSchedule(tx *store.Tx, release func(*store.Tx, *Delayed) bool) *Schedule {
	s := &Schedule{release: release, wall: timeline{isWall: true}}
	s.counts.Load(tx, delayedCounts)
	for _, t := range [...]*timeline{&s.steady, &s.wall} {
		t.Schedule, t.skippedTo, t.blocked = s, t.beforeAll(), map[int64]delayedRow{}
		t.timer.Do, t.unblock.Do = t.releaseDue, t.retryBlocked
		t.setTimer(tx)
	}
	return s
}

// Count returns how many messages wait for a target.
func (s *Schedule) Count(target int64) int64 { return s.counts.Of(target) }

// Add keeps a message for a target until it is due. due is a steady time, or comes from DueAtWall.
func (s *Schedule) Add(tx *store.Tx, target int64, m *message.Message, past Past, due int64) {
	row := tx.NewMessageRow(tx.NewID(), m, "")
	c := tx.Encode(&row)
	values := []any{
		row.RowID, target, due, row.Time, c.Checksum, past.Deliveries, int64(row.Flags),
		store.Null(c.Exchange), store.Null(c.Key), store.Null(c.Properties), store.Null(c.Headers), c.Body,
	}
	if key := codec.UniqueKey(m); key == "" && past.Joined == 0 {
		tx.Insert(insertDelayed, values...)
	} else if past.Joined == 0 {
		tx.Insert(insertDelayedFull, append(values, nil, key)...)
	} else {
		tx.Insert(insertDelayedFull, append(values, past.Joined, store.Null(key))...)
	}
	s.counts.Add(tx, target, 1)
	s.wakeAt(tx, due)
}

func (s *Schedule) wakeAt(tx *store.Tx, due int64) {
	if due >= wallDue {
		tx.NoLaterThanWall(&s.wall.timer, due-wallDue)
	} else {
		tx.NoLaterThan(&s.steady.timer, due)
	}
}

// Find returns a target's message that has this unique key, or nil.
func (s *Schedule) Find(tx *store.Tx, target int64, key string) *Delayed {
	if s.Count(target) == 0 {
		return nil
	}
	for _, row := range store.Select[delayedRow](tx, selectUniqueDelayed, target, key) {
		if d := row.read(tx); d.Message != nil {
			return &d
		}
	}
	return nil
}

// FreezeBelow keeps the messages with ids below the given id waiting, even when they are due. It is for a frozen file. Zero
// releases them all.
func (s *Schedule) FreezeBelow(tx *store.Tx, below int64) {
	s.heldBelow = below
	s.steady.setTimer(tx)
	s.wall.setTimer(tx)
}

// HasTimedWork reports whether any message will become due.
func (s *Schedule) HasTimedWork(tx *store.Tx) bool {
	var due sql.NullInt64
	tx.Get(selectNextDue, []any{&due}, s.steady.beforeAll().Due, s.heldBelow)
	return due.Valid
}

// setTimer sets the timer for the first message after those that have been skipped.
func (s *timeline) setTimer(tx *store.Tx) {
	var due sql.NullInt64
	tx.Get(selectNextDue, []any{&due}, s.skippedTo.Due, s.heldBelow)
	if due.Valid {
		s.wakeAt(tx, due.Int64)
	}
}

func (s *timeline) releaseDue(tx *store.Tx) {
	rows := store.Select[delayedRow](tx, selectDue, s.skippedTo.Due, s.skippedTo.Key, s.heldBelow, s.now(tx), schedulePage(tx))
	for _, row := range rows {
		if _, blocked := s.blocked[row.TargetID]; !blocked && !s.releaseOne(tx, new(row.read(tx))) {
			s.blocked[row.TargetID] = row
			tx.WhenRoomToMove(&s.unblock)
		}
		if len(s.blocked) > 0 {
			s.skippedTo = row
		}
		if tx.BatchFull() {
			break
		}
	}
	if len(rows) > 0 && len(s.blocked) > 0 {
		tx.NextBatch(&s.timer) // more messages may have the same due time as the last row
	} else {
		s.setTimer(tx)
	}
}

// schedulePage returns how many messages to look up at once, which is no more than the batch can handle.
func schedulePage(tx *store.Tx) int { return min(max(tx.BatchRows()/8, 1), 512) }

// releaseOne passes a message to its target and deletes it from the schedule. It returns false if there was no room. A
// damaged message is only deleted.
func (s *Schedule) releaseOne(tx *store.Tx, d *Delayed) bool {
	if d.Message != nil && !s.release(tx, d) {
		return false
	}
	s.Cancel(tx, d.Target, d.RowID)
	tx.FinishCommand()
	return true
}

// retryBlocked tries the first message of each blocked target. As soon as one is released or gone, it unblocks all
// targets and starts again from the earliest due message.
func (s *timeline) retryBlocked(tx *store.Tx) {
	for _, first := range s.blocked {
		d := first.read(tx)
		wasCancelled := d.Message == nil
		if wasCancelled || s.releaseOne(tx, &d) {
			clear(s.blocked)
			s.skippedTo = s.beforeAll()
			s.releaseDue(tx)
			return
		}
		if tx.BatchFull() {
			break // map order is random, so the other targets get their turn on a later try
		}
	}
	tx.WhenRoomToMove(&s.unblock)
}

func (row delayedRow) read(tx *store.Tx) Delayed {
	d := Delayed{MessageRow: store.MessageRow{RowID: row.Key}, Target: row.TargetID, due: row.Due}
	if rows := tx.ReadMessages(nil, readDelayed, "", row.Key); len(rows) > 0 {
		d.MessageRow = rows[0]
		d.Joined = d.Time + d.Skew
	}
	return d
}

// List returns a target's messages with ids of from or higher. It stops after limit messages or one page of bytes. next
// is the id to continue from, or -1 if there were no messages.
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

// Vacate deletes the row of a message that is being released, to make room for its copies. See [store.Tx.RoomToMove].
func (s *Schedule) Vacate(tx *store.Tx, d *Delayed) { tx.Exec(deleteDelayed, d.RowID) }

// Cancel drops one of a target's messages by its id.
func (s *Schedule) Cancel(tx *store.Tx, target, id int64) {
	tx.Exec(deleteDelayed, id)
	s.counts.Add(tx, target, -1)
}

// PurgeRetries drops a queue's retries from the schedule, and returns how many it dropped. If the batch fills up first,
// done is false, and the caller must call it again in the next batch.
func (s *Schedule) PurgeRetries(tx *store.Tx, target int64) (purged int64, done bool) {
	for s.Count(target) > 0 {
		rows := store.Select[struct{ Key, Size int64 }](tx, selectRetries, target, schedulePage(tx))
		if len(rows) == 0 {
			break
		}
		for _, row := range rows {
			s.Cancel(tx, target, row.Key)
			tx.Charge(0, int(row.Size))
			purged++
			if tx.BatchOverfull() {
				return purged, false
			}
		}
	}
	return purged, true
}

// Drop drops all the messages of a target that is being deleted.
func (s *Schedule) Drop(tx *store.Tx, target int64) {
	if count := s.Count(target); count > 0 {
		s.counts.Add(tx, target, -count)
		tx.Discard(store.Delayed, target, target)
	}
}

// delayedCounts has the number of each target's delayed messages.
var delayedCounts = store.CountsTable{
	Load:   store.SQL("delayed_count.load", `SELECT target_id, count FROM delayed_count`),
	Save:   store.SQL("delayed_count.save", `INSERT OR REPLACE INTO delayed_count (target_id, count) VALUES (?, ?)`),
	Delete: store.SQL("delayed_count.delete", `DELETE FROM delayed_count WHERE target_id = ?`),
}
