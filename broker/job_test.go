package broker_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// jobModel follows a queue in which every message has a unique key.
type jobModel struct {
	*world
	states  map[string]broker.JobState
	running map[string]broker.Delivery
	stale   []broker.Delivery // of jobs that were cancelled while they ran
}

func (m *jobModel) changeAll(from, to broker.JobState) {
	for key, state := range m.states {
		if state == from {
			m.states[key] = to
		}
	}
}

func TestAKeyIsTakenExactlyWhileItsJobWaitsOrRuns(t *testing.T) {
	property(t, func(rt *rapid.T, w *world) {
		m := &jobModel{world: w, states: map[string]broker.JobState{}, running: map[string]broker.Delivery{}}
		must(rt, m.DeclareQueue(background, "q", queue.Options{MaxPriority: 1}))
		keys := []string{"a", "b", "c", "\xff"}
		anyKey := rapid.SampledFrom(keys)
		rt.Repeat(map[string]func(*rapid.T){
			"publish": func(rt *rapid.T) {
				job, state := message.Message{Unique: anyKey.Draw(rt, "key"), Priority: rapid.Uint8Max(1).Draw(rt, "priority")}, broker.JobDelayed
				switch rapid.IntRange(0, 3).Draw(rt, "when") {
				case 0:
					job.Delay = time.Minute
				case 1:
					job.At = time.Now().Add(m.skew + time.Minute)
				default:
					state = broker.JobReady
				}
				receipt, err := m.Publish(background, "q", job)
				must(rt, err)
				if taken := m.states[job.Unique] != ""; receipt.Duplicate != taken {
					rt.Fatalf("duplicate is %t", receipt.Duplicate)
				} else if !taken {
					m.states[job.Unique] = state
				}
			},
			"get": func(rt *rapid.T) {
				d, found, err := m.Get(background, "q")
				must(rt, err)
				if key, _ := d.Headers.Get(message.UniqueHeader); found {
					m.states[key.String()], m.running[key.String()] = broker.JobRunning, d
				}
			},
			"settle": func(rt *rapid.T) {
				key := anyKey.Draw(rt, "key")
				d, isRunning := m.running[key]
				if !isRunning {
					return
				}
				how := rapid.IntRange(0, 4).Draw(rt, "how")
				must(rt, d.Settle([]error{nil, broker.Permanent(errors.New("no")), errors.New("no"), broker.ErrGiveBack, broker.RetryAfter(time.Minute, nil)}[how]))
				m.states[key] = []broker.JobState{"", "", broker.JobReady, broker.JobReady, broker.JobDelayed}[how]
				delete(m.running, key)
			},
			"cancel": func(rt *rapid.T) {
				key := anyKey.Draw(rt, "key")
				if job, _ := m.CancelJob(background, "q", key); job.State != m.states[key] {
					rt.Fatalf("cancelled a job that was %q", job.State)
				}
				if d, isRunning := m.running[key]; isRunning {
					m.stale = append(m.stale, d)
				}
				delete(m.states, key)
				delete(m.running, key)
			},
			"nack what was cancelled": func(rt *rapid.T) {
				for _, d := range m.stale {
					must(rt, d.Nack())
				}
				m.stale = nil
			},
			"wait, and perhaps purge": func(rt *rapid.T) {
				time.Sleep(time.Minute)
				synctest.Wait()
				m.changeAll(broker.JobDelayed, broker.JobReady)
				if rapid.Bool().Draw(rt, "purge") {
					_, err := m.PurgeQueue(background, "q")
					must(rt, err)
					m.changeAll(broker.JobReady, "")
				}
			},
			"restart": func(rt *rapid.T) {
				m.restart(rt)
				m.running, m.stale = map[string]broker.Delivery{}, nil
				m.changeAll(broker.JobRunning, broker.JobReady)
			},
			"": func(rt *rapid.T) {
				synctest.Wait()
				counts := map[broker.JobState]int64{}
				for _, key := range keys {
					job, err := m.Job(background, "q", key)
					if job.State != m.states[key] || job.Due.IsZero() == (job.State == broker.JobDelayed) {
						rt.Fatalf("job %q is %q and due at %v (%v), want %q", key, job.State, job.Due, err, m.states[key])
					}
					counts[job.State]++
				}
				info, err := m.Queue(background, "q")
				if err != nil || info.Ready != counts[broker.JobReady] || info.Unacked != counts[broker.JobRunning] || info.Delayed != counts[broker.JobDelayed] {
					rt.Fatalf("the queue is %+v (%v), want %v", info, err, counts)
				}
				synctest.Wait()
			},
		})
	})
}

func TestAJobThatWillNeverRunFreesItsKey(t *testing.T) {
	withJobs(t, queue.Options{DeadLetterStrategy: queue.AtLeastOnce}, func(app *jobsApp) {
		t := app.t
		must(t, app.DeleteQueue(background, "failed", broker.DeleteOptions{}))
		app.add(message.Message{Unique: "waiting dead letter"})
		d, _, err := app.Get(background, "jobs")
		must(t, errors.Join(err, d.Reject()))
		app.add(message.Message{Body: []byte("keeps the others from the front")})
		app.add(message.Message{Unique: "expired", TTL: time.Second})
		app.add(message.Message{Unique: "transient", Transient: true})
		time.Sleep(2 * time.Second)
		app.crash()
		for _, key := range []string{"waiting dead letter", "expired", "transient"} {
			if !app.add(message.Message{Unique: key}) || app.add(message.Message{Unique: key}) {
				t.Errorf("the key %q was not free exactly once", key)
			}
		}
	})
}

