package outbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/coney/coney/internal/core"
)

const (
	// A write to the WAL is noticed before its commit can be read, and the commit may first wait for a slow disk. So
	// after each write the table is polled, at intervals that grow from shortestPoll. For the time of a slow commit they
	// stay under eagerPoll.
	shortestPoll = time.Millisecond
	eagerPoll    = 25 * time.Millisecond
	slowCommit   = 500 * time.Millisecond
	// unwatchedPoll is the longest interval if the system cannot report writes. See also idlePoll.
	unwatchedPoll = 250 * time.Millisecond

	// pauseAfterFailure is how long the mover rests when it can make no progress, as on a full disk.
	pauseAfterFailure = 250 * time.Millisecond
	// choreTime bounds the moving and pruning at a start or a stop.
	choreTime = 2 * time.Second
)

// mover is the goroutine that reads the app's file and hands its rows to the broker.
type mover struct {
	broker    *core.Broker
	path      string
	options   Options
	log       *slog.Logger
	published *publishedRows

	// file is nil while the file cannot be used. The fields below it belong to that file.
	file    *appFile
	outbox  *core.Outbox
	last    core.OutboxMark // the last row that the broker has dealt with; zero: start with the first row
	retries retries
	pruning pruning

	lastFailure string // it has been logged
}

// start opens the file, and deletes the rows that an earlier run has published.
func (m *mover) start(ctx context.Context) error {
	if err := m.connect(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, choreTime)
	defer cancel()
	m.pruneIfQuiet(ctx)
	return nil
}

// finish moves the last rows, prunes, and closes the file.
func (m *mover) finish() error {
	ctx, cancel := context.WithTimeout(context.Background(), choreTime)
	defer cancel()
	if m.file != nil && m.catchUp(ctx) == nil {
		m.pruneIfQuiet(ctx)
	}
	return m.disconnect()
}

func (m *mover) connect(ctx context.Context) error {
	file, oldMode, err := openFile(ctx, m.broker, m.path, m.options)
	if err != nil {
		return err
	}
	if oldMode != "" {
		m.log.Warn("changed the file's journal mode to WAL, so that reading the outbox does not block the app", "was", oldMode)
	}
	if m.outbox, m.last, err = m.broker.OpenOutbox(file.identity, m.path); err != nil {
		return errors.Join(err, file.close())
	}
	m.file, m.retries, m.pruning = file, retries{hasHeld: true, mayBeCorrected: true}, pruning{isNeeded: true}
	m.pruning.due = time.Now().Add(m.options.PruneEvery)
	return nil
}

// reconnect opens the file again. An app that has deleted its file is left to make the new one in peace.
func (m *mover) reconnect(ctx context.Context) error {
	if _, err := os.Stat(m.path); err != nil {
		return err
	}
	if !awaitQuiet(m.path) {
		if _, err := os.Stat(m.path + "-wal"); err != nil {
			return errors.New("the app is writing to the file, which is not in WAL mode")
		}
	}
	return m.connect(ctx)
}

func (m *mover) disconnect() error {
	file := m.file
	if m.file = nil; file == nil {
		return nil
	}
	return file.close()
}

// run works until ctx ends. A value on changed says that the file may have been written.
func (m *mover) run(ctx context.Context, changed chan struct{}, flushes <-chan chan error) {
	longestPoll := idlePoll
	if stop, err := watch(m.path, changed); err != nil {
		m.log.Warn("cannot watch the file, so polling it", "interval", unwatchedPoll, "cause", err)
		longestPoll = unwatchedPoll
	} else {
		defer stop()
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	lastChange := time.Now() // a commit may have begun before the watch did
	var notBefore time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case result := <-flushes:
			result <- m.flush(ctx)
			timer.Reset(0)
			continue
		case <-changed:
			lastChange, m.retries.mayBeCorrected = time.Now(), true
			if wait := time.Until(notBefore); wait > 0 {
				timer.Reset(wait)
				continue
			}
		case <-timer.C:
		}
		busy, err := m.step(ctx)
		if ctx.Err() != nil {
			return
		}
		m.report(err)
		switch {
		case busy:
			notBefore = time.Time{}
			timer.Reset(0)
		case err != nil:
			notBefore = time.Now().Add(pauseAfterFailure)
			timer.Reset(max(pauseAfterFailure, m.pause(lastChange, time.Second)))
		default:
			notBefore = time.Now().Add(shortestPoll)
			timer.Reset(m.pause(lastChange, longestPoll))
		}
	}
}

