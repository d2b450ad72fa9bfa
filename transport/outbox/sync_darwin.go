package outbox

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncFile leaves the slow flush of the drive's cache to the broker's commit, which comes next.
func syncFile(f *os.File) error { return unix.Fsync(int(f.Fd())) }
