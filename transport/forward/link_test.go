package forward_test

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/line"
)

// eventually waits until a condition holds.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

func length(t *testing.T, b *broker.Broker, name string) int64 {
	t.Helper()
	if q, err := b.Queue(t.Context(), name); err == nil {
		return q.Ready + q.Unacked
	}
	s, _ := b.Stream(t.Context(), name) // what does not exist yet is empty
	return s.Length
}

func awaitLength(t *testing.T, b *broker.Broker, name string, want int64) {
	t.Helper()
	eventually(t, fmt.Sprintf("%s had %d messages", name, want), func() bool { return length(t, b, name) == want })
}

func noise(size int) string {
	b := make([]byte, size)
	rand.Read(b)
	return string(b)
}

// ask sends one command as an administrator, and returns the lines of its reply.
func ask(t *testing.T, b *broker.Broker, command string) string {
	t.Helper()
	client, server := net.Pipe()
	go line.ServeConn(b, server)
	go io.WriteString(client, command+"\nQUIT\n") //nolint:errcheck // The reply shows a failure.
	reply, err := io.ReadAll(client)
	must(t, errors.Join(err, client.Close()))
	return strings.TrimSuffix(string(reply), "OK\n")
}

func publishKeys(t *testing.T, b *broker.Broker, keys ...string) {
	t.Helper()
	for _, key := range keys {
		_, err := b.Publish(t.Context(), "", message.Message{Exchange: "amq.topic", Key: key, Body: []byte(key)})
		must(t, err)
	}
}

func bindAll(t *testing.T, b *broker.Broker) {
	t.Helper()
	must(t, b.Bind(t.Context(), broker.Binding{Exchange: "amq.topic", Destination: "x", Key: "#"}))
}

func keysOf(t *testing.T, b *broker.Broker) string {
	t.Helper()
	messages, _ := drain(t, b, "x")
	var keys []string
	for _, m := range messages {
		keys = append(keys, m.Key)
	}
	return strings.Join(keys, " ")
}

func TestAMessageThatTakesLongerThanEveryTimeoutCrossesOnce(t *testing.T) {
	for _, pull := range []bool{false, true} {
		t.Run(fmt.Sprint("pull=", pull), func(t *testing.T) {
			t.Parallel()
			near := brokertest.Open(t)
			far := brokertest.OpenAt(t, brokertest.Path(t), broker.Options{Limits: broker.Limits{FrameTimeout: 500 * time.Millisecond}})
			from, to := near, far
			if pull {
				from, to = far, near
			}
			declare(t, near, "queue")
			declare(t, far, "queue")
			photo := noise(120_000)
			publish(t, from, []string{photo})
			relay := brokertest.NewRelay(t, listen(t, far, "coney"))
			relay.Rate.Store(30_000)
			must(t, near.DeclareForward(t.Context(), "x", "coney://"+relay.Address, broker.ForwardOptions{Timeout: 2 * time.Second, Pull: pull}))
			run(t, near)
			await(t, near, func(rule broker.ForwardInfo) bool { return rule.State == "up" && rule.Lag == 1 })
			awaitLength(t, from, "x", 0)
			rule := await(t, near, caughtUp)
			if _, got := drain(t, to, "x"); !slices.Equal(got, []string{photo}) || relay.Connections.Load() != 1 || rule.Error != "" {
				t.Errorf("%d copies over %d connections: %+v", len(got), relay.Connections.Load(), rule)
			}
			if bytes := rule.BytesSent + rule.BytesReceived; bytes < 120_000 || bytes > 122_000 {
				t.Errorf("%+v", rule)
			}
		})
	}
}

func TestTheLagOfASlowBacklogFallsWhileTheLinkIsUp(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	declare(t, near, "stream")
	var backlog []string
	for range 1000 {
		backlog = append(backlog, noise(100))
	}
	publish(t, near, backlog)
	options := broker.ForwardOptions{MaxRate: 50_000, Origin: "gw-1"}
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), options))
	run(t, near)
	await(t, near, func(rule broker.ForwardInfo) bool { return rule.State == "up" && rule.Lag > 0 && rule.Lag < 1000 })
	if rule := await(t, near, caughtUp); rule.Error != "" || length(t, far, "x") != 1000 {
		t.Errorf("%+v", rule)
	}
}

