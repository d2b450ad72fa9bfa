package endure

import (
	"bufio"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/transport/line"
)

// gathering runs a test on a broker with --gather 1s, in which the stream s and the queue q were committed just now.
func gathering(t *testing.T, test func(*server)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := open(t, brokertest.Path(t), core.Config{Gather: time.Second})
		c := s.pipe()
		s.takes(0, "an idle broker's first commit", func() { c.send("STREAM s\nQUEUE q\n").expect("OK", "OK") })
		must(t, c.Close())
		synctest.Wait()
		test(s)
	})
}

func (s *server) pipe() *client {
	near, far := net.Pipe()
	go line.ServeConn(s.Broker, far)
	s.t.Cleanup(func() { _ = near.Close() })
	return &client{near, s.t, bufio.NewReader(near)}
}

func (s *server) takes(want time.Duration, what string, do func()) {
	s.t.Helper()
	began := time.Now()
	do()
	if took := time.Since(began); took != want {
		s.t.Errorf("%s took %v, want %v", what, took, want)
	}
}

// leave sends commands, and returns once they have run.
func (c *client) leave(commands string) *client {
	c.send(commands)
	synctest.Wait()
	return c
}

func TestGatheredCommitsAreAnIntervalApart(t *testing.T) {
	gathering(t, func(s *server) {
		t := s.t
		before := s.meters().Commit.Count
		var publishers sync.WaitGroup
		for range 100 {
			time.Sleep(49 * time.Millisecond)
			publishers.Go(func() {
				s.publish("s", "reading")
				s.publish("q", "job")
				s.drainOne("q")
				if time.Now().Nanosecond() != 0 {
					t.Errorf("a confirm came between two commits, at %v", time.Now())
				}
			})
		}
		publishers.Wait()
		if commits, seconds := s.meters().Commit.Count-before, int64(time.Now().Second()); commits != seconds {
			t.Errorf("%d commits in %d seconds", commits, seconds)
		}
	})
}

func TestOnlyWhatDependsOnAGatheredCommitWaitsForIt(t *testing.T) {
	const publish = "PUBLISH s producer=p seq=1 dedup=d :new\n"
	for _, story := range []struct {
		uncommitted, command, reply string
		waits                       time.Duration
	}{
		{publish, "PING", "OK", 0},
		{publish, "AUTH guest guest", "OK", 0},
		{publish, "STATUS", "OK", 0},
		{publish, "STREAM s", "OK", 0},
		{publish, "CONSUME s from=first", "OK", time.Second},
		{publish, "PUBLISH s producer=p seq=1 :new", "duplicate", time.Second},
		{publish, "PUBLISH s dedup=d :new", "duplicate", time.Second},
		{"CONSUME s\n" + publish, "CONSUME s from=first", "OK", time.Second}, // from the cache
		{"PUBLISH q :new\n", "GET q", "new", time.Second},
		{"QUEUE other\n", "QUEUE other", "OK", time.Second},
	} {
		gathering(t, func(s *server) {
			s.pipe().leave(story.uncommitted)
			s.takes(story.waits, story.command+" after "+story.uncommitted, func() { s.pipe().ask(story.command, story.reply) })
		})
	}
	gathering(t, func(s *server) {
		c := s.pipe().leave(publish)
		s.takes(time.Second, "a confirm with a ping behind it", func() { c.leave("PING\n").expect("offset=0", "OK") })
	})
	gathering(t, func(s *server) {
		c := s.pipe().ask("CONSUME s", "OK")
		s.pipe().leave(publish)
		s.takes(time.Second, "a delivery", func() { c.expect(":new") })
	})
}

func TestAPipelineAndASweepDoNotWaitForEachGatheredCommit(t *testing.T) {
	gathering(t, func(s *server) {
		t := s.t
		const count = 20_000
		used := func() (bytes int64) {
			must(t, s.onLoop(func(tx *store.Tx) { bytes = tx.Space().FileBytes - tx.Space().UnusedBytes }))
			return bytes
		}
		empty := used()
		c := s.pipe()
		go func() { _, _ = io.WriteString(c, strings.Repeat("PUBLISH s :a reading\n", count)) }()
		s.takes(0, "a pipeline", func() {
			for range count - 1000 {
				c.expect("OK")
			}
		})
		_, err := s.PurgeStream(t.Context(), "s")
		must(t, err)
		time.Sleep(time.Second)
		if left := used() - empty; left > 32<<10 {
			t.Errorf("the purge has left %d bytes", left)
		}
	})
}

func TestAShutdownCommitsWhatIsGatheredAtOnce(t *testing.T) {
	gathering(t, func(s *server) {
		t := s.t
		var publisher sync.WaitGroup
		publisher.Go(func() { s.publish("s", "kept") })
		synctest.Wait()
		s.takes(0, "the shutdown", func() {
			must(t, s.Close())
			publisher.Wait()
		})
		if got := open(t, core.Of(s.Broker).File(), core.Config{}).bodies("s"); got != "kept" {
			t.Errorf("the stream has %q", got)
		}
	})
}

func TestADroppedBatchFailsAllThatWasGathered(t *testing.T) {
	gathering(t, func(s *server) {
		t := s.t
		c := s.pipe().leave("PUBLISH s :lost\n")
		_ = s.onLoop(func(*store.Tx) { panic("a dropped batch") })
		c.expect("outcome-unknown")
		s.publish("s", "kept")
		if got := s.bodies("s"); got != "kept" {
			t.Errorf("the stream has %q", got)
		}
	})
}

func TestPowerCutsLoseNothingConfirmedWhenCommitsAreGathered(t *testing.T) {
	t.Parallel()
	d := newDisk(nil)
	options := d.config(t)
	options.Gather = 10 * time.Millisecond
	outages := cutPower(t, d, options, rand.New(rand.NewPCG(5, 5)), 4, isSync)
	for i := 0; i < len(outages); i += 3 * sampling() {
		if err := outages[i].audit(t, outages[i].save(t)); err != nil {
			t.Fatalf("cut %d of %d: %v", i, len(outages), err)
		}
	}
}

func TestSettingsForACardThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	for _, options := range []broker.Options{{Gather: -1}, {Gather: time.Minute}, {Gather: time.Second, Sync: time.Second}, {WhenFull: "drop"}} {
		if _, err := broker.OpenWith(brokertest.Path(t), options); !errors.Is(err, message.ErrInvalid) {
			t.Errorf("%+v: %v", options, err)
		}
	}
}
