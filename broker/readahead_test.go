package broker_test

import (
	"testing"
	"testing/synctest"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

func TestAPurgeDropsMessagesThatWereReadAhead(t *testing.T) {
	for _, kind := range []string{"queue", "stream"} {
		t.Run(kind, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const before = 500
				b := brokertest.OpenAt(t, brokertest.Path(t), broker.Options{})
				purge := b.PurgeQueue
				if kind == "queue" {
					must(t, b.DeclareQueue(background, "x", queue.Options{}))
				} else {
					purge = b.PurgeStream
					must(t, b.DeclareStream(background, "x", stream.Options{}))
				}
				fill(t, b, "x", 5000, 1)
				seen := 0
				for d, err := range b.Consume(background, "x", broker.ConsumeOptions{From: stream.First(), Prefetch: 1, Count: before + 1}) {
					must(t, err)
					seen++
					if seen == before {
						synctest.Wait()
						_, err := purge(background, "x")
						must(t, err)
						_, err = b.Publish(background, "x", message.Message{Body: []byte("new")})
						must(t, err)
					}
					if isNew := string(d.Body) == "new"; isNew != (seen > before) {
						t.Fatalf("delivery %d is %q", seen, d.Body)
					}
					must(t, d.Ack())
				}
			})
		})
	}
}
