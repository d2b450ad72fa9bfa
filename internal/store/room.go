package store

import (
	"math"

	"github.com/dustin/go-humanize"

	"github.com/coney/coney/internal/fault"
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

// check says why rows of this many more bytes do not fit, if writing them changes so many bytes of pages besides.
func (s *space) check(purpose Purpose, bytes, rewritten int64) error {
	data := max(s.FileBytes, s.written, s.FileBytes-s.UnusedBytes+s.pending+bytes)
	wal := max(3*s.walPart-int64(purpose)*s.walPart/4, s.WALBytes) + max(0, s.inBatch+bytes+rewritten-s.walPart)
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
	return int(min(room/(pagesPerRow*pageSize), plenty))
}

// Room admits neighbouring rows of this size that a client adds, or returns an error that wraps [message.ErrNoSpace].
func (tx *Tx) Room(rows, bytesEach int) error { return tx.admit(forPublishing, rows, bytesEach, 0) }

// RoomForCopies is Room for a message that a client publishes to so many queues and streams.
func (tx *Tx) RoomForCopies(copies, bytesEach int) error {
	return tx.RoomFor(forPublishing, copies, bytesEach)
}

// RoomFor is RoomForCopies for another purpose than publishing.
func (tx *Tx) RoomFor(purpose Purpose, copies, bytesEach int) error {
	// Each copy changes a page of its own, unless the file has fewer.
	return tx.admit(purpose, copies, bytesEach, min(int64(copies-1)*pageSize, tx.space.FileBytes-tx.space.UnusedBytes))
}

func (tx *Tx) admit(purpose Purpose, rows, bytesEach int, rewritten int64) error {
	s := &tx.space
	// Small rows may leave a third of their pages empty, and large ones most of one page.
	bytes := int64(rows) * int64(64+bytesEach+min(bytesEach/2, pageSize))
	err := s.check(purpose, bytes, rewritten)
	if !s.fresh && (err != nil || tx.Now()-s.measuredAt > measureInterval) {
		tx.Fail(tx.measure())
		err = s.check(purpose, bytes, rewritten)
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
	s.pending += bytes
	s.inBatch += bytes
	return nil
}

// Cramped reports whether there is hardly any room left even for the records of deliveries.
func (tx *Tx) Cramped() bool { return tx.space.cramped }

// Refused reports whether anything has been refused room in this batch.
func (tx *Tx) Refused() bool { return tx.space.Alarm != nil && tx.space.alarmAt == tx.Now() }

// BatchTookRoom reports whether this batch has been given room. What it was refused may then fit in the
// next, since the rows that it deleted count only from then on.
func (tx *Tx) BatchTookRoom() bool { return tx.space.inBatch > 0 }

// WhenRoom runs t when it is worth asking for room again. Another program may free the disk at any
// time, so while anything waits here the broker looks a few times a second.
func (tx *Tx) WhenRoom(t *Task) {
	if tx.BatchTookRoom() {
		tx.NextBatch(t)
		return
	}
	enqueue(&tx.space.waiters, t, whenRoom)
	tx.NoLaterThan(&tx.space.retry, tx.Now()+retryInterval)
}

func (tx *Tx) retryRefused() {
	tx.Fail(tx.measure())
	for _, t := range tx.space.waiters.tasks {
		if t.queued&whenRoom != 0 {
			t.queued &^= whenRoom
			tx.NextBatch(t)
		}
	}
	tx.space.waiters = taskList{}
}
