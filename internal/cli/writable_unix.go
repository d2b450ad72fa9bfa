//go:build unix

package cli

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// awaitWritable waits up to timeout, and reports whether a small write to a pipe would now return without blocking.
func awaitWritable(f *os.File, timeout time.Duration) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(f.Fd()), Events: unix.POLLOUT}}, int(timeout.Milliseconds()))
	return n > 0
}
