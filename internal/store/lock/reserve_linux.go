package lock

import (
	"os"

	"golang.org/x/sys/unix"
)

func reserve(file *os.File, bytes int64) error {
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, bytes)
}
