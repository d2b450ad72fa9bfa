//go:build darwin || freebsd

package store

import (
	"math"

	"golang.org/x/sys/unix"
)

// diskSpace returns the bytes that a user may still write to a folder's file system, and its size.
func diskSpace(folder string) (free, total int64) {
	var fs unix.Statfs_t
	if unix.Statfs(folder, &fs) != nil || fs.Blocks == 0 {
		return math.MaxInt64, math.MaxInt64
	}
	return max(int64(fs.Bavail), 0) * int64(fs.Bsize), int64(fs.Blocks) * int64(fs.Bsize) //nolint:unconvert // The types differ by system.
}
