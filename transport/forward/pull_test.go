package forward_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

func TestPullingThroughAProxyThatStallsAndCuts(t *testing.T) {
	for _, kinds := range []string{"stream queue", "queue queue", "queue stream"} {
		t.Run(kinds, func(t *testing.T) {
			t.Parallel()
			farKind, nearKind, _ := strings.Cut(kinds, " ")
			near, far, faults := brokertest.Open(t), brokertest.Open(t), make(chan fault, 8)
			for _, f := range []fault{{replies: true, after: 2000}, {after: 70, stall: true}, {replies: true, after: 3000, stall: true}, {after: 80}} {
				faults <- f
			}
			if nearKind == "queue" { // a low delivery limit would make it slow to drain
				must(t, near.DeclareQueue(t.Context(), "x", queue.Options{}))
			} else {
				declare(t, near, nearKind)
			}
			declare(t, far, farKind)
			sent := numbers(0, 6000)
			publish(t, far, sent)
			url := "coney://" + proxy(t, listen(t, far, "coney"), faults)
			must(t, near.DeclareForward(t.Context(), "x", url, broker.ForwardOptions{Pull: true, Timeout: 500 * time.Millisecond}))
			run(t, near)
			awaitLength(t, near, "x", 6000)
			if len(faults) > 0 {
				t.Errorf("%d faults were not reached", len(faults))
			}
			if farKind == "queue" {
				awaitLength(t, far, "x", 0)
			}
			if _, got := drain(t, near, "x"); !slices.Equal(got, sent) {
				t.Errorf("%d messages arrived of %d, or out of order", len(got), len(sent))
			}
		})
	}
}

// Other priorities would give the waiting messages places that the puller has seen, and it would drop them.
func TestAPulledQueueKeepsItsPrioritiesAfterARestart(t *testing.T) {
	t.Parallel()
	path, near := brokertest.Path(t), brokertest.Open(t)
	far := brokertest.OpenAt(t, path, broker.Options{})
	must(t, near.DeclareQueue(t.Context(), "x", queue.Options{MaxLength: new(int64(1)), Overflow: queue.RejectPublish}))
	must(t, far.DeclareQueue(t.Context(), "x", queue.Options{MaxPriority: 2}))
	publish(t, far, numbers(0, 3))
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), broker.ForwardOptions{Pull: true}))
	run(t, near)
	awaitLength(t, near, "x", 1)
	must(t, far.Close())
	far = brokertest.OpenAt(t, path, broker.Options{})
	if err := far.SetQueue(t.Context(), "x", queue.Options{MaxPriority: 1}); !errors.Is(err, message.ErrConflict) {
		t.Errorf("got %v, want a conflict", err)
	}
}

func TestAPulledMessageKeepsItsTTLAndWhatItHasUsedOfIt(t *testing.T) {
	t.Parallel()
	// A broker counts the time for which it was stopped, so the far one starts an hour later than it stopped.
	path, near := brokertest.Path(t), brokertest.Open(t)
	past := brokertest.OpenConfig(t, path, core.Config{Clock: func() time.Time { return time.Now().Add(-time.Hour) }})
	must(t, past.DeclareStream(t.Context(), "x", stream.Options{}))
	must(t, past.DeclareQueue(t.Context(), "q", queue.Options{MessageTTL: new(2 * time.Hour)}))
	for _, ttl := range []time.Duration{time.Minute, 3 * time.Hour} {
		for _, name := range []string{"x", "q"} {
			_, err := past.Publish(t.Context(), name, message.Message{Body: []byte(name), TTL: ttl})
			must(t, err)
		}
	}
	must(t, past.Close())
	url := "coney://" + listen(t, brokertest.OpenAt(t, path, broker.Options{}), "coney")
	must(t, near.DeclareQueue(t.Context(), "expired", queue.Options{}))
	must(t, near.DeclareQueue(t.Context(), "x", queue.Options{DeadLetterKey: new("expired")}))
	run(t, near)
	must(t, near.DeclareForward(t.Context(), "x", url, broker.ForwardOptions{Pull: true}))
	awaitLength(t, near, "expired", 1)
	awaitLength(t, near, "x", 1)
	must(t, near.DeclareForward(t.Context(), "x", url, broker.ForwardOptions{Pull: true, As: "q", Name: "q"}))
	awaitLength(t, near, "x", 2)
	if got, _ := drain(t, near, "x"); got[0].TTL != 3*time.Hour || got[1].TTL != 2*time.Hour {
		t.Errorf("%+v", got)
	}
}

