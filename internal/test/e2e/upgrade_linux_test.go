package e2e

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/coney/coney/internal/test/brokertest"
)

func TestAnEarlierFormatOnAFullDiskIsReadAndSaysWhatAMigrationNeeds(t *testing.T) {
	s := newShell(t)
	if err := unix.Mount("small", s.folder, "tmpfs", 0, "size=16m"); err != nil {
		t.Skip("mounting a small disk needs root:", err)
	}
	t.Cleanup(func() { brokertest.Must(t, unix.Unmount(s.folder, 0)) })
	s.variables = []string{"TMPDIR=" + s.folder}
	released := s.read(formatFile(1, ".db"))
	s.write("coney.db", released)
	if os.WriteFile(s.path("filler"), make([]byte, 16<<20), 0o600) == nil {
		t.Fatal("the disk is not full")
	}

	if got := s.run("inspect") + s.run("queue list"); strings.Count(got, "jobs") < 2 {
		t.Errorf("reading gave\n%s", got)
	}
	brokertest.Must(t, os.Truncate(s.path("filler"), 15<<20))
	s.refuses("consume dead", 1, "needs 1.0 MiB of free space, so it stays as it was")
	if s.read(s.path("coney.db")) != released {
		t.Error("the file has changed")
	}
	brokertest.Must(t, os.Remove(s.path("filler")))
	s.expect("consume dead", "rejected\n")
}
