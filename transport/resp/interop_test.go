package resp_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/resp"
)

func bodies(t *testing.T, v *broker.Vhost, name string) (all []string) {
	t.Helper()
	for m, err := range v.Browse(t.Context(), name, stream.First()) {
		brokertest.Must(t, err)
		all = append(all, string(m.Body))
	}
	return all
}

func (s *server) publish(name string, m message.Message) broker.Receipt {
	s.tb.Helper()
	receipt, err := s.PublishToExchange(s.tb.Context(), m.Exchange, name, m)
	brokertest.Must(s.tb, err)
	return receipt
}

func TestEntriesReachOtherProtocols(t *testing.T) {
	s := start(t)
	c := s.dial()
	c.check("XADD s 1 body plain", "1-0", "XADD s 2 z 1 a \xff z é", "2-0", "XGROUP CREATE s g 0", "+OK",
		"XREADGROUP GROUP g c COUNT 1 STREAMS s >", "[[s [[1-0 [body plain]]]]]")
	equal(t, bodies(t, &s.Vhost, "s"), []string{"plain", `{"z":"1","a":{"base64":"/w=="},"z":"é"}`})
	for d, err := range s.Consume(t.Context(), "s", broker.ConsumeOptions{Group: "g", Consumer: "go", Count: 1}) {
		brokertest.Must(t, err)
		equal(t, d.ID, message.ID{Ms: 2})
	}
	c.check("XPENDING s g", "[:2 1-0 2-0 [[c 1] [go 1]]]")

	c.check("SELECT 3", "+OK", "LLEN l", ":0")
	vhosts, err := s.Vhosts(t.Context())
	brokertest.Must(t, err)
	equal(t, vhosts, []string{"/"})
	c.check("LPUSH l b a", ":2", "RPUSH l c", ":3")
	equal(t, bodies(t, s.In("db3"), "l"), []string{"a", "b", "c"})
}

func TestAnotherProtocolWakesReadersAndAbortsAWatch(t *testing.T) {
	s := start(t)
	reader, member, watcher := s.dial(), s.dial(), s.dial()
	reader.send("XREAD BLOCK 0 STREAMS s $")
	watcher.awaitInfo("blocked_clients:1")
	brokertest.Must(t, s.DeclareStream(t.Context(), "s", stream.Options{}))
	brokertest.Must(t, s.DeclareGroup(t.Context(), "s", "g", stream.First()))
	brokertest.Must(t, s.Bind(t.Context(), broker.Binding{Exchange: "amq.direct", Destination: "s", Key: "eu"}))
	member.send("XREADGROUP GROUP g c BLOCK 0 STREAMS s >")
	watcher.awaitInfo("blocked_clients:2")
	watcher.check("WATCH s", "+OK", "MULTI", "+OK")

	id := s.publish("eu", message.Message{Exchange: "amq.direct", Body: []byte("hi"), Headers: message.Table{{Name: "n", Value: message.Int(7)}}}).ID
	want := "[[s [[" + id.String() + ` [body hi routing_key eu headers {"n":7}]]]]]`
	reader.expect(want)
	member.expect(want)
	watcher.check("EXEC", "_*")

	member.send("XREADGROUP GROUP g c BLOCK 0 STREAMS s >")
	watcher.awaitInfo("blocked_clients:1")
	brokertest.Must(t, s.DeleteGroup(t.Context(), "s", "g"))
	member.expect("-NOGROUP…")
}

func TestPubSubIsTheTopicExchange(t *testing.T) {
	s := start(t)
	sub, pub := s.dial(), s.dial()
	brokertest.Must(t, s.DeclareStream(t.Context(), "log", stream.Options{}))
	brokertest.Must(t, s.Bind(t.Context(), broker.Binding{Exchange: "amq.topic", Destination: "log", Key: "news.#"}))
	sub.check("SUBSCRIBE news.eu", "[subscribe news.eu :1]", "SUBSCRIBE #", "[subscribe # :2]", "PSUBSCRIBE w*", "[psubscribe w* :3]")
	pub.check("SELECT 5", "+OK", "PUBLISH news.eu one", ":1", "PUBLISH news.us two", ":0", "SPUBLISH news.eu apart", ":0")
	sub.expect("[message news.eu one]")
	equal(t, bodies(t, &s.Vhost, "log"), []string{"one", "two"})

	equal(t, s.publish("sport", message.Message{Exchange: "amq.topic"}).Routed, false)
	equal(t, s.publish("weather", message.Message{Exchange: "amq.topic", Body: []byte("rain")}).Routed, true)
	sub.expect("[pmessage w* weather rain]")
}

