package store

import (
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// On a full disk even a DELETE fails, since it goes through the WAL. So new messages are refused
// while there is still room for the WAL's whole budget, and acknowledgements can go on freeing space.
const (
	// SmallestMaxBytes is the lowest limit that leaves room to work in.
	SmallestMaxBytes = 8 << 20
	// The WAL's budget is in three parts: up to a checkpoint, the batch after that, and a margin.
	largestWALPart  = 4 << 20
	smallestWALPart = 256 << 10

	measureInterval = 100
	retryInterval   = 250
)

// Ballast is disk space that is set aside, and given back when another program has filled the disk.
type Ballast interface {
	Reserve(bytes int64) error
	Unreserve() error
}

// Space is how much room the file takes and has.
type Space struct {
	// FileBytes includes UnusedBytes, which new rows will fill first.
	FileBytes, UnusedBytes, WALBytes int64
	// DiskFree is math.MaxInt64 where the system does not tell.
	DiskFree int64
	// MaxBytes limits FileBytes and WALBytes together. Zero is no limit.
	MaxBytes int64
	// Alarm is why publishing was last refused, and nil once it has been admitted again.
	Alarm error
}

type space struct {
	Space
	written    int64 // of FileBytes, what a checkpoint has put on the disk
	walPart    int64
	batchBytes int // what a batch deletes goes through the WAL too, so it must fit there
	ballast    Ballast
	system     systemLimits
	reserved   bool
	measuredAt int64
	fresh      bool  // it was measured in this batch
	pending    int64 // admitted since it was measured
	inBatch    int64
	alarmAt    int64
	waiters    taskList
	retry      Task
}

func sizeOf(path string) int64 {
	if info, err := os.Stat(path); err == nil {
		return info.Size()
	}
	return 0
}

func (tx *Tx) loadSpace(config *Config) {
	s := &tx.space
	s.MaxBytes, s.ballast, s.retry.Do = config.MaxBytes, config.Ballast, (*Tx).retryRefused
	s.system.ownMaxBytes = config.MaxBytes
	s.applySystemLimits(tx.file)
	_, total := diskSpace(filepath.Dir(tx.file.path))
	s.walPart = min(max(total/48, smallestWALPart), largestWALPart)
	if s.MaxBytes > 0 {
		s.walPart = min(s.walPart, s.MaxBytes/12)
	}
	s.batchBytes = int(s.walPart / 2)
	if !tx.file.open {
		tx.Fail(tx.file.script(fmt.Sprint("PRAGMA journal_size_limit = ", 2*s.walPart)))
	}
	if tx.Fail(tx.measure()); s.UnusedBytes > quietSlack {
		tx.reclaimLater()
	}
}

func (tx *Tx) measure() error {
	s, f := &tx.space, tx.file
	var pages, unused int64
	if err := f.get(countPages, &pages, &unused); err != nil {
		return err
	}
	s.FileBytes, s.UnusedBytes, s.written, s.WALBytes = pages*pageSize, unused*pageSize, sizeOf(f.path), sizeOf(f.path+"-wal")
	s.DiskFree, _ = diskSpace(filepath.Dir(f.path))
	s.applySystemLimits(f)
	s.measuredAt, s.fresh, s.pending = tx.Now(), true, s.inBatch
	if s.reserved && s.DiskFree < s.walPart/2 {
		s.dropBallast()
	} else if !s.reserved && s.ballast != nil && s.DiskFree > 8*s.walPart {
		s.reserved = true
		_ = s.ballast.Reserve(2 * s.walPart) // not every system can
	}
	return nil
}

var countPages = &Statement{name: "pages", sql: `SELECT page_count, freelist_count FROM pragma_page_count, pragma_freelist_count`}

func (s *space) dropBallast() {
	if s.ballast != nil {
		s.reserved = false
		_ = s.ballast.Unreserve() // nothing else could be done about it
	}
}

// Space returns the file's size and room, measured now.
func (tx *Tx) Space() Space {
	tx.Fail(tx.measure())
	return tx.space.Space
}

// check says why rows of this many more bytes do not fit.
func (s *space) check(bytes int64) error {
	data := max(s.FileBytes, s.written, s.FileBytes-s.UnusedBytes+s.pending+bytes)
	wal := max(3*s.walPart, s.WALBytes) + max(0, s.inBatch+bytes-s.walPart)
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

// Room admits rows of this size to the batch, or returns an error that wraps [message.ErrNoSpace].
// Call it for what a client adds, never for what removes or moves messages.
func (tx *Tx) Room(rows, bytesEach int) error {
	s := &tx.space
	// Small rows may leave a third of their pages empty, and large ones most of one page.
	bytes := int64(rows) * int64(64+bytesEach+min(bytesEach/2, pageSize))
	err := s.check(bytes)
	if !s.fresh && (err != nil || tx.Now()-s.measuredAt > measureInterval) {
		tx.Fail(tx.measure())
		err = s.check(bytes)
	}
	if err != nil {
		if s.Alarm == nil {
			tx.Log.Warn("refusing new messages", "cause", err)
			tx.reclaimLater()
		}
		s.Alarm, s.alarmAt = err, tx.Now()
		return err
	}
	if s.Alarm != nil && tx.Now()-s.alarmAt > retryInterval {
		tx.Log.Info("there is room for new messages again")
		s.Alarm = nil
	}
	s.pending += bytes
	s.inBatch += bytes
	return nil
}

// Refused reports whether Room has refused anything in this batch.
func (tx *Tx) Refused() bool { return tx.space.Alarm != nil && tx.space.alarmAt == tx.Now() }

// WhenRoom runs t when it is worth asking Room again. Another program may free the disk at any
// time, so while anything waits here the broker looks a few times a second.
func (tx *Tx) WhenRoom(t *Task) {
	enqueue(&tx.space.waiters, t, whenRoom)
	tx.NoLaterThan(&tx.space.retry, tx.Now()+retryInterval)
}

func (tx *Tx) retryRefused() {
	for left := tx.space.waiters.len(); left > 0; left-- {
		tx.space.waiters.runFirst(tx, whenRoom)
	}
}
