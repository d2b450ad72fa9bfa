package outbox

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// idlePoll finds what the watcher misses, such as a folder that has been replaced.
const idlePoll = 5 * time.Second

// watcher uses inotify. The folder is watched only for names, since the broker's own file is often in it too.
type watcher struct {
	path   string
	events *os.File
	buffer [4096]byte
}

func newWatcher(path string) (*watcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	w := &watcher{path: path, events: os.NewFile(uintptr(fd), "inotify")}
	if err := w.addWatches(); err != nil {
		return nil, errors.Join(err, w.events.Close())
	}
	return w, nil
}

func (w *watcher) addWatches() (err error) {
	raw, err := w.events.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) {
		const names = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO
		if _, err = unix.InotifyAddWatch(int(fd), filepath.Dir(w.path), names); err != nil {
			return
		}
		if _, err = unix.InotifyAddWatch(int(fd), w.path+"-wal", unix.IN_MODIFY); errors.Is(err, unix.ENOENT) {
			err = nil // the folder's watch reports when it is created
		}
	})
	return errors.Join(controlErr, err)
}

// wait blocks until something has changed, and fails once it is interrupted.
func (w *watcher) wait() error {
	for {
		n, err := w.events.Read(w.buffer[:])
		if err != nil {
			return err
		}
		written, renamed := w.parse(w.buffer[:n])
		if renamed {
			_ = w.addWatches() // polling goes on without them
		}
		if written || renamed {
			return nil
		}
	}
}

// parse says whether the WAL was written, and whether the database or its WAL came or went.
func (w *watcher) parse(events []byte) (written, renamed bool) {
	base := filepath.Base(w.path)
	for len(events) >= unix.SizeofInotifyEvent {
		mask, length := binary.NativeEndian.Uint32(events[4:]), binary.NativeEndian.Uint32(events[12:])
		name := string(bytes.TrimRight(events[unix.SizeofInotifyEvent:][:length], "\x00"))
		written = written || mask&unix.IN_MODIFY != 0
		renamed = renamed || name == base || name == base+"-wal" || mask&unix.IN_Q_OVERFLOW != 0
		events = events[unix.SizeofInotifyEvent+length:]
	}
	return written, renamed
}

func (w *watcher) interrupt() { _ = w.events.SetReadDeadline(time.Unix(1, 0)) }

func (w *watcher) close() { _ = w.events.Close() }