func TestCancellingARunningJobEndsItsContext(t *testing.T) {
	withJobs(t, queue.Options{}, func(app *jobsApp) {
		t := app.t
		app.add(message.Message{Unique: "a", Body: []byte("old")})
		app.add(message.Message{Unique: "b", Body: []byte("other")})
		ended := make(chan string, 3)
		stop := app.work(broker.WorkOptions{Concurrency: 2, Grace: -1}, func(ctx context.Context, d broker.Delivery) error {
			<-ctx.Done()
			ended <- fmt.Sprint(string(d.Body), " ", errors.Is(context.Cause(ctx), broker.ErrJobCancelled))
			return broker.Permanent(ctx.Err())
		})
		if job, err := app.CancelJob(background, "jobs", "a"); err != nil || job.State != broker.JobRunning || <-ended != "old true" {
			t.Errorf("cancelled %+v: %v", job, err)
		}
		app.add(message.Message{Unique: "a", Body: []byte("new")})
		app.wantCounts(0, 2)
		app.wantFailures()
		must(t, stop())
		if rest := <-ended + <-ended; strings.Contains(rest, "true") {
			t.Errorf("the other jobs ended with %s", rest)
		}
	})
}

func TestAJobCanPublishItsSuccessorUnderItsOwnKey(t *testing.T) {
	withJobs(t, queue.Options{}, func(app *jobsApp) {
		t := app.t
		app.add(message.Message{Unique: "sync"})
		succeed := func(cancel bool) ([]broker.Receipt, error) {
			d, _, err := app.Get(background, "jobs")
			if cancel {
				_, err = app.CancelJob(background, "jobs", "sync")
			}
			must(t, err)
			tx := app.Begin()
			tx.Publish("jobs", message.Message{Unique: "sync"})
			tx.Publish("jobs", d.Message)
			tx.Ack(d)
			return tx.Commit(background)
		}
		if receipts, err := succeed(false); err != nil || receipts[0].Duplicate || !receipts[1].Duplicate {
			t.Errorf("got %+v and %v", receipts, err)
		}
		if _, err := succeed(true); !errors.Is(err, message.ErrConflict) {
			t.Errorf("a cancelled job published its successor: %v", err)
		}
		app.wantCounts(0, 0)
	})
}

func TestARetryByPublishingAgainIsNoDuplicate(t *testing.T) {
	withJobs(t, queue.Options{}, func(app *jobsApp) {
		t := app.t
		app.add(message.Message{Unique: "k"})
		d, _, err := app.Get(background, "jobs")
		must(t, err)
		if app.add(message.Message{Unique: "k"}) || !app.add(d.Message) || app.add(d.Message) {
			t.Error("want only the first copy of the running job to be stored")
		}
		must(t, d.Ack())
		app.wantCounts(1, 0)
		if app.add(message.Message{Unique: "k"}) {
			t.Error("the copy does not hold the key")
		}
	})
}

func TestUniqueKeysBesideOtherFeatures(t *testing.T) {
	withJobs(t, queue.Options{MaxLength: new(int64(2)), Overflow: queue.RejectPublish}, func(app *jobsApp) {
		t := app.t
		for range 2 {
			app.add(message.Message{Unique: "k"})
			d, _, err := app.Get(background, "jobs")
			must(t, errors.Join(err, d.Reject()))
			synctest.Wait()
		}
		if result, err := app.Redrive(background, "failed", broker.RedriveOptions{}); err != nil || result != (broker.RedriveResult{Moved: 1, Stuck: 1}) {
			t.Errorf("the redrive of two dead letters with one key gave %+v and %v", result, err)
		}
		app.add(message.Message{})
		if app.add(message.Message{Unique: "k"}) {
			t.Error("a full queue took a duplicate")
		}

		must(t, app.DeclareExchange(background, "later", broker.ExchangeOptions{Type: broker.Fanout, Delayed: true}))
		must(t, app.DeclareStream(background, "log", stream.Options{}))
		for _, name := range []string{"jobs", "log"} {
			must(t, app.Bind(background, broker.Binding{Exchange: "later", Destination: name}))
		}
		_, err := app.PublishToExchange(background, "later", "", message.Message{Unique: "k", At: time.Now().Add(time.Second)})
		must(t, err)
		time.Sleep(time.Second)
		app.wantCounts(2, 0)
		if copies := app.stored("log"); len(copies) != 1 {
			t.Errorf("the stream has %d copies", len(copies))
		}

		_, err = app.Publish(background, "log", message.Message{Unique: "k"})
		wantError(t, err, message.ErrWrongType)
		for _, m := range []message.Message{
			{Unique: strings.Repeat("k", 256)},
			{Headers: message.Table{{Name: message.UniqueHeader, Value: message.Int(1)}}},
			{At: time.Now().Add(time.Second), Delay: time.Second},
			{At: time.Now().AddDate(400, 0, 0)},
		} {
			_, err = app.Publish(background, "failed", m)
			wantError(t, err, message.ErrInvalid)
		}
	})
}
