package lock

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/windows"
)

// staleTimeout is longer than elsewhere, because Windows may take a moment to free the locks of a process that was killed.
const staleTimeout = 500 * time.Millisecond

// lockFile locks a byte far beyond the contents, because on Windows no other process can read a locked range.
func lockFile(file *os.File) (taken bool, err error) {
	err = windows.LockFileEx(windows.Handle(file.Fd()), windows.LOCKFILE_EXCLUSIVE_LOCK|windows.LOCKFILE_FAIL_IMMEDIATELY,
		0, 1, 0, &windows.Overlapped{OffsetHigh: 1})
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return false, nil
	}
	return err == nil, err
}

// isPrivate is always true, because each Windows user has their own temporary folder.
func isPrivate(fs.FileInfo) bool { return true }

// identityOf returns no identity. Windows needs none, because an open file cannot be deleted or renamed there.
func identityOf(fs.FileInfo) string { return "" }
