package store

import (
	"time"

	"github.com/dustin/go-humanize"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store/direct"
)

const (
	// lateSyncDelay is how many milliseconds a sync may be put off when no client is waiting for it.
	lateSyncDelay = 20
	// walRetryInterval is how often the loop tries again to shrink a WAL that a reader has made grow.
	walRetryInterval = 2000
	// While the file has plenty of room, a checkpoint waits until checkpointInterval has passed since the last, or until
	// the WAL has grown by spareWALParts more, or has checkpointCommits. A page that changes again meanwhile is copied only
	// once. A slow disk never fills a part that fast, so its checkpoints stay short.
	checkpointInterval = 100
	checkpointCommits  = 64
	spareWALParts      = 3
)

// syncer decides when the open transaction is committed and synced. Normally that is at the end of each batch. It is
// later if no reply of the batch depends on the batch's writes, or if [Config.SyncInterval] or [Config.Gather] is set.
type syncer struct {
	interval  int64 // 0: sync every batch that needs it
	needed    bool  // a client is about to hear of this batch's writes
	mayBeLate bool  // the running job has called AllowLateSync
	forced    bool  // this batch must sync, whatever else is true
	dependent bool  // this batch's output may depend on earlier batches' uncommitted writes
	rows      int   // of the batches that have written since the last commit
	bytes     int
	// scattered counts the updates and deletions among those rows, and the owners that got new rows. Each may change a
	// different page.
	scattered int
	appended  map[int64]struct{} // those owners; kept only if commits are put off for long
	timer     Task
	// publishedBefore is the count of published messages at the start of this batch.
	publishedBefore int64

	walTooLarge bool // the WAL is beyond its budget
	walRetry    Task

	nextCheckpoint int64 // see checkpointInterval
	checkpoint     Task
}

func (tx *Tx) loadSyncer(interval time.Duration) {
	s := &tx.sync
	s.interval, s.forced = interval.Milliseconds(), true
	s.timer.Do = func(*Tx) { s.forced = true }
	s.walRetry.Do = func(*Tx) {} // this only starts a batch, after which maintain runs
	s.checkpoint.Do = s.walRetry.Do
}

// AllowLateSync says that no reply of the running job depends on the job's writes, so the writes may wait a moment for
// the next sync. An example is an acknowledgement that has no reply: a crash then causes a redelivery, never a loss.
func (tx *Tx) AllowLateSync() { tx.sync.mayBeLate = true }

// NeedSync overrides AllowLateSync for this batch.
func (tx *Tx) NeedSync() { tx.sync.needed = true }

// ForceSync has this batch committed and synced at its end, even with [Config.SyncInterval] or [Config.Gather]. It is for
// a rare write that must not be lost.
func (tx *Tx) ForceSync() { tx.sync.forced = true }

// noteAppend counts the page that a new message's row changes.
func (tx *Tx) noteAppend(key int64) {
	s, owner := &tx.sync, format.Owner(key)
	if s.interval == 0 && tx.gather.interval == 0 {
		return
	}
	if s.appended == nil {
		s.appended = map[int64]struct{}{}
	}
	if _, seen := s.appended[owner]; !seen {
		s.appended[owner] = struct{}{}
		s.scattered++
	}
}

// syncOrDefer ends a batch. It commits and syncs now, or leaves the transaction open and sets a timer to do so.
func (tx *Tx) syncOrDefer() error {
	s := &tx.sync
	if tx.wrote {
		s.rows, s.bytes = s.rows+tx.rows, s.bytes+tx.bytes
	}
	small := int64(s.bytes+64*s.rows) < tx.space.walPart && s.scattered <= tx.space.rowsThatFit/4
	if !tx.file.open || !small || s.forced {
		tx.gather.cutShort = tx.gather.cutShort && tx.file.open
		return tx.syncNow()
	}
	due := tx.Now() + s.interval
	if tx.gather.interval > 0 {
		due = tx.gatherBatch()
	} else if s.interval == 0 && !s.needed {
		due += lateSyncDelay
	}
	if due <= tx.Now() || !tx.file.pathsSeemRight() {
		return tx.syncNow()
	}
	tx.NoLaterThan(&s.timer, due)
	return tx.confirmLeader()
}

