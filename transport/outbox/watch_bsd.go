//go:build darwin || freebsd || netbsd || openbsd

package outbox

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// idlePoll finds what the watcher misses, such as a folder that has been replaced.
const idlePoll = 5 * time.Second

// watcher uses kqueue, which needs a descriptor of each thing that it watches. SQLite holds no lock on the folder or on
// the WAL, so closing those descriptors is safe.
type watcher struct {
	path        string
	queue       int
	folder, wal *os.File // wal is nil while there is no WAL
	// Closing pipeIn makes pipeOut readable, which ends a wait.
	pipeOut, pipeIn *os.File
}

func newWatcher(path string) (w *watcher, err error) {
	w = &watcher{path: path}
	if w.queue, err = unix.Kqueue(); err != nil {
		return nil, err
	}
	if w.pipeOut, w.pipeIn, err = os.Pipe(); err == nil {
		err = w.add(w.pipeOut, unix.EVFILT_READ, 0)
	}
	if err == nil {
		w.folder, err = os.Open(filepath.Dir(path))
	}
	if err == nil {
		err = w.add(w.folder, unix.EVFILT_VNODE, unix.NOTE_WRITE)
	}
	if err != nil {
		w.interrupt()
		w.close()
		return nil, err
	}
	w.watchWAL()
	return w, nil
}

func (w *watcher) add(f *os.File, filter int, notes uint32) error {
	change := unix.Kevent_t{Fflags: notes}
	unix.SetKevent(&change, int(f.Fd()), filter, unix.EV_ADD|unix.EV_CLEAR)
	_, err := unix.Kevent(w.queue, []unix.Kevent_t{change}, nil, nil)
	return err
}

// watchWAL watches the file that now has the WAL's name. If that fails, polling goes on without it.
func (w *watcher) watchWAL() {
	_ = w.wal.Close() // it may be nil
	w.wal = nil
	if wal, err := os.Open(w.path + "-wal"); err == nil {
		w.wal = wal
		_ = w.add(wal, unix.EVFILT_VNODE, unix.NOTE_WRITE|unix.NOTE_EXTEND)
	}
}

// wait blocks until something has changed, and fails once it is interrupted.
func (w *watcher) wait() error {
	var events [4]unix.Kevent_t
	n, err := unix.Kevent(w.queue, nil, events[:], nil)
	if errors.Is(err, unix.EINTR) {
		return w.wait()
	} else if err != nil {
		return err
	}
	for _, event := range events[:n] {
		switch uintptr(event.Ident) {
		case w.pipeOut.Fd():
			return os.ErrClosed
		case w.folder.Fd():
			w.watchWAL()
		}
	}
	return nil
}

func (w *watcher) interrupt() { _ = w.pipeIn.Close() }

func (w *watcher) close() {
	for _, f := range []*os.File{w.wal, w.folder, w.pipeOut} {
		_ = f.Close() // it may be nil
	}
	_ = unix.Close(w.queue)
}
