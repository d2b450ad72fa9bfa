package store

import (
	"math"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/message"
)

// Purpose says what new rows are for. As the disk fills, publishers are refused first. Each later purpose may use
// another quarter of the WAL's margin (see largestWALPart). So the work that lets consumers empty a full file is
// refused last.
type Purpose int64

// The purposes, in the order in which they run out of room.
const (
	forPublishing Purpose = iota
	// ForGrowth is for a stored message that moves and then takes more room: a dead letter, a retry, a fan-out.
	ForGrowth
	// ForMoving is for a stored message that moves and stays the same size, and for a new queue, binding or the like.
	ForMoving
	forDelivering
)

// sizesAfter returns the room that the database and the WAL need once the rows are written.
func (s *space) sizesAfter(purpose Purpose, d demand) (data, wal int64) {
	// data is the size of the database after the write. New rows fill its unused pages first, and it does not shrink.
	data = max(s.FileBytes, s.written, s.FileBytes-s.UnusedBytes+s.taken+d.rows-d.freed)
	// wal is the space to keep for the WAL: three parts, less a quarter part for each step of the purpose, and whatever
	// the batch writes beyond one part.
	wal = max(3*s.walPart-int64(purpose)*s.walPart/4, s.WALBytes) + max(0, s.inBatch+d.rows+d.rewritten-s.walPart)
	return data, wal
}

// diskNeeded returns how much of the disk must be free for the database and the WAL to grow to these sizes.
func (s *space) diskNeeded(data, wal int64) int64 {
	return data - s.written + wal - s.WALBytes + s.walPart
}

// DiskReserve returns the free space on the disk below which publishing is refused.
func (tx *Tx) DiskReserve() int64 {
	return tx.space.diskNeeded(tx.space.sizesAfter(forPublishing, demand{}))
}

// check returns why the rows do not fit, or nil if they do.
func (s *space) check(purpose Purpose, d demand) error {
	data, wal := s.sizesAfter(purpose, d)
	if err := s.system.check(data + wal); err != nil {
		return err
	}
	if s.MaxBytes > 0 && data+wal > s.MaxBytes {
		return fault.New(message.ErrNoSpace, "the file is at its size limit of %s; consume, purge or trim to make room", humanize.IBytes(uint64(s.MaxBytes)))
	}
	if s.DiskFree != math.MaxInt64 && s.diskNeeded(data, wal) > s.DiskFree {
		return fault.New(message.ErrNoSpace, "the disk is nearly full, with %s free; consume, purge or trim to make room", humanize.IBytes(uint64(s.DiskFree)))
	}
	return nil
}

// countRowsThatFit returns how many rows a transaction can change before the WAL runs out of room, even if no two of
// them share a page.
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

// Room reserves disk space for adjacent rows of this size that a client adds, or returns an error that wraps
// [message.ErrNoSpace].
func (tx *Tx) Room(rows, bytesEach int) error {
	return tx.takeRoom(forPublishing, neighbouringRows(rows, bytesEach))
}

// CheckFitsEmptyFile returns an error that wraps [message.ErrTooLarge] if Room would refuse these rows even in an empty
// file, because of its size limit. Waiting for room is then pointless.
func (tx *Tx) CheckFitsEmptyFile(rows, bytesEach int) error {
	const emptyFileBytes = 1 << 20 // more than the tables take when they hold only definitions
	limit := tx.space.MaxBytes
	if limit == 0 {
		return nil
	}
	empty := space{Space: Space{FileBytes: emptyFileBytes}, walPart: tx.space.walPart}
	if data, wal := empty.sizesAfter(forPublishing, neighbouringRows(rows, bytesEach)); data+wal > limit {
		return fault.New(message.ErrTooLarge, "%s of messages can never fit the file's size limit of %s",
			humanize.IBytes(uint64(rows*bytesEach)), humanize.IBytes(uint64(limit)))
	}
	return nil
}

// RoomForCopies is Room for a message that a client publishes to several queues and streams.
func (tx *Tx) RoomForCopies(copies, bytesEach int) error {
	return tx.RoomFor(forPublishing, copies, bytesEach)
}

// RoomFor is RoomForCopies for any purpose.
func (tx *Tx) RoomFor(purpose Purpose, copies, bytesEach int) error {
	return tx.takeRoom(purpose, tx.space.scatteredRows(copies, bytesEach))
}

// RoomToMove is RoomFor for a stored message that moves out of its row. There might never be room for two copies of a
// large message. So for a large message RoomToMove counts the old row as free, and calls vacate to delete that row if
// the copies then fit. The caller must then store the copies.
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
	for _, table := range tx.changedTables {
		tx.flush(table)
	}
	return nil
}

// demand is what some new rows need, in bytes.
type demand struct {
	rows int64
	// freed is the size of what is deleted first. rewritten is the size of the existing pages that change.
	freed, rewritten int64
}

func neighbouringRows(rows, bytesEach int) demand {
	// Small rows may leave a third of their pages empty, and large ones most of one page.
	return demand{rows: int64(rows) * int64(64+bytesEach+min(bytesEach/2, format.PageSize))}
}

// scatteredRows is the demand of rows that each change a different page, as far as the file has that many pages.
func (s *space) scatteredRows(rows, bytesEach int) demand {
	d := neighbouringRows(rows, bytesEach)
	d.rewritten = min(int64(rows-1)*format.PageSize, s.FileBytes-s.UnusedBytes)
	return d
}

func (tx *Tx) takeRoom(purpose Purpose, d demand) error {
	s := &tx.space
	err := tx.checkRoom(purpose, d)
	if !s.fresh && (err != nil || tx.Now()-s.measuredAt > measureInterval) {
		tx.Fail(tx.measure())
		err = s.check(purpose, d)
	}
	if tx.mayEvict() {
		tx.evictFor(d)
		err = tx.checkRoom(purpose, d)
	}
	tx.sync.dependent = true // a publish that proves to be a duplicate writes nothing, yet is confirmed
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
	s.taken += d.rows - d.freed
	s.inBatch += d.rows
	return nil
}

// AlmostOutOfRoom reports whether there is hardly any room left, even for rows of the table delivery.
func (tx *Tx) AlmostOutOfRoom() bool { return tx.space.almostFull }

// RefusedRoom reports whether anything has been refused room in this batch.
func (tx *Tx) RefusedRoom() bool { return tx.space.Alarm != nil && tx.space.alarmAt == tx.Now() }

// BatchTookRoom reports whether this batch has added rows. If so, a move that was refused in this batch may fit in the
// next, since the rows that this batch deleted count as free only after its commit.
func (tx *Tx) BatchTookRoom() bool { return tx.space.inBatch > 0 && tx.wrote }

// WhenRoomToMove is WhenRoom for a task that RoomToMove has refused.
func (tx *Tx) WhenRoomToMove(t *Task) {
	if tx.BatchTookRoom() {
		tx.NextBatch(t)
	} else {
		tx.WhenRoom(t)
	}
}

// WhenRoom runs t when it is worth asking for room again. Another program may free disk space at any time, so the
// broker measures a few times a second while any task waits here.
func (tx *Tx) WhenRoom(t *Task) {
	enqueue(&tx.space.waiters, t, whenRoom)
	tx.NoLaterThan(&tx.space.retry, tx.Now()+retryInterval)
}

// retryRefused wakes all the tasks that wait for room, if there may be more room now. Otherwise it wakes only the first
// few, since thousands may be waiting.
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
