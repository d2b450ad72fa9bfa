package broker_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// afterCrash returns what a crash at this moment would leave in a queue.
func afterCrash(t *testing.T, path string) (ready, flagged int) {
	t.Helper()
	synctest.Wait()
	crashed := brokertest.Path(t)
	copyLiveFile(t, path, crashed)
	b := brokertest.OpenAt(t, crashed, broker.Options{})
	for m, err := range b.Browse(background, "q", stream.First()) {
		must(t, err)
		if m.Redelivered() {
			flagged++
		}
		ready++
	}
	return ready, flagged
}

// A fast consumer's deliveries are not synced one by one. Even so, no delivered message may return without its flag.
func TestACrashFlagsEveryMessageThatMayHaveBeenDelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const total = 20_000
		path := brokertest.Path(t)
		b := brokertest.OpenAt(t, path, broker.Options{})
		must(t, b.DeclareQueue(background, "q", queue.Options{}))
		fill(t, b, "q", total, 1)
		delivered, doubted := 0, false
		for d, err := range b.Consume(background, "q", broker.ConsumeOptions{Prefetch: 1, Count: 400}) {
			must(t, err)
			delivered++
			if delivered%57 == 1 {
				ready, flagged := afterCrash(t, path)
				if untouched := ready - flagged; untouched > total-delivered || ready <= total-delivered {
					t.Fatalf("after %d deliveries, %d are ready and %d of them flagged", delivered, ready, flagged)
				}
				doubted = doubted || ready-flagged < total-delivered
			}
			must(t, d.Ack())
		}
		time.Sleep(2 * time.Second)
		if ready, flagged := afterCrash(t, path); !doubted || ready != total-delivered || flagged != 0 {
			t.Errorf("an advance mark was seen: %t; once it was over, %d were ready and %d flagged", doubted, ready, flagged)
		}
	})
}

func TestASyncIntervalLosesAtMostThatInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := brokertest.Path(t)
		b := brokertest.OpenAt(t, path, broker.Options{Sync: time.Second})
		must(t, b.DeclareQueue(background, "q", queue.Options{}))
		time.Sleep(time.Second)
		for range 25 {
			_, err := b.Publish(background, "q", message.Message{})
			must(t, err)
			time.Sleep(99 * time.Millisecond)
		}
		if ready, _ := afterCrash(t, path); ready < 15 || ready == 25 {
			t.Errorf("%d of 25 messages were on disk", ready)
		}
		must(t, b.Close())
		if info, err := brokertest.OpenAt(t, path, broker.Options{}).Queue(background, "q"); info.Ready != 25 {
			t.Errorf("Close kept %d of 25, %v", info.Ready, err)
		}
	})
}
