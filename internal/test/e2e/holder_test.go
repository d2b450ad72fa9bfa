package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/line"
)

func TestManyCommandsAtOnce(t *testing.T) {
	s := newShell(t)
	const commands, each = 16, 300
	var all sync.WaitGroup
	for i := range commands {
		all.Go(func() {
			s.run("queue create q")
			s.feed(numbers(i*each, (i+1)*each), "publish", "q")
		})
	}
	all.Wait()
	outputs := make([]string, 4)
	for i := range outputs {
		all.Go(func() { outputs[i] = s.run("consume q --prefetch 50") })
	}
	all.Wait()
	got, want := strings.Fields(strings.Join(outputs, "")), strings.Fields(numbers(0, commands*each))
	slices.Sort(got)
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("got %d messages that are not the %d published, each once", len(got), len(want))
	}
}

// The file passes from a command to a server, which is killed, to a command, to an app, and back.
func TestAChangeOfHolderLosesAndRepeatsNothing(t *testing.T) {
	for _, kind := range []string{"queue", "stream"} {
		t.Run(kind, func(t *testing.T) {
			s := newShell(t)
			s.run(kind + " create x")
			const step = 5000
			consumer := s.start(fmt.Sprintf("consume x --follow --from first --count %d", 5*step))
			publisher := s.start("publish x")
			sent := 0
			during := func(change func()) {
				from := sent
				sent += step
				go func() { _, _ = io.WriteString(publisher.in, numbers(from, from+step)) }()
				for n := from; n < from+step; n++ {
					s.expectLine(consumer.out, fmt.Sprint(n))
					if n == from {
						change()
					}
				}
			}
			var server *process
			var app *broker.Broker
			during(func() { server = s.serve("") })
			during(func() { s.kill(server) })
			during(func() {
				app = brokertest.OpenAt(t, s.path("coney.db"), broker.Options{})
				brokertest.Must(t, line.OfferSocket(app))
			})
			during(func() { brokertest.Must(t, app.Close()) })
			during(func() {})
			brokertest.Must(t, publisher.in.Close())
			s.wait(publisher)
			s.wait(consumer)
			if want := map[string]string{"queue": "", "stream": numbers(0, sent)}[kind]; s.run("consume x --from first") != want {
				t.Error("the file does not hold what it should")
			}
			if lock, _ := os.ReadFile(s.path("coney.db.lock")); s.files() != "coney.db coney.db.lock" || len(lock) > 0 {
				t.Errorf("the folder holds %s, and the lock file %q", s.files(), lock)
			}
		})
	}
}

// The consumer's output is full, so it holds messages that it has not written when the holder leaves.
func TestABlockedConsumerGivesBackWhatItHasNotWritten(t *testing.T) {
	s := newShell(t)
	server := s.serve("")
	s.run("queue create q")
	const count = 1500
	s.feed(strings.Repeat(strings.Repeat("x", 200)+"\n", count), "publish", "q")
	blocked := s.start("consume q --follow")
	s.readLine(blocked.out)
	s.stop(server, syscall.SIGTERM)
	s.run("queue show q")
	brokertest.Must(t, blocked.Process.Signal(syscall.SIGTERM))
	_, _ = io.ReadAll(blocked.log) // it ends although nobody reads its output
	written, err := io.ReadAll(blocked.out)
	brokertest.Must(t, errors.Join(err, blocked.Wait()))
	rest := s.run("consume q --json")
	if first, others := 1+strings.Count(string(written), "\n"), strings.Count(rest, "\n"); first+others != count || strings.Contains(rest, "redelivered") {
		t.Errorf("%d were written by the first and %d by the second, of %d, or some were flagged", first, others, count)
	}
}

func TestTheHolderIsNamed(t *testing.T) {
	s := newShell(t)
	server := s.serve("")
	brokertest.Must(t, os.Symlink("coney.db", s.path("alias.db")))
	s.refuses("serve --stdio --db alias.db", 1, fmt.Sprintf("coney.db is held by the server \"coney.exe\" (process %d)", server.Process.Pid))
	brokertest.Must(t, errors.Join(os.Remove(s.path("coney.db.lock")), os.Link(s.path("coney.db"), s.path("linked.db"))))
	s.refuses("serve --stdio", 1, "is held by the server")
	s.refuses("serve --stdio --db linked.db", 1, "is held by the server")
	s.stop(server, syscall.SIGTERM)
	brokertest.OpenAt(t, s.path("coney.db"), broker.Options{})
	s.refuses("queue list", 1, fmt.Sprintf("(process %d), which does not answer: it offers no local socket", os.Getpid()))
}
