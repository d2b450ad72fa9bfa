package broker

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrJobCancelled is the [context.Cause] of a job's context after [Vhost.CancelJob].
var ErrJobCancelled = errors.New("the job was cancelled")

var errQuit = errors.New("the worker is stopping, and the grace period is over")

// runningJobs holds the contexts of one worker's jobs, by their delivery tags. It is safe for concurrent use.
type runningJobs struct {
	parent  context.Context //nolint:containedctx // It is the lifetime of the worker's jobs.
	stopAll context.CancelCauseFunc

	mu        sync.Mutex
	byTag     map[uint64]*runningJob
	lastAdded uint64
	cancelled map[uint64]bool // the jobs that were cancelled before they were added
}

// runningJob is a job's context. Its timeout can be extended, so it reports no deadline.
type runningJob struct {
	context.Context //nolint:containedctx // The job is this context.
	stop            context.CancelCauseFunc
	timer           *time.Timer // nil without a timeout
	due             time.Time
}

func (j *runningJob) Err() error {
	err := j.Context.Err()
	if err != nil && errors.Is(context.Cause(j.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}

func newRunningJobs(ctx context.Context) *runningJobs {
	r := &runningJobs{byTag: map[uint64]*runningJob{}, cancelled: map[uint64]bool{}}
	r.parent, r.stopAll = context.WithCancelCause(ctx)
	return r
}

// add returns the context for a job that starts now. Tags must be added in rising order.
func (r *runningJobs) add(tag uint64, timeout time.Duration) *runningJob {
	j := &runningJob{}
	j.Context, j.stop = context.WithCancelCause(r.parent)
	if timeout > 0 {
		j.due, j.timer = time.Now().Add(timeout), time.AfterFunc(timeout, func() { j.stop(context.DeadlineExceeded) })
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byTag[tag], r.lastAdded = j, tag
	if r.cancelled[tag] {
		delete(r.cancelled, tag)
		j.stop(ErrJobCancelled)
	}
	return j
}

func (r *runningJobs) remove(tag uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	j := r.byTag[tag]
	delete(r.byTag, tag)
	if j.timer != nil {
		j.timer.Stop()
	}
	j.stop(nil)
}

func (r *runningJobs) count() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.byTag)
}

func (r *runningJobs) cancel(tags []uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, tag := range tags {
		if j := r.byTag[tag]; j != nil {
			j.stop(ErrJobCancelled)
		} else if tag > r.lastAdded {
			r.cancelled[tag] = true
		}
	}
}

// extend moves a job's timeout to no sooner than a span of time from now. If the job's context has ended, it returns the cause.
func (r *runningJobs) extend(tag uint64, by time.Duration) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	j := r.byTag[tag]
	if j == nil {
		return errSettled
	}
	if due := time.Now().Add(by); j.timer != nil && due.After(j.due) {
		if !j.timer.Stop() {
			return context.DeadlineExceeded
		}
		j.due = due
		j.timer.Reset(by)
	}
	return context.Cause(j)
}
