package forward_test

import (
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/amqp"
	"github.com/coney/coney/transport/forward"
	"github.com/coney/coney/transport/line"
	"github.com/coney/coney/transport/mqtt"
)

var must = brokertest.Must

func run(t *testing.T, b *broker.Broker) {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- forward.Run(b) }()
	t.Cleanup(func() { must(t, errors.Join(b.Close(), <-done)) })
}

func listen(t *testing.T, b *broker.Broker, scheme string) string {
	t.Helper()
	return brokertest.Serve(t, func(l net.Listener) error {
		switch scheme {
		case "amqp":
			return amqp.Serve(b, l, amqp.Options{})
		case "mqtt":
			return mqtt.Serve(b, l, mqtt.Options{})
		}
		return line.Serve(b, l)
	})
}

// await waits until the first rule is as wanted.
func await(t *testing.T, b *broker.Broker, wanted func(broker.ForwardInfo) bool) broker.ForwardInfo {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		rules, err := b.Forwards(t.Context())
		must(t, err)
		if wanted(rules[0]) {
			return rules[0]
		} else if time.Now().After(deadline) {
			t.Fatalf("the rule stays %+v", rules[0])
		}
	}
}

func caughtUp(rule broker.ForwardInfo) bool { return rule.Lag == 0 && rule.State == "up" }

func failing(cause string) func(broker.ForwardInfo) bool {
	return func(rule broker.ForwardInfo) bool { return strings.Contains(rule.Error, cause) }
}

func numbers(from, to int) (all []string) {
	for n := from; n < to; n++ {
		all = append(all, strconv.Itoa(n))
	}
	return all
}

func publish(t *testing.T, b *broker.Broker, bodies []string) {
	t.Helper()
	var batch []message.Message
	for _, body := range bodies {
		batch = append(batch, message.Message{Body: []byte(body)})
	}
	_, err := b.PublishBatch(t.Context(), "x", batch)
	must(t, err)
}

func drain(t *testing.T, b *broker.Broker, name string) (messages []message.Message, bodies []string) {
	t.Helper()
	for d, err := range b.Consume(t.Context(), name, broker.ConsumeOptions{From: stream.First(), Drain: true, AutoAck: true}) {
		must(t, err)
		messages, bodies = append(messages, d.Message), append(bodies, string(d.Body))
	}
	return messages, bodies
}

func declare(t *testing.T, b *broker.Broker, kind string) {
	t.Helper()
	if kind == "queue" {
		must(t, b.DeclareQueue(t.Context(), "x", queue.Options{DeliveryLimit: new(int64(1))}))
	} else {
		must(t, b.DeclareStream(t.Context(), "x", stream.Options{}))
	}
}

func TestThroughAProxyThatStallsAndCuts(t *testing.T) {
	for _, name := range []string{"coney stream", "coney queue", "amqp stream", "amqp queue"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			scheme, kind, _ := strings.Cut(name, " ")
			near, far, faults := brokertest.Open(t), brokertest.Open(t), make(chan fault, 8)
			all := []fault{{after: 20_000}, {replies: true, after: 700}, {after: 30_000, stall: true}, {replies: true, after: 800, stall: true}}
			if scheme == "coney" { // its link has far fewer bytes
				all = []fault{{after: 2000}, {replies: true, inLink: true, after: 2}, {after: 3000, stall: true}, {replies: true, inLink: true, after: 2, stall: true}}
			}
			for _, f := range append(all, fault{after: 0, stall: true}) {
				faults <- f
			}
			address := proxy(t, listen(t, far, scheme), faults)
			declare(t, near, kind)
			sent := numbers(0, 12_000)
			publish(t, near, sent)
			must(t, near.DeclareForward(t.Context(), "x", scheme+"://"+address, broker.ForwardOptions{Timeout: 500 * time.Millisecond}))
			run(t, near)
			if rule := await(t, near, caughtUp); rule.Error == "" || len(faults) > 0 {
				t.Errorf("%+v has no last error, or %d faults were not reached", rule, len(faults))
			}
			_, got := drain(t, far, "x")
			if scheme == "amqp" { // it may repeat, but the first arrivals are in order
				seen := map[string]bool{}
				got = slices.DeleteFunc(got, func(body string) bool {
					defer func() { seen[body] = true }()
					return seen[body]
				})
			}
			if !slices.Equal(got, sent) {
				t.Errorf("%d messages arrived of %d, or out of order", len(got), len(sent))
			}
		})
	}
}

