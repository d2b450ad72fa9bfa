package lock

import (
	"os"

	"golang.org/x/sys/unix"
)

// watcher uses inotify to learn of changes to files. It opens none of the files, so it cannot drop SQLite's locks.
type watcher struct{ events *os.File }

func newWatcher() (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return &watcher{os.NewFile(uintptr(fd), "inotify")}, nil
}

// nameEvents includes IN_ATTRIB, because that is the event for the deletion of a file that is still open.
const nameEvents = unix.IN_ATTRIB | unix.IN_MOVE_SELF | unix.IN_DELETE_SELF

// watchName reports when a file is deleted, moved or replaced.
func (w *watcher) watchName(path string) { w.add(path, nameEvents) }

// watchContents is like watchName, but also reports when another program closes the file after writing. The holder's
// own writes cause no event.
func (w *watcher) watchContents(path string) { w.add(path, nameEvents|unix.IN_CLOSE_WRITE) }

// watchFolder reports when a folder is moved.
func (w *watcher) watchFolder(path string) { w.add(path, unix.IN_MOVE_SELF) }

// add adds a watch. It ignores errors, which are expected for a missing file or a folder that the user cannot read.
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
