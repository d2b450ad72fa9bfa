package portable

import (
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/windows"
)

var (
	refused = []syscall.Errno{windows.WSAECONNREFUSED, windows.ERROR_CONNECTION_REFUSED}
	hangUp  = []syscall.Errno{
		windows.ERROR_BROKEN_PIPE, windows.ERROR_NO_DATA, windows.ERROR_PIPE_NOT_CONNECTED,
		windows.WSAECONNRESET, windows.WSAECONNABORTED, windows.ERROR_NETNAME_DELETED,
	}
	missingSocketType = []syscall.Errno{windows.WSAEAFNOSUPPORT}
	overQuota         = []syscall.Errno{windows.ERROR_DISK_QUOTA_EXCEEDED}
	fileTooLarge      = []syscall.Errno{windows.ERROR_FILE_TOO_LARGE, windows.ERROR_FILE_SYSTEM_LIMITATION}
)

// Rename gives a file a name, in place of any file that has it. It returns once the new name is on the disk.
func Rename(from, to string) error { return move(from, to, windows.MOVEFILE_REPLACE_EXISTING) }

// RenameToNew is Rename, but returns [io/fs.ErrExist] if the name is taken.
func RenameToNew(from, to string) error { return move(from, to, 0) }

func move(from, to string, flags uint32) error {
	var target *uint16
	source, err := windows.UTF16PtrFromString(from)
	if err == nil {
		target, err = windows.UTF16PtrFromString(to)
	}
	if err == nil {
		err = windows.MoveFileEx(source, target, flags|windows.MOVEFILE_WRITE_THROUGH)
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}

// SyncFolder does nothing. On Windows, syncing a new file also saves its name, and Rename writes through.
func SyncFolder(string) error { return nil }

// RemoveAll is [os.RemoveAll]. That needs a call that Wine 8 lacks, so if it fails, the files are removed one by one.
func RemoveAll(path string) error {
	if os.RemoveAll(path) == nil || os.Remove(path) == nil {
		return nil
	}
	entries, _ := os.ReadDir(path) // if this fails, the last Remove says that the folder cannot be removed
	for _, entry := range entries {
		if err := RemoveAll(filepath.Join(path, entry.Name())); err != nil {
			return err
		}
	}
	return os.Remove(path)
}

// ProcessorTime returns how long this process has run in its own code, and in the system's.
func ProcessorTime() (user, system time.Duration, err error) {
	var started, exited, inSystem, inUser windows.Filetime
	err = windows.GetProcessTimes(windows.CurrentProcess(), &started, &exited, &inSystem, &inUser)
	duration := func(t windows.Filetime) time.Duration {
		return time.Duration(int64(t.HighDateTime)<<32|int64(t.LowDateTime)) * 100 * time.Nanosecond
	}
	return duration(inUser), duration(inSystem), err
}

// SQLiteVFS is SQLite's name for the system's own file system.
const SQLiteVFS = "win32"
