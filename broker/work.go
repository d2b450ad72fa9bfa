package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// WorkOptions are the settings of [Vhost.Work]. With the zero value, it runs one job at a time with no timeout.
type WorkOptions struct {
	// Concurrency is how many jobs may run at once. The default is 1.
	Concurrency int
	// Timeout, if not zero, ends a job's context after this long. A handler can ask for more with [Delivery.Extend].
	Timeout time.Duration
	// Grace is how long running jobs may go on after Work's context has ended. The default is 10 seconds, and a negative
	// value gives them no time.
	Grace time.Duration
	// Drain makes Work return once no job is ready and none of its own runs. It does not wait for delayed jobs or retries.
	Drain bool
}

const (
	defaultGrace = 10 * time.Second
	// returnTimeout is how long Work waits for a handler to return after the grace period.
	returnTimeout = time.Second
	// giveBackDelay keeps a worker from spinning on a job that it gives back and gets again.
	giveBackDelay = 100 * time.Millisecond
	// resumeDelay is how long Work waits before it consumes again after a failed commit.
	resumeDelay = time.Second
)

// Work calls handler for each job in a queue, each in a goroutine of its own, until ctx ends.
//
//   - If the handler returns nil, the job is acknowledged.
//   - If it returns an error or panics, the job is tried again after the queue's RetryDelay, or else after 100 ms. The
//     delay doubles each time. Past the queue's DeliveryLimit, the job becomes a dead letter with the error's text.
//     [Permanent], [RetryAfter] and [ErrGiveBack] ask for something else.
//   - A job's context ends when its time is up, when it is cancelled with [Vhost.CancelJob], and when the broker closes.
//     [context.Cause] says which. The handler should then return.
//
// Work takes a job only when it can start it, so all the workers of a queue share its jobs evenly.
//
// When ctx ends, Work starts no more jobs, and gives the running ones the grace period. Then it ends their contexts. A
// job that fails from then on, or that is running when the broker closes, returns to the queue, and its attempt does
// not count. Work returns nil once the results are on disk. It returns an error if the queue is deleted, if the broker
// closes, or if a handler ignores the end of its context and is still running a second after the grace period.
//
// A job can run twice, if the app is killed after the job's work and before its acknowledgement.
func (v *Vhost) Work(ctx context.Context, name string, options WorkOptions, handler func(context.Context, Delivery) error) error {
	if handler == nil || options.Concurrency < 0 || options.Concurrency > core.MaxUnsettled || options.Timeout < 0 {
		return fault.Invalid("Work needs a handler, a concurrency of 0 to %d, and a timeout that is not negative", core.MaxUnsettled)
	}
	options.Concurrency, options.Grace = max(options.Concurrency, 1), cmp.Or(options.Grace, defaultGrace)
	for {
		w := &worker{WorkOptions: options, vhost: v, queue: name, handler: handler, slots: make(chan struct{}, options.Concurrency)}
		switch err := w.run(ctx); {
		case errors.Is(err, core.ErrAckTimeout):
		case err == nil && ctx.Err() == nil && w.inbox.LastStarted() > 0: // it has drained, but its last jobs may have added more
		case errors.Is(err, message.ErrOutcomeUnknown) || errors.Is(err, message.ErrNoSpace):
			// If the broker has stopped for good, the next try returns why.
			select {
			case <-time.After(resumeDelay):
			case <-ctx.Done():
				return err
			}
		default:
			return err
		}
	}
}

// worker is one consumer of Work.
type worker struct {
	WorkOptions
	vhost   *Vhost
	queue   string
	handler func(context.Context, Delivery) error

	inbox    *inbox
	consumer *core.Consumer // only the store's loop uses it
	jobs     *runningJobs
	slots    chan struct{} // has a value for each running job
}

func (w *worker) run(ctx context.Context) (err error) {
	w.jobs = newRunningJobs(context.WithoutCancel(ctx))
	defer w.jobs.stopAll(errQuit)
	w.inbox, err = w.vhost.openInbox(ctx, func(tx *store.Tx, in *inbox) (err error) {
		if _, err := in.session.Queue(w.queue); err != nil {
			return err
		}
		// Every delivery is started at once. So the commit that delivers a job also counts its attempt.
		in.jobs = w.jobs
		w.consumer, err = in.channel.Consume(tx, "go", w.queue, core.ConsumeOptions{Prefetch: w.Concurrency, Drain: w.Drain, RetryDelay: core.WorkerRetryDelay})
		return err
	})
	if err != nil {
		return unlessEnded(ctx, err)
	}
	err = unlessEnded(ctx, w.startJobs(ctx))
	w.stopDeliveries()
	stuck := w.awaitJobs(ctx)
	return cmp.Or(stuck, err, w.inbox.close())
}

