package store

import (
	"cmp"
	"math"

	"golang.org/x/sys/unix"
)

// diskSpace returns the bytes that a user may still write to a folder's file system, and its size.
func diskSpace(folder string) (free, total int64) {
	var fs unix.Statfs_t
	if unix.Statfs(folder, &fs) != nil || fs.Blocks == 0 {
		return math.MaxInt64, math.MaxInt64
	}
	return spaceOf(&fs)
}

// spaceOf counts blocks in Frsize. Bsize is only the best size for a write, which on a shared folder
// of a virtual machine can be 256 times as large.
func spaceOf(fs *unix.Statfs_t) (free, total int64) {
	block := int64(cmp.Or(fs.Frsize, fs.Bsize)) //nolint:unconvert // The type differs by architecture.
	return max(int64(fs.Bavail), 0) * block, int64(fs.Blocks) * block
}
