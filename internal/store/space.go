package store

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/coney/coney/internal/format"
)

// On a full disk even a DELETE fails, since it goes through the WAL. So new messages are refused while there is still
// room for the WAL's whole budget, and acknowledgements can go on freeing space.
const (
	// SmallestMaxBytes is the lowest limit that leaves room to work in.
	SmallestMaxBytes = 8 << 20
	// The WAL's budget has three equal parts: one for the commits up to a checkpoint, one for the batch after that, and
	// one as a margin.
	largestWALPart  = 4 << 20
	smallestWALPart = 256 << 10

	// While a batch of plentyOfRoom bytes would still fit, in the WAL and again in the file, the store spends some room on
	// speed: the WAL may grow further, and messages may stay unsorted. That leaves the room to undo both, even if
	// publishers fill the file at full speed meanwhile.
	plentyOfRoom = 48 << 20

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
	// DiskFree is math.MaxInt64 if the system does not report it.
	DiskFree int64
	// MaxBytes limits FileBytes and WALBytes together. Zero is no limit.
	MaxBytes int64
	// Alarm is why publishing was last refused. It is nil once publishing is accepted again.
	Alarm error
}

type space struct {
	Space
	written int64 // the part of FileBytes that checkpoints have put on the disk
	walPart int64 // a third of the WAL's budget
	// Deletions go through the WAL too, so a batch may change only as many rows as fit there.
	rowsThatFit int
	almostFull  bool // see AlmostOutOfRoom
	roomy       bool // see plentyOfRoom
	ballast     Ballast
	system      systemLimits
	hasBallast  bool
	measuredAt  int64
	fresh       bool  // it was measured in this batch
	taken       int64 // room taken since it was measured
	inBatch     int64 // room taken in this batch
	alarmAt     int64
	waiters     taskList
	retry       Task
	atLastRetry Space

	evictor  Evictor
	eviction Task
	drops    int   // how often this batch has dropped rows, each time in other pages
	wanted   int64 // the room that a refused write needs besides the headroom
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
	tx.Fail(tx.measure())
	if !tx.file.open {
		tx.Fail(tx.file.script(fmt.Sprint("PRAGMA journal_size_limit = ", 2*s.walPart+s.spareWAL())))
	}
	if s.UnusedBytes > idleSlack {
		tx.reclaimLater()
	}
	s.evictor, s.eviction.Do = config.Evictor, (*Tx).restoreHeadroom
	if s.evictor != nil {
		tx.NextBatch(&s.eviction)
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
	s.measuredAt, s.fresh, s.taken = tx.Now(), true, s.inBatch
	s.rowsThatFit, s.almostFull = s.countRowsThatFit(), s.check(forDelivering, demand{}) != nil
	s.roomy = s.check(forPublishing, demand{rows: plentyOfRoom}) == nil
	if s.hasBallast && s.DiskFree < s.walPart/2 {
		s.dropBallast()
	} else if !s.hasBallast && s.ballast != nil && s.DiskFree > 8*s.walPart {
		s.hasBallast = true
		_ = s.ballast.Reserve(2 * s.walPart) // not every system can reserve space
	}
	return nil
}

// spareWAL returns how far the WAL may grow beyond its three parts at present.
func (s *space) spareWAL() int64 {
	if s.roomy {
		return spareWALParts * s.walPart
	}
	return 0
}

// walBudget returns the size beyond which the WAL is truncated.
func (s *space) walBudget() int64 { return 3*s.walPart + s.spareWAL() }

var countPages = &Statement{name: "pages", sql: `SELECT page_count, freelist_count FROM pragma_page_count, pragma_freelist_count`}

func (s *space) dropBallast() {
	if s.ballast != nil {
		s.hasBallast = false
		_ = s.ballast.Unreserve() // nothing else could be done about it
	}
}

// Space returns the file's size and room, measured now.
func (tx *Tx) Space() Space {
	tx.Fail(tx.measure())
	return tx.space.Space
}

// FreeSpace returns the bytes that this user may still write to a folder, or [math.MaxInt64] if that is not known.
func FreeSpace(folder string) int64 {
	free, _ := diskSpace(folder)
	return free
}