// pause returns how long an idle mover may sleep.
func (m *mover) pause(lastChange time.Time, longest time.Duration) time.Duration {
	pause := pollInterval(time.Since(lastChange), longest)
	if m.retries.hasHeld {
		pause = min(pause, time.Until(m.retries.due))
	}
	if m.options.PruneEvery > 0 && m.pruning.isNeeded {
		pause = min(pause, time.Until(m.pruning.due))
	}
	return pause
}

// pollInterval returns the time until the next poll, given the time since the last write to the file.
func pollInterval(sinceChange, longest time.Duration) time.Duration {
	if sinceChange < slowCommit {
		longest = eagerPoll
	}
	return min(max(sinceChange/4, shortestPoll), longest)
}

// report logs a failure once, and logs its end.
func (m *mover) report(err error) {
	failure := ""
	if err != nil {
		failure = err.Error()
	}
	if failure != "" && failure != m.lastFailure {
		m.log.Warn("the outbox is not moving rows", "cause", failure)
	} else if failure == "" && m.lastFailure != "" {
		m.log.Info("the outbox is moving rows again")
	}
	m.lastFailure = failure
}

// step does a slice of each kind of work that is due, and reports whether more may be due at once.
func (m *mover) step(ctx context.Context) (busy bool, err error) {
	_, busy, err = m.moveNew(ctx)
	if m.file == nil {
		return false, err
	}
	// If the disk is too full for new rows, the held ones must still be tried.
	if m.retries.hasHeld && !time.Now().Before(m.retries.due) {
		more, retryErr := m.retrySome(ctx)
		busy, err = busy || more, errors.Join(err, retryErr)
	}
	if m.options.PruneEvery > 0 && m.pruning.isNeeded && !time.Now().Before(m.pruning.due) {
		m.pruneOnSchedule(ctx)
	}
	return busy, err
}

// flush deals with all the rows that are in the table now.
func (m *mover) flush(ctx context.Context) error {
	err := m.catchUp(ctx)
	if ctx.Err() != nil {
		return errClosed
	}
	if m.file == nil {
		return err
	}
	return errors.Join(err, m.retryAll(ctx))
}

// catchUp deals with the new rows that are in the table now.
func (m *mover) catchUp(ctx context.Context) error {
	goal, moved, err := m.moveNew(ctx)
	for moved && err == nil && m.last.ID < goal {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		_, moved, err = m.moveNew(ctx)
	}
	return err
}

// moveNew hands the next page of rows to the broker. It returns the highest id in the table, and whether the broker has
// dealt with any row.
func (m *mover) moveNew(ctx context.Context) (highestID int64, moved bool, err error) {
	if highestID, err = m.look(ctx); err != nil || highestID <= m.last.ID {
		return highestID, false, err
	}
	rows, err := m.file.rowsAfter(ctx, m.last)
	if err != nil || len(rows) == 0 {
		return highestID, false, err
	}
	if err := m.file.syncWAL(); err != nil {
		return highestID, false, err
	}
	published, refusal, err := m.outbox.Move(m.last, rows)
	if err != nil {
		m.retries.hasHeld = true // the outcome is unknown
		return highestID, false, err
	}
	for i, isPublished := range published {
		m.last = rows[i].OutboxMark
		if !isPublished {
			m.retries.trySoon()
		}
	}
	m.notePublished(rows, published)
	return highestID, len(published) > 0, refusal
}

// look returns the highest id in the table. It also notices if the table is no longer the one that has been read.
func (m *mover) look(ctx context.Context) (highestID int64, err error) {
	if m.file != nil {
		highestID, err = m.lookAtOpenFile(ctx)
		if err == nil || ctx.Err() != nil {
			return highestID, err
		}
		m.log.Info("opening the file again", "cause", err)
		_ = m.disconnect() // it has failed already
	}
	if err := m.reconnect(ctx); err != nil {
		return 0, err
	}
	if highestID, err = m.lookAtOpenFile(ctx); err != nil {
		return 0, errors.Join(fmt.Errorf("%s: %w", m.path, err), m.disconnect())
	}
	return highestID, nil
}

func (m *mover) lookAtOpenFile(ctx context.Context) (highestID int64, err error) {
	if m.file.isReplaced() {
		return 0, errReplaced
	}
	highestID, hasLast, err := m.file.state(ctx, m.last)
	if err == nil && !hasLast {
		// The row has been pruned, or a backup has been restored and any id may now belong to another row.
		m.last = core.OutboxMark{}
	}
	return highestID, err
}
