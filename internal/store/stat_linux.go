package store

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// statFile returns the state of the file at a path. Callers never ask for the WAL's time. Once Linux has reported a
// file's time, it gives the next write a finer timestamp, and the next sync must then write the inode too.
func statFile(path string, withTime bool) (fileState, error) {
	wanted := unix.STATX_INO | unix.STATX_SIZE | unix.STATX_BLOCKS
	if withTime {
		wanted |= unix.STATX_MTIME
	}
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, wanted, &stat); errors.Is(err, fs.ErrNotExist) {
		return fileState{}, err
	} else if err != nil {
		return statPath(path) // an old kernel or a sandbox may lack the call
	}
	id := fileID{unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino}
	return fileState{id, int64(stat.Size), stat.Blocks*512 < stat.Size, stat.Mtime.Sec*1e9 + int64(stat.Mtime.Nsec)}, nil
}
