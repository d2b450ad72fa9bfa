package broker_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func wantError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

// fill publishes count messages of this size.
func fill(tb testing.TB, b *broker.Broker, name string, count, size int) {
	tb.Helper()
	batch := make([]message.Message, min(count, 1000))
	for i := range batch {
		batch[i].Body = bytes.Repeat([]byte{'x'}, size)
	}
	for ; count > 0; count -= len(batch) {
		_, err := b.PublishBatch(background, name, batch[:min(count, len(batch))])
		must(tb, err)
	}
}

func TestEverythingInAMessageSurvivesARestart(t *testing.T) {
	sent := message.Message{
		Exchange: "amq.fanout", Key: "k\xff", Body: []byte{0, 0xff},
		ContentType: "a/b", ContentEncoding: "gzip", ReplyTo: "\"", MessageID: "é", Type: "t", UserID: "u", AppID: "\x00", ClusterID: "c",
		Timestamp: math.MinInt64, TTL: time.Hour, Explicit: message.CorrelationID | message.Priority,
		Headers: message.Table{
			{Name: "twice", Value: message.Int(math.MaxInt64)}, {Name: "twice", Value: message.IntOf(message.KindUint8, 255)},
			{Name: "\xfe", Value: message.String("\xff\ud7ff")}, {Name: "bytes", Value: message.Bytes([]byte{1})},
			{Name: "floats", Value: message.Array(message.Float(1), message.Float32(0.1), message.Float(math.Inf(-1)))},
			{Name: "nested", Value: message.Nested(message.Table{{Name: "d", Value: message.Decimal(-15, 1)}, {Name: "null"}})},
			{Name: "time", Value: message.IntOf(message.KindTime, 1)}, {Name: "", Value: message.Bool(true)},
		},
	}
	path := filepath.Join(t.TempDir(), "odd ?#%41 name.db")
	b := brokertest.OpenAt(t, path, broker.Options{})
	must(t, errors.Join(b.DeclareQueue(background, "q", queue.Options{}), b.DeclareStream(background, "s", stream.Options{})))
	for _, name := range []string{"q", "s"} {
		must(t, b.Bind(background, broker.Binding{Exchange: "amq.fanout", Destination: name}))
	}
	_, err := b.Publish(background, "", sent)
	must(t, errors.Join(err, b.Close()))
	if files, _ := filepath.Glob(filepath.Join(filepath.Dir(path), "*")); !reflect.DeepEqual(files, []string{path, path + ".lock"}) {
		t.Errorf("Close left %q", files)
	}
	b, seen := brokertest.OpenAt(t, path, broker.Options{}), 0
	for _, name := range []string{"q", "s"} {
		for got, err := range b.Browse(background, name, stream.First()) {
			seen++
			if err != nil || !reflect.DeepEqual(got.Message, sent) {
				t.Errorf("%s gave %+v, %v; want %+v", name, got.Message, err, sent)
			}
		}
	}
	if seen != 2 {
		t.Errorf("saw %d messages, want 2", seen)
	}
}

func TestTheCallerMayReuseItsBuffers(t *testing.T) {
	b := brokertest.Open(t)
	must(t, b.DeclareQueue(background, "q", queue.Options{}))
	body := []byte("kept")
	_, err := b.Publish(background, "q", message.Message{Body: body})
	must(t, err)
	copy(body, "lost")
	for range 2 {
		for m, err := range b.Browse(background, "q", stream.First()) {
			must(t, err)
			if string(m.Body) != "kept" {
				t.Errorf("got %q", m.Body)
			}
			copy(m.Body, "lost")
		}
	}
}

func TestBadInputIsRefused(t *testing.T) {
	path := brokertest.Path(t)
	b := brokertest.OpenAt(t, path, broker.Options{MaxMessageBytes: 10})
	must(t, b.DeclareQueue(background, "q", queue.Options{}))
	deep := message.Value{}
	for range 100 {
		deep = message.Array(deep)
	}
	for want, m := range map[error]message.Message{
		message.ErrTooLarge: {Body: make([]byte, 11)},
		message.ErrInvalid:  {Headers: message.Table{{Name: "deep", Value: deep}}},
		message.ErrNotFound: {Exchange: "missing"},
	} {
		_, err := b.PublishBatch(background, "", []message.Message{{Key: "q"}, m})
		wantError(t, err, want)
	}
	if info, _ := b.Queue(background, "q"); info.Ready != 0 {
		t.Errorf("a refused batch left %d messages", info.Ready)
	}
	wantError(t, b.DeclareQueue(background, strings.Repeat("n", 256), queue.Options{}), message.ErrTooLarge)
	wantError(t, b.DeclareQueue(background, "", queue.Options{}), message.ErrInvalid)
	wantError(t, b.In("nowhere").DeclareQueue(background, "q", queue.Options{}), message.ErrNotFound)
	wantError(t, broker.Delivery{}.Ack(), message.ErrConflict)
	_, err := broker.Open(path)
	wantError(t, err, message.ErrLocked)
	_, err = broker.Open(filepath.Dir(path))
	wantError(t, err, message.ErrBadFile)
	cancelled, cancel := context.WithCancel(background)
	cancel()
	_, err = b.Publish(cancelled, "q", message.Message{})
	wantError(t, err, context.Canceled)
	must(t, b.Close())
	_, err = b.Publish(background, "q", message.Message{})
	wantError(t, err, message.ErrClosed)
}

