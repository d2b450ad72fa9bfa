//go:build unix

package portable

import (
	"math"
	"syscall"
)

// OpenFileLimit returns how many files and sockets the process may have open, or math.MaxInt32 if there is no limit.
func OpenFileLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return math.MaxInt32
	}
	return int(min(limit.Cur, math.MaxInt32))
}
