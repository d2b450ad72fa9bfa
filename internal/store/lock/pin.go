package lock

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// pin takes a second lock, named after the file itself rather than its path. It keeps a second holder
// out when the lock file has been deleted, or the file has been renamed or linked. The file cannot be
// locked directly: closing a descriptor of it would drop SQLite's own locks.
//
// It returns no file where there is no place for such a lock.
func pin(path string, database fs.FileInfo) (*os.File, error) {
	// This must not depend on the environment, which differs between the processes that it keeps apart.
	name, folder := identityOf(database), privateFolder("/tmp")
	if name == "" || makePrivate(folder) != nil {
		return nil, nil //nolint:nilerr // The first lock is the one that must work.
	}
	for {
		file, err := lockOrName(filepath.Join(folder, name+".lock"), path)
		if _, held := errors.AsType[*HeldError](err); held {
			return nil, err
		} else if err != nil {
			return nil, nil //nolint:nilerr // As above.
		}
		// A holder deletes this lock when it leaves, so the one that was opened may no longer count.
		if !isUnlinked(file) {
			return file, nil
		}
		_ = file.Close()
	}
}

func isUnlinked(file *os.File) bool {
	opened, err := file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(file.Name())
	return err != nil || !os.SameFile(opened, named)
}
