package store

import (
	"time"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store/direct"
)

// Free pages go back to the file system reclaimDelay after rows were deleted. The slack is how many free bytes stay. A
// busy file keeps more, since it would only grow again.
const (
	reclaimDelay = 1000
	idleSlack    = 256 << 10
	busySlack    = 64 << 20
	reclaimTime  = 10 * time.Millisecond
)

// reclaimer shrinks the file. It moves pages and changes no row, so it runs between batches.
type reclaimer struct {
	timer   Task
	due     bool
	commits int64 // file.commits when reclaimIfDue last ran; -1 makes the file count as idle
	shrunk  bool
}

func (tx *Tx) reclaimLater() {
	if r := &tx.reclaim; r.timer.slot == 0 {
		r.timer.Do = (*Tx).makeReclaimDue
		tx.At(&r.timer, tx.Now()+reclaimDelay)
	}
}

// makeReclaimDue has the file shrunk after the next commit. It brings that commit forward only if room is short.
func (tx *Tx) makeReclaimDue() {
	tx.reclaim.due = true
	tx.sync.forced = tx.sync.forced || tx.needsRoom() && tx.space.UnusedBytes > idleSlack
}

func (tx *Tx) needsRoom() bool { return tx.space.Alarm != nil || tx.cramped() }

func (tx *Tx) reclaimIfDue() error {
	r, f := &tx.reclaim, tx.file
	if !r.due {
		return nil
	}
	busy := f.commits != r.commits && r.commits >= 0 && !tx.needsRoom()
	r.due, r.commits = false, f.commits
	free, err := f.pragma("freelist_count")
	if err != nil {
		return err
	}
	slack := int64(idleSlack)
	if busy {
		slack = busySlack
		tx.reclaimLater()
	}
	finishing := r.shrunk && !busy && free > 0 // an idle file that has begun to shrink gives back the slack too
	if free*format.PageSize > slack || finishing {
		r.shrunk = true
		tx.NextBatch(&r.timer)
		return f.vacuum(min(free, tx.space.walPart/2/format.PageSize), reclaimTime)
	}
	if r.shrunk {
		r.shrunk = false
		err = f.checkpoint(direct.TruncateWAL)
	}
	return err
}
