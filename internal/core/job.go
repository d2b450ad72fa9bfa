package core

import (
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// applyUniqueKey returns m with its Unique as a header, and checks that header.
func applyUniqueKey(m *message.Message) (*message.Message, error) {
	if m.Unique != "" {
		m = new(*m)
		m.Headers, m.Unique = m.Headers.With(message.UniqueHeader, message.String(m.Unique)), ""
		if err := checkStoredHeaders(m); err != nil {
			return nil, err
		}
	}
	if _, has := m.Headers.Get(message.UniqueHeader); has && codec.UniqueKey(m) == "" {
		return nil, fault.Invalid("a unique key is a text of 1 to %d bytes", codec.MaxShortText)
	}
	return m, nil
}

// checkUnique refuses a message whose publisher expects a destination that is not a queue to drop duplicates. The header
// alone is accepted, so that a job can be copied to a stream.
func (d *Destination) checkUnique(m *message.Message) error {
	if m.Unique != "" && d.Queue == nil {
		return fault.New(message.ErrWrongType, "%.255q is a %s, and only a queue has unique keys", d.name, d.Kind)
	}
	return nil
}

// WorkerRetryDelay is the retry delay that a worker asks for, so that a job which always fails cannot keep it busy.
const WorkerRetryDelay = 100 * time.Millisecond

// The states of a job.
const (
	JobReady   = "ready"
	JobDelayed = "delayed"
	JobRunning = "running"
)

// Job is a message that was found by its unique key.
type Job struct {
	store.MessageRow
	State string
	// Due is set if the job waits for a delay, a time or a retry.
	Due time.Time

	holder *Session // nil unless the job is running
	cancel func()
}

// findJob returns the queue's job that has a key, or nil.
func (d *Destination) findJob(tx *store.Tx, key string) *Job {
	if found := d.Queue.FindJob(tx, key); found != nil {
		job := &Job{MessageRow: found.MessageRow, State: JobReady, cancel: func() { d.Queue.CancelJob(tx, found) }}
		if found.Holder != nil {
			job.State, job.holder = JobRunning, found.Holder.Sink.(sink).channel.session
		} else if found.RetryAt != 0 {
			job.State, job.Due = JobDelayed, time.UnixMilli(found.RetryAt-tx.Skew())
		}
		return job
	}
	schedule := d.vhost.broker.schedule
	if found := schedule.Find(tx, d.id, key); found != nil {
		return &Job{MessageRow: found.MessageRow, State: JobDelayed, Due: found.Due(tx), cancel: func() { schedule.Cancel(tx, d.id, found.RowID) }}
	}
	return nil
}

// jobLike returns the job that waits or runs in d with m's unique key, or nil. A stream, and the queue of an MQTT session,
// have no such job.
func (d *Destination) jobLike(tx *store.Tx, m *message.Message) *Job {
	if key := codec.UniqueKey(m); key != "" && d.Queue != nil && d.usedBy == nil {
		return d.findJob(tx, key)
	}
	return nil
}

// isDuplicateJob reports whether d drops the planned message for its unique key.
//
// Workers often retry by publishing the message that they got again, with its headers, and acknowledging the original.
// That copy is not a duplicate, since the job would be lost.
func (p *plan) isDuplicateJob(tx *store.Tx, d *Destination) bool {
	if p.keyFrom == keyNotChecked || d == nil {
		return false
	}
	job := d.jobLike(tx, p.message)
	if job == nil {
		return false
	}
	isOwnJob := job.holder != nil && job.holder.exclusiveSession() == p.session.exclusiveSession()
	return !isOwnJob || p.keyFrom == keyFromOption
}

// keySource says how a publication has given its unique key, if it has one.
type keySource uint8

const (
	keyNotChecked keySource = iota // the message is put, so it was published before and is never dropped
	keyFromHeader
	keyFromOption
)

func keySourceOf(p Publication) keySource {
	switch {
	case p.Put != nil:
		return keyNotChecked
	case p.Message.Unique == "":
		return keyFromHeader
	}
	return keyFromOption
}

// Job finds the job with a unique key that waits or runs in a queue.
func (s *Session) Job(tx *store.Tx, name, key string) (*Job, error) {
	d, err := s.find(auth.MayRead, QueueKind, name)
	if err != nil {
		return nil, err
	}
	job := d.findJob(tx, key)
	if job == nil {
		return nil, fault.New(message.ErrNotFound, "no job with the key %.255q waits or runs in queue %q", key, name)
	}
	return job, nil
}

// CancelJob removes the job with a unique key, and returns the job as it was. If the job is running, its consumer is told.
func (s *Session) CancelJob(tx *store.Tx, name, key string) (*Job, error) {
	job, err := s.Job(tx, name, key)
	if err == nil {
		job.cancel()
	}
	return job, err
}

// Withdraw marks the delivery of a cancelled job. The delivery keeps its tag and counts toward the prefetch until the
// client settles it, since the client may still be working on it.
func (s sink) Withdraw(tx *store.Tx, h queue.PendingID) {
	ch := s.channel
	for tag, o := range ch.unsettled.between(1, ch.lastTag) {
		if o.consumer != s.Consumer || o.pendingID() != h {
			continue
		}
		o.withdrawn = true
		ch.unsettled.put(tag, o)
		if worker, ok := ch.receiver.(Worker); ok {
			worker.JobCancelled(tx, s.Consumer, tag)
		}
		return
	}
}