func TestExactlyOnceAcrossARestartWithLostConfirms(t *testing.T) {
	for _, kind := range []string{"stream", "queue"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			path, far, faults := brokertest.Path(t), brokertest.Open(t), make(chan fault, 1)
			faults <- fault{replies: true, inLink: true, stall: true}
			address := proxy(t, listen(t, far, "coney"), faults)
			near := brokertest.OpenAt(t, path, broker.Options{})
			declare(t, near, kind)
			publish(t, near, numbers(0, 500))
			must(t, far.DeclareStream(t.Context(), "all", stream.Options{}))
			must(t, near.DeclareForward(t.Context(), "x", "coney://"+address, broker.ForwardOptions{As: "all"}))
			run(t, near)
			rule := await(t, near, func(broker.ForwardInfo) bool {
				s, err := far.Stream(t.Context(), "all")
				return err == nil && s.Length == 500
			})
			if rule.Lag != 500 {
				t.Errorf("the position moved without a confirm: %+v", rule)
			}
			must(t, near.Close())
			near = brokertest.OpenAt(t, path, broker.Options{})
			run(t, near)
			publish(t, near, numbers(500, 600))
			await(t, near, caughtUp)
			if _, got := drain(t, far, "all"); !slices.Equal(got, numbers(0, 600)) {
				t.Errorf("%d messages arrived of 600, or out of order", len(got))
			}
		})
	}
}

func TestAnIdleLinkThatDiesIsNoticed(t *testing.T) {
	t.Parallel()
	near, far, faults := brokertest.Open(t), brokertest.Open(t), make(chan fault, 1)
	faults <- fault{after: len("HELLO\nSHOW-STREAM x\nSTREAM x\n"), stall: true}
	address := proxy(t, listen(t, far, "coney"), faults)
	declare(t, near, "stream")
	run(t, near)
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+address, broker.ForwardOptions{Timeout: 200 * time.Millisecond}))
	await(t, near, failing("no answer for 200ms"))
	await(t, near, caughtUp)
}

func TestAFullRemoteQueuePausesForwardingAndKeepsTheOrder(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	declare(t, near, "queue")
	must(t, far.DeclareQueue(t.Context(), "x", queue.Options{MaxBytes: new(int64(4)), Overflow: queue.RejectPublish}))
	publish(t, near, []string{"aaa", "bbb", "c"})
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), broker.ForwardOptions{}))
	run(t, near)
	if rule := await(t, near, failing("is full")); rule.Lag != 2 {
		t.Errorf("%+v", rule)
	}
	_, got := drain(t, far, "x")
	await(t, near, caughtUp)
	if _, rest := drain(t, far, "x"); strings.Join(append(got, rest...), " ") != "aaa bbb c" {
		t.Error(got, rest)
	}
}

func TestRestartsWhileTheRemoteBrokerIsDownUseUpNoAttempts(t *testing.T) {
	t.Parallel()
	path, far := brokertest.Path(t), brokertest.Open(t)
	must(t, far.DeclareQueue(t.Context(), "x", queue.Options{MaxLength: new(int64(0)), Overflow: queue.RejectPublish}))
	near := brokertest.OpenAt(t, path, broker.Options{})
	must(t, near.DeclareQueue(t.Context(), "x", queue.Options{DeliveryLimit: new(int64(0))}))
	publish(t, near, numbers(0, 3))
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), broker.ForwardOptions{}))
	run(t, near)
	await(t, near, failing("is full"))
	must(t, near.Close())
	if _, got := drain(t, brokertest.OpenAt(t, path, broker.Options{}), "x"); len(got) != 3 {
		t.Errorf("the queue kept %v", got)
	}
}

func TestARingOfRulesStoresNoDuplicates(t *testing.T) {
	t.Parallel()
	ring := []*broker.Broker{brokertest.Open(t), brokertest.Open(t)}
	for i, b := range ring {
		declare(t, b, "stream")
		publish(t, b, numbers(10*i, 10*i+10))
	}
	for i, b := range ring {
		must(t, b.DeclareForward(t.Context(), "x", "coney://"+listen(t, ring[1-i], "coney"), broker.ForwardOptions{}))
		run(t, b)
	}
	for _, b := range slices.Concat(ring, ring) {
		await(t, b, caughtUp)
	}
	for _, b := range ring {
		if _, got := drain(t, b, "x"); len(got) != 20 {
			t.Error(got)
		}
	}
}

