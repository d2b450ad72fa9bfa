package outbox

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// idlePoll is short, because Windows may report a write only once it is flushed, and an app need not sync its commits.
const idlePoll = unwatchedPoll

// watcher reports changes to any file in the database's folder.
type watcher struct{ changes, interrupted windows.Handle }

func newWatcher(path string) (*watcher, error) {
	const changes = windows.FILE_NOTIFY_CHANGE_FILE_NAME | windows.FILE_NOTIFY_CHANGE_SIZE | windows.FILE_NOTIFY_CHANGE_LAST_WRITE
	var w watcher
	var err error
	if w.interrupted, err = windows.CreateEvent(nil, 1, 0, nil); err != nil {
		return nil, err
	}
	if w.changes, err = windows.FindFirstChangeNotification(filepath.Dir(path), false, changes); err != nil {
		return nil, errors.Join(err, windows.CloseHandle(w.interrupted))
	}
	return &w, nil
}

// wait blocks until something has changed, and fails once it is interrupted.
func (w *watcher) wait() error {
	which, err := windows.WaitForMultipleObjects([]windows.Handle{w.interrupted, w.changes}, false, windows.INFINITE)
	if err != nil {
		return err
	}
	if which == windows.WAIT_OBJECT_0 {
		return os.ErrClosed
	}
	return windows.FindNextChangeNotification(w.changes)
}

func (w *watcher) interrupt() { _ = windows.SetEvent(w.interrupted) }

func (w *watcher) close() {
	_ = windows.FindCloseChangeNotification(w.changes)
	_ = windows.CloseHandle(w.interrupted)
}
