package store

import (
	"math"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/message"
)

// Purpose says what new rows are for. Publishers are refused first, and each later purpose may go a quarter
// further into the WAL's margin. So the work that lets consumers empty a full file stops last.
type Purpose int64

// The purposes, in the order in which they run out of room.
const (
	forPublishing Purpose = iota
	// ForGrowth is for a stored message that moves and then takes more room: a dead letter, a retry, a fan-out.
	ForGrowth
	// ForMoving is for a stored message that only changes its place, and for a new queue, binding or the like.
	ForMoving
	forDelivering
)

// check says why more rows do not fit.
func (s *space) check(purpose Purpose, d demand) error {
	data := max(s.FileBytes, s.written, s.FileBytes-s.UnusedBytes+s.pending+d.rows-d.freed)
	wal := max(3*s.walPart-int64(purpose)*s.walPart/4, s.WALBytes) + max(0, s.inBatch+d.rows+d.rewritten-s.walPart)
	if err := s.system.check(data + wal); err != nil {
		return err
	}
	if s.MaxBytes > 0 && data+wal > s.MaxBytes {
		return fault.New(message.ErrNoSpace, "the file is at its size limit of %s; consume, purge or trim to make room", humanize.IBytes(uint64(s.MaxBytes)))
	}
	if s.DiskFree != math.MaxInt64 && data-s.written+wal-s.WALBytes+s.walPart > s.DiskFree {
		return fault.New(message.ErrNoSpace, "the disk is nearly full, with %s free; consume, purge or trim to make room", humanize.IBytes(uint64(s.DiskFree)))
	}
	return nil
}

// countRowsThatFit returns how many rows a transaction can change, wherever they lie, before the WAL
// runs out of room.
func (s *space) countRowsThatFit() int {
	const plenty = math.MaxInt32
	room := min(s.DiskFree, math.MaxInt64/2) + s.WALBytes - max(s.FileBytes-s.written, 0)
	if s.MaxBytes > 0 {
		room = min(room, s.MaxBytes-s.FileBytes)
	}
	room -= s.walPart // the WAL may hold that much already
	if room > s.FileBytes+2*s.walPart {
		return plenty // every page fits
	}
	return int(min(room/(pagesPerRow*format.PageSize), plenty))
}

// Room admits neighbouring rows of this size that a client adds, or returns an error that wraps [message.ErrNoSpace].
func (tx *Tx) Room(rows, bytesEach int) error {
	return tx.takeRoom(forPublishing, neighbouringRows(rows, bytesEach))
}

// RoomForCopies is Room for a message that a client publishes to so many queues and streams.
func (tx *Tx) RoomForCopies(copies, bytesEach int) error {
	return tx.RoomFor(forPublishing, copies, bytesEach)
}

// RoomFor is RoomForCopies for another purpose than publishing.
func (tx *Tx) RoomFor(purpose Purpose, copies, bytesEach int) error {
	return tx.takeRoom(purpose, tx.space.scatteredRows(copies, bytesEach))
}

// RoomToMove is RoomFor for a stored message that leaves its row. A large one might never find room beside itself,
// so if there is room in its place, vacate is called to delete that row first. The caller must then store the copies.
func (tx *Tx) RoomToMove(purpose Purpose, copies, bytesEach int, vacate func()) error {
	const largeRow = 8 * format.PageSize
	d := tx.space.scatteredRows(copies, bytesEach)
	if bytesEach < largeRow {
		return tx.takeRoom(purpose, d)
	}
	d.freed = int64(bytesEach)
	if err := tx.takeRoom(purpose, d); err != nil {
		return err
	}
	vacate()
	for _, table := range tx.touched {
		tx.flush(table)
	}
	return nil
}

// demand is what some new rows need, in bytes.
type demand struct {
	rows int64
	// freed is what is deleted first, and rewritten the other pages that change.
	freed, rewritten int64
}

func neighbouringRows(rows, bytesEach int) demand {
	// Small rows may leave a third of their pages empty, and large ones most of one page.
	return demand{rows: int64(rows) * int64(64+bytesEach+min(bytesEach/2, format.PageSize))}
}

// scatteredRows each change a page of their own, unless the file has fewer.
func (s *space) scatteredRows(rows, bytesEach int) demand {
	d := neighbouringRows(rows, bytesEach)
	d.rewritten = min(int64(rows-1)*format.PageSize, s.FileBytes-s.UnusedBytes)
	return d
}

func (tx *Tx) takeRoom(purpose Purpose, d demand) error {
	s := &tx.space
	err := s.check(purpose, d)
	if !s.fresh && (err != nil || tx.Now()-s.measuredAt > measureInterval) {
		tx.Fail(tx.measure())
		err = s.check(purpose, d)
	}
	if err != nil {
		if s.Alarm == nil {
			tx.Log.Warn("refusing new messages", "cause", err)
			tx.reclaimLater()
		}
		s.Alarm, s.alarmAt = err, tx.Now()
		return err
	}
	if s.Alarm != nil && purpose == forPublishing && tx.Now()-s.alarmAt > retryInterval {
		tx.Log.Info("there is room for new messages again")
		s.Alarm = nil
	}
	s.pending += d.rows - d.freed
	s.inBatch += d.rows
	return nil
}

// AlmostOutOfRoom reports whether there is hardly any room left even for the records of deliveries.
func (tx *Tx) AlmostOutOfRoom() bool { return tx.space.cramped }

// RefusedRoom reports whether anything has been refused room in this batch.
func (tx *Tx) RefusedRoom() bool { return tx.space.Alarm != nil && tx.space.alarmAt == tx.Now() }

// BatchTookRoom reports whether this batch has added rows. A move that it was refused may then fit in the
// next, since the rows that it deleted count only from then on.
func (tx *Tx) BatchTookRoom() bool { return tx.space.inBatch > 0 && tx.wrote }

// WhenRoomToMove is WhenRoom for a task that RoomToMove has refused.
func (tx *Tx) WhenRoomToMove(t *Task) {
	if tx.BatchTookRoom() {
		tx.NextBatch(t)
	} else {
		tx.WhenRoom(t)
	}
}

// WhenRoom runs t when it is worth asking for room again. Another program may free the disk at any
// time, so while anything waits here the broker looks a few times a second.
func (tx *Tx) WhenRoom(t *Task) {
	enqueue(&tx.space.waiters, t, whenRoom)
	tx.NoLaterThan(&tx.space.retry, tx.Now()+retryInterval)
}

// retryRefused wakes all that wait if the room may have grown. Otherwise it wakes only a few, in turn, since
// thousands may be waiting.
func (tx *Tx) retryRefused() {
	const few = 16
	s := &tx.space
	tx.Fail(tx.measure())
	last, woken := s.atLastRetry, len(s.waiters.tasks)
	sameSizes := s.FileBytes == last.FileBytes && s.UnusedBytes == last.UnusedBytes && s.WALBytes == last.WALBytes && s.MaxBytes == last.MaxBytes
	if sameSizes && s.DiskFree <= last.DiskFree {
		woken = min(woken, few)
	}
	for _, t := range s.waiters.tasks[:woken] {
		if t.queued&whenRoom != 0 {
			t.queued &^= whenRoom
			tx.NextBatch(t)
		}
	}
	s.waiters.tasks, s.atLastRetry = slices.Delete(s.waiters.tasks, 0, woken), s.Space
	if len(s.waiters.tasks) > 0 {
		tx.At(&s.retry, tx.Now()+retryInterval)
	}
}
