package store

import (
	"time"

	"github.com/coney/coney/internal/format"
)

// Free pages go back to the file system a while after rows were deleted. A file in use keeps more
// of them, since it would only grow again.
const (
	reclaimDelay = 1000
	quietSlack   = 256 << 10
	busySlack    = 64 << 20
	reclaimTime  = 10 * time.Millisecond
)

// reclaimer shrinks the file. It moves pages and changes no row, so it runs between batches.
type reclaimer struct {
	timer   Task
	due     bool
	commits int64 // the file's count when it last looked; -1 asks for all the space back
	shrunk  bool
}

func (tx *Tx) reclaimLater() {
	if r := &tx.reclaim; r.timer.slot == 0 {
		r.timer.Do = func(*Tx) { r.due, tx.sync.forced = true, true }
		tx.At(&r.timer, tx.Now()+reclaimDelay)
	}
}

func (tx *Tx) reclaimIfDue() error {
	r, f := &tx.reclaim, tx.file
	if !r.due {
		return nil
	}
	busy := f.commits != r.commits && r.commits >= 0 && tx.space.Alarm == nil
	r.due, r.commits = false, f.commits
	free, err := f.pragma("freelist_count")
	if err != nil {
		return err
	}
	slack := int64(quietSlack)
	if busy {
		slack = busySlack
		tx.reclaimLater()
	}
	if free*format.PageSize > slack || r.shrunk && !busy && free > 0 {
		r.shrunk = true
		tx.NextBatch(&r.timer)
		return f.vacuum(min(free, tx.space.walPart/2/format.PageSize), reclaimTime)
	}
	if r.shrunk {
		r.shrunk = false
		err = f.checkpoint("TRUNCATE")
	}
	return err
}
