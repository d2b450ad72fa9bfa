package broker

import (
	"context"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// JobState says what a job is doing.
type JobState string

// The states of a job.
const (
	// JobReady waits for a worker.
	JobReady JobState = core.JobReady
	// JobDelayed waits for its delay, its time or a retry.
	JobDelayed JobState = core.JobDelayed
	// JobRunning has been delivered, and is not yet settled.
	JobRunning JobState = core.JobRunning
)

// Job is a message that was published with a [message.Message.Unique] key, and that waits or runs.
type Job struct {
	message.Stored
	State JobState
	// Due is when a delayed job becomes ready.
	Due time.Time
}

// Job finds the job with a unique key in a queue. If no such job waits or runs, the error wraps [message.ErrNotFound].
func (v *Vhost) Job(ctx context.Context, queue, key string) (Job, error) {
	return v.askForJob(ctx, (*core.Session).Job, queue, key)
}

// CancelJob removes the job with a unique key, and returns the job as it was. The job is not tried again and makes no dead
// letter, and its key is free at once. If [Vhost.Work] is running the job, the handler's context ends with the cause
// [ErrJobCancelled]. If no such job waits or runs, the error wraps [message.ErrNotFound].
func (v *Vhost) CancelJob(ctx context.Context, queue, key string) (Job, error) {
	return v.askForJob(ctx, (*core.Session).CancelJob, queue, key)
}

func (v *Vhost) askForJob(ctx context.Context, operation func(*core.Session, *store.Tx, string, string) (*core.Job, error), queue, key string) (Job, error) {
	return ask(ctx, v, func(tx *store.Tx, s *core.Session) (Job, error) {
		job, err := operation(s, tx, queue, key)
		if err != nil {
			return Job{}, err
		}
		return Job{job.Stored(), JobState(job.State), job.Due}, nil
	})
}
