package endure

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
)

func TestJobsFailAndAreCancelledOnAFullDisk(t *testing.T) {
	withLittleRoom(t, func(c *smallBroker) {
		t, ctx := c.t, c.t.Context()
		c.do("QUEUE q", "QUEUE nightly", "SCHEDULE s @daily nightly :x")
		stored := int64(0)
		for size := 100; size > 0; {
			jobs := make([]message.Message, size)
			for i := range jobs {
				jobs[i] = message.Message{Unique: fmt.Sprintf("%0200d", stored+int64(i)), Body: make([]byte, 1000)}
			}
			if _, err := c.PublishBatch(ctx, "q", jobs); errors.Is(err, message.ErrNoSpace) {
				size /= 10
			} else {
				must(t, err)
				stored += int64(size)
			}
		}
		must(t, c.Work(ctx, "q", broker.WorkOptions{Concurrency: 32, Drain: true}, func(_ context.Context, d broker.Delivery) error {
			return broker.RetryAfter(1000*time.Hour, fmt.Errorf("%v %s", d.Headers, strings.Repeat("long ", 200)))
		}))
		if waiting := c.info("q").Delayed; waiting != stored {
			t.Errorf("%d of %d jobs wait for a retry", waiting, stored)
		}
		for n := stored - 20; n < stored; n++ { // these found no room to move, and wait in place
			if job, err := c.CancelJob(ctx, "q", fmt.Sprintf("%0200d", n)); err != nil || job.State != broker.JobDelayed {
				t.Fatalf("cancelled a job that was %q: %v", job.State, err)
			}
		}

		c.stop()
		c.options.Clock = func() time.Time { return time.Now().Add(25 * time.Hour) }
		c.start(t)
		c.do("SCHEDULE s @daily nightly :x", "UPDATE-QUEUE q replace=true") // an app's start needs no room
		if info := c.info("q"); info.Ready+info.Delayed != stored-20 {
			t.Errorf("%+v is left of %d jobs", info, stored)
		}
		c.do("DELETE-QUEUE q")
		eventually(t, "the missed run is made up", func() bool { return c.info("nightly").Ready == 1 })
	})
}
