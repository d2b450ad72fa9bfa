package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/coney/coney/internal/test/brokertest"
)

// withFileSizeLimit returns a shell whose commands cannot make a file larger than this.
func (s shell) withFileSizeLimit(bytes int) shell {
	s.Helper()
	s.program = s.path("limited")
	s.write("limited", fmt.Sprintf("#!/bin/sh\nulimit -S -f %d\nexec %s \"$@\"\n", bytes/512, binary))
	brokertest.Must(s, os.Chmod(s.program, 0o700))
	return s
}

var sixMegabytes = strings.Repeat(strings.Repeat("x", 999)+"\n", 6000)

// These tests are not parallel, since a script cannot be run while another test's fork has it open for writing.

func TestAFileSizeLimitRefusesPublishersInTime(t *testing.T) {
	s := shell{T: t, folder: t.TempDir()}
	server := s.withFileSizeLimit(4 << 20).serve("")
	s.run("queue create q")
	fill := func() {
		t.Helper()
		if r := s.try(sixMegabytes, "publish", "q"); r.code != 1 || !strings.Contains(r.err, "file size limit of 4.0 MiB (ulimit -f") {
			t.Fatalf("got %+v", r)
		}
	}
	fill()
	if got := strings.Count(s.run("consume q"), "\n"); got < 1000 {
		t.Errorf("only %d messages were stored", got)
	}
	fill()
	s.run("queue purge q")
	fill()

	unlimited := unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	brokertest.Must(t, unix.Prlimit(server.Process.Pid, unix.RLIMIT_FSIZE, &unlimited, nil))
	s.feed(sixMegabytes, "publish", "q")
	s.stop(server, unix.SIGTERM)
}

func TestAWriteBeyondTheFileSizeLimitNamesIt(t *testing.T) {
	s := shell{T: t, folder: t.TempDir()}
	s.run("queue create q")
	s.feed(sixMegabytes, "publish", "q")
	limited := s.withFileSizeLimit(128 << 10)
	for _, line := range []string{"snapshot copy.db", "recover copy.db", "queue create q --db new.db"} {
		limited.refuses(line, 1, "file size limit of 128 KiB")
	}
	s.expect("check", "coney.db is sound, with 6,000 messages\n")
}
