package remote

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// amqpRig is a broker, a channel for setting it up, and a name that nothing has yet.
type amqpRig struct {
	*amqp.Channel
	url  *url.URL
	name string
}

var usual = Options{Timeout: DefaultTimeout}

// onAMQPBrokers runs a test on coney's AMQP port, and on the RabbitMQ whose URL is in $TEST_RABBITMQ.
func onAMQPBrokers(t *testing.T, test func(*testing.T, amqpRig)) {
	t.Helper()
	for _, name := range []string{"coney", "rabbitmq"} {
		t.Run(name, func(t *testing.T) {
			address := os.Getenv("TEST_RABBITMQ")
			if name == "coney" {
				address = "amqp://" + brokertest.Serve(t, server(brokertest.Open(t), "amqp"))
			} else if address == "" {
				t.Skip("TEST_RABBITMQ does not hold the URL of a RabbitMQ")
			}
			connection, err := amqp.Dial(address)
			must(t, err)
			t.Cleanup(func() { _ = connection.Close() })
			ch, err := connection.Channel()
			must(t, err)
			test(t, amqpRig{ch, parse(t, address), "test " + rand.Text()})
		})
	}
}

func (r amqpRig) declare(t *testing.T, name string, arguments amqp.Table) {
	t.Helper()
	_, err := r.QueueDeclare(name, true, false, false, false, arguments)
	must(t, err)
	t.Cleanup(func() { r.delete(t, name) })
}

func (r amqpRig) delete(t *testing.T, name string) {
	t.Helper()
	_, err := r.QueueDelete(name, false, false, false)
	must(t, err)
}

func (r amqpRig) length(t *testing.T, name string) int {
	t.Helper()
	q, err := r.QueueDeclarePassive(name, true, false, false, false, nil)
	must(t, err)
	return q.Messages
}

var streamType = amqp.Table{"x-queue-type": "stream"}

func TestAFullQueueMultipliesFewMessagesInItsNeighbour(t *testing.T) {
	onAMQPBrokers(t, func(t *testing.T, r amqpRig) {
		t.Helper()
		const room, tries = 100, 7
		r.declare(t, r.name, nil)
		r.declare(t, r.name+" full", amqp.Table{"x-max-length": room, "x-overflow": "reject-publish"})
		must(t, errors.Join(r.QueueBind(r.name, r.name, "amq.direct", false, nil), r.QueueBind(r.name+" full", r.name, "amq.direct", false, nil)))
		items := numbered(r.name, 0, 500)
		for i := range items {
			items[i].To, items[i].Route = "amq.direct", true
		}
		sent, reported := 0, 0
		for range 1 + tries {
			n, err := open(t, r.url, Options{Timeout: DefaultTimeout, Confirmed: func(n int) { reported += n }}).Send(items[sent:])
			sent += n
			expectError(t, err, `a queue that is bound to the exchange "amq.direct"`)
			if !errors.Is(err, message.ErrQueueFull) || errors.Is(err, ErrLost) {
				t.Fatalf("%v is not a refusal", err)
			}
		}
		got := r.length(t, r.name)
		t.Logf("the healthy queue has %d messages", got)
		if sent != room || reported != room || got > room+1+room/confirmsPerStep+tries {
			t.Errorf("%d were confirmed, %d were reported, and the healthy queue has %d", sent, reported, got)
		}
	})
}

func TestAMessageForAMissingQueueIsNotConfirmed(t *testing.T) {
	onAMQPBrokers(t, func(t *testing.T, r amqpRig) {
		t.Helper()
		r.declare(t, r.name, nil)
		reported := 0
		link := open(t, r.url, Options{Timeout: DefaultTimeout, Confirmed: func(n int) { reported += n }})
		n, err := link.Send(slices.Concat(numbered(r.name, 0, 200), numbered("missing", 0, 3), numbered(r.name, 0, 100)))
		if n != 200 || reported != 200 || !errors.Is(err, message.ErrNotFound) {
			t.Errorf("got %d confirmed, %d reported, and %v", n, reported, err)
		}
	})
}

