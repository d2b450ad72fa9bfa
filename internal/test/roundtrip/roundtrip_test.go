package roundtrip

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/cli"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/forward"
	"github.com/coney/coney/transport/line"
)

var (
	seeds = flag.Uint64("seeds", 2, "how many random files to try; -short tries one")
	must  = brokertest.Must
)

// node is a running broker that serves the line protocol.
type node struct {
	*broker.Broker
	path, address string
}

func start(t *testing.T, path string) node {
	t.Helper()
	b := brokertest.OpenAt(t, path, broker.Options{})
	return node{b, path, brokertest.Serve(t, func(l net.Listener) error { return line.Serve(b, l) })}
}

func (n node) url() string { return "coney://" + n.address }

// coney runs a command that must succeed, and returns its output.
func coney(t *testing.T, input string, args ...string) string {
	t.Helper()
	var out, errOut strings.Builder
	if code := cli.Run(t.Context(), args, strings.NewReader(input), &out, &errOut); code != 0 {
		t.Fatalf("coney %s: exit %d: %.400s", args[0], code, errOut.String())
	}
	return out.String()
}

// await polls, since the brokers of this test use real sockets and so the real clock.
func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("after a minute, it is still not true that %s", what)
		}
	}
}

// place is where messages are. Its kind is queue, stream, list, delayed, or retained.
type place struct{ kind, name string }

// contents is all the messages of a broker, in order. It has no empty places.
type contents map[place][]message.Stored

func (n node) contents(t *testing.T) contents {
	t.Helper()
	queues, queuesErr := n.Queues(t.Context())
	streams, streamsErr := n.Streams(t.Context())
	lists, listsErr := n.Lists(t.Context())
	must(t, errors.Join(queuesErr, streamsErr, listsErr))
	all := contents{}
	browse := func(p place) {
		for m, err := range n.Browse(t.Context(), p.name, stream.First()) {
			must(t, err)
			all[p] = append(all[p], m)
		}
	}
	for _, info := range queues {
		browse(place{"queue", info.Name})
	}
	for _, info := range streams {
		browse(place{"stream", info.Name})
	}
	for _, info := range lists {
		browse(place{"list", info.Name})
	}
	for _, target := range delayTargets() {
		for _, d := range delayed(t, n.Broker, target) {
			p := place{"delayed", target.Name}
			all[p] = append(all[p], message.Stored{Message: d.Message, Time: d.Due, Offset: d.ID})
		}
	}
	for m, err := range n.Retained(t.Context(), "") {
		must(t, err)
		p := place{kind: "retained"}
		all[p] = append(all[p], message.Stored{Message: m.Message, Time: m.Time})
	}
	return all
}

func (c contents) only(kinds ...string) contents {
	c = maps.Clone(c)
	maps.DeleteFunc(c, func(p place, _ []message.Stored) bool { return !slices.Contains(kinds, p.kind) })
	return c
}

func (c contents) places() []place {
	return slices.SortedFunc(maps.Keys(c), func(a, b place) int { return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name)) })
}

// An aspect returns as text the part of a message that a way of copying must keep.
type aspect func(kind string, m *message.Stored) string

// asSent is all that a publisher can say. It does not use the encodings that are under test.
func asSent(_ string, m *message.Stored) string {
	text := fmt.Sprintf("exchange=%q key=%q present=%b timestamp=%d ttl=%d priority=%d transient=%t fields=%t",
		m.Exchange, m.Key, codec.Present(&m.Message), m.Timestamp, m.TTL, m.Priority, m.Transient, m.Fields)
	for _, property := range codec.TextProperties {
		text += fmt.Sprintf(" %s=%q", property.Name, *property.Field(&m.Message))
	}
	if m.Headers != nil {
		text += " headers=" + describe(message.Nested(m.Headers))
	}
	return text + fmt.Sprintf(" envelope=%q", m.Envelope) + " body=" + string(m.Body)
}

