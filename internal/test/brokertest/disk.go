package brokertest

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// SmallDisk mounts a file system of 16 MiB until the test ends, and returns its folder. It skips the test if mounting
// fails.
func SmallDisk(tb testing.TB) string {
	tb.Helper()
	return DiskOf(tb, 16<<20)
}

// DiskOf is SmallDisk for any size.
func DiskOf(tb testing.TB, bytes int) string {
	tb.Helper()
	folder := tb.TempDir()
	if out, err := exec.Command("mount", "-t", "tmpfs", "-o", fmt.Sprint("size=", bytes), "coney-test", folder).CombinedOutput(); err != nil {
		tb.Skipf("mounting a tmpfs needs Linux and root: %v: %s", err, out)
	}
	tb.Cleanup(func() { Must(tb, exec.Command("umount", folder).Run()) })
	return folder
}

// FillDisk uses up every free byte of a SmallDisk, as another program might. The function that it returns frees them.
func FillDisk(tb testing.TB, folder string) (undo func()) {
	tb.Helper()
	f, err := os.CreateTemp(folder, "filler")
	Must(tb, err)
	for block := make([]byte, 4096); err == nil; {
		_, err = f.Write(block)
	}
	Must(tb, f.Close())
	return func() { Must(tb, os.Remove(f.Name())) }
}
