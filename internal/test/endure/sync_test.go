package endure

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/forward"
	"github.com/coney/coney/transport/line"
)

func (s *server) onLoop(do func(*store.Tx)) error {
	return core.Of(s.Broker).Do(s.t.Context(), func(tx *store.Tx) error {
		do(tx)
		return nil
	})
}

func (s *server) meters() (m store.Meters) {
	s.t.Helper()
	must(s.t, s.onLoop(func(tx *store.Tx) { m = tx.Meters() }))
	return m
}

func (s *server) publish(name string, bodies ...string) {
	s.t.Helper()
	for _, text := range bodies {
		_, err := s.Publish(s.t.Context(), name, message.Message{Body: []byte(text)})
		must(s.t, err)
	}
}

func (s *server) bodies(name string) string {
	s.t.Helper()
	all, err := contents(s.t, s.Broker, name)
	must(s.t, err)
	var texts []string
	for _, m := range all {
		texts = append(texts, string(m.Body))
	}
	return strings.Join(texts, " ")
}

func TestALongSyncIntervalIsKept(t *testing.T) {
	for _, interval := range []time.Duration{30 * time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			s := open(t, brokertest.Path(t), core.Config{Sync: interval})
			before := s.meters().Commit.Count
			must(t, s.DeclareStream(t.Context(), "s", stream.Options{MaxLength: 16}))
			must(t, s.DeclareQueue(t.Context(), "q", queue.Options{}))
			for range 105 { // retention and acknowledgements delete rows, and reads take no room
				s.publish("s", "reading")
				s.publish("q", "job")
				s.drainOne("q")
				must(t, s.onLoop(func(tx *store.Tx) { tx.Charge(0, 1<<20) }))
				time.Sleep(interval / 30)
			}
			if commits := s.meters().Commit.Count - before; commits != 3 {
				t.Errorf("%d commits in three and a half times %v", commits, interval)
			}
		})
	}
}

func (s *server) drainOne(name string) {
	s.t.Helper()
	for _, err := range s.Consume(s.t.Context(), name, broker.ConsumeOptions{Count: 1, AutoAck: true}) {
		must(s.t, err)
	}
}

// A device's clock is an hour earlier at each start, so the hub cannot tell a new message from a repeat by its time.
func TestTheHubTakesNothingForARepeatAfterForwardedMessagesWereLost(t *testing.T) {
	t.Parallel()
	hub := open(t, brokertest.Path(t), core.Config{})
	url := "coney://" + brokertest.Serve(t, func(l net.Listener) error { return line.Serve(hub.Broker, l) })
	path, want := brokertest.Path(t), ""
	var device *server
	var stopped chan error
	var behind atomic.Int64
	boot := func(sync time.Duration) {
		behind.Add(int64(time.Hour))
		device = open(t, path, core.Config{Sync: sync, Clock: func() time.Time { return time.Now().Add(-time.Duration(behind.Load())) }})
		b, result := device.Broker, make(chan error, 1)
		stopped = result
		go func() { result <- forward.Run(b) }()
	}
	send := func(text string) {
		t.Helper()
		want = strings.TrimSpace(want + " " + text)
		for _, name := range []string{"s", "q"} {
			device.publish(name, strings.Fields(text)...)
			eventually(t, fmt.Sprint("the hub's ", name, " has ", want), func() bool { return hub.bodies(name) == want })
		}
	}
	// The store stops without a commit, as in a kill. The file keeps its inode, and the machine its boot.
	crash := func() {
		_ = device.onLoop(func(tx *store.Tx) { tx.Fail(errors.New("a crash")) })
		_ = device.Close() // it returns the crash
		t.Log("the forwarder stopped:", <-stopped)
	}

	boot(0)
	must(t, device.DeclareStream(t.Context(), "s", stream.Options{}))
	must(t, device.DeclareQueue(t.Context(), "q", queue.Options{}))
	must(t, device.DeclareForward(t.Context(), "s", url, broker.ForwardOptions{}))
	must(t, device.DeclareForward(t.Context(), "q", url, broker.ForwardOptions{}))
	send("kept")
	crash()
	boot(time.Hour)
	send("lost1 lost2")
	crash()
	boot(time.Hour)
	if got := device.bodies("s"); got != "kept" {
		t.Fatalf("the crash left %q", got)
	}
	send("dropped1 dropped2")
	behind.Add(int64(time.Hour))
	if err := device.onLoop(func(*store.Tx) { panic("a dropped batch") }); !errors.Is(err, message.ErrOutcomeUnknown) {
		t.Fatal(err)
	}
	send("lost3 lost4")
	crash()
	boot(0)
	send("last1 last2")
	if got := device.bodies("s"); got != "kept last1 last2" {
		t.Errorf("the device has %q", got)
	}
	must(t, errors.Join(device.Close(), <-stopped))
}