func TestABlockedBrokerIsWaitedFor(t *testing.T) {
	folder := brokertest.SmallDisk(t)
	synctest.Test(t, func(t *testing.T) {
		b, r := brokertest.OpenAt(t, folder+"/hub.db", broker.Options{}), &relay{buffer: 1 << 20}
		must(t, b.DeclareQueue(t.Context(), "x", queue.Options{}))
		u, o := r.serve(t, "amqp", server(b, "amqp"))
		free := brokertest.FillDisk(t, folder)
		time.Sleep(time.Minute) // the broker measures its room again

		causes := make(chan error, 8)
		o.Blocked = func(cause error) { causes <- cause }
		link := open(t, u, o)
		time.AfterFunc(10*time.Minute, free)
		send(t, link, numbered("x", 0, 50)...)
		synctest.Wait()
		if len(causes) != 2 {
			t.Fatalf("Blocked was called %d times", len(causes))
		}
		expectError(t, <-causes, "connection.blocked")
		must(t, <-causes)
		if info, err := b.Queue(t.Context(), "x"); err != nil || info.Ready != 50 {
			t.Errorf("got %+v, %v", info, err)
		}

		defer brokertest.FillDisk(t, folder)()
		time.Sleep(time.Minute)
		o.Blocked = nil
		_, err := open(t, u, o).Send([]Item{{To: "x", Message: photo(1 << 20).Message}})
		expectError(t, err, "connection.blocked")
	})
}

func TestPullingAQueueLosesNothing(t *testing.T) {
	for _, kind := range []string{"classic", "quorum"} {
		onAMQPBrokers(t, func(t *testing.T, r amqpRig) {
			t.Helper()
			r.declare(t, r.name, amqp.Table{"x-queue-type": kind})
			items := numbered(r.name, 0, 600)
			for _, item := range items { // as if they had been moved from a stream
				item.Headers = message.Table{{Name: streamOffset, Value: message.Int(7)}}
			}
			send(t, open(t, r.url, usual), items...)
			options := PullOptions{From: r.name, Kind: "stream"}
			source := pull(t, r.url, usual, options)
			position := expectNumbers(t, source, 0, 10)
			for deadline := time.Now().Add(20 * time.Second); source.Lag() < 300; time.Sleep(time.Millisecond) {
				if time.Now().After(deadline) {
					t.Fatalf("the lag is %d", source.Lag())
				}
			}
			must(t, source.Close())
			if _, err := source.Receive(); position != "" || !errors.Is(err, ErrLost) {
				t.Errorf("got the position %q, and %v after Close", position, err)
			}
			for r.length(t, r.name) < 590 { // RabbitMQ requeues a moment after the connection has closed
				time.Sleep(time.Millisecond)
			}
			source = pull(t, r.url, usual, options)
			expectNumbers(t, source, 10, 600)
			r.delete(t, r.name)
			_, err := source.Receive()
			expectError(t, err, "cancelled the consumer")
		})
	}
}

func TestAPulledMessageIsUnchanged(t *testing.T) {
	onAMQPBrokers(t, func(t *testing.T, r amqpRig) {
		t.Helper()
		r.declare(t, r.name, nil)
		must(t, r.QueueBind(r.name, r.name, "amq.direct", false, nil))
		want := &message.Message{
			Exchange: "amq.direct", Key: r.name, Body: []byte("\x00\xff"), ContentType: "a", ContentEncoding: "b", CorrelationID: "c", ReplyTo: "d",
			MessageID: "e", Type: "f", UserID: "guest", AppID: "g", Timestamp: 5, TTL: time.Hour, Priority: 3,
		}
		values := []message.Value{
			{}, message.Bool(true), message.Float32(1.5), message.Float(2.5), message.Decimal(15, 1), message.String("s"), message.Bytes([]byte{0}),
			message.Array(message.Int(1)), message.Nested(message.Table{{Name: "n", Value: message.Int(1)}}),
		}
		for _, kind := range []message.Kind{
			message.KindInt8, message.KindUint8, message.KindInt16, message.KindUint16, message.KindInt32, message.KindUint32, message.KindInt64, message.KindTime,
		} {
			values = append(values, message.IntOf(kind, 9))
		}
		for i, v := range values {
			want.Headers = append(want.Headers, message.Field{Name: string(rune('a' + i)), Value: v})
		}
		send(t, open(t, r.url, usual), Item{Message: want, To: want.Exchange, Route: true})
		got, _ := fetch(t, pull(t, r.url, usual, PullOptions{From: r.name}), 1)
		if !message.Nested(got[0].Headers).Equal(message.Nested(want.Headers)) {
			t.Errorf("got the headers %v, want %v", got[0].Headers, want.Headers)
		}
		got[0].Headers, want.Headers = nil, nil
		if !reflect.DeepEqual(got[0], want) {
			t.Errorf("got %+v, want %+v", got[0], want)
		}
	})
}

