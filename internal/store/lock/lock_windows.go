package lock

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
)

// lockFile locks a byte far beyond the contents, since Windows lets no one else read a locked range.
func lockFile(file *os.File) (taken bool, err error) {
	err = windows.LockFileEx(windows.Handle(file.Fd()), windows.LOCKFILE_EXCLUSIVE_LOCK|windows.LOCKFILE_FAIL_IMMEDIATELY,
		0, 1, 0, &windows.Overlapped{OffsetHigh: 1})
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return false, nil
	}
	return err == nil, err
}

// isPrivate trusts the folder, since each Windows user has a temporary folder of their own.
func isPrivate(fs.FileInfo) bool { return true }

// identityOf is not needed here, where an open file can be neither deleted nor renamed.
func identityOf(fs.FileInfo) string { return "" }