func TestAMessageArrivesUnchanged(t *testing.T) {
	sent := message.Message{
		Exchange: "amq.topic", Key: "eu.temp", Body: []byte{0, 0xff, '\n'}, ContentType: "a/b", MessageID: "m", CorrelationID: "c", ReplyTo: "r",
		Priority: 3, Timestamp: 1234, TTL: time.Hour, Transient: true, Explicit: message.Transient,
		Headers: message.Table{{Name: "list", Value: message.Array(
			message.IntOf(message.KindInt8, -1), message.IntOf(message.KindUint16, 7), message.Float32(1.5), message.Bytes([]byte{0xff}),
			message.Decimal(15, 1), message.IntOf(message.KindTime, 99), message.Value{}, message.Nested(message.Table{{Name: "a b", Value: message.Bool(true)}}),
		)}},
	}
	for _, name := range []string{"coney ", "coney amq.topic", "amqp amq.topic"} {
		scheme, exchange, _ := strings.Cut(name, " ")
		near, far := brokertest.Open(t), brokertest.Open(t)
		for _, b := range []*broker.Broker{near, far} {
			declare(t, b, "queue")
			must(t, b.Bind(t.Context(), broker.Binding{Exchange: "amq.topic", Destination: "x", Key: "eu.*"}))
		}
		_, err := near.Publish(t.Context(), "", sent)
		must(t, err)
		must(t, near.DeclareForward(t.Context(), "x", scheme+"://"+listen(t, far, scheme), broker.ForwardOptions{Exchange: exchange}))
		run(t, near)
		await(t, near, caughtUp)
		if got, _ := drain(t, far, "x"); !reflect.DeepEqual(got, []message.Message{sent}) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestRules(t *testing.T) {
	t.Parallel()
	near, far, ctx := brokertest.Open(t), brokertest.Open(t), t.Context()
	address := listen(t, far, "coney")
	declare(t, near, "stream")
	publish(t, near, numbers(0, 3))
	run(t, near)
	must(t, near.DeclareForward(ctx, "x", "coney://guest:wrong@"+address, broker.ForwardOptions{From: stream.AtOffset(1)}))
	if rule := await(t, near, failing("wrong user, password or token")); rule.URL != "coney://guest@"+address || rule.State != "down" || rule.Lag != 2 {
		t.Errorf("%+v", rule)
	}
	must(t, near.DeclareForward(ctx, "x", "coney://guest:guest@"+address, broker.ForwardOptions{}))
	await(t, near, caughtUp)
	if _, got := drain(t, far, "x"); !slices.Equal(got, numbers(1, 3)) {
		t.Error(got)
	}
	for url, want := range map[string]error{
		"redis://" + address: message.ErrInvalid, "amqp://u:secret@[": message.ErrInvalid,
	} {
		if err := near.DeclareForward(ctx, "x", url, broker.ForwardOptions{}); !errors.Is(err, want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", url, err)
		}
	}
	if err := forward.Run(near); !errors.Is(err, message.ErrConflict) {
		t.Errorf("a second runner: %v", err)
	}
	must(t, near.DeleteForward(ctx, "x"))
	if offsets, err := near.Offsets(ctx, "x"); err != nil || len(offsets) > 0 {
		t.Errorf("the position stays: %v, %v", offsets, err)
	}
	must(t, near.DeclareForward(ctx, "x", "coney://"+address, broker.ForwardOptions{}))
	await(t, near, caughtUp)
	if _, got := drain(t, far, "x"); strings.Join(got, "") != "120" {
		t.Error(got)
	}
	must(t, near.DeleteStream(ctx, "x", broker.DeleteOptions{}))
	if rules, err := near.Forwards(ctx); err != nil || len(rules) > 0 {
		t.Errorf("the rule stays: %v, %v", rules, err)
	}
}

func TestAClientOnAPortCannotManageRules(t *testing.T) {
	b := brokertest.Open(t)
	declare(t, b, "stream")
	conn, err := net.Dial("tcp", listen(t, b, "coney"))
	must(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "FORWARD x coney://127.0.0.1:1\nDELETE-FORWARD x\nTHAW\nQUIT\n")
	must(t, err)
	if replies, err := io.ReadAll(conn); strings.Count(string(replies), "ERR denied") != 3 {
		t.Errorf("%s: %v", replies, err)
	}
}
