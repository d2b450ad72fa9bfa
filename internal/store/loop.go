package store

import (
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"time"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store/direct"
	"github.com/coney/coney/message"
)

func (s *Store) loop() {
	defer close(s.stopped)
	defer s.config.idle()
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for s.Err() == nil {
		if s.await(alarm) {
			s.runBatch(s.runWaiting)
			continue
		}
		s.sortAll()
		s.cleanUp()
		if s.Err() != nil {
			return
		}
		s.saveAll()
		return
	}
}

// saveAll writes all the counters, so that the next start need not count any rows.
func (s *Store) saveAll() {
	for more := true; more; more = s.Err() == nil && s.tx.staleCounters > 0 {
		s.runBatch(func(tx *Tx) {
			tx.runPiggybacks(math.MaxInt64)
			tx.run(&tx.atClose, atClose)
			tx.makeCountersDue()
			tx.sync.forced = true
		})
	}
}

// cleanUp deletes garbage and shrinks the file before it is closed. A short-lived process, such as a coney command,
// would otherwise never do that work.
func (s *Store) cleanUp() {
	tx := &s.tx
	for began := time.Now(); s.Err() == nil && time.Since(began) < s.config.CleanupTime; {
		var more bool
		s.runBatch(func(tx *Tx) {
			more = s.config.Cleanup(tx)
			tx.sweep()
			more = more || len(tx.garbage.rows) > 0
			tx.reclaim.due, tx.reclaim.commits, tx.sync.forced = !more, -1, true
		})
		if !more && !tx.reclaim.due && !tx.reclaim.shrunk {
			return
		}
	}
}

// await blocks until there is something to do, and returns false if the loop must stop. While it waits, it fills the
// caches that want to read ahead.
func (s *Store) await(alarm *time.Timer) bool {
	for s.Err() == nil {
		s.mu.Lock()
		jobs, closing := s.waiting.len(), s.closing
		s.mu.Unlock()
		if jobs > 0 || closing {
			return jobs > 0
		}
		if s.tx.nextBatch.len() > 0 {
			return true
		}
		if wait, ok := s.tx.untilNextTimer(); !ok {
			alarm.Stop()
		} else if wait > 0 {
			alarm.Reset(wait)
		} else {
			return true
		}
		if len(s.tx.caches.readAhead) > 0 {
			s.config.working()
			if err := s.tx.guard((*Tx).readAhead); err != nil {
				s.recoverFrom(err)
			}
			continue
		}
		s.config.idle()
		select {
		case <-s.wake:
		case <-alarm.C:
			return true
		}
	}
	return false
}

func (s *Store) runBatch(work func(*Tx)) {
	s.config.working()
	tx := &s.tx
	if err := tx.transact(work); err != nil {
		s.recoverFrom(err)
		return
	}
	finish(tx.joined, nil)
	tx.joined = tx.joined[:0]
	if err := tx.maintain(); isFull(err) || resultCode(err) == sqlite3.SQLITE_BUSY {
		tx.space.dropBallast() // no row has changed, and maintain runs again later
		tx.space.measuredAt = 0
	} else if err != nil {
		s.recoverFrom(err)
	}
}

func finish(jobs []Job, err error) {
	for i, job := range jobs {
		job.Done(err)
		jobs[i] = nil
	}
}

// errPanic is a fault in coney's own code. The file is sound, since the batch was dropped.
var errPanic = errors.New("internal error")

// transact runs work as one batch, and commits the batch or rolls it back.
func (tx *Tx) transact(work func(*Tx)) error {
	return tx.guard(func(tx *Tx) {
		tx.begin()
		work(tx)
		tx.commit()
	})
}

// guard rolls back whatever is not committed if work fails or panics.
func (tx *Tx) guard(work func(*Tx)) (err error) {
	defer func() {
		if p := recover(); p != nil {
			tx.Log.Error("panic on the loop", "panic", p, "stack", string(debug.Stack()))
			tx.Fail(errPanic)
		}
		err = tx.err
		if err != nil {
			tx.file.rollback()
			tx.endTransaction()
		}
	}()
	work(tx)
	return nil
}

// recoverFrom deals with a dropped batch. The store goes on only if the cause is known to have left the file sound.
// After an I/O error it stops, because a later sync would prove nothing about earlier writes.
func (s *Store) recoverFrom(cause error) {
	if errors.Is(cause, ErrNotLeader) {
		s.stepDown(cause)
		return
	}
	s.config.Log.Error("a batch was dropped", "cause", cause)
	unknown := fault.New(message.ErrOutcomeUnknown, "the write failed and may or may not have been stored: %v", cause)
	finish(s.tx.joined, unknown)
	s.tx.joined = nil
	s.config.Drop(unknown, false)
	for tries := 0; harmless(cause) && !s.lockedOutAsLeader(cause); tries++ {
		if isFull(cause) {
			s.tx.space.dropBallast()
		}
		if tries == 1 {
			s.refuse(fault.New(message.ErrNoSpace, "the broker can write nothing for now: %v", cause))
		}
		if tries > 0 && !s.pause() {
			return
		}
		if err := s.file.checkpoint(direct.KeepWAL); err != nil && !harmless(err) {
			cause = err
			break
		}
		cause = s.load(false)
		if cause == nil {
			s.refuse(nil)
			return
		}
		if errors.Is(cause, errPanic) {
			break
		}
	}
	if errors.Is(cause, ErrNotLeader) {
		s.stepDown(cause)
		return
	}
	s.config.Log.Error("stopped writing: the file cannot be trusted", "file", s.config.Path, "cause", cause)
	s.file.distrusted = true
	s.refuse(fmt.Errorf("%w: the broker has stopped: %w", message.ErrClosed, Describe(s.config.Path, cause)))
	close(s.failed)
}

// refuse makes every waiting and future job fail with this error. If failure is nil, the store accepts jobs again.
func (s *Store) refuse(failure error) {
	s.mu.Lock()
	s.failure = failure
	var refused []Job
	if failure != nil {
		refused, s.waiting = slices.Concat(s.waiting.light, s.waiting.bulk), jobQueues{}
		s.busy.Store(false)
	}
	s.mu.Unlock()
	if failure != nil {
		finish(refused, failure)
		s.config.Drop(failure, true)
	}
}

// pause waits a moment, and returns false if the store is closing.
func (s *Store) pause() bool {
	select {
	case <-s.wake:
	case <-time.After(time.Second):
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.closing
}

// load forgets all that is in memory and reads it from the file.
func (s *Store) load(start bool) error {
	s.tx.forgetTasks()
	clock := s.tx.clock
	s.tx = Tx{
		Log: s.config.Log, file: s.file, era: s.eraOfLoad(), busy: &s.busy, gather: &s.gather,
		clock: clock, owners: newOwners(), replicator: s.config.Replicator,
	}
	s.tx.clock.source = s.config.Clock
	err := s.tx.transact(func(tx *Tx) {
		tx.loadMeta(start)
		tx.loadSyncer(s.config.SyncInterval)
		tx.loadSpace(&s.config)
		tx.loadGarbage()
		tx.loadUnsorted()
		if tx.err == nil {
			s.config.Load(tx, start)
		}
	})
	finish(s.tx.joined, err)
	s.tx.joined = nil
	return err
}
