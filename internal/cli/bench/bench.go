// Package bench measures a broker on a scratch file, through the Go API.
package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// Settings say where to measure, and with how much load.
type Settings struct {
	// Folder is where the scratch folder is created. The scratch folder is removed afterwards.
	Folder    string
	BodyBytes int
	// A workload stops publishing after Duration, or once it has published MaxBytes.
	Duration time.Duration
	MaxBytes int64
	Sync     time.Duration
}

// Result is one workload's measurements. The latencies are those of a confirm, in microseconds.
type Result struct {
	Workload string `opt:"workload"`
	Rate     int64  `opt:"msg/s,always"`
	P50      int64  `opt:"p50-us"`
	P99      int64  `opt:"p99-us"`
	P999     int64  `opt:"p99.9-us"`
	Max      int64  `opt:"max-us"`
	// Written is the number of bytes written to disk for each message. It is zero outside Linux.
	Written int64 `opt:"written/msg"`
}

type workload struct {
	name, destination string
	clients, batch    int // with no clients, the workload consumes what the earlier workloads have published
}

var workloads = []workload{
	{"queue: publish, 1 at a time", "queue", 1, 1},
	{"queue: publish, 50 clients", "queue", 50, 1},
	{"queue: publish, 1000 at a time", "queue", 1, 1000},
	{"queue: consume and ack", "queue", 0, 0},
	{"stream: append, 1000 at a time", "stream", 1, 1000},
	{"stream: read", "stream", 0, 0},
}

// Run runs the workloads in order, and reports each one's result when it ends.
func Run(ctx context.Context, settings Settings, report func(Result)) (err error) {
	folder, err := os.MkdirTemp(settings.Folder, "coney-bench-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, portable.RemoveAll(folder)) }()
	b, err := broker.OpenWith(filepath.Join(folder, "bench.db"), broker.Options{Sync: settings.Sync})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	if err := errors.Join(b.DeclareQueue(ctx, "queue", queue.Options{}), b.DeclareStream(ctx, "stream", stream.Options{})); err != nil {
		return err
	}
	for _, w := range workloads {
		result, err := w.measure(ctx, b, settings)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		report(result)
	}
	return nil
}

func (w workload) measure(ctx context.Context, b *broker.Broker, settings Settings) (_ Result, err error) {
	began, before := time.Now(), bytesWritten()
	var messages int64
	var waits []time.Duration
	if w.clients > 0 {
		messages, waits, err = w.publish(ctx, b, settings)
	} else {
		for _, err = range b.Consume(ctx, w.destination, broker.ConsumeOptions{From: stream.First(), AutoAck: true, Drain: true}) {
			messages++
		}
	}
	if err != nil {
		return Result{}, err
	}
	r := Result{Workload: w.name, Rate: int64(float64(messages) / time.Since(began).Seconds()), Written: (bytesWritten() - before) / max(messages, 1)}
	slices.Sort(waits)
	if len(waits) > 0 {
		at := func(thousandths int) int64 { return waits[(len(waits)-1)*thousandths/1000].Microseconds() }
		r.P50, r.P99, r.P999, r.Max = at(500), at(990), at(999), at(1000)
	}
	return r, nil
}

func (w workload) publish(ctx context.Context, b *broker.Broker, settings Settings) (messages int64, waits []time.Duration, err error) {
	const largestBatchBytes = 4 << 20
	body := make([]byte, settings.BodyBytes)
	rand.Read(body)
	batch := slices.Repeat([]message.Message{{Body: body}}, max(1, min(w.batch, largestBatchBytes/max(len(body), 1))))
	most := settings.MaxBytes / int64(w.clients*len(batch)*(len(body)+32))
	var clients sync.WaitGroup
	var mu sync.Mutex
	end := time.Now().Add(settings.Duration)
	for range w.clients {
		clients.Go(func() {
			var own []time.Duration
			var failure error
			for failure == nil {
				began := time.Now()
				withinLimits := began.Before(end) && int64(len(own)) < most
				if !withinLimits && len(own) > 0 {
					break
				}
				_, failure = b.PublishBatch(ctx, w.destination, batch)
				own = append(own, time.Since(began))
			}
			mu.Lock()
			defer mu.Unlock()
			waits = append(waits, own...)
			if err == nil {
				err = failure
			}
		})
	}
	clients.Wait()
	return int64(len(waits) * len(batch)), waits, err
}

// bytesWritten returns how many bytes this process has written to storage, or 0 outside Linux.
func bytesWritten() (n int64) {
	counters, _ := os.ReadFile("/proc/self/io")
	_, rest, _ := strings.Cut(string(counters), "\nwrite_bytes:")
	_, _ = fmt.Sscan(rest, &n)
	return n
}
