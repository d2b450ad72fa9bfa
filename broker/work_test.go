package broker_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// jobsApp is a broker with the queue "jobs", whose dead letters go to "failed". It runs in a synctest bubble.
type jobsApp struct {
	*broker.Broker
	t    *testing.T
	path string
}

func withJobs(t *testing.T, options queue.Options, test func(*jobsApp)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		app := &jobsApp{t: t, path: brokertest.Path(t)}
		app.Broker = brokertest.OpenAt(t, app.path, broker.Options{})
		options.DeadLetterKey = new("failed")
		must(t, errors.Join(app.DeclareQueue(background, "failed", queue.Options{}), app.DeclareQueue(background, "jobs", options)))
		test(app)
	})
}

// add publishes a job, and reports whether it was new.
func (a *jobsApp) add(m message.Message) bool {
	a.t.Helper()
	receipt, err := a.Publish(background, "jobs", m)
	must(a.t, err)
	return !receipt.Duplicate
}

// work starts a worker. stop ends its context, and returns what Work has returned.
func (a *jobsApp) work(options broker.WorkOptions, handler func(context.Context, broker.Delivery) error) (stop func() error) {
	ctx, cancel := context.WithCancel(background)
	done, b := make(chan error, 1), a.Broker
	go func() { done <- b.Work(ctx, "jobs", options, handler) }()
	synctest.Wait()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	a.t.Cleanup(func() { _ = stop() })
	return stop
}

// crash goes on with the file as a kill would leave it.
func (a *jobsApp) crash() {
	a.t.Helper()
	synctest.Wait()
	crashed := brokertest.Path(a.t)
	copyLiveFile(a.t, a.path, crashed)
	must(a.t, a.Close())
	a.path, a.Broker = crashed, brokertest.OpenAt(a.t, crashed, broker.Options{})
}

func (a *jobsApp) stored(name string) (all []message.Stored) {
	a.t.Helper()
	synctest.Wait()
	for m, err := range a.Browse(background, name, stream.First()) {
		must(a.t, err)
		all = append(all, m)
	}
	return all
}

// wantFailures checks the error texts of the dead letters.
func (a *jobsApp) wantFailures(want ...string) {
	a.t.Helper()
	var got []string
	for _, m := range a.stored("failed") {
		text, _ := m.Headers.Get(message.ErrorHeader)
		got = append(got, text.String())
	}
	if !slices.Equal(got, want) {
		a.t.Errorf("the dead letters have the errors %q, want %q", got, want)
	}
}

func (a *jobsApp) wantCounts(ready, unacked int64) {
	a.t.Helper()
	synctest.Wait()
	info, err := a.Queue(background, "jobs")
	if err != nil || info.Ready != ready || info.Unacked != unacked || info.Delayed != 0 {
		a.t.Errorf("%d jobs are ready, %d unacked and %d delayed (%v), want %d, %d and 0", info.Ready, info.Unacked, info.Delayed, err, ready, unacked)
	}
}

func untilEnded(ctx context.Context, _ broker.Delivery) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestWorkersShareJobsEvenly(t *testing.T) {
	withJobs(t, queue.Options{}, func(app *jobsApp) {
		t := app.t
		fill(t, app.Broker, "jobs", 100, 1)
		var done [4]atomic.Int64
		for i := range done {
			app.work(broker.WorkOptions{}, func(context.Context, broker.Delivery) error {
				time.Sleep(time.Second)
				done[i].Add(1)
				return nil
			})
		}
		time.Sleep(25 * time.Second)
		app.wantCounts(0, 0)
		for i := range done {
			if got := done[i].Load(); got != 25 {
				t.Errorf("worker %d did %d jobs", i, got)
			}
		}
	})
}

func TestConcurrencyHoldsEvenIfHandlersSettleEarly(t *testing.T) {
	withJobs(t, queue.Options{}, func(app *jobsApp) {
		t := app.t
		fill(t, app.Broker, "jobs", 12, 1)
		start := time.Now()
		must(t, app.Work(background, "jobs", broker.WorkOptions{Concurrency: 4, Drain: true}, func(_ context.Context, d broker.Delivery) error {
			defer time.Sleep(time.Second)
			return d.Ack()
		}))
		app.wantCounts(0, 0)
		if took := time.Since(start); took != 3*time.Second {
			t.Errorf("12 jobs of a second took %v", took)
		}
	})
}