func describe(v message.Value) string {
	text := string(v.Kind()) + "("
	table, isTable := v.Table()
	array, isArray := v.Array()
	for _, field := range table {
		text += fmt.Sprintf("%q:%s", field.Name, describe(field.Value))
	}
	for _, element := range array {
		text += describe(element)
	}
	if content, isText := v.Text(); isText {
		text += fmt.Sprintf("%q", content)
	} else if !isTable && !isArray {
		text += v.String()
	}
	return text + ")"
}

// withOriginalTime adds when a stream's entry was first stored.
func withOriginalTime(kind string, m *message.Stored) string {
	switch {
	case kind != "stream":
		return asSent(kind, m)
	case m.Origin != nil:
		return fmt.Sprint(m.Origin.Time.UnixMilli(), " ", asSent(kind, m))
	}
	return fmt.Sprint(m.Time.UnixMilli(), " ", asSent(kind, m))
}

// asStored adds the message's time and place, which a copy of the whole file keeps.
func asStored(kind string, m *message.Stored) string {
	return fmt.Sprint(m.Time.UnixMilli(), m.Offset, m.ID, " ", asSent(kind, m))
}

func expectSame(t *testing.T, got, want contents, of aspect) {
	t.Helper()
	for _, p := range got.places() {
		if want[p] == nil {
			t.Errorf("%s %.20q should have no messages", p.kind, p.name)
		}
	}
	for _, p := range want.places() {
		if len(got[p]) != len(want[p]) {
			t.Errorf("%s %.20q has %d messages, want %d", p.kind, p.name, len(got[p]), len(want[p]))
			continue
		}
		for i := range want[p] {
			if a, b := of(p.kind, &got[p][i]), of(p.kind, &want[p][i]); a != b {
				same := 0
				for same < min(len(a), len(b)) && a[same] == b[same] {
					same++
				}
				from := max(same-60, 0)
				t.Errorf("message %d of %s %.20q has\n%.160q, want\n%.160q", i, p.kind, p.name, a[from:], b[from:])
				break
			}
		}
	}
}

func TestWhateverIsStoredIsCopiedUnchanged(t *testing.T) {
	count := *seeds
	if testing.Short() {
		count = 1
	}
	for seed := range count {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			r, source := random{rand.New(rand.NewPCG(seed, 0))}, start(t, brokertest.Path(t))
			newFiller(t, r, source).fill(300)
			all := source.contents(t)
			for _, kind := range []string{"queue", "stream", "list", "delayed", "retained"} {
				if len(all.only(kind)) == 0 {
					t.Fatalf("the file has no %s message to test", kind)
				}
			}
			release := holdSome(t, source, all.only("queue"))
			coney(t, "", "check", "--db", source.path)

			t.Run("snapshot", func(t *testing.T) { expectSame(t, snapshot(t, source.path), all, asStored) })
			t.Run("recover", func(t *testing.T) {
				path := brokertest.Path(t)
				coney(t, "", "recover", path, "--db", source.path)
				coney(t, "", "check", "--db", path)
				expectSame(t, snapshot(t, path), all, asStored)
			})
			t.Run("export and import", func(t *testing.T) {
				target := start(t, brokertest.Path(t))
				for _, waits := range delayTargets() {
					if waits.OfExchange {
						coney(t, "", "exchange", "create", waits.Name, "--delayed", "--url", target.url())
					}
				}
				coney(t, coney(t, "", "export", source.path), "import", "--url", target.url())
				expectSame(t, target.contents(t), all.only("queue", "stream", "list", "delayed"), withOriginalTime)
			})
			t.Run("snapshot with a filter that selects all", func(t *testing.T) {
				path := brokertest.Path(t)
				coney(t, "", "snapshot", path, "--url", source.url(), "--where", "1", "--key", "#")
				coney(t, "", "check", "--db", path)
				expectSame(t, snapshot(t, path), all, asStored)
			})
			t.Run("merge twice", func(t *testing.T) {
				target := start(t, brokertest.Path(t))
				for range 2 {
					coney(t, "", "merge", source.path, "--url", target.url())
				}
				expectSame(t, target.contents(t), all.only("stream"), withOriginalTime)
			})
			t.Run("resumed replay", func(t *testing.T) {
				want := all.only("queue", "stream")
				expectSame(t, replayInTwoParts(t, r, source, want.places()), want, asSent)
			})
			release()
			t.Run("forward", func(t *testing.T) { // last, since it empties the queues
				want := all.only("queue", "stream")
				expectSame(t, forwardAll(t, source, want.places()), want, withOriginalTime)
			})
		})
	}
}

