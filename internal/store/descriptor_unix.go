//go:build unix

package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
	"modernc.org/libc"
	sqlite3 "modernc.org/sqlite/lib"
)

// descriptor is a file that SQLite has open. It must not be written or closed.
type descriptor int

// descriptorsOf returns the database and the WAL of a connection that uses the system's own VFS.
func descriptorsOf(handle uintptr) (db, wal descriptor, ok bool) {
	tls := libc.NewTLS()
	defer tls.Close()
	const pointerBytes = 8
	result := tls.Alloc(pointerBytes)
	defer tls.Free(pointerBytes)
	ask := func(which int32) descriptor {
		if sqlite3.Xsqlite3_file_control(tls, handle, 0, which, result) != sqlite3.SQLITE_OK {
			return 0
		}
		return descriptor(libc.AtomicLoadPInt32(libc.AtomicLoadPUintptr(result) + unsafe.Offsetof(sqlite3.TunixFile{}.Fh)))
	}
	db, wal = ask(sqlite3.SQLITE_FCNTL_FILE_POINTER), ask(sqlite3.SQLITE_FCNTL_JOURNAL_POINTER)
	return db, wal, db > 0 && wal > 0
}

// read returns fewer bytes at the file's end.
func (d descriptor) read(offset int64, size int) ([]byte, error) {
	b := make([]byte, size)
	n, err := unix.Pread(int(d), b, offset)
	return b[:max(n, 0)], err
}

// hasName reports whether the file will still exist when it is closed.
func (d descriptor) hasName() bool {
	var stat unix.Stat_t
	return unix.Fstat(int(d), &stat) == nil && stat.Nlink > 0
}

// describeName returns a space and the file's present path, or "" if the system does not report the path.
func (d descriptor) describeName() string {
	name, err := os.Readlink(fmt.Sprint("/proc/self/fd/", int(d)))
	if err != nil || !exists(name) {
		return ""
	}
	return " " + name
}

// statPath is statFile with the system call that every Unix has.
func statPath(path string) (fileState, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); errors.Is(err, unix.ENOTDIR) {
		return fileState{}, fs.ErrNotExist // another file has taken the place of its folder
	} else if err != nil {
		return fileState{}, err
	}
	id := fileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // The type differs by system.
	return fileState{id, stat.Size, stat.Blocks*512 < stat.Size, stat.Mtim.Nano()}, nil
}
