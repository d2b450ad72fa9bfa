package lock

import (
	"errors"
	"os"
	"path/filepath"
	"time"
)

// watchDelay is how long the holder waits before it checks its files, at the start and after each change. A folder that
// is being removed is gone by then. Most commands have also ended by then, so they never pay for a watcher.
const watchDelay = 50 * time.Millisecond

// OnChange sets a function to call when the database or its side files may have been deleted, moved or replaced. The
// function is called only while the holder listens, and must not block.
func (l *Lock) OnChange(changed func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed = changed
}

// watch restores the lock file and the socket whenever they are deleted, until the listener is closed. It sleeps
// between changes.
func (s *localListener) watch() {
	if !s.pause() {
		return
	}
	w, err := newWatcher()
	if err != nil {
		return // the store still notices a change when it next has work
	}
	defer w.close()
	s.watching.Go(func() {
		<-s.closed
		w.close()
	})
	l := s.lock
	for {
		// Add the watches before checking the files, so that no change between the two steps is missed.
		for _, path := range []string{l.path, l.path + "-wal"} {
			w.watchContents(path)
		}
		for _, path := range []string{l.path + "-shm", l.path + ".lock", s.socket().path} {
			w.watchName(path)
		}
		for folder := l.path; folder != filepath.Dir(folder); {
			folder = filepath.Dir(folder)
			w.watchFolder(folder)
		}
		if l.isAtPath() {
			l.restoreLockFile()
			s.restoreSocket()
			w.watchName(l.path + ".lock")
			w.watchName(s.socket().path)
		}
		l.reportChange()
		if w.wait() != nil || !s.pause() {
			return
		}
	}
}

// pause waits for watchDelay. It returns false if the listener is closed first.
func (s *localListener) pause() bool {
	select {
	case <-time.After(watchDelay):
		return true
	case <-s.closed:
		return false
	}
}

func (l *Lock) reportChange() {
	l.mu.Lock()
	changed := l.changed
	l.mu.Unlock()
	if changed != nil {
		changed()
	}
}

// isAtPath reports whether the path still leads to the database that was locked.
func (l *Lock) isAtPath() bool {
	now, err := os.Stat(l.path)
	return err == nil && os.SameFile(now, l.database)
}

// restoreLockFile makes a new lock file if the current one has been deleted, so that other processes can find the
// holder and cannot take the database.
func (l *Lock) restoreLockFile() {
	const tries = 10 // another process may hold the new lock file briefly, until the inode lock refuses it
	l.mu.Lock()
	defer l.mu.Unlock()
	for try := 0; try < tries && !l.released && isUnlinked(l.file); try++ {
		file, err := lockOrReadHolder(l.path+".lock", l.path)
		if _, held := errors.AsType[*HeldError](err); held {
			time.Sleep(time.Millisecond)
			continue
		} else if err != nil {
			return
		}
		_ = l.file.Close() // the deleted file holds nothing that is needed
		l.file = file
		l.writeInfo()
		if l.reserved > 0 {
			_ = reserve(l.file, l.reserved) // not every system supports this
		}
	}
}