func TestNamesKeepTheirKind(t *testing.T) {
	s := start(t)
	ctx, c := t.Context(), s.dial()
	brokertest.Must(t, s.DeclareQueue(ctx, "q", queue.Options{}))
	c.check("RPUSH l x", ":1", "TYPE q", "+queue", "KEYS *", "[l]")
	for _, command := range []string{"XADD q * f v", "LPUSH q x", "BLPOP q 0", "DEL l q", "EXPIRE q 1", "RENAME l q", "RENAME q r", "LMOVE l q LEFT LEFT"} {
		c.check(command, "-WRONGTYPE…")
	}
	_, publishErr := s.Publish(ctx, "l", message.Message{})
	_, delayErr := s.Publish(ctx, "l", message.Message{Delay: timeout})
	_, _, getErr := s.Get(ctx, "l")
	all := []error{
		publishErr, delayErr, getErr, s.DeclareQueue(ctx, "l", queue.Options{}), s.DeclareStream(ctx, "l", stream.Options{}),
		s.Bind(ctx, broker.Binding{Exchange: "amq.topic", Destination: "l"}),
	}
	for _, err := range s.Consume(ctx, "l", broker.ConsumeOptions{}) {
		all = append(all, err)
	}
	for i, err := range all {
		if !errors.Is(err, message.ErrWrongType) {
			t.Errorf("use %d of a list: got %v, want a wrong type", i, err)
		}
	}
	if lists, err := s.Lists(ctx); err != nil || len(lists) != 1 || lists[0] != (queue.ListInfo{Name: "l", Length: 1}) {
		t.Errorf("lists: %v, %v", lists, err)
	}
}

func TestFlushKeepsDeclaredStreams(t *testing.T) {
	s := start(t)
	brokertest.Must(t, s.DeclareStream(t.Context(), "declared", stream.Options{}))
	s.dial().check("XADD declared 1 f v", "1-0", "XADD adopted 1 f v", "1-0", "XADD own 1 f v", "1-0", "RPUSH l x", ":1")
	brokertest.Must(t, s.DeclareStream(t.Context(), "adopted", stream.Options{}))
	s.restart()
	s.dial().check("FLUSHALL", "+OK", "KEYS *", "[declared adopted]", "XLEN declared", ":1", "DEL declared", ":1")
}

func TestAFullFileRefusesOnlyGrowth(t *testing.T) {
	s := startWith(t, broker.Options{MaxSize: 8 << 20}, resp.Options{})
	c := s.dial()
	c.check("RPUSH l a b", ":2", "XADD s 1 f v", "1-0")
	brokertest.Must(t, s.DeclareQueue(t.Context(), "filler", queue.Options{}))
	for size := 1 << 20; size >= 1000; {
		if _, err := s.Publish(t.Context(), "filler", message.Message{Body: make([]byte, size)}); err != nil {
			size /= 2
		}
	}
	large := strings.Repeat("x", 20_000)
	for _, command := range []string{"XADD s * f ", "XADD t * f ", "LPUSH l ", "LSET l 0 ", "LINSERT l BEFORE a "} {
		c.check(command+large, "-OOM the file is at its size limit of 8.0 MiB; consume, purge or trim to make room")
	}
	c.check("RPOPLPUSH l m", "b", "LPOP l", "a", "XDEL s 1", ":1", "KEYS [a-z]", "[s m]")
}

func TestADroppedBatchClosesOnlyTheConnectionsThatDependedOnIt(t *testing.T) {
	s := start(t)
	idle, waiting, sub := s.dial(), s.dial(), s.dial()
	idle.check("RPUSH l a", ":1")
	sub.check("SUBSCRIBE x", "[subscribe x :1]")
	waiting.send("BLPOP none 0")
	idle.awaitInfo("blocked_clients:1")
	err := core.Of(s.Broker).Do(t.Context(), func(*store.Tx) error { panic("a fault in the broker") })
	equal(t, errors.Is(err, message.ErrOutcomeUnknown), true)
	waiting.expectClosed()
	idle.check("RPUSH none b", ":1", "LPOP l", "a", "PUBLISH x m", ":1", "LLEN none", ":1")
	sub.expect("[message x m]")
}

// XCLAIM with TIME 0 makes an entry look as old as a released one, though a member still holds it.
func TestAReleasedEntryIsFoundBehindHeldOnesOfTheSameAge(t *testing.T) {
	const held = 300
	s := start(t)
	c := s.dial()
	c.fill(held+1, func(i int) string { return fmt.Sprintf("XADD s %d body x", i) })
	c.check("XGROUP CREATE s g 0", "+OK", "XREADGROUP GROUP g a STREAMS s >", "[[s …")
	c.fill(held, func(i int) string { return fmt.Sprintf("XCLAIM s g a 0 %d TIME 0 JUSTID", i) })
	c.check(fmt.Sprintf("XNACK s g FAIL IDS 1 %d", held+1), ":1", "XADD s 1000 body new", "1000-0")

	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	var got []message.ID
	for d, err := range s.Consume(ctx, "s", broker.ConsumeOptions{Group: "g", Consumer: "b", Count: 2}) {
		brokertest.Must(t, err)
		got = append(got, d.ID)
	}
	equal(t, got, []message.ID{{Ms: held + 1}, {Ms: 1000}})
	c.check("XPENDING s g", "[:302 1-0 1000-0 [[a 300] [b 2]]]")
}
