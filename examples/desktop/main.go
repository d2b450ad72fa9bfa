// Command desktop keeps an app's background jobs in a file, so that they survive when the app is closed.
// child.mjs does the same from Node.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

func main() {
	ctx := context.Background()
	if err := errors.Join(launch(ctx, "a.jpg", "b.jpg", "c.jpg"), launch(ctx)); err != nil {
		log.Fatal(err)
	}
}

// launch is one run of the app, which has time for two jobs.
func launch(ctx context.Context, photos ...string) (err error) {
	b, err := broker.Open("app.db")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	if err := b.DeclareQueue(ctx, "uploads", queue.Options{}); err != nil {
		return err
	}
	for _, photo := range photos {
		if _, err := b.Publish(ctx, "uploads", message.Message{Body: []byte(photo)}); err != nil {
			return err
		}
	}
	// Without Count and Drain, this would wait for jobs until ctx ends.
	for job, err := range b.Consume(ctx, "uploads", broker.ConsumeOptions{Count: 2, Drain: true}) {
		if err != nil {
			return err
		}
		fmt.Printf("uploaded %s\n", job.Body)
		if err := job.Ack(); err != nil {
			return err
		}
	}
	fmt.Println("closed")
	return nil
}