// unlessEnded returns err, or nil if err only says that ctx has ended.
func unlessEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

// startJobs starts each job that arrives, until ctx or the consumer ends.
func (w *worker) startJobs(ctx context.Context) error {
	for {
		select {
		case w.slots <- struct{}{}:
		case <-ctx.Done():
			return nil
		case <-w.jobs.parent.Done():
			return context.Cause(w.jobs.parent)
		}
		d, ok, err := w.inbox.next(ctx)
		if !ok {
			<-w.slots
			return err
		}
		go w.runJob(w.jobs.add(d.tag, w.Timeout), d)
	}
}

// stopDeliveries lets other workers have the jobs that have not been started.
func (w *worker) stopDeliveries() {
	_ = w.vhost.coreBroker.Do(context.Background(), func(tx *store.Tx) error { // if it fails, the broker has taken them back
		w.consumer.Cancel(tx)
		w.inbox.channel.Unsend(tx, w.inbox.LastStarted())
		return nil
	})
}

// awaitJobs waits for the running jobs. Once ctx has ended, or the broker has taken the jobs back, it waits for the
// grace period, and ends their contexts.
func (w *worker) awaitJobs(ctx context.Context) error {
	running := w.Concurrency
	awaitUntil := func(deadline context.Context, release context.CancelFunc) {
		defer release()
		for running > 0 && deadline.Err() == nil {
			select {
			case w.slots <- struct{}{}:
				running--
			case <-deadline.Done():
			}
		}
	}
	stopping, stop := context.WithCancel(ctx)
	defer context.AfterFunc(w.jobs.parent, stop)()
	awaitUntil(stopping, stop)
	awaitUntil(context.WithTimeout(context.Background(), w.Grace))
	w.jobs.stopAll(errQuit)
	awaitUntil(context.WithTimeout(context.Background(), returnTimeout))
	if stuck := w.jobs.count(); stuck > 0 {
		return fmt.Errorf("%d of the handlers of queue %q did not return after the grace period: %w", stuck, w.queue, context.DeadlineExceeded)
	}
	return nil
}

func (w *worker) runJob(job *runningJob, d Delivery) {
	log := w.vhost.coreBroker.Config().Log
	result := errExited
	defer func() {
		if cause := recover(); cause != nil {
			result = fmt.Errorf("panic: %v", cause)
			log.Error("a job's handler panicked", "queue", w.queue, "cause", cause, "stack", string(debug.Stack()))
		}
		w.settle(d, result, context.Cause(job))
		w.jobs.remove(d.tag)
		<-w.slots
	}()
	if job.Err() != nil { // it was cancelled or taken back on its way here
		result = ErrGiveBack
		return
	}
	result = w.handler(job, d)
	if result != nil {
		_ = result.Error() // an error that is a nil pointer panics here, and not where nothing recovers
	}
	if errors.Is(result, ErrGiveBack) {
		select {
		case <-time.After(giveBackDelay):
		case <-job.Done():
		}
	}
}

var errExited = errors.New("the handler ended its goroutine")

// settle settles a job by its handler's result. ended is why the job's context has ended, or nil.
func (w *worker) settle(d Delivery, result, ended error) {
	switch {
	case result == nil || isPermanent(result):
	case errors.Is(ended, errQuit) || errors.Is(ended, ErrJobCancelled):
		result = ErrGiveBack
	case errors.Is(ended, context.DeadlineExceeded):
		result = fmt.Errorf("the job timed out: %w", result)
	}
	// This fails if the handler has settled the job itself, or if the broker has taken the job back.
	if err := d.Settle(result); err == nil && result != nil && !errors.Is(result, ErrGiveBack) {
		w.vhost.coreBroker.Config().Log.Info("a job failed", "queue", w.queue, "permanent", isPermanent(result), "cause", result)
	}
}