func TestAFullQueueHereHoldsBackThePullOnOneConnection(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	must(t, near.DeclareQueue(t.Context(), "x", queue.Options{MaxLength: new(int64(2)), Overflow: queue.RejectPublish}))
	declare(t, far, "queue")
	publish(t, far, numbers(0, 3))
	relay := brokertest.NewRelay(t, listen(t, far, "coney"))
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+relay.Address, broker.ForwardOptions{Pull: true}))
	run(t, near)
	if rule := await(t, near, failing(`cannot be stored here: queue "x" is full`)); rule.State != "down" || rule.Lag != 1 {
		t.Errorf("%+v", rule)
	}
	_, got := drain(t, near, "x")
	await(t, near, caughtUp)
	awaitLength(t, far, "x", 0)
	if _, rest := drain(t, near, "x"); !slices.Equal(append(got, rest...), numbers(0, 3)) || relay.Connections.Load() != 1 {
		t.Error(got, rest, relay.Connections.Load())
	}
}

func TestAPulledStreamGoesOnFromItsPosition(t *testing.T) {
	t.Parallel()
	path, far := brokertest.Path(t), brokertest.Open(t)
	declare(t, far, "stream")
	bindAll(t, far)
	publishKeys(t, far, "cmd.gw-1.before")
	near := brokertest.OpenAt(t, path, broker.Options{})
	declare(t, near, "queue")
	must(t, near.Bind(t.Context(), broker.Binding{Exchange: "amq.topic", Destination: "x", Key: "hub.cmd.#"}))
	options := broker.ForwardOptions{Pull: true, As: "x", From: stream.Next(), Key: "cmd.gw-1.#", Prefix: "hub."}
	must(t, near.DeclareForward(t.Context(), "amq.topic", "coney://"+listen(t, far, "coney"), options))
	run(t, near)
	restart := func(meanwhile func()) {
		must(t, near.Close())
		meanwhile()
		near = brokertest.OpenAt(t, path, broker.Options{})
		run(t, near)
	}
	await(t, near, caughtUp)
	restart(func() { publishKeys(t, far, "cmd.gw-1.a", "cmd.gw-2.a", "cmd.gw-1.b") })
	awaitLength(t, near, "x", 2)
	restart(func() {
		publishKeys(t, far, "cmd.gw-1.dropped")
		ask(t, far, "PURGE-STREAM x")
		publishKeys(t, far, "cmd.gw-1.c")
	})
	await(t, near, failing("offsets 4 to 4 were dropped on the remote broker"))
	awaitLength(t, near, "x", 3)
	restart(func() {
		must(t, far.DeleteStream(t.Context(), "x", broker.DeleteOptions{}))
		declare(t, far, "stream")
		bindAll(t, far)
		publishKeys(t, far, slices.Concat([]string{"cmd.gw-1.new"}, numbers(0, 9))...)
	})
	awaitLength(t, near, "x", 4)
	await(t, near, caughtUp)
	if got := keysOf(t, near); got != "hub.cmd.gw-1.a hub.cmd.gw-1.b hub.cmd.gw-1.c hub.cmd.gw-1.new" {
		t.Error(got)
	}
}

func TestPullingNeedsOnlyTheRightToRead(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	declare(t, near, "queue")
	declare(t, far, "queue")
	publish(t, far, []string{"open"})
	grant := func(rights string) {
		if reply := ask(t, far, "GRANT gw "+rights); reply != "OK\n" {
			t.Fatal(reply)
		}
	}
	ask(t, far, "USER gw password=hush")
	grant("write=^x$")
	must(t, near.DeclareForward(t.Context(), "x", "coney://gw:hush@"+listen(t, far, "coney"), broker.ForwardOptions{Pull: true}))
	run(t, near)
	await(t, near, failing(`may not read`))
	grant("read=^x$")
	awaitLength(t, near, "x", 1)
	grant("write=^x$")
	publish(t, far, []string{"secret"})
	await(t, near, func(rule broker.ForwardInfo) bool { return rule.State == "down" })
	if _, got := drain(t, near, "x"); !slices.Equal(got, []string{"open"}) {
		t.Error(got)
	}
}

