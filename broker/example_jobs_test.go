package broker_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// A job that fails for good becomes a dead letter, with the text of its error.
func ExampleVhost_Work() {
	ctx := context.Background()
	b, done := openTemporary()
	defer done()

	check(b.DeclareQueue(ctx, "failed", queue.Options{}))
	check(b.DeclareQueue(ctx, "jobs", queue.Options{DeadLetterKey: new("failed")}))
	_, err := b.PublishBatch(ctx, "jobs", []message.Message{{Body: []byte("a.jpg")}, {Body: []byte("b.txt")}})
	check(err)

	// Without Drain, Work waits for jobs until ctx ends.
	check(b.Work(ctx, "jobs", broker.WorkOptions{Concurrency: 4, Drain: true}, func(_ context.Context, d broker.Delivery) error {
		if string(d.Body) == "b.txt" {
			return broker.Permanent(errors.New("not a photo"))
		}
		fmt.Printf("resized %s\n", d.Body)
		return nil
	}))

	for letter, err := range b.Browse(ctx, "failed", stream.First()) {
		check(err)
		cause, _ := letter.Headers.Get(message.ErrorHeader)
		fmt.Printf("%s: %s\n", letter.Body, cause)
	}
	// Output:
	// resized a.jpg
	// b.txt: not a photo
}

func ExampleVhost_CancelJob() {
	ctx := context.Background()
	b, done := openTemporary()
	defer done()

	check(b.DeclareQueue(ctx, "jobs", queue.Options{}))
	for range 2 {
		receipt, err := b.Publish(ctx, "jobs", message.Message{Unique: "backup", At: time.Now().Add(time.Hour)})
		check(err)
		fmt.Println("duplicate:", receipt.Duplicate)
	}
	job, err := b.CancelJob(ctx, "jobs", "backup")
	check(err)
	fmt.Println("it was", job.State)
	// Output:
	// duplicate: false
	// duplicate: true
	// it was delayed
}

func ExampleVhost_SetSchedule() {
	ctx := context.Background()
	b, done := openTemporary()
	defer done()

	check(b.DeclareQueue(ctx, "jobs", queue.Options{}))
	check(b.SetSchedule(ctx, "nightly", broker.Schedule{Cron: "30 3 * * *", Target: "jobs", Message: message.Message{Body: []byte("tidy")}}))
	schedules, err := b.Schedules(ctx)
	check(err)
	fmt.Println(schedules[0].Name, "runs next at", schedules[0].Next.Format("15:04"))
	// Output: nightly runs next at 03:30
}

func ExampleVhost_Request() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	b, done := openTemporary()
	defer done()

	check(b.DeclareQueue(ctx, "sizes", queue.Options{}))
	go b.Work(ctx, "sizes", broker.WorkOptions{}, func(ctx context.Context, d broker.Delivery) error { //nolint:errcheck // It ends with the broker.
		return d.Reply(ctx, message.Message{Body: fmt.Appendf(nil, "%s is 640x480", d.Body)})
	})

	reply, err := b.Request(ctx, "sizes", message.Message{Body: []byte("a.jpg")})
	check(err)
	fmt.Printf("%s\n", reply.Body)
	// Output: a.jpg is 640x480
}

// A subscription gets only what is published while it is live. Ready says when that begins.
func ExampleVhost_Subscribe_ready() {
	ctx := context.Background()
	b, done := openTemporary()
	defer done()

	start := func() {
		_, err := b.PublishToExchange(ctx, "amq.topic", "progress.a", message.Message{Body: []byte("10%")})
		check(err)
	}
	for d, err := range b.Subscribe(ctx, "amq.topic", broker.SubscribeOptions{Keys: []string{"progress.*"}, Count: 1, Ready: start}) {
		check(err)
		fmt.Printf("%s %s\n", d.Key, d.Body)
	}
	// Output: progress.a 10%
}
