//go:build !windows

package portable

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"time"
)

var (
	refused           = []syscall.Errno{syscall.ECONNREFUSED}
	hangUp            = []syscall.Errno{syscall.EPIPE, syscall.ECONNRESET}
	missingSocketType = []syscall.Errno{syscall.EAFNOSUPPORT}
	overQuota         = []syscall.Errno{syscall.EDQUOT}
	fileTooLarge      = []syscall.Errno{syscall.EFBIG}
)

// Rename gives a file a name, in place of any file that has it. Call [SyncFolder] to make that survive a power cut.
func Rename(from, to string) error { return os.Rename(from, to) }

// RenameToNew is Rename, but returns [fs.ErrExist] if the name is taken.
func RenameToNew(from, to string) error {
	// A hard link cannot overwrite a file. Not every file system has links, so a rename is the fallback.
	if os.Link(from, to) == nil {
		return os.Remove(from)
	}
	if _, err := os.Lstat(to); err == nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: fs.ErrExist}
	}
	return os.Rename(from, to)
}

// SyncFolder makes a folder's entries survive a power cut.
func SyncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// RemoveAll is [os.RemoveAll].
func RemoveAll(path string) error { return os.RemoveAll(path) }

// ProcessorTime returns how long this process has run in its own code, and in the system's.
func ProcessorTime() (user, system time.Duration, err error) {
	var usage syscall.Rusage
	err = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano()), time.Duration(usage.Stime.Nano()), err
}

// SQLiteVFS is SQLite's name for the system's own file system.
const SQLiteVFS = "unix"
