package broker

import (
	"context"
	"errors"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// ErrGiveBack is a handler's result for a job that this worker cannot finish, as when it is about to quit. The job returns
// to its place at the front of the queue, and the attempt does not count. To let other jobs go first, use [RetryAfter].
var ErrGiveBack = errors.New("the job was given back")

// Permanent marks a handler's error as final. The job is not tried again, and becomes a dead letter. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

type permanentError struct{ cause error }

func (e permanentError) Error() string { return e.cause.Error() }
func (e permanentError) Unwrap() error { return e.cause }

// RetryAfter returns a handler's result that has the job tried again after this delay, instead of after the queue's
// retry delay. The attempt counts. cause may be nil.
func RetryAfter(delay time.Duration, cause error) error {
	return retryError{min(max(delay, 0), core.LongestWait), cause}
}

type retryError struct {
	delay time.Duration
	cause error
}

func (e retryError) Unwrap() error { return e.cause }

func (e retryError) Error() string {
	if e.cause == nil {
		return "retry after " + e.delay.String()
	}
	return e.cause.Error()
}

func isPermanent(err error) bool {
	_, permanent := errors.AsType[permanentError](err)
	return permanent
}

// Settle settles a queue's message by the result of working on it, as [Vhost.Work] does. nil acknowledges the message,
// and an error has it tried again, unless the error is [ErrGiveBack] or comes from [Permanent]. If the message becomes
// a dead letter, the text of its last error is in the header [message.ErrorHeader].
func (d Delivery) Settle(result error) error {
	switch {
	case result == nil:
		return d.Ack()
	case d.from != nil && !d.ofQueue:
		return fault.New(message.ErrWrongType, "only a queue keeps the error of a delivery; use Nack or Reject")
	case isPermanent(result):
		return d.settle(core.Reject, &queue.Failure{Error: result.Error()})
	case errors.Is(result, ErrGiveBack):
		return d.settle(core.GiveBack, nil)
	}
	failure := &queue.Failure{Error: result.Error()}
	if retry, hasDelay := errors.AsType[retryError](result); hasDelay {
		failure.Delay = &retry.delay
	}
	return d.settle(core.Requeue, failure)
}

// Extend asks for at least this much more time from now, before [WorkOptions.Timeout] or the queue's AckTimeout ends. It
// fails if the time has run out already.
func (d Delivery) Extend(by time.Duration) error {
	if d.from == nil {
		return errSettled
	}
	err := d.from.vhost.coreBroker.Do(context.Background(), func(tx *store.Tx) error {
		d.from.applySettlements(tx)
		if !d.from.channel.Holds(d.tag) {
			return errSettled
		}
		return d.from.channel.Extend(tx, d.tag, by)
	})
	if err == nil && d.from.jobs != nil {
		err = d.from.jobs.extend(d.tag, by)
	}
	return err
}