func TestPullingAStreamGoesOnFromItsPosition(t *testing.T) {
	onAMQPBrokers(t, func(t *testing.T, r amqpRig) {
		t.Helper()
		options := PullOptions{From: r.name, Kind: "stream"}
		source := pull(t, r.url, usual, options) // this creates the stream
		r.declare(t, r.name, streamType)
		send(t, open(t, r.url, usual), numbered(r.name, 0, 600)...)
		options.Position = expectNumbers(t, source, 0, 300)
		options.Kind, options.Start = "queue", stream.AtOffset(5)
		options.Position = expectNumbers(t, pull(t, r.url, usual, options), 300, 600)

		source = pull(t, r.url, usual, options)
		for n := 600; n < 603; n++ {
			send(t, open(t, r.url, usual), numbered(r.name, n, n+1)...)
			expectNumbers(t, source, n, n+1)
		}

		for start, first := range map[stream.Position]string{stream.AtOffset(595): "595", stream.AtAge(time.Hour): "0", stream.AtTime(time.Unix(9, 0)): "0"} {
			got, _ := fetch(t, pull(t, r.url, usual, PullOptions{From: r.name, Start: start, Position: "amqp 7 another"}), 1)
			if string(got[0].Body) != first || slices.ContainsFunc(got[0].Headers, func(f message.Field) bool { return f.Name == streamOffset }) {
				t.Errorf("from %v: got %+v", start, got[0])
			}
		}
		source = pull(t, r.url, usual, PullOptions{From: r.name, Start: stream.Next()})
		if items, err := source.Receive(); err != nil || len(items) != 1 || items[0].Message != nil || items[0].Position == "" {
			t.Fatalf("a start at next gave %+v, %v", items, err)
		}
		must(t, source.Confirm(1))
		send(t, open(t, r.url, usual), numbered(r.name, 603, 604)...)
		expectNumbers(t, source, 603, 604)

		r.delete(t, r.name)
		r.declare(t, r.name, streamType)
		link := open(t, r.url, usual)
		send(t, link, numbered(r.name, 0, 3)...)
		source = pull(t, r.url, usual, options)
		send(t, link, numbered(r.name, 3, 4)...)
		items, err := source.Receive()
		must(t, err)
		expectError(t, items[0].Missed, "went back from offset 600")
		options.Position = items[0].Position
		expectNumbers(t, pull(t, r.url, usual, options), 0, 4)
	})
}

func TestAStartThatCannotBeHonouredIsRefused(t *testing.T) {
	onAMQPBrokers(t, func(t *testing.T, r amqpRig) {
		t.Helper()
		r.declare(t, r.name, nil)
		for cause, start := range map[string]stream.Position{"only a stream can start at next": stream.Next(), "cannot start at the id": stream.AtID(message.ID{})} {
			_, err := Pull(t.Context(), r.url, usual, PullOptions{From: r.name, Start: start})
			expectError(t, err, cause)
		}
	})
}

func TestAMessageThatIsTooLargeStaysOnTheBroker(t *testing.T) {
	onAMQPBrokers(t, func(t *testing.T, r amqpRig) {
		t.Helper()
		r.declare(t, r.name, nil)
		send(t, open(t, r.url, usual), append(numbered(r.name, 0, 20), Item{To: r.name, Message: photo(1<<20 + 1).Message})...)
		for _, want := range []int{20, 0} {
			source := pull(t, r.url, usual, PullOptions{From: r.name, MaxMessageBytes: 1 << 20})
			if n, err := drainToError(source); n != want || !errors.Is(err, message.ErrTooLarge) {
				t.Fatalf("got %d messages and %v, want %d", n, err, want)
			}
			must(t, source.Close())
		}
		fetch(t, pull(t, r.url, usual, PullOptions{From: r.name}), 1)
	})
}