func TestAConsumerEndsWithItsLoopContextQueueOrBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brokertest.Open(t)
		must(t, b.DeclareQueue(background, "q", queue.Options{Exclusive: true}))
		fill(t, b, "q", 5, 1)
		var late broker.Delivery
		for d, err := range b.Consume(background, "q", broker.ConsumeOptions{AutoAck: true}) {
			must(t, err)
			late = d
			break
		}
		wantError(t, late.Ack(), message.ErrConflict)
		if n, _ := b.PurgeQueue(background, "q"); n != 4 {
			t.Errorf("%d messages were left after one was handled, want 4", n)
		}
		for _, ending := range []struct {
			want error
			end  func()
		}{
			{context.DeadlineExceeded, func() {}},
			{message.ErrNotFound, func() { _ = b.DeleteQueue(background, "q", broker.DeleteOptions{}) }},
			{message.ErrClosed, func() { _ = b.Close() }},
		} {
			must(t, b.DeclareQueue(background, "q", queue.Options{Exclusive: true}))
			ctx, cancel := context.WithTimeout(background, time.Minute)
			time.AfterFunc(time.Second, ending.end)
			var last error
			for _, err := range b.Consume(ctx, "q", broker.ConsumeOptions{}) {
				last = err
			}
			cancel()
			wantError(t, last, ending.want)
		}
	})
}

func TestASlowSubscriberIsCancelledAndBlocksNoPublisher(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brokertest.Open(t)
		const sent = 40
		time.AfterFunc(time.Second, func() {
			for range sent {
				_, _ = b.PublishToExchange(background, "amq.topic", "k", message.Message{Body: make([]byte, 1<<20)})
			}
		})
		got, last := 0, error(nil)
		for _, last = range b.Subscribe(background, "amq.topic", broker.SubscribeOptions{}) {
			got++
			time.Sleep(time.Second)
		}
		wantError(t, last, message.ErrLimit)
		if got >= sent {
			t.Errorf("it was sent all %d", got)
		}
	})
}

func fileBytes(t *testing.T, path string) (total int64) {
	t.Helper()
	for _, suffix := range []string{"", "-wal"} {
		info, err := os.Stat(path + suffix)
		must(t, err)
		total += info.Size()
	}
	return total
}

func TestTheFileShrinksWhileServingAndThenStaysUnchanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := brokertest.Path(t)
		b := brokertest.OpenAt(t, path, broker.Options{})
		must(t, b.DeclareQueue(background, "purged", queue.Options{}))
		must(t, b.DeclareStream(background, "aged", stream.Options{MaxAge: time.Hour}))
		must(t, b.DeclareStream(background, "deleted", stream.Options{}))
		must(t, b.Close())
		b = brokertest.OpenAt(t, path, broker.Options{})
		empty := fileBytes(t, path)

		for _, name := range []string{"purged", "aged", "deleted"} {
			fill(t, b, name, 5000, 1000)
		}
		_, err := b.PurgeQueue(background, "purged")
		must(t, errors.Join(err, b.DeleteStream(background, "deleted", broker.DeleteOptions{}), b.Close()))

		brokertest.OpenAt(t, path, broker.Options{}) // the deletion goes on across a restart
		time.Sleep(2 * time.Hour)
		synctest.Wait()
		size := fileBytes(t, path)
		if size > empty+64<<10 {
			t.Errorf("the file still takes %d bytes, and took %d without messages", size, empty)
		}
		time.Sleep(48 * time.Hour)
		synctest.Wait()
		if fileBytes(t, path) != size {
			t.Error("an idle broker wrote to its file")
		}
	})
}

func TestPrefetchedMessagesThatWereNotYieldedDoNotCountAsDelivered(t *testing.T) {
	b := brokertest.Open(t)
	must(t, b.DeclareQueue(background, "q", queue.Options{DeliveryLimit: new(int64(0))}))
	fill(t, b, "q", 10, 1)
	seen := 0
	for range 10 {
		for d, err := range b.Consume(background, "q", broker.ConsumeOptions{Drain: true, AutoAck: true}) {
			must(t, err)
			if !d.Redelivered() {
				seen++
			}
			break
		}
	}
	if seen != 10 {
		t.Errorf("saw %d of 10 messages", seen)
	}
}

func TestAConsumerThatTimesOutYieldsNothingMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := brokertest.Open(t)
		must(t, b.DeclareQueue(background, "q", queue.Options{AckTimeout: time.Second}))
		fill(t, b, "q", 3, 1)
		var errs []error
		for d, err := range b.Consume(background, "q", broker.ConsumeOptions{Prefetch: 3, Drain: true}) {
			time.Sleep(2 * time.Second)
			if err == nil {
				err = d.Ack()
			}
			errs = append(errs, err)
		}
		if len(errs) != 2 || !errors.Is(errs[0], message.ErrClosed) || !errors.Is(errs[1], message.ErrLimit) {
			t.Errorf("got %v", errs)
		}
	})
}

func TestADeliveryCanBeRepublishedUnchanged(t *testing.T) {
	b := brokertest.Open(t)
	for _, name := range []string{"todo", "done"} {
		must(t, b.DeclareQueue(background, name, queue.Options{}))
	}
	must(t, b.Bind(background, broker.Binding{Exchange: "amq.topic", Destination: "todo", Key: "a.#"}))
	_, err := b.PublishToExchange(background, "amq.topic", "a.b", message.Message{Body: []byte("x")})
	must(t, err)
	d, _, err := b.Get(background, "todo")
	must(t, err)
	move := b.Begin()
	move.Publish("done", d.Message)
	move.Ack(d)
	_, err = move.Commit(background)
	must(t, err)
	if n, err := b.PurgeQueue(background, "done"); n != 1 || err != nil {
		t.Errorf("%d arrived, %v", n, err)
	}
}
