//go:build linux

package cluster_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// newTracedCluster starts a cluster with the stream probe, on which delayCalls can be used.
func newTracedCluster(t *testing.T) *site {
	t.Helper()
	if _, err := exec.LookPath("strace"); err != nil || os.Geteuid() != 0 {
		t.Skip("it needs strace, and root")
	}
	s := newCluster(t)
	s.run("a", "stream create probe")
	return s
}

// delayCalls holds up each of a node's system calls of these kinds, on the given files or else on all.
func (s *site) delayCalls(name, calls string, delay time.Duration, files ...string) (release func()) {
	s.Helper()
	args := []string{"-f", "-o", os.DevNull, "-p", strconv.Itoa(s.nodes[name].cmd.Process.Pid),
		"-e", "trace=" + calls, "-e", fmt.Sprintf("inject=%s:delay_enter=%d", calls, delay.Microseconds())}
	for _, file := range files {
		args = append(args, "-P", file)
	}
	cmd := exec.CommandContext(s.Context(), "strace", args...)
	messages, err := cmd.StderrPipe()
	s.must(err)
	s.must(cmd.Start())
	if line, _ := bufio.NewReader(messages).ReadString('\n'); !strings.Contains(line, "attached") {
		s.Fatalf("strace: %s", line)
	}
	return func() {
		s.must(cmd.Process.Kill())
		_ = cmd.Wait() // it was killed
	}
}

func TestALeaderStepsDownWhereverItsDiskHangs(t *testing.T) {
	t.Parallel()
	s := newTracedCluster(t)
	c := s.talk("a")
	s.hear(c, "QUEUE jobs", "OK")
	s.publish(c, "jobs", 100_000)
	// Each hang meets a new leader, which has read nothing yet.
	for _, hang := range []struct{ where, calls, suffix, command string }{
		{"a sync of the log", "fdatasync", ".raft/*.log", "PUBLISH probe :x"},
		{"a read", "pread64", "*", "BROWSE jobs"},
		{"a commit", "pwrite64", "-wal", "PUBLISH probe :x"},
		{"a checkpoint", "fsync,fdatasync", "", "PUBLISH probe :" + strings.Repeat("x", 5<<20)},
	} {
		order := s.awaitVoters(founders...)
		leader := order[0]
		files, err := filepath.Glob(s.file(leader) + hang.suffix)
		s.must(err)
		own, passed := s.talk(leader), s.talk(order[1])
		s.hear(own, "PING", "OK")
		s.hear(passed, "PING", "OK")
		release, began := s.delayCalls(leader, hang.calls, 2*waitTimeout, files...), time.Now()
		s.must(own.send("%s", hang.command))
		for _, c := range []*talker{own, passed} {
			if _, err := io.Copy(io.Discard, c); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatalf("after a hang in %s, a client is still connected", hang.where)
			}
		}
		s.awaitConfirm(order[1])
		t.Logf("failover after a hang in %s: %v", hang.where, time.Since(began).Round(time.Millisecond))
		s.awaitConfirm(leader)
		s.awaitLog(leader, "the disk does not respond")
		s.awaitStuck(order[1])
		s.hear(s.talk(order[1]), "TRANSFER-LEADER "+leader, "its disk does not respond")
		release()
	}
	s.converge(founders...)
}

// A checkpoint then takes longer than a hang may, and so does an election.
func TestSlowDisksKeepALeaderAndCanStillElectOne(t *testing.T) {
	t.Parallel()
	s := newTracedCluster(t)
	order := s.awaitVoters(founders...)
	for _, name := range founders {
		defer s.delayCalls(name, "fsync,fdatasync", 800*time.Millisecond)()
	}
	s.keepsLeader(func() {
		c := s.talk(order[0])
		s.publish(c, "probe", 5<<20)
		s.hear(c, "PING", "OK")
	})
	s.signal(order[0], syscall.SIGKILL)
	s.awaitConfirm(order[1])
}