func TestRetriesDoNotUseUpTheDeliveryLimitOfLaterMessages(t *testing.T) {
	onAMQPBrokers(t, func(t *testing.T, r amqpRig) {
		t.Helper()
		r.declare(t, r.name, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 2})
		send(t, open(t, r.url, usual), append([]Item{{To: r.name, Message: photo(2000).Message}}, numbered(r.name, 0, 5)...)...)
		awaitReady := func(want int) {
			for r.length(t, r.name) != want {
				time.Sleep(time.Millisecond)
			}
		}
		for _, left := range []int{6, 6, 5} { // the broker drops the large message at its third return
			source := pull(t, r.url, usual, PullOptions{From: r.name, MaxMessageBytes: 1000})
			_, err := source.Receive()
			expectError(t, err, "has 2000 bytes")
			must(t, source.Close())
			awaitReady(left)
		}
		expectNumbers(t, pull(t, r.url, usual, PullOptions{From: r.name}), 0, 5)
	})
}

func TestPullingNeedsOnlyTheReadRight(t *testing.T) {
	b, ctx := brokertest.Open(t), t.Context()
	must(t, errors.Join(b.DeclareQueue(ctx, "q", queue.Options{}), b.DeclareStream(ctx, "s", stream.Options{})))
	var role broker.Role
	must(t, errors.Join(b.AddUser(ctx, "reader", "a long password", role), b.Grant(ctx, "reader", broker.Rights{Read: ".*"})))
	u := parse(t, "amqp://reader:a%20long%20password@"+brokertest.Serve(t, server(b, "amqp")))
	for _, name := range []string{"q", "s"} {
		_, err := b.Publish(ctx, name, message.Message{Body: []byte("0")})
		must(t, err)
		expectNumbers(t, pull(t, u, usual, PullOptions{From: name}), 0, 1)
	}
	_, err := Pull(ctx, u, usual, PullOptions{From: "missing"})
	expectError(t, err, "ACCESS_REFUSED")
}

func frame(kind byte, payload []byte) string {
	return string(binary.BigEndian.AppendUint32([]byte{kind, 0, 1}, uint32(len(payload)))) + string(payload) + "\xce"
}

func contentHeader(bodyBytes uint64) string {
	return frame(frameHeader, append(binary.BigEndian.AppendUint64([]byte{0, 60, 0, 0}, bodyBytes), 0, 0))
}

func TestTheGateBoundsWhatABrokerSends(t *testing.T) {
	for cause, input := range map[string]string{
		"frame that is too large":     "\x03\x00\x01\xff\xff\xff\xff",
		"longer than its header says": contentHeader(1) + frame(frameBody, []byte("xx")),
	} {
		_, err := io.ReadAll(newFrameGate(strings.NewReader(input), newInbox(), 100))
		expectError(t, err, cause)
	}
	in := newInbox()
	passed, _ := io.ReadAll(newFrameGate(strings.NewReader(contentHeader(math.MaxUint64)+frame(frameBody, []byte("x"))), in, 100))
	if _, err := in.take(0, nil); len(passed) > 0 || !errors.Is(err, message.ErrTooLarge) {
		t.Errorf("%d bytes passed, and the error is %v", len(passed), err)
	}
	for size, want := range map[uint64]int{0: inboxMessages, 1 << 20: 3, 16 << 20: 1} {
		synctest.Test(t, func(t *testing.T) {
			in := newInbox()
			defer in.close()
			go func() {
				_, _ = io.Copy(io.Discard, newFrameGate(strings.NewReader(strings.Repeat(contentHeader(size), 2000)), in, 16<<20))
			}()
			synctest.Wait()
			if in.count != want {
				t.Errorf("%d messages of %d bytes passed, want %d", in.count, size, want)
			}
		})
	}
}
