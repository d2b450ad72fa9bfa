package lock

import (
	"os"

	"golang.org/x/sys/unix"
)

// watcher hears from the system of changes to files. It opens none of them, so SQLite's locks are safe.
type watcher struct{ events *os.File }

func newWatcher() (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return &watcher{os.NewFile(uintptr(fd), "inotify")}, nil
}

// nameEvents include IN_ATTRIB, which is how the deletion of a file that is still open shows.
const nameEvents = unix.IN_ATTRIB | unix.IN_MOVE_SELF | unix.IN_DELETE_SELF

// watchName watches for a file's being deleted, moved or replaced.
func (w *watcher) watchName(path string) { w.add(path, nameEvents) }

// watchContents also watches for the end of another program's writing. The holder's own writes wake nothing.
func (w *watcher) watchContents(path string) { w.add(path, nameEvents|unix.IN_CLOSE_WRITE) }

// watchFolder watches for a folder's being moved.
func (w *watcher) watchFolder(path string) { w.add(path, unix.IN_MOVE_SELF) }

// add ignores a failure, which a missing file or a folder that the user cannot read causes.
func (w *watcher) add(path string, events uint32) {
	if raw, err := w.events.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.InotifyAddWatch(int(fd), path, events) })
	}
}

// wait blocks until something has changed, and fails once the watcher is closed.
func (w *watcher) wait() error {
	_, err := w.events.Read(make([]byte, 4096))
	return err
}

// close may be called twice.
func (w *watcher) close() { _ = w.events.Close() }
