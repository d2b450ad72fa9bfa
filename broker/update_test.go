package broker_test

import (
	"errors"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

func TestNewOptionsApplyToTheMessagesThatAQueueHas(t *testing.T) {
	withJobs(t, queue.Options{}, func(app *jobsApp) {
		t := app.t
		fill(t, app.Broker, "jobs", 5, 1)
		must(t, app.SetPolicy(background, "p", "^jobs$", broker.PolicyOptions{MessageTTL: new(time.Hour)}))
		version2 := queue.Options{MaxLength: new(int64(3)), DeadLetterKey: new("failed")}
		must(t, app.SetQueue(background, "jobs", version2))
		app.wantCounts(3, 0)
		app.crash()
		must(t, app.DeclareQueue(background, "jobs", version2))
		must(t, app.SetQueue(background, "jobs", queue.Options{}))
		fill(t, app.Broker, "jobs", 5, 1)
		app.wantCounts(8, 0)
		time.Sleep(time.Hour) // the policy still applies
		app.wantCounts(0, 0)
		if dead := app.stored("failed"); len(dead) != 2 {
			t.Errorf("%d dead letters", len(dead))
		}
		for _, fixed := range []queue.Options{{Type: queue.Quorum}, {Transient: true}, {Exclusive: true}} {
			wantError(t, app.SetQueue(background, "jobs", fixed), message.ErrConflict)
		}
		wantError(t, app.SetStream(background, "jobs", stream.Options{}), message.ErrWrongType)
		wantError(t, app.SetQueue(background, "", queue.Options{}), message.ErrInvalid)
	})
}

func TestAQueueCanGainAndLosePriorities(t *testing.T) {
	withJobs(t, queue.Options{}, func(app *jobsApp) {
		t := app.t
		app.add(message.Message{Body: []byte("old"), Priority: 5, Unique: "old"})
		app.add(message.Message{Body: []byte("stays"), Priority: 5})
		must(t, app.SetQueue(background, "jobs", queue.Options{MaxPriority: 9}))
		app.add(message.Message{Body: []byte("urgent"), Priority: 1})
		_, err := app.CancelJob(background, "jobs", "old")
		must(t, err)
		d, _, err := app.Get(background, "jobs")
		if err != nil || string(d.Body) != "urgent" {
			t.Fatalf("got %q and %v", d.Body, err)
		}
		wantError(t, app.SetQueue(background, "jobs", queue.Options{}), message.ErrConflict)
		must(t, errors.Join(d.Ack(), app.SetQueue(background, "jobs", queue.Options{})))
		app.add(message.Message{Body: []byte("last"), Priority: 9})
		app.crash()
		if left := app.stored("jobs"); len(left) != 2 || string(left[0].Body) != "stays" {
			t.Errorf("the queue has %+v", left)
		}
	})
}

func TestSingleActiveCanBeSwitchedUnderConsumers(t *testing.T) {
	withJobs(t, queue.Options{}, func(app *jobsApp) {
		t := app.t
		app.work(broker.WorkOptions{}, untilEnded)
		app.work(broker.WorkOptions{}, untilEnded)
		must(t, app.SetQueue(background, "jobs", queue.Options{SingleActive: true}))
		fill(t, app.Broker, "jobs", 3, 1)
		app.wantCounts(2, 1)
		must(t, app.SetQueue(background, "jobs", queue.Options{}))
		app.wantCounts(1, 2)
	})
}

func TestAStreamCanBeUpdated(t *testing.T) {
	withJobs(t, queue.Options{}, func(app *jobsApp) {
		t := app.t
		must(t, app.SetStream(background, "log", stream.Options{}))
		fill(t, app.Broker, "log", 5, 1)
		time.Sleep(time.Hour)
		must(t, app.SetStream(background, "log", stream.Options{MaxAge: time.Minute, Record: true, Latest: true}))
		time.Sleep(time.Second)
		app.add(message.Message{Body: []byte("recorded")})
		must(t, app.SetStream(background, "log", stream.Options{Latest: true}))
		app.add(message.Message{})
		app.crash()
		if left := app.stored("log"); len(left) != 1 || left[0].Offset != 5 {
			t.Errorf("the stream has %+v", left)
		}
		wantError(t, app.SetStream(background, "log", stream.Options{}), message.ErrConflict)
	})
}
