//go:build unix

package cli

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// awaitWritable reports whether a small write to a pipe would now finish or fail without blocking.
func awaitWritable(f *os.File, patience time.Duration) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(f.Fd()), Events: unix.POLLOUT}}, int(patience.Milliseconds()))
	return n > 0
}