func TestDrainingIncludesTheJobsThatJobsPublish(t *testing.T) {
	withJobs(t, queue.Options{}, func(app *jobsApp) {
		t := app.t
		app.add(message.Message{})
		runs := 0
		must(t, app.Work(background, "jobs", broker.WorkOptions{Drain: true}, func(ctx context.Context, _ broker.Delivery) (err error) {
			runs++
			if runs < 3 {
				_, err = app.Publish(ctx, "jobs", message.Message{})
			}
			return err
		}))
		if runs != 3 {
			t.Errorf("%d jobs ran", runs)
		}
	})
}

type brokenError struct{ text string }

func (e *brokenError) Error() string { return e.text }

func TestEachWayToFail(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		retryDelay time.Duration
		fail       func(ctx context.Context, attempt int) error
		starts     []time.Duration
		text       string
	}{
		"an error":          {0, func(_ context.Context, n int) error { return fmt.Errorf("try %d", n) }, []time.Duration{0, 100 * ms, 300 * ms}, "try 3"},
		"the queue's delay": {time.Second, func(context.Context, int) error { return errors.New("no") }, []time.Duration{0, 1000 * ms, 3000 * ms}, "no"},
		"a panic":           {0, func(context.Context, int) error { panic("boom") }, []time.Duration{0, 100 * ms, 300 * ms}, "panic: boom"},
		"a nil pointer": {0, func(context.Context, int) error { return (*brokenError)(nil) }, []time.Duration{0, 100 * ms, 300 * ms},
			"panic: runtime error: invalid memory address or nil pointer dereference"},
		"Goexit": {0, func(context.Context, int) error { runtime.Goexit(); return nil }, []time.Duration{0, 100 * ms, 300 * ms}, "the handler ended its goroutine"},
		"for good": {0, func(context.Context, int) error {
			return fmt.Errorf("a.jpg: %w", broker.Permanent(errors.New("no photo")))
		},
			[]time.Duration{0}, "a.jpg: no photo"},
		"a given delay": {time.Second, func(context.Context, int) error { return broker.RetryAfter(time.Minute, errors.New("busy")) },
			[]time.Duration{0, time.Minute, 2 * time.Minute}, "busy"},
		"no delay": {time.Second, func(context.Context, int) error { return broker.RetryAfter(-1, nil) }, []time.Duration{0, 0, 0}, "retry after 0s"},
		"a timeout": {0, func(ctx context.Context, _ int) error { return untilEnded(ctx, broker.Delivery{}) },
			[]time.Duration{0, 5100 * ms, 10300 * ms}, "the job timed out: context deadline exceeded"},
		"a long text": {0, func(context.Context, int) error {
			return broker.Permanent(errors.New("x" + strings.Repeat("é", 1<<20)))
		},
			[]time.Duration{0}, "x" + strings.Repeat("é", 511) + "?"},
		"given back": {0, func(_ context.Context, n int) error {
			if n < 5 {
				return broker.ErrGiveBack
			}
			return errors.New("no")
		}, []time.Duration{0, 100 * ms, 200 * ms, 300 * ms, 400 * ms, 500 * ms, 700 * ms}, "no"},
	} {
		t.Run(name, func(t *testing.T) {
			withJobs(t, queue.Options{DeliveryLimit: new(int64(2)), RetryDelay: c.retryDelay}, func(app *jobsApp) {
				t := app.t
				app.add(message.Message{})
				var starts []time.Duration
				began := time.Now()
				stop := app.work(broker.WorkOptions{Timeout: 5 * time.Second}, func(ctx context.Context, _ broker.Delivery) error {
					starts = append(starts, time.Since(began))
					return c.fail(ctx, len(starts))
				})
				time.Sleep(time.Hour)
				must(t, stop())
				if !slices.Equal(starts, c.starts) {
					t.Errorf("the attempts started after %v, want %v", starts, c.starts)
				}
				app.wantFailures(c.text)
				if result, err := app.Redrive(background, "failed", broker.RedriveOptions{}); err != nil || result.Moved != 1 {
					t.Errorf("a redrive gave %+v and %v", result, err)
				}
				if text, has := app.stored("jobs")[0].Headers.Get(message.ErrorHeader); has {
					t.Errorf("the job starts afresh with the error %v", text)
				}
			})
		})
	}
}

