//go:build unix

package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/test/brokertest"
)

func lines(from, to int) string {
	var text strings.Builder
	for n := from; n < to; n++ {
		fmt.Fprintf(&text, "%0200d\n", n)
	}
	return text.String()
}

// The release that wrote format 1 runs a cluster, and this build takes over with the same files and flags.
func TestAClusterOfTheFirstReleaseUpgradesByRestarting(t *testing.T) {
	t.Parallel()
	// Each story ends the release's nodes, given with the leader first, and starts this build's. send publishes more.
	for name, story := range map[string]func(s *site, order []string, send func(through string, count int)){
		"all stop": func(s *site, order []string, _ func(string, int)) {
			s.stop(order...)
			s.release = ""
			s.start(order...)
		},
		"all are killed, and the last leader starts last": func(s *site, order []string, send func(string, int)) {
			s.kill(order[2]) // its log will lack writes of the release
			send(order[0], 100)
			s.kill(order...)
			s.release = ""
			s.start(order[1], order[2])
			send(order[2], 100)
			s.start(order[0])
		},
		"a node is too far behind for the log": func(s *site, order []string, send func(string, int)) {
			s.stop(order[2])
			for range 4 {
				send(order[0], 1000)
			}
			s.stop(order[0], order[1])
			s.release = ""
			s.start(order[0], order[2]) // the migration commits only once that node has a copy in format 1
			s.awaitLog(order[2], "installed a copy")
			send(order[2], 100)
			s.start(order[1])
		},
		"one node at a time": func(s *site, order []string, send func(string, int)) {
			release := s.release
			s.stop(order[2])
			s.release = ""
			s.start(order[2])
			s.release = release
			send(order[0], 100)
			s.release = ""
			for _, name := range order[:2] {
				s.stop(name)
				s.start(name)
				send(name, 100)
			}
		},
		"one node tries the new binary alone, and goes back": func(s *site, order []string, send func(string, int)) {
			release := s.release
			s.stop(order...)
			s.release = ""
			s.start(order[0])
			s.stop(order[0])
			s.release = release
			s.start(order[0], order[1])
			send(order[0], 100)
			s.stop(order...)
			s.release = ""
			s.start(order...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, "--cluster-log-size", "256KiB")
			s.release = brokertest.Program(t, "coney-format1")
			s.start(founders...)
			order, sent := s.awaitVoters(founders...), 0
			s.run("a", "queue create jobs")
			s.run("a", "stream create log")
			send := func(through string, count int) {
				s.eventually("a leader", func() error {
					_, err := s.try(through, "", "queue", "list")
					return err
				})
				for _, target := range []string{"jobs", "log"} {
					_, err := s.try(through, lines(sent, sent+count), "publish", target)
					s.must(err)
				}
				sent += count
			}
			send("a", 100)
			s.expect("a", "consume jobs --count 30", lines(0, 30))

			story(s, order, send)
			s.awaitVoters(founders...)
			send("b", 100)
			s.expect("c", "consume jobs", lines(30, sent))
			s.expect("a", "consume log --from first", lines(0, sent))
			s.run("a", "schedule add nightly @daily jobs") // a table that format 1 lacks
			s.converge(founders...)
			for _, name := range founders {
				if tables := len(s.digest(name)) + 1; tables != len(format.Tables) {
					t.Errorf("node %s has %d tables, want %d", name, tables, len(format.Tables))
				}
			}
		})
	}
}

func TestAFileOfTheFirstReleaseFoundsACluster(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.release = brokertest.Program(t, "coney-format1")
	s.run("b", "queue create jobs")
	s.run("b", "publish jobs kept")
	s.release = ""
	s.start(founders...)
	s.awaitVoters(founders...)
	s.converge(founders...)
	s.expect("c", "consume jobs", "kept\n")
}
