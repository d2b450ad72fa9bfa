package broker_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// openTemporary opens a broker on a temporary file. done closes the broker and removes the file.
func openTemporary() (b *broker.Broker, done func()) {
	folder, err := os.MkdirTemp("", "coney")
	check(err)
	b, err = broker.Open(filepath.Join(folder, "app.db"))
	check(err)
	return b, func() { check(errors.Join(b.Close(), os.RemoveAll(folder))) }
}

func Example() {
	ctx := context.Background()
	b, done := openTemporary() // an app would call broker.Open("app.db") and defer b.Close()
	defer done()

	check(b.DeclareQueue(ctx, "jobs", queue.Options{}))
	_, err := b.Publish(ctx, "jobs", message.Message{Body: []byte("resize 42")})
	check(err)

	for d, err := range b.Consume(ctx, "jobs", broker.ConsumeOptions{Drain: true}) {
		check(err)
		fmt.Printf("%s\n", d.Body)
		check(d.Ack())
	}
	// Output: resize 42
}

// A stream's named consumer resumes after the last entry that it has acknowledged.
func ExampleVhost_Consume_resume() {
	ctx := context.Background()
	b, done := openTemporary()
	defer done()

	check(b.DeclareStream(ctx, "temps", stream.Options{MaxBytes: 20 << 20}))
	_, err := b.PublishBatch(ctx, "temps", []message.Message{{Body: []byte("21.5")}, {Body: []byte("21.7")}})
	check(err)

	options := broker.ConsumeOptions{Consumer: "archive", From: stream.First(), AutoAck: true, Count: 1}
	for range 2 {
		for d, err := range b.Consume(ctx, "temps", options) {
			check(err)
			fmt.Printf("%d: %s\n", d.Offset, d.Body)
		}
	}
	// Output:
	// 0: 21.5
	// 1: 21.7
}

// A message that keeps failing moves to a dead-letter queue.
func ExampleDelivery_Nack() {
	ctx := context.Background()
	b, done := openTemporary()
	defer done()

	check(b.DeclareQueue(ctx, "failed", queue.Options{}))
	check(b.DeclareQueue(ctx, "jobs", queue.Options{DeliveryLimit: new(int64(1)), DeadLetterKey: new("failed")}))
	_, err := b.Publish(ctx, "jobs", message.Message{Body: []byte("impossible")})
	check(err)

	for d, err := range b.Consume(ctx, "jobs", broker.ConsumeOptions{Count: 2}) {
		check(err)
		fmt.Println("redelivered:", d.Redelivered())
		check(d.Nack())
	}
	for m, err := range b.Browse(ctx, "failed", stream.First()) {
		check(err)
		reason, _ := m.Headers.Get("x-first-death-reason")
		fmt.Printf("%s: %s\n", m.Body, reason)
	}
	// Output:
	// redelivered: false
	// redelivered: true
	// impossible: delivery_limit
}

// A topic exchange routes a message to the queues whose binding matches the routing key.
func ExampleVhost_Bind() {
	ctx := context.Background()
	b, done := openTemporary()
	defer done()

	check(b.DeclareExchange(ctx, "orders", broker.ExchangeOptions{Type: broker.Topic}))
	check(b.DeclareQueue(ctx, "europe", queue.Options{}))
	check(b.Bind(ctx, broker.Binding{Exchange: "orders", Destination: "europe", Key: "eu.#"}))

	for _, key := range []string{"eu.fr", "us.ca"} {
		receipt, err := b.PublishToExchange(ctx, "orders", key, message.Message{Body: []byte("order")})
		check(err)
		fmt.Println(key, receipt.Routed)
	}
	// Output:
	// eu.fr true
	// us.ca false
}

// A publish with a DedupID is safe to repeat, for example after [message.ErrOutcomeUnknown].
func ExampleVhost_Publish_deduplicated() {
	ctx := context.Background()
	b, done := openTemporary()
	defer done()

	order := message.Message{Body: []byte("9 EUR"), DedupID: "order-17"}
	_, err := b.Publish(ctx, "orders", order)
	fmt.Println(errors.Is(err, message.ErrNotFound), err)

	check(b.DeclareStream(ctx, "orders", stream.Options{}))
	for range 2 {
		receipt, err := b.Publish(ctx, "orders", order)
		check(err)
		fmt.Println(receipt.Offset, receipt.Duplicate)
	}
	// Output:
	// true no queue or stream named "orders"
	// 0 false
	// 0 true
}

// A transaction publishes a job's result and acknowledges the job together, or does neither.
func ExampleTransaction() {
	ctx := context.Background()
	b, done := openTemporary()
	defer done()

	check(b.DeclareQueue(ctx, "jobs", queue.Options{}))
	check(b.DeclareQueue(ctx, "results", queue.Options{}))
	_, err := b.Publish(ctx, "jobs", message.Message{Body: []byte("6 * 7")})
	check(err)

	for job, err := range b.Consume(ctx, "jobs", broker.ConsumeOptions{Drain: true}) {
		check(err)
		t := b.Begin()
		t.Publish("results", message.Message{Body: []byte("42")})
		t.Ack(job)
		_, err = t.Commit(ctx)
		check(err)
	}
	queues, err := b.Queues(ctx)
	check(err)
	for _, q := range queues {
		fmt.Println(q.Name, q.Ready)
	}
	// Output:
	// jobs 0
	// results 1
}