func TestNothingLoops(t *testing.T) {
	for name, test := range map[string]struct {
		scheme, farKind string
		push, pull      broker.ForwardOptions
		into            string // what the rule that pulls names as its source
		wantFar         string
	}{
		"two coneys' streams":   {scheme: "coney", farKind: "stream", into: "x", wantFar: "far near"},
		"through an exchange":   {scheme: "coney", farKind: "queue", into: "amq.topic", push: broker.ForwardOptions{Exchange: "amq.topic"}},
		"an AMQP queue":         {scheme: "amqp", farKind: "queue", into: "x"},
		"an AMQP stream":        {scheme: "amqp", farKind: "stream", into: "x", wantFar: "far near"},
		"MQTT":                  {scheme: "mqtt", farKind: "stream", into: "amq.topic", pull: broker.ForwardOptions{As: "#"}, wantFar: "far near"},
		"MQTT, with one stream": {scheme: "mqtt", farKind: "stream", into: "x", pull: broker.ForwardOptions{Key: "#"}, wantFar: "far near"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			near, far := brokertest.Open(t), brokertest.Open(t)
			declare(t, near, "stream")
			declare(t, far, test.farKind)
			bindAll(t, near)
			bindAll(t, far)
			url := test.scheme + "://" + listen(t, far, test.scheme)
			if test.pull.Name, test.pull.Pull = "back", true; test.scheme != "mqtt" {
				test.pull.As = "x"
			}
			must(t, near.DeclareForward(t.Context(), test.into, url, test.pull))
			must(t, near.DeclareForward(t.Context(), "x", url, test.push))
			run(t, near)
			await(t, near, caughtUp)
			publishKeys(t, far, "far")
			awaitLength(t, near, "x", 1)
			publishKeys(t, near, "near")

			// Whatever was on its way around is ahead of a later message. After three laps, a loop would show.
			var laps []string
			for lap := range 3 {
				eventually(t, "all was pushed", func() bool {
					rules, err := near.Forwards(t.Context())
					return err == nil && caughtUp(rules[1])
				})
				laps = append(laps, "lap"+numbers(0, 3)[lap])
				publishKeys(t, far, laps[lap])
				eventually(t, "a lap ended", func() bool {
					_, bodies := drain(t, near, "x")
					return slices.Contains(bodies, laps[lap])
				})
			}
			want := " " + strings.Join(laps, " ")
			if _, got := drain(t, near, "x"); strings.Join(got, " ") != "far near"+want {
				t.Errorf("here: %v", got)
			}
			if _, got := drain(t, far, "x"); test.wantFar != "" && strings.Join(got, " ") != test.wantFar+want {
				t.Errorf("there: %v", got)
			}
		})
	}
}

func TestAQueueIsTheBufferBeforeAnMQTTBroker(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	declare(t, near, "queue")
	declare(t, far, "stream")
	bindAll(t, near)
	bindAll(t, far)
	publishKeys(t, near, "room.1", "room.2")
	url := "mqtt://" + listen(t, far, "mqtt")
	must(t, near.DeclareForward(t.Context(), "x", url, broker.ForwardOptions{Prefix: "site/v1.0/"}))
	run(t, near)
	awaitLength(t, near, "x", 0)
	if got := keysOf(t, far); got != "site.v1/0.room.1 site.v1/0.room.2" {
		t.Error(got)
	}
}

func TestTheFilterOfAnMQTTPullCanChange(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	declare(t, near, "stream")
	url := "mqtt://" + listen(t, far, "mqtt")
	run(t, near)
	for i, filter := range []string{"a", "b"} {
		must(t, near.DeclareForward(t.Context(), "x", url, broker.ForwardOptions{Pull: true, As: filter + "/#", ClientID: "gw"}))
		eventually(t, "the subscription was replaced", func() bool {
			reply := ask(t, far, "SUBSCRIPTIONS gw")
			return strings.Contains(reply, filter+"/#") && strings.Contains(reply, "count=1")
		})
		publishKeys(t, far, "a.1", "b.1")
		awaitLength(t, near, "x", int64(i+1))
	}
	if rule := await(t, near, caughtUp); !rule.LagUnknown || keysOf(t, near) != "a.1 b.1" {
		t.Errorf("%+v: %s", rule, keysOf(t, near))
	}
}

func TestARuleWithAUserAndNoPasswordSaysSo(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	declare(t, near, "queue")
	ask(t, far, "USER gw password=hush")
	must(t, near.DeclareForward(t.Context(), "x", "coney://gw@"+listen(t, far, "coney"), broker.ForwardOptions{}))
	run(t, near)
	await(t, near, failing("the rule has no password"))
}
