package snapshot_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/selection"
	"github.com/coney/coney/internal/offline/snapshot"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

var must = brokertest.Must

func write(ctx context.Context, source string, target snapshot.Target, options snapshot.Options) error {
	f, err := reader.Open(ctx, source)
	if err != nil {
		return err
	}
	options.Vhost = "/"
	_, err = snapshot.Write(ctx, f, target, options)
	return errors.Join(err, f.Close())
}

func mustWrite(t *testing.T, source string, options snapshot.Options) string {
	t.Helper()
	path := brokertest.Path(t)
	must(t, write(t.Context(), source, snapshot.Target{Path: path}, options))
	return path
}

func query(t *testing.T, path, sql string) string {
	t.Helper()
	f, err := reader.Open(t.Context(), path)
	must(t, err)
	var rows []string
	must(t, errors.Join(f.Query(t.Context(), sql, func([]string) {}, func(row []any) error {
		rows = append(rows, strings.Trim(fmt.Sprint(row), "[]"))
		return nil
	}), f.Close()))
	return strings.Join(rows, "; ")
}

func expect(t *testing.T, path, sql, want string) {
	t.Helper()
	if got := query(t, path, sql); got != want {
		t.Errorf("%s: got %q, want %q", sql, got, want)
	}
}

func publish(t *testing.T, b *broker.Broker, name string, m message.Message) broker.Receipt {
	t.Helper()
	receipt, err := b.Publish(t.Context(), name, m)
	must(t, err)
	return receipt
}

func TestIsOfOneMomentWhileTheBrokerWrites(t *testing.T) {
	source := brokertest.Path(t)
	b := brokertest.OpenAt(t, source, broker.Options{})
	must(t, errors.Join(b.DeclareStream(t.Context(), "s", stream.Options{}), b.DeclareQueue(t.Context(), "q", queue.Options{})))
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		for ctx.Err() == nil {
			both := b.Begin()
			both.Publish("s", message.Message{})
			both.Publish("q", message.Message{})
			_, _ = both.Commit(ctx) // it fails at the end
		}
	})
	for range 8 {
		expect(t, mustWrite(t, source, snapshot.Options{}), "SELECT (SELECT length FROM streams) - (SELECT messages FROM queues)", "0")
	}
}

func TestWhatIsLeftOutIsInNoPage(t *testing.T) {
	source, ctx := brokertest.Path(t), t.Context()
	b := brokertest.OpenAt(t, source, broker.Options{})
	for _, name := range []string{"kept", "private"} {
		must(t, errors.Join(b.DeclareStream(ctx, name, stream.Options{}), b.DeclareQueue(ctx, name+"-queue", queue.Options{}),
			b.Bind(ctx, broker.Binding{Exchange: "amq.topic", Destination: name, Key: name}),
			b.DeclareForward(ctx, name, "amqp://user:hunter2@127.0.0.1:1/"+name, broker.ForwardOptions{})))
		body := []byte(name)
		publish(t, b, name, message.Message{Body: body, DedupID: name})
		publish(t, b, name+"-queue", message.Message{Body: body})
		publish(t, b, name+"-queue", message.Message{Body: body, Delay: time.Hour})
		_, _, err := b.Get(ctx, name+"-queue")
		must(t, err)
		for _, err := range b.Consume(ctx, name, broker.ConsumeOptions{Group: name, Consumer: name, From: stream.First(), Count: 1}) {
			must(t, err)
		}
	}
	has := func(path, text string) bool {
		data, err := os.ReadFile(path)
		must(t, err)
		return bytes.Contains(data, []byte(text))
	}
	whole, backup := mustWrite(t, source, snapshot.Options{}), mustWrite(t, source, snapshot.Options{Credentials: true})
	part := mustWrite(t, source, snapshot.Options{Options: selection.Options{Streams: []string{"kept"}, Queues: []string{"kept-queue"}}})
	if has(whole, "hunter2") || !has(backup, "hunter2") || !has(whole, "private") || has(part, "private") {
		t.Error("a snapshot has too much or too little")
	}
	for _, view := range []string{"exchanges", "bindings", "queues", "queue_messages", "streams", "stream_entries", "consumer_offsets", "pending", "delayed_messages"} {
		expect(t, whole, "SELECT * FROM "+view, query(t, source, "SELECT * FROM "+view))
	}
	expect(t, part, "SELECT name FROM pending", "kept-queue; kept")
	expect(t, part, "SELECT count(*) FROM delayed_messages", "1")
	if rules, err := brokertest.OpenAt(t, part, broker.Options{}).Forwards(ctx); err != nil || len(rules) != 1 || rules[0].State != "frozen" {
		t.Errorf("%+v, %v", rules, err)
	}
}

func TestASpanLeavesAWorkingFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, ctx, start := brokertest.Path(t), t.Context(), time.Now()
		b := brokertest.OpenAt(t, source, broker.Options{})
		must(t, errors.Join(b.DeclareStream(ctx, "s", stream.Options{SegmentBytes: 3}), b.DeclareQueue(ctx, "q", queue.Options{})))
		for n := range 8 {
			publish(t, b, "s", message.Message{Body: []byte(strconv.Itoa(n))})
			publish(t, b, "q", message.Message{Body: []byte(strconv.Itoa(n))})
			time.Sleep(time.Minute)
		}
		for range 2 {
			_, _, err := b.Get(ctx, "q")
			must(t, err)
		}
		for _, span := range [][2]int{{0, 8}, {1, 5}, {4, 8}, {7, 8}, {0, 1}, {8, 9}} {
			at := func(minute int) string {
				return start.Add(time.Duration(minute) * time.Minute).Format(time.RFC3339Nano)
			}
			path := mustWrite(t, source, snapshot.Options{Options: selection.Options{Since: at(span[0]), Until: at(span[1])}})
			opened, want := brokertest.OpenAt(t, path, broker.Options{}), "01234567"[span[0]:min(span[1], 8)]+"x"
			publish(t, opened, "q", message.Message{Body: []byte("x")})
			offset := publish(t, opened, "s", message.Message{Body: []byte("x")}).Offset
			s, streamErr := opened.Stream(ctx, "s")
			q, queueErr := opened.Queue(ctx, "q")
			if n := int64(len(want)); offset != 8 || s.Length != n || s.Bytes != n || q.Ready != n || q.Bytes != n {
				t.Errorf("%v: offset %d, %+v, %+v, %v", span, offset, s, q, errors.Join(streamErr, queueErr))
			}
			for _, name := range []string{"s", "q"} {
				var got string
				for d, err := range opened.Consume(ctx, name, broker.ConsumeOptions{From: stream.First(), Drain: true, AutoAck: true}) {
					must(t, err)
					got += string(d.Body)
				}
				if got != want {
					t.Errorf("%v: %s has %q, want %q", span, name, got, want)
				}
			}
		}
	})
}

func TestNothingExpiresUntilTheThaw(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, ctx := brokertest.Path(t), t.Context()
		b := brokertest.OpenAt(t, source, broker.Options{})
		must(t, b.DeclareStream(ctx, "aged", stream.Options{MaxAge: time.Hour}))
		for name, options := range map[string]queue.Options{
			"ttl": {MessageTTL: new(time.Hour)}, "unused": {Expires: time.Hour}, "transient": {Transient: true}, "exclusive": {Exclusive: true},
			"tries": {DeliveryLimit: new(int64(0))}, "short": {MaxLength: new(int64(1))}, "plain": {},
		} {
			must(t, b.DeclareQueue(ctx, name, options))
			publish(t, b, name, message.Message{Transient: name == "plain"})
		}
		for _, name := range []string{"tries", "short"} {
			_, _, err := b.Get(ctx, name)
			must(t, err)
		}
		publish(t, b, "short", message.Message{})
		publish(t, b, "aged", message.Message{})
		publish(t, b, "plain", message.Message{Delay: time.Hour})
		path := mustWrite(t, source, snapshot.Options{})
		const counts = "SELECT name, messages FROM queues UNION SELECT name, length FROM streams UNION SELECT 'delayed', count(*) FROM delayed_messages"
		before := query(t, source, counts)
		for range 2 {
			time.Sleep(48 * time.Hour)
			b = brokertest.OpenAt(t, path, broker.Options{})
			time.Sleep(48 * time.Hour)
			must(t, b.Close())
			expect(t, path, counts, before)
		}
		b = brokertest.OpenAt(t, path, broker.Options{})
		publish(t, b, "plain", message.Message{Delay: time.Second})
		time.Sleep(time.Minute)
		expect(t, path, "SELECT messages FROM queues WHERE name = 'plain'", "2")
		must(t, b.Thaw(ctx))
		time.Sleep(2 * time.Hour)
		expect(t, path, counts, "aged 0; delayed 0; exclusive 1; plain 3; short 1; transient 1; tries 0; ttl 0")
	})
}

func TestNeverOverwritesSilentlyOrLeavesHalfAFile(t *testing.T) {
	source, path := brokertest.Path(t), brokertest.Path(t)
	brokertest.OpenAt(t, source, broker.Options{})
	f, err := reader.Open(t.Context(), source)
	must(t, err)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = snapshot.Write(ended, f, snapshot.Target{Path: path}, snapshot.Options{})
	if err := errors.Join(err, f.Close()); !errors.Is(err, context.Canceled) {
		t.Errorf("interrupted: %v", err)
	}
	if left, err := os.ReadDir(filepath.Dir(path)); err != nil || len(left) > 0 {
		t.Errorf("%v is left: %v", left, err)
	}
	must(t, os.WriteFile(path, []byte("notes"), 0o600))
	if err := write(t.Context(), source, snapshot.Target{Path: path}, snapshot.Options{}); !errors.Is(err, message.ErrConflict) {
		t.Errorf("onto another file: %v", err)
	}
	if err := write(t.Context(), source, snapshot.Target{Path: source, Replace: true}, snapshot.Options{}); !errors.Is(err, message.ErrConflict) {
		t.Errorf("onto itself: %v", err)
	}
	must(t, write(t.Context(), source, snapshot.Target{Path: path, Replace: true}, snapshot.Options{}))
	brokertest.OpenAt(t, path, broker.Options{})
	if err := write(t.Context(), source, snapshot.Target{Path: path, Replace: true}, snapshot.Options{}); !errors.Is(err, message.ErrLocked) {
		t.Errorf("onto a live file: %v", err)
	}
}