func (tx *Tx) syncNow() error {
	s := &tx.sync
	s.rows, s.bytes, s.scattered, s.appended, s.forced = 0, 0, 0, nil, false
	tx.Cancel(&s.timer)
	if tx.file.open {
		tx.endTransaction()
		defer tx.startInterval()
		defer tx.timeCommit(time.Now())
	}
	if tx.replicator != nil {
		return tx.commitEverywhere()
	}
	return tx.file.commit()
}

// maintain checkpoints and shrinks the file between batches, once the last batch's replies are on their way. SQLite's
// automatic checkpoint is off, because it would run inside the commit and would hide a failure.
func (tx *Tx) maintain() error {
	f, s := tx.file, &tx.space
	if f.open {
		return nil
	}
	limit := s.walPart
	if s.DiskFree < 2*s.walPart {
		limit = smallestWALPart / 2
	}
	if f.walBytes >= limit && tx.checkpointCanWait() {
		tx.NoLaterThan(&tx.sync.checkpoint, tx.sync.nextCheckpoint)
		return nil
	}
	// Shrinking the file and a checkpoint are both slow, so a client waits for only one of them.
	if f.walBytes >= limit {
		if tx.reclaim.due {
			tx.NextBatch(&tx.reclaim.timer)
		}
		if err := f.checkpoint(direct.KeepWAL); err != nil {
			return err
		}
		tx.Cancel(&tx.sync.checkpoint)
		s.measuredAt, tx.sync.nextCheckpoint = 0, tx.Now()+checkpointInterval
	} else if err := tx.reclaimIfDue(); err != nil {
		return err
	}
	// takeRoom also measures, and so resets measuredAt, but never calls watchWAL. So an oversized WAL that has no retry
	// scheduled is checked here, whatever measuredAt says.
	unwatched := (tx.sync.walTooLarge || s.WALBytes > s.walBudget()) && tx.sync.walRetry.slot == 0
	if unwatched || tx.wrote && tx.Now()-s.measuredAt > measureInterval {
		if err := tx.measure(); err != nil {
			return err
		}
		return tx.watchWAL()
	}
	return nil
}

// checkpointCanWait reports whether a checkpoint that is due may be put off; see checkpointInterval. It may not if the
// WAL holds more new pages than the ballast could take, should another program fill the disk.
func (tx *Tx) checkpointCanWait() bool {
	f, s := tx.file, &tx.space
	if tx.Now() >= tx.sync.nextCheckpoint || f.walCommits >= checkpointCommits || !s.roomy || f.walBytes >= s.walPart+s.spareWAL() {
		return false
	}
	pages, err := f.pragma("page_count")
	return err == nil && pages*format.PageSize-sizeOf(f.path) < s.walPart
}

// watchWAL shrinks a WAL that is beyond its budget. It logs a warning if another program's open read prevents that.
func (tx *Tx) watchWAL() error {
	s, budget := &tx.sync, tx.space.walBudget()
	if tx.space.WALBytes > budget && (!s.walTooLarge || s.walRetry.slot == 0) {
		if err := tx.file.checkpoint(direct.TruncateWAL); err != nil {
			return err
		}
		tx.space.WALBytes = sizeOf(tx.file.path + "-wal")
	}
	walTooLarge := tx.space.WALBytes > budget
	if walTooLarge {
		tx.NoLaterThan(&s.walRetry, tx.Now()+walRetryInterval)
	}
	if walTooLarge && !s.walTooLarge {
		tx.Log.Warn("the WAL is growing, because another program holds a read open on the file", "size", humanize.IBytes(uint64(tx.space.WALBytes)))
	} else if s.walTooLarge && !walTooLarge {
		tx.Log.Info("the WAL has shrunk")
	}
	s.walTooLarge = walTooLarge
	return nil
}
