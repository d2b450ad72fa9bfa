package broker_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// runUntilKilled processes jobs until it receives the poison job. It returns a copy of the file as a kill at that
// moment would leave it, or "" if no job is left.
func runUntilKilled(t *testing.T, path string, done map[string]int64) (left string) {
	t.Helper()
	b := brokertest.OpenAt(t, path, broker.Options{})
	for d, err := range b.Consume(background, "jobs", broker.ConsumeOptions{Drain: true}) {
		must(t, err)
		if string(d.Body) == "poison" {
			synctest.Wait()
			left = brokertest.Path(t)
			copyLiveFile(t, path, left)
			break
		}
		done[string(d.Body)] = d.Deliveries
		must(t, d.Ack())
	}
	if info, err := b.Queue(background, "dead"); left == "" && info.Ready != 1 {
		t.Errorf("%d jobs were given up (%v), want only the poison", info.Ready, err)
	}
	must(t, b.Close())
	return left
}

func TestAJobThatKillsItsAppUsesUpOnlyItsOwnAttempts(t *testing.T) {
	// Under a high limit, the first attempt is not counted, and the other jobs are flagged as redelivered because they
	// may have run.
	for _, c := range []struct{ limit, kills, shown int64 }{{2, 3, 0}, {10, 12, 1}} {
		synctest.Test(t, func(t *testing.T) {
			path := brokertest.Path(t)
			b := brokertest.OpenAt(t, path, broker.Options{})
			must(t, b.DeclareQueue(background, "dead", queue.Options{}))
			must(t, b.DeclareQueue(background, "jobs", queue.Options{DeliveryLimit: &c.limit, DeadLetterKey: new("dead")}))
			jobs := make([]message.Message, 100)
			for i := range jobs {
				jobs[i].Body = fmt.Append(nil, i)
			}
			jobs[0].Body = []byte("poison")
			_, err := b.PublishBatch(background, "jobs", jobs)
			must(t, err)
			must(t, b.Close())

			done, kills := map[string]int64{}, int64(-1)
			for ; path != "" && kills < 20; kills++ {
				path = runUntilKilled(t, path, done)
			}
			if kills != c.kills || len(done) != len(jobs)-1 {
				t.Errorf("with a limit of %d, the app was killed %d times and did %d jobs", c.limit, kills, len(done))
			}
			for job, deliveries := range done {
				if deliveries != c.shown {
					t.Fatalf("with a limit of %d, job %s had %d deliveries before it ran", c.limit, job, deliveries)
				}
			}
		})
	}
}