func TestBatchHoldsMessagesBackButNotABacklog(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	declare(t, near, "stream")
	url := "coney://" + listen(t, far, "coney")
	must(t, near.DeclareForward(t.Context(), "x", url, broker.ForwardOptions{Batch: time.Hour, Timeout: time.Second}))
	run(t, near)
	publish(t, near, numbers(0, 10))
	before := await(t, near, func(rule broker.ForwardInfo) bool { return rule.State == "up" })
	await(t, near, func(rule broker.ForwardInfo) bool { return rule.BytesReceived > before.BytesReceived }) // a heartbeat
	if got := length(t, far, "x"); got != 0 {
		t.Errorf("%d messages did not wait", got)
	}
	publish(t, near, numbers(10, 2100))
	eventually(t, "a full window was sent", func() bool { return length(t, far, "x") >= 2048 })
	if reply := ask(t, near, "FORWARD x "+url+" batch=10ms\nFORWARD x "+url+" max-rate=1MB\nFORWARDS"); !strings.Contains(reply, "batch=10ms max-rate=1000000") {
		t.Errorf("an option that was left out is gone: %s", reply)
	}
	awaitLength(t, far, "x", 2100)
	if reply := ask(t, near, "FORWARD x "+url+" batch=0s\nFORWARDS"); strings.Contains(reply, "batch") {
		t.Errorf("batch cannot be turned off: %s", reply)
	}
}

func TestRulesWithKeysFillOneStreamWithoutGapsOrLosses(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	declare(t, near, "stream")
	bindAll(t, near)
	publishKeys(t, near, "alarm.a", "temp.a", "noise", "alarm.b", "temp.b", "noise", "alarm.c", "noise")
	url := "coney://" + listen(t, far, "coney")
	run(t, near)
	for _, options := range []broker.ForwardOptions{{Key: "alarm.#", Prefix: "gw-1."}, {Key: "temp.*"}, {Key: "alarm.#"}} {
		must(t, near.DeclareForward(t.Context(), "x", url, options))
		await(t, near, caughtUp)
		must(t, near.DeleteForward(t.Context(), "x"))
	}
	if got := keysOf(t, far); got != "gw-1.alarm.a gw-1.alarm.b gw-1.alarm.c temp.a temp.b" {
		t.Error(got)
	}
	if gaps := ask(t, far, "GAPS x"); gaps != "OK count=0\n" {
		t.Error(gaps)
	}
}

// withoutLink stands before a coney, and hides from clients that it knows LINK, as if it were of the first release.
func withoutLink(t *testing.T, target string) string {
	t.Helper()
	return brokertest.Serve(t, func(l net.Listener) error {
		for client, err := l.Accept(); err == nil; client, err = l.Accept() {
			server, err := net.Dial("tcp", target)
			if err != nil {
				return errors.Join(err, client.Close())
			}
			go func() {
				defer server.Close()
				_, _ = io.Copy(server, client)
			}()
			go func() {
				defer client.Close()
				replies := bufio.NewReader(server)
				hello, _ := replies.ReadString('\n')
				_, _ = io.Copy(client, io.MultiReader(strings.NewReader(strings.Replace(hello, " link=1", "", 1)), replies))
			}()
		}
		return nil
	})
}

// Such a hub would refuse a PUT that has an envelope.
func TestAHubWithoutLinkGetsNoEnvelopes(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	declare(t, near, "stream")
	_, err := near.Publish(t.Context(), "x", message.Message{Body: []byte("a"), Envelope: codec.ShortData})
	must(t, err)
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+withoutLink(t, listen(t, far, "coney")), broker.ForwardOptions{}))
	run(t, near)
	await(t, near, caughtUp)
	if got, _ := drain(t, far, "x"); len(got) != 1 || got[0].Envelope != "" {
		t.Errorf("got %+v", got)
	}
}

func TestAHubWithoutLinkGetsPutsAndSaysWhyItCannotBePulled(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	address := listen(t, far, "coney")
	oldURL := "coney://" + withoutLink(t, address)
	declare(t, near, "stream")
	publish(t, near, numbers(0, 3000))
	must(t, near.DeclareForward(t.Context(), "x", oldURL, broker.ForwardOptions{}))
	run(t, near)
	if rule := await(t, near, caughtUp); rule.BytesSent < 3000*100 {
		t.Errorf("these were no PUTs: %+v", rule)
	}
	// After the hub's upgrade, it knows the same messages again.
	must(t, near.DeleteForward(t.Context(), "x"))
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+address, broker.ForwardOptions{}))
	await(t, near, caughtUp)
	if _, got := drain(t, far, "x"); !slices.Equal(got, numbers(0, 3000)) {
		t.Errorf("%d messages arrived of 3000, or out of order", len(got))
	}
	must(t, near.DeleteForward(t.Context(), "x"))
	must(t, near.DeclareForward(t.Context(), "x", oldURL, broker.ForwardOptions{Pull: true}))
	await(t, near, failing("too old to be pulled"))
}

