//go:build unix

package store

import (
	"math"

	"golang.org/x/sys/unix"
)

// fileSizeLimit returns how large the process may make a file, or 0 if there is no limit.
func fileSizeLimit() int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) != nil || limit.Cur >= math.MaxInt64 {
		return 0
	}
	return max(int64(limit.Cur), 1)
}
