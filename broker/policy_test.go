package broker_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

func TestAPolicyChangesLiveQueuesAndStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, path := t.Context(), brokertest.Path(t)
		b := brokertest.OpenAt(t, path, broker.Options{})
		own := queue.Options{MaxLength: new(int64(50))}
		for _, name := range []string{"jobs", "jobs.spared", "dead"} {
			must(t, b.DeclareQueue(ctx, name, own))
		}
		must(t, b.DeclareStream(ctx, "jobs.log", stream.Options{SegmentBytes: 1}))
		for _, name := range []string{"jobs", "jobs.spared", "jobs.log"} {
			for range 10 {
				_, err := b.Publish(ctx, name, message.Message{Body: []byte("x")})
				must(t, err)
			}
		}
		expect := func(want string) {
			t.Helper()
			synctest.Wait()
			queues, err := b.Queues(ctx)
			must(t, err)
			log, err := b.Stream(ctx, "jobs.log")
			must(t, err)
			got := fmt.Sprint(log.Policy, ":", log.Length)
			for _, q := range queues {
				got += fmt.Sprint(" ", q.Policy, ":", q.Ready)
			}
			if got != want {
				t.Fatalf("the log, dead, jobs and jobs.spared have %q, want %q", got, want)
			}
		}
		must(t, b.SetPolicy(ctx, "spare", "spared$", broker.PolicyOptions{Priority: 1}))
		must(t, b.SetPolicy(ctx, "short", "^jobs", broker.PolicyOptions{MaxLength: new(int64(6)), DeadLetterKey: new("dead")}))
		expect(":10 :4 short:6 spare:10")
		must(t, b.DeclareQueue(ctx, "jobs", own)) // it is compared with the earlier declaration, not with the policy

		must(t, b.SetPolicy(ctx, "short", "^jobs", broker.PolicyOptions{MessageTTL: new(time.Minute), DeadLetterKey: new("dead")}))
		must(t, b.SetPolicy(ctx, "recent", "^jobs", broker.PolicyOptions{MaxAge: time.Hour}))
		must(t, b.Close())
		b = brokertest.OpenAt(t, path, broker.Options{})
		expect("recent:10 :4 short:6 spare:10")
		time.Sleep(2 * time.Minute)
		expect("recent:10 :10 short:0 spare:10")

		must(t, b.DeletePolicy(ctx, "recent"))
		must(t, b.DeletePolicy(ctx, "spare"))
		time.Sleep(2 * time.Hour)
		expect(":10 :20 short:0 short:0")
		must(t, b.SetPolicy(ctx, "recent", "log", broker.PolicyOptions{MaxAge: time.Hour}))
		expect("recent:0 :20 short:0 short:0")
	})
}
