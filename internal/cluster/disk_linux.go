package cluster

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncData syncs a file without its timestamps, which would cost a second write to the disk.
func syncData(f *os.File) error { return os.NewSyscallError("fdatasync", unix.Fdatasync(int(f.Fd()))) }