func TestTheLastErrorSurvivesACrash(t *testing.T) {
	t.Run("while its dead letter waits", func(t *testing.T) {
		withJobs(t, queue.Options{DeadLetterStrategy: queue.AtLeastOnce}, func(app *jobsApp) {
			t := app.t
			must(t, app.DeleteQueue(background, "failed", broker.DeleteOptions{}))
			app.add(message.Message{Body: []byte("one")})
			app.add(message.Message{Body: []byte("two")})
			must(t, app.Work(background, "jobs", broker.WorkOptions{Drain: true}, func(_ context.Context, d broker.Delivery) error {
				return broker.Permanent(errors.New(string(d.Body)))
			}))
			app.crash()
			must(t, app.DeclareQueue(background, "failed", queue.Options{}))
			app.wantFailures("one", "two")
		})
	})
	for _, delay := range []time.Duration{0, time.Second} {
		t.Run(fmt.Sprint("that ends the last attempt, after ", delay), func(t *testing.T) {
			withJobs(t, queue.Options{DeliveryLimit: new(int64(1))}, func(app *jobsApp) {
				app.add(message.Message{})
				app.work(broker.WorkOptions{}, func(ctx context.Context, d broker.Delivery) error {
					if d.Redelivered() {
						return untilEnded(ctx, d)
					}
					return broker.RetryAfter(delay, errors.New("first"))
				})
				time.Sleep(time.Minute)
				app.crash()
				app.wantFailures("first")
			})
		})
	}
}

func TestAJobCanExtendItsTime(t *testing.T) {
	for _, c := range []struct{ timeout, ackTimeout time.Duration }{{timeout: time.Second}, {ackTimeout: time.Second}} {
		withJobs(t, queue.Options{AckTimeout: c.ackTimeout, DeliveryLimit: new(int64(0))}, func(app *jobsApp) {
			t := app.t
			app.add(message.Message{})
			start := time.Now()
			must(t, app.Work(background, "jobs", broker.WorkOptions{Timeout: c.timeout, Drain: true}, func(ctx context.Context, d broker.Delivery) error {
				for range 10 {
					time.Sleep(900 * time.Millisecond)
					if err := errors.Join(d.Extend(time.Second), d.Extend(time.Millisecond)); err != nil {
						t.Error(err)
					}
				}
				<-ctx.Done()
				if d.Extend(time.Second) == nil {
					t.Error("the job was extended after its time")
				}
				return nil
			}))
			if took := time.Since(start); took != 10*time.Second {
				t.Errorf("with %+v, the job ended after %v", c, took)
			}
		})
	}
}

func TestAWorkerGoesOnAfterAnAckTimeout(t *testing.T) {
	withJobs(t, queue.Options{AckTimeout: time.Second, DeliveryLimit: new(int64(1))}, func(app *jobsApp) {
		t := app.t
		app.add(message.Message{})
		stop := app.work(broker.WorkOptions{}, untilEnded)
		time.Sleep(time.Minute)
		must(t, stop())
		if dead := app.stored("failed"); len(dead) != 1 {
			t.Errorf("%d jobs were given up", len(dead))
		}
	})
}

func TestWorkEndsIfAHandlerOutlastsItsAckTimeout(t *testing.T) {
	for _, concurrency := range []int{1, 4} {
		withJobs(t, queue.Options{AckTimeout: time.Second}, func(app *jobsApp) {
			t := app.t
			app.add(message.Message{})
			release := make(chan struct{})
			defer close(release)
			err := app.Work(background, "jobs", broker.WorkOptions{Concurrency: concurrency}, func(context.Context, broker.Delivery) error {
				<-release
				return nil
			})
			wantError(t, err, context.DeadlineExceeded)
			app.wantCounts(1, 0)
		})
	}
}

