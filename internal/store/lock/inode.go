package lock

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// lockInode takes a second lock, on a file in /tmp that is named after the database's device and inode. This lock keeps
// a second holder out when FILE.lock has been deleted, or the database has been renamed or hard-linked. The database
// itself cannot be locked, because closing any descriptor of it would drop SQLite's own locks.
//
// If the system has no place for such a lock, lockInode returns a nil file and no error.
func lockInode(path string, database fs.FileInfo) (*os.File, error) {
	// Use /tmp and not $TMPDIR, because the competing processes may have different environments.
	name, folder := identityOf(database), privateFolder("/tmp")
	if name == "" || makePrivate(folder) != nil {
		return nil, nil //nolint:nilerr // Only the lock on FILE.lock is required.
	}
	for {
		file, err := lockOrReadHolder(filepath.Join(folder, name+".lock"), path)
		if _, held := errors.AsType[*HeldError](err); held {
			return nil, err
		} else if err != nil {
			return nil, nil //nolint:nilerr // As above.
		}
		// A holder deletes this lock file on release. If that happened after the file was opened here, try again.
		if !isUnlinked(file) {
			return file, nil
		}
		_ = file.Close()
	}
}

// isUnlinked reports whether an open file's name has been deleted, or now leads to another file.
func isUnlinked(file *os.File) bool {
	opened, err := file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(file.Name())
	return err != nil || !os.SameFile(opened, named)
}
