package store

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestFreeSpaceIsCountedInFragments(t *testing.T) {
	for _, fs := range []unix.Statfs_t{
		{Bsize: 1 << 20, Frsize: 4096, Blocks: 1000, Bavail: 10},
		{Bsize: 4096, Blocks: 1000, Bavail: 10},
	} {
		if free, total := spaceOf(&fs); free != 10*4096 || total != 1000*4096 {
			t.Errorf("with Bsize %d and Frsize %d, %d of %d bytes are free", fs.Bsize, fs.Frsize, free, total)
		}
	}
}
