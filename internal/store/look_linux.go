package store

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

// lookAt returns what is at a path. Once Linux has told a file's time, it stamps the next write with a
// finer one, which the next sync must then write too. So the WAL's time is never asked for.
func lookAt(path string, withTime bool) (fileState, error) {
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
