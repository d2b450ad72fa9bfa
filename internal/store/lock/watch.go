package lock

import (
	"errors"
	"os"
	"path/filepath"
	"time"
)

// settleTime is how long the holder waits before it looks at its files. A folder that is being removed
// is gone by then, and most commands have ended, which spares them the cost of watching.
const settleTime = 50 * time.Millisecond

// OnChange names a function to call when the file or its side files may have been deleted, moved or
// replaced. It is called only while the holder listens, and must not block.
func (l *Lock) OnChange(changed func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed = changed
}

// watch keeps the lock file and the socket in place until the listener is closed. It sleeps between changes.
func (s *localListener) watch() {
	if !s.settle() {
		return
	}
	w, err := newWatcher()
	if err != nil {
		return // the store still notices when it next has work
	}
	defer w.close()
	s.watching.Go(func() {
		<-s.closed
		w.close()
	})
	l := s.lock
	for {
		// Each round watches before it looks, so that no change falls between the two.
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
		if w.wait() != nil || !s.settle() {
			return
		}
	}
}

// settle returns false if the listener is closed meanwhile.
func (s *localListener) settle() bool {
	select {
	case <-time.After(settleTime):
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

// restoreLockFile makes a new lock file if the present one has been deleted, so that others can find
// the holder and cannot take the file.
func (l *Lock) restoreLockFile() {
	const tries = 10 // another process may hold the new file for a moment, until the pin turns it away
	l.mu.Lock()
	defer l.mu.Unlock()
	for try := 0; try < tries && !l.released && isUnlinked(l.file); try++ {
		file, err := lockOrName(l.path+".lock", l.path)
		if _, held := errors.AsType[*HeldError](err); held {
			time.Sleep(time.Millisecond)
			continue
		} else if err != nil {
			return
		}
		_ = l.file.Close() // nothing in it is needed
		l.file = file
		l.announce()
		if l.reserved > 0 {
			_ = reserve(l.file, l.reserved) // not every system can
		}
	}
}
