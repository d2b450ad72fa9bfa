package store

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/coney/coney/internal/format"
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
	written int64 // of FileBytes, what a checkpoint has put on the disk
	walPart int64
	// What a batch deletes goes through the WAL too, so it must fit there.
	rowsThatFit int
	cramped     bool
	ballast     Ballast
	system      systemLimits
	reserved    bool
	measuredAt  int64
	fresh       bool  // it was measured in this batch
	pending     int64 // admitted since it was measured
	inBatch     int64
	alarmAt     int64
	waiters     taskList
	retry       Task
	atLastRetry Space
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
	if !tx.file.open {
		tx.Fail(tx.file.script(fmt.Sprint("PRAGMA journal_size_limit = ", 2*s.walPart)))
	}
	if tx.Fail(tx.measure()); s.UnusedBytes > quietSlack {
		tx.reclaimLater()
	}
	tx.beginShares()
}

func (tx *Tx) measure() error {
	s, f := &tx.space, tx.file
	var pages, unused int64
	if err := f.get(countPages, &pages, &unused); err != nil {
		return err
	}
	s.FileBytes, s.UnusedBytes, s.written, s.WALBytes = pages*format.PageSize, unused*format.PageSize, sizeOf(f.path), sizeOf(f.path+"-wal")
	s.DiskFree, _ = diskSpace(filepath.Dir(f.path))
	s.applySystemLimits(f)
	s.measuredAt, s.fresh, s.pending = tx.Now(), true, s.inBatch
	s.rowsThatFit, s.cramped = s.countRowsThatFit(), s.check(forDelivering, demand{}) != nil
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
