package store

import (
	"math"

	"github.com/coney/coney/internal/format"
)

// With an [Evictor], old rows make way for new ones. Rows free their pages only once they are deleted. So nothing more
// is dropped while there is garbage, and the loop works ahead to keep some headroom. A write that is larger than the
// headroom deletes what it needs by itself.

// Evictor drops the rows that may be lost when the file is full. Its methods may run in the middle of a command's
// checks.
type Evictor interface {
	// CanFree reports whether dropping everything would free at least this many bytes.
	CanFree(tx *Tx, bytes int64) bool
	// DropOldest discards about this many bytes at most, and reports whether there was anything to drop.
	DropOldest(tx *Tx, bytes int64) bool
}

const (
	// StoredRowBytes is the least that a message's row takes besides its body.
	StoredRowBytes = 24
	// evictionSteps is the number of steps in which a whole file would be dropped.
	evictionSteps = 32
)

func (tx *Tx) mayEvict() bool {
	return tx.space.evictor != nil && !tx.Frozen && !tx.space.system.overQuota
}

// headroom is the room at which eviction stops. It starts at half of that. The headroom is more than idleSlack, so that
// a file that is over its limit has enough free pages to shrink.
func (s *space) headroom() int64 { return max(s.walPart/2, idleSlack+format.PageSize) }

// shortfall returns how many bytes of rows must go before d fits. It is negative if there is room to spare. It assumes
// a file without free pages and a WAL within its budget, since dropping rows does not cure either.
func (s *space) shortfall(d demand) int64 {
	data := s.FileBytes - s.UnusedBytes + s.taken + d.rows - d.freed
	wal := 3*s.walPart + max(0, s.inBatch+d.rows+d.rewritten-s.walPart)
	short := s.diskShortfall(data + wal)
	if s.MaxBytes > 0 {
		short = max(short, data+wal-s.MaxBytes)
	}
	return short
}

// diskShortfall returns how much the disk lacks for a file and a WAL of this size together.
func (s *space) diskShortfall(size int64) int64 {
	return size - s.written - s.WALBytes + s.walPart - min(s.DiskFree, math.MaxInt64/2)
}

// cramped reports whether other programs have taken so much of the disk that the file must shrink, or publishers will
// soon be refused however many free pages it has.
func (tx *Tx) cramped() bool {
	s := &tx.space
	return tx.mayEvict() && s.diskShortfall(s.FileBytes+3*s.walPart)+s.headroom()/4 > 0
}

// checkRoom is space.check for a file that may evict. New rows can take more pages than was estimated, and the file does
// not shrink by itself. So rows that fit in its free pages are accepted even if it has grown a little past its limit.
func (tx *Tx) checkRoom(purpose Purpose, d demand) error {
	if tx.mayEvict() && tx.space.shortfall(d) <= 0 {
		purpose = max(purpose, ForGrowth)
	}
	return tx.space.check(purpose, d)
}

// evictFor has later batches restore the headroom. If d would leave hardly any, because publishers are faster than those
// batches, evictFor makes room at once. That work is in proportion to what the batch adds.
func (tx *Tx) evictFor(d demand) {
	s := &tx.space
	if tx.cramped() {
		tx.reclaimLater()
	}
	short := s.shortfall(d)
	if short+s.headroom()/2 <= 0 || short > 0 && !s.evictor.CanFree(tx, short) {
		return
	}
	tx.NextBatch(&s.eviction)
	// A transaction may not outgrow the WAL, so a larger write is refused until the file has shrunk for it.
	budget := min(2*(s.inBatch+d.rows), s.walPart) + s.walPart/4
	for start := tx.deletedBytes(); s.shortfall(d)+s.headroom()/4 > 0; {
		fitsInWAL := tx.deletedBytes()-start <= budget && s.drops < tx.batchEnd.rows/2
		if !fitsInWAL || !tx.evictSome() {
			s.wanted = max(s.wanted, s.shortfall(d)-s.shortfall(demand{}))
			return
		}
	}
}

// deletedBytes grows by about the size of the rows that the batch deletes.
func (tx *Tx) deletedBytes() int64 { return int64(tx.bytes) + StoredRowBytes*int64(tx.rows) }

// restoreHeadroom evicts until there is headroom, and room for the largest write that was refused.
func (tx *Tx) restoreHeadroom() {
	s := &tx.space
	if !tx.mayEvict() {
		return
	}
	tx.measureBuffered()
	for short := s.shortfall(demand{}); short+s.headroom()+s.wanted > 0; short = s.shortfall(demand{}) {
		if short > 0 && !s.evictor.CanFree(tx, short) || !tx.evictSome() {
			break
		}
		tx.ChargeTime()
		if tx.BatchFull() {
			tx.NextBatch(&s.eviction)
			return
		}
	}
	s.wanted = 0
}

// evictSome deletes a slice of the garbage or, if there is none, drops more rows. It reports whether it did either.
func (tx *Tx) evictSome() bool {
	s, before := &tx.space, tx.sync.scattered
	switch {
	case len(tx.garbage.rows) > 0:
		tx.sweepSlice(sliceRows)
	case !s.evictor.DropOldest(tx, s.FileBytes/evictionSteps):
		return false
	case tx.sync.scattered == before: // it has only looked for the oldest rows
		return tx.err == nil
	default:
		s.drops++
	}
	tx.measureBuffered()
	return tx.err == nil
}

func (tx *Tx) measureBuffered() {
	for _, table := range tx.changedTables {
		tx.flush(table)
	}
	tx.Fail(tx.measure())
}

// CountEvicted adds to [Meters.Evicted].
func (tx *Tx) CountEvicted(entries int64) { tx.file.meters.Evicted += entries }