// holdSome makes a message of each queue pending, until release is called.
func holdSome(t *testing.T, source node, queues contents) (release func()) {
	t.Helper()
	var held []broker.Delivery
	for p := range queues {
		d, _, err := source.Get(t.Context(), p.name)
		must(t, err)
		held = append(held, d)
	}
	return func() {
		for _, d := range held {
			must(t, d.Nack())
		}
	}
}

// snapshot returns what a snapshot of a file holds. A snapshot is frozen, so opening it drops no transient message.
func snapshot(t *testing.T, path string) contents {
	t.Helper()
	copied := brokertest.Path(t)
	coney(t, "", "snapshot", copied, "--db", path)
	coney(t, "", "check", "--db", copied)
	return start(t, copied).contents(t)
}

// replayInTwoParts stops each place's replay after a random message, and resumes it from the next offset.
func replayInTwoParts(t *testing.T, r random, source node, places []place) contents {
	t.Helper()
	target := start(t, brokertest.Path(t))
	first := []string{"replay", source.path, "--to", target.url()}
	second := slices.Clone(first)
	for _, p := range places {
		choice := "--" + p.kind + "=" + p.name
		var last struct{ Offset int64 }
		lines := slices.Collect(strings.Lines(coney(t, "", "export", source.path, choice)))
		must(t, json.Unmarshal([]byte(pick(r, lines...)), &last))
		first = append(first, choice, fmt.Sprintf("--through=%s=%d", p.name, last.Offset))
		second = append(second, choice, fmt.Sprintf("--from=%s=%d", p.name, last.Offset+1))
	}
	coney(t, "", first...)
	coney(t, "", second...)
	return target.contents(t)
}

func forwardAll(t *testing.T, source node, places []place) contents {
	t.Helper()
	target := start(t, brokertest.Path(t))
	for i, p := range places {
		if p.kind == "queue" { // a quorum queue interleaves its priorities, and a queue of the same type parts them again
			must(t, target.DeclareQueue(t.Context(), p.name, queues[p.name]))
		}
		must(t, source.DeclareForward(t.Context(), p.name, target.url(), broker.ForwardOptions{Name: fmt.Sprint("rule", i)}))
	}
	done := make(chan error, 1)
	go func() { done <- forward.Run(source.Broker) }()
	t.Cleanup(func() { must(t, errors.Join(source.Close(), <-done)) })
	await(t, "every rule has caught up", func() bool {
		rules, err := source.Forwards(t.Context())
		must(t, err)
		for _, rule := range rules {
			if rule.Error != "" {
				t.Fatalf("forwarding %.20q: %.400s", rule.Source, rule.Error)
			}
		}
		return !slices.ContainsFunc(rules, func(rule broker.ForwardInfo) bool { return rule.Lag > 0 })
	})
	return target.contents(t)
}

// No other broker would take such a message, so it would stop forwarding for good.
func TestAFieldListThatIsNoJSONObjectIsNotStored(t *testing.T) {
	b := brokertest.Open(t)
	must(t, b.DeclareStream(t.Context(), "log", stream.Options{}))
	if _, err := b.Publish(t.Context(), "log", message.Message{Body: []byte("text"), Fields: true}); !errors.Is(err, message.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}