func TestAMessageOverTheHubsLimitIsNamedAndHoldsBackTheRest(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.OpenAt(t, brokertest.Path(t), broker.Options{MaxMessageBytes: 10})
	declare(t, near, "stream")
	publish(t, near, []string{"a", "b", strings.Repeat("c", 11), "d"})
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), broker.ForwardOptions{}))
	run(t, near)
	rule := await(t, near, failing("at offset 2: a message of 11 bytes is larger than the limit of 10"))
	if rule.State != "down" || rule.Lag != 2 || length(t, far, "x") != 2 {
		t.Errorf("%+v", rule)
	}
}

func TestTheHubEndsALinkThatIsSilentOrMalformed(t *testing.T) {
	t.Parallel()
	far := brokertest.Open(t)
	declare(t, far, "queue")
	address := listen(t, far, "coney")
	for _, input := range []string{
		"LINK x origin=a timeout=100ms\n", "LINK x pull=true timeout=100ms\n", "LINK x origin=a\nPUBLISH x :" + strings.Repeat("x", 100) + "\n",
		"LINK x origin=a\n\x04\x01\x01", "LINK x pull=true\n\x04\x01\x01", "LINK nowhere origin=a\nPUBLISH x :x\n", "BEGIN\nLINK x origin=a\n",
	} {
		socket, err := net.Dial("tcp", address)
		must(t, err)
		must(t, socket.SetDeadline(time.Now().Add(20*time.Second)))
		_, err = io.WriteString(socket, input)
		must(t, err)
		if _, err := io.ReadAll(socket); err != nil || length(t, far, "x") != 0 {
			t.Errorf("%q: %v", input, err)
		}
		must(t, socket.Close())
	}
}

func TestOptionsThatCannotBeHonouredAreRefused(t *testing.T) {
	t.Parallel()
	b := brokertest.Open(t)
	must(t, b.DeclareQueue(t.Context(), "q", queue.Options{}))
	must(t, b.DeclareStream(t.Context(), "s", stream.Options{}))
	must(t, b.DeclareForward(t.Context(), "q", "coney://hub.invalid", broker.ForwardOptions{}))
	for command, cause := range map[string]string{
		"q coney://hub.invalid key=a":                 "key is for streams",
		"q coney://hub.invalid pull=true":             "other direction",
		"q coney://hub.invalid pull=true name=back":   "back and forth",
		"s coney://hub.invalid pull=true batch=1s":    "batch is for a rule that pushes",
		"s coney://hub.invalid pull=true exchange=e":  "name it as the source",
		"s coney://hub.invalid max-rate=10":           "raise one of them",
		"s coney://hub.invalid key=sensors/#":         "whole words between dots",
		"s coney://hub.invalid client-id=c":           "is for an mqtt:// URL",
		"amq.topic coney://hub.invalid":               "no queue or stream named",
		"s amqp://hub.invalid prefix=a.":              "only with exchange",
		"s amqp://hub.invalid pull=true key=a":        "cannot choose by key",
		"s mqtt://hub.invalid/topic":                  "has no path",
		"s mqtt://hub.invalid exchange=e":             "has no exchanges",
		"s mqtt://hub.invalid as=a/#":                 "topic",
		"s mqtt://hub.invalid prefix=+/":              "cannot start an MQTT topic",
		"s mqtt://hub.invalid pull=true as=a/#/b":     "filter",
		"s mqtt://hub.invalid pull=true as=a key=b":   "only one of them",
		"s mqtt://hub.invalid pull=true as=a from=1h": "has no streams",
	} {
		if reply := ask(t, b, "FORWARD "+command); !strings.HasPrefix(reply, "ERR ") || !strings.Contains(reply, cause) {
			t.Errorf("%s: %s", command, reply)
		}
	}
	if rules, err := b.Forwards(t.Context()); err != nil || len(rules) != 1 {
		t.Errorf("%+v, %v", rules, err)
	}
}

func TestARuleIsDownAsSoonAsItsIdleLinkIsClosed(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"coney", "amqp", "mqtt"} {
		near, far := brokertest.Open(t), brokertest.Open(t)
		declare(t, near, "stream")
		must(t, near.DeclareForward(t.Context(), "x", scheme+"://"+listen(t, far, scheme), broker.ForwardOptions{Timeout: time.Hour}))
		run(t, near)
		await(t, near, caughtUp)
		must(t, far.Close())
		await(t, near, func(rule broker.ForwardInfo) bool { return rule.State == "down" && rule.Error != "" })
	}
}