func TestACleanQuitChargesNoAttempt(t *testing.T) {
	for name, quit := range map[string]func(*testing.T, *jobsApp, func() error){
		"the context ends": func(t *testing.T, _ *jobsApp, stop func() error) {
			t.Helper()
			start := time.Now()
			if err := stop(); err != nil || time.Since(start) != 10*time.Second {
				t.Errorf("Work returned %v after %v", err, time.Since(start))
			}
		},
		"the broker closes": func(t *testing.T, app *jobsApp, stop func() error) {
			t.Helper()
			must(t, app.Close())
			synctest.Wait()
			wantError(t, stop(), message.ErrClosed)
			app.Broker = brokertest.OpenAt(t, app.path, broker.Options{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withJobs(t, queue.Options{DeliveryLimit: new(int64(0))}, func(app *jobsApp) {
				t := app.t
				fill(t, app.Broker, "jobs", 3, 1)
				for range 3 {
					quit(t, app, app.work(broker.WorkOptions{Concurrency: 2}, untilEnded))
				}
				app.wantFailures()
				if left := app.stored("jobs"); len(left) != 3 || !left[1].Redelivered() || left[2].Redelivered() {
					t.Errorf("the queue has %+v", left)
				}
			})
		})
	}
}

func TestTheGracePeriod(t *testing.T) {
	withJobs(t, queue.Options{DeliveryLimit: new(int64(0))}, func(app *jobsApp) {
		t := app.t
		for _, body := range []string{"quick", "deaf", "never started"} {
			app.add(message.Message{Body: []byte(body)})
		}
		release := make(chan struct{})
		stop := app.work(broker.WorkOptions{Concurrency: 2, Grace: 3 * time.Second}, func(ctx context.Context, d broker.Delivery) error {
			if string(d.Body) == "deaf" {
				<-release
			}
			time.Sleep(2 * time.Second)
			return ctx.Err()
		})
		wantError(t, stop(), context.DeadlineExceeded)
		close(release)
		time.Sleep(time.Minute)
		app.crash()
		if left := app.stored("jobs"); len(left) != 2 || string(left[0].Body) != "deaf" || left[1].Redelivered() {
			t.Errorf("the queue has %+v", left)
		}
	})
}

func TestWhatWorkRefuses(t *testing.T) {
	withJobs(t, queue.Options{}, func(app *jobsApp) {
		t := app.t
		must(t, app.DeclareStream(background, "log", stream.Options{}))
		wantError(t, app.Work(background, "log", broker.WorkOptions{}, untilEnded), message.ErrWrongType)
		wantError(t, app.Work(background, "missing", broker.WorkOptions{}, untilEnded), message.ErrNotFound)
		wantError(t, app.Work(background, "jobs", broker.WorkOptions{}, nil), message.ErrInvalid)
		wantError(t, app.Work(background, "jobs", broker.WorkOptions{Concurrency: -1}, untilEnded), message.ErrInvalid)
		app.add(message.Message{})
		stop := app.work(broker.WorkOptions{}, untilEnded)
		must(t, app.DeleteQueue(background, "jobs", broker.DeleteOptions{}))
		synctest.Wait()
		wantError(t, stop(), message.ErrNotFound)
	})
}

func TestARequestExpiresAtItsDeadline(t *testing.T) {
	withJobs(t, queue.Options{}, func(app *jobsApp) {
		t := app.t
		ask := func(body string) (message.Message, error) {
			ctx, cancel := context.WithTimeout(background, time.Second)
			defer cancel()
			return app.Request(ctx, "jobs", message.Message{Body: []byte(body)})
		}
		_, err := ask("nobody is there")
		wantError(t, err, context.DeadlineExceeded)
		app.wantCounts(0, 0)

		app.work(broker.WorkOptions{}, func(ctx context.Context, d broker.Delivery) error {
			delay, _ := time.ParseDuration(string(d.Body))
			time.Sleep(delay)
			return broker.Permanent(d.Reply(ctx, d.Message))
		})
		_, err = ask("1500ms")
		wantError(t, err, context.DeadlineExceeded)
		if reply, err := ask("1ms"); err != nil || string(reply.Body) != "1ms" {
			t.Errorf("the request after a late reply got %q and %v", reply.Body, err)
		}
		app.wantFailures("null") // only the expired request, which has no error
		_, err = app.Request(background, "missing", message.Message{})
		wantError(t, err, message.ErrNotFound)
	})
}
