package store

import (
	"time"

	"github.com/dustin/go-humanize"
)

const (
	// quietDelay is how long writes that no one waits for may wait for a sync.
	quietDelay = 20
	// walRetryInterval is how often a WAL that a reader has made grow is looked at again.
	walRetryInterval = 2000
)

// syncer decides when the open transaction is committed. That is at the end of each batch, unless
// nothing that the batch tells a client rests on its writes, or the broker syncs by the clock.
type syncer struct {
	interval int64 // 0: every batch that needs it
	needed   bool  // a client is about to hear of this batch's writes
	quiet    bool  // the job that is running has said that its client is not
	forced   bool
	rows     int // since the last commit
	bytes    int
	// scattered counts the changes and deletions among them, each of which may lie on a page of its own.
	scattered int
	timer     Task

	swollen  bool // the WAL is beyond its budget
	walRetry Task
}

func (tx *Tx) loadSyncer(interval time.Duration) {
	s := &tx.sync
	s.interval, s.forced = interval.Milliseconds(), true
	s.timer.Do = func(*Tx) { s.forced = true }
	s.walRetry.Do = s.timer.Do
}

// AllowLateSync says that the running job tells its client nothing that rests on its writes, so that they may
// wait a moment for the next sync. An acknowledgement with no reply is like that: a crash then means
// a redelivery, never a loss.
func (tx *Tx) AllowLateSync() { tx.sync.quiet = true }

// NeedSync overrides Quiet for this batch.
func (tx *Tx) NeedSync() { tx.sync.needed = true }

func (tx *Tx) syncOrDefer() error {
	s := &tx.sync
	s.rows, s.bytes = s.rows+tx.rows, s.bytes+tx.bytes
	delay := s.interval
	if delay == 0 && !s.needed {
		delay = quietDelay
	}
	small := int64(s.bytes+64*s.rows) < tx.space.walPart && s.scattered <= tx.space.rowsThatFit/4
	if tx.file.open && delay > 0 && small && !s.forced && tx.file.seemsInPlace() {
		tx.NoLaterThan(&s.timer, tx.Now()+delay)
		return tx.confirmLeader()
	}
	return tx.syncNow()
}

func (tx *Tx) syncNow() error {
	s := &tx.sync
	s.rows, s.bytes, s.scattered, s.forced = 0, 0, 0, false
	tx.Cancel(&s.timer)
	if tx.file.open {
		defer tx.timeCommit(time.Now())
	}
	if tx.replicator != nil {
		return tx.commitEverywhere()
	}
	return tx.file.commit()
}

// maintain looks after the file between batches, once the last one's replies are on their way.
// SQLite could checkpoint by itself, but inside the commit, and it would hide a failure.
func (tx *Tx) maintain() error {
	f, s := tx.file, &tx.space
	if f.open {
		return nil
	}
	limit := s.walPart
	if s.DiskFree < 2*s.walPart {
		limit = smallestWALPart / 2
	}
	// Shrinking the file and a checkpoint are both slow, so a client waits for only one of them.
	if f.walBytes >= limit {
		if tx.reclaim.due {
			tx.NextBatch(&tx.reclaim.timer)
		}
		if err := f.checkpoint("PASSIVE"); err != nil {
			return err
		}
		s.measuredAt = 0
	} else if err := tx.reclaimIfDue(); err != nil {
		return err
	}
	// The WAL is watched on its own schedule: Room may have measured just now, and does not look at it.
	unwatched := (tx.sync.swollen || s.WALBytes > 3*s.walPart) && tx.sync.walRetry.slot == 0
	if unwatched || tx.wrote && tx.Now()-s.measuredAt > measureInterval {
		if err := tx.measure(); err != nil {
			return err
		}
		return tx.watchWAL()
	}
	return nil
}

// watchWAL shrinks a WAL that is beyond its budget, and says so while another program's open read
// keeps it from that.
func (tx *Tx) watchWAL() error {
	s, budget := &tx.sync, 3*tx.space.walPart
	if tx.space.WALBytes > budget && (!s.swollen || s.walRetry.slot == 0) {
		if err := tx.file.checkpoint("TRUNCATE"); err != nil {
			return err
		}
		tx.space.WALBytes = sizeOf(tx.file.path + "-wal")
	}
	swollen := tx.space.WALBytes > budget
	if swollen {
		tx.NoLaterThan(&s.walRetry, tx.Now()+walRetryInterval)
	}
	if swollen && !s.swollen {
		tx.Log.Warn("the WAL is growing, because another program holds a read open on the file", "size", humanize.IBytes(uint64(tx.space.WALBytes)))
	} else if s.swollen && !swollen {
		tx.Log.Info("the WAL has shrunk")
	}
	s.swollen = swollen
	return nil
}
