package forward_test

import (
	"errors"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
	"github.com/coney/coney/transport/resp"
)

func dialRedis(t *testing.T, b *broker.Broker) *redis.Client {
	t.Helper()
	address := brokertest.Serve(t, func(l net.Listener) error { return resp.Serve(b, l, resp.Options{}) })
	client := redis.NewClient(&redis.Options{Addr: address})
	t.Cleanup(func() { must(t, client.Close()) })
	return client
}

func TestARecordingOfLongRedisKeysIsForwarded(t *testing.T) {
	t.Parallel()
	long, longest := strings.Repeat("k", 300), strings.Repeat("\xff", 64<<10)
	for _, way := range []string{"coney ", "coney amq.fanout", "amqp ", "amqp amq.fanout"} {
		scheme, exchange, _ := strings.Cut(way, " ")
		near, far := brokertest.Open(t), brokertest.Open(t)
		must(t, near.DeclareStream(t.Context(), "x", stream.Options{Record: true}))
		declare(t, far, "stream")
		must(t, far.Bind(t.Context(), broker.Binding{Exchange: "amq.fanout", Destination: "x"}))
		client := dialRedis(t, near)
		must(t, client.RPush(t.Context(), long, "pushed").Err())
		must(t, client.XAdd(t.Context(), &redis.XAddArgs{Stream: longest, Values: []string{"body", "added"}}).Err())
		must(t, client.RPush(t.Context(), "short", "after").Err())
		must(t, near.DeclareForward(t.Context(), "x", scheme+"://"+listen(t, far, scheme), broker.ForwardOptions{Exchange: exchange}))
		run(t, near)
		await(t, near, caughtUp)
		got, bodies := drain(t, far, "x")
		if !slices.Equal(bodies, []string{"pushed", "added", "after"}) {
			t.Fatalf("%s: the remote broker has %q", way, bodies)
		}
		if scheme == "coney" && (got[0].Key != long || got[1].Key != longest) {
			t.Errorf("%s: the keys have %d and %d bytes", way, len(got[0].Key), len(got[1].Key))
		}
	}
}

func TestADeadLetterWithTheLargestHeadersIsForwarded(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	declare(t, near, "queue")
	must(t, near.DeclareQueue(t.Context(), "full", queue.Options{MaxLength: new(int64(0)), DeadLetterKey: new("x")}))
	large := message.Table{{Name: "h", Value: message.String(strings.Repeat("\x01", 128<<10-7))}} // each byte is escaped as six
	_, err := near.Publish(t.Context(), "full", message.Message{Body: []byte("died"), Headers: large})
	must(t, err)
	_, err = near.Publish(t.Context(), "full", message.Message{Headers: large.With("x-first-death-note", message.Int(1))})
	if !errors.Is(err, message.ErrTooLarge) {
		t.Fatalf("headers over the limit: %v", err)
	}
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), broker.ForwardOptions{}))
	run(t, near)
	await(t, near, caughtUp)
	got, _ := drain(t, far, "x")
	if len(got) != 1 {
		t.Fatalf("%d messages arrived", len(got))
	}
	if _, died := got[0].Headers.Get("x-death"); !died || !reflect.DeepEqual(got[0].Headers[0], large[0]) {
		t.Errorf("%d headers arrived", len(got[0].Headers))
	}
}

func TestADeadLetterWithALongHistoryIsKeptAndForwarded(t *testing.T) {
	t.Parallel()
	near, far := brokertest.Open(t), brokertest.Open(t)
	declare(t, near, "queue")
	const deaths = 8
	next := "x"
	for i := range deaths {
		name := "full" + strconv.Itoa(i)
		must(t, near.DeclareQueue(t.Context(), name, queue.Options{MaxLength: new(int64(0)), DeadLetterKey: new(next)}))
		next = name
	}
	copyKeys := slices.Repeat([]message.Value{message.String(strings.Repeat("k", 255))}, 480) // each death repeats them
	_, err := near.Publish(t.Context(), next, message.Message{Headers: message.Table{{Name: "CC", Value: message.Array(copyKeys...)}}})
	must(t, err)
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), broker.ForwardOptions{}))
	run(t, near)
	await(t, near, caughtUp)
	got, _ := drain(t, far, "x")
	if len(got) != 1 {
		t.Fatalf("%d messages arrived", len(got))
	}
	header, _ := got[0].Headers.Get("x-death")
	if history, _ := header.Array(); len(history) != deaths {
		t.Errorf("x-death has %d entries, want %d", len(history), deaths)
	}
}

func TestAMessageWithThousandsOfHeadersIsForwarded(t *testing.T) {
	t.Parallel()
	values := []message.Value{message.String("7"), message.Int(7), message.Array(message.String("\xff")), message.Bytes([]byte{0})}
	for kinds := 1; kinds <= len(values); kinds++ {
		near, far := brokertest.Open(t), brokertest.Open(t)
		declare(t, near, "queue")
		var headers message.Table
		for i := range 5000 {
			headers = append(headers, message.Field{Name: strconv.Itoa(i), Value: values[i%kinds]})
		}
		for _, m := range []message.Message{{Body: []byte("first"), Headers: headers}, {Body: []byte("second")}} {
			_, err := near.Publish(t.Context(), "x", m)
			must(t, err)
		}
		must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), broker.ForwardOptions{}))
		run(t, near)
		await(t, near, caughtUp)
		got, bodies := drain(t, far, "x")
		if !slices.Equal(bodies, []string{"first", "second"}) || !reflect.DeepEqual(got[0].Headers, headers) {
			t.Errorf("with %d kinds of value, the bodies are %q, or the headers differ", kinds, bodies)
		}
	}
}

func TestARuleKeepsItsFarNameWhenItsStreamIsRenamed(t *testing.T) {
	t.Parallel()
	path, far := brokertest.Path(t), brokertest.Open(t)
	near := brokertest.OpenAt(t, path, broker.Options{})
	add := func(name, body string) {
		_, err := near.Publish(t.Context(), name, message.Message{Body: []byte(body)})
		must(t, err)
		await(t, near, caughtUp)
	}
	declare(t, near, "stream")
	must(t, near.DeclareForward(t.Context(), "x", "coney://"+listen(t, far, "coney"), broker.ForwardOptions{}))
	run(t, near)
	add("x", "before")
	client := dialRedis(t, near)
	must(t, client.Rename(t.Context(), "x", "y").Err())
	add("y", "renamed")
	must(t, client.Rename(t.Context(), "y", "z").Err())
	must(t, near.Close())
	near = brokertest.OpenAt(t, path, broker.Options{})
	run(t, near)
	add("z", "restarted")
	if _, got := drain(t, far, "x"); !slices.Equal(got, []string{"before", "renamed", "restarted"}) {
		t.Errorf("the far stream has %q", got)
	}
	if streams, err := far.Streams(t.Context()); err != nil || len(streams) != 1 {
		t.Errorf("the remote broker has %+v, %v", streams, err)
	}
}
