package broker_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// In these benchmarks, an operation is one message.

func reportRate(b *testing.B) {
	b.Helper()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msg/s")
}

func openWithQueue(b *testing.B) *broker.Broker {
	b.Helper()
	br := brokertest.Open(b)
	must(b, br.DeclareQueue(background, "q", queue.Options{}))
	return br
}

func BenchmarkPublish(b *testing.B) {
	for _, size := range []int{128, 1 << 10, 64 << 10} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			br := openWithQueue(b)
			b.SetBytes(int64(size))
			b.ResetTimer()
			fill(b, br, "q", b.N, size)
			reportRate(b)
		})
	}
}

func BenchmarkConsume(b *testing.B) {
	for _, c := range []struct {
		name           string
		size, prefetch int
		ackEvery       int // acknowledgements are held back, and sent in reverse, odd ones first
	}{
		{"128", 128, 1000, 1}, {"1024", 1 << 10, 1000, 1}, {"65536", 64 << 10, 1000, 1},
		{"prefetch-1", 128, 1, 1}, {"out-of-order", 128, 1000, 500},
	} {
		b.Run(c.name, func(b *testing.B) {
			br := openWithQueue(b)
			fill(b, br, "q", b.N, c.size)
			b.SetBytes(int64(c.size))
			b.ResetTimer()
			var held []broker.Delivery
			for d, err := range br.Consume(background, "q", broker.ConsumeOptions{Prefetch: c.prefetch, Count: int64(b.N)}) {
				must(b, err)
				held = append(held, d)
				if len(held) == c.ackEvery {
					for _, parity := range []int{1, 0} {
						for i, d := range slices.Backward(held) {
							if i%2 == parity {
								must(b, d.Ack())
							}
						}
					}
					held = held[:0]
				}
			}
			reportRate(b)
		})
	}
}

func BenchmarkStreamRead(b *testing.B) {
	br := brokertest.Open(b)
	must(b, br.DeclareStream(background, "s", stream.Options{}))
	fill(b, br, "s", b.N, 128)
	b.ResetTimer()
	for _, err := range br.Consume(background, "s", broker.ConsumeOptions{From: stream.First(), Drain: true}) {
		must(b, err)
	}
	reportRate(b)
}

// BenchmarkRouting counts each copy that a queue gets as a message.
func BenchmarkRouting(b *testing.B) {
	for _, c := range []struct {
		name, exchange           string
		queues, bindings, copies int
	}{
		{"fan-out-to-100", "amq.fanout", 100, 100, 100},
		{"fan-out-to-1000", "amq.fanout", 1000, 1000, 1000},
		{"1000-queues", "amq.direct", 1000, 1000, 1},
		{"10000-queues", "amq.direct", 10_000, 10_000, 1},
		{"10000-topic-bindings", "amq.topic", 1, 10_000, 1},
	} {
		br, err := broker.OpenWith(brokertest.Path(b), broker.Options{})
		must(b, err)
		declared := make(chan error)
		for i := range c.bindings {
			go func() {
				name, key := fmt.Sprint("q", i%c.queues), fmt.Sprintf("site.%d.*", i)
				if err := br.DeclareQueue(background, name, queue.Options{}); err != nil {
					declared <- err
					return
				}
				declared <- br.Bind(background, broker.Binding{Exchange: c.exchange, Destination: name, Key: key})
			}()
		}
		for range c.bindings {
			must(b, <-declared)
		}
		b.Run(c.name, func(b *testing.B) {
			batch := make([]message.Message, 1000/c.copies)
			for sent := 0; sent < b.N; sent += 1000 {
				for i := range batch {
					batch[i] = message.Message{Exchange: c.exchange, Key: fmt.Sprintf("site.%d.*", (sent+i)*7919%c.bindings), Body: make([]byte, 128)}
				}
				_, err := br.PublishBatch(background, "", batch)
				must(b, err)
			}
			reportRate(b)
		})
		must(b, br.Close())
	}
}

// BenchmarkWork runs jobs that do nothing.
func BenchmarkWork(b *testing.B) {
	for _, c := range []struct {
		name        string
		concurrency int
		options     queue.Options
		unique      bool
	}{
		{"1", 1, queue.Options{}, false}, {"4", 4, queue.Options{}, false}, {"64", 64, queue.Options{}, false},
		{"4-unique", 4, queue.Options{}, true}, {"4-delivery-limit-5", 4, queue.Options{DeliveryLimit: new(int64(5))}, false},
	} {
		b.Run(c.name, func(b *testing.B) {
			br := brokertest.Open(b)
			must(b, br.DeclareQueue(background, "q", c.options))
			jobs := make([]message.Message, b.N)
			for i := 0; c.unique && i < b.N; i++ {
				jobs[i].Unique = fmt.Sprint("photo-", i)
			}
			for batch := range slices.Chunk(jobs, 1000) {
				_, err := br.PublishBatch(background, "q", batch)
				must(b, err)
			}
			b.ResetTimer()
			must(b, br.Work(background, "q", broker.WorkOptions{Concurrency: c.concurrency, Drain: true}, func(context.Context, broker.Delivery) error { return nil }))
			reportRate(b)
		})
	}
}
