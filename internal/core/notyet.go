package core

import (
	"context"
	"errors"
)

// NotYet is the error of an operation that cannot finish now. The caller must repeat the call, with the same
// arguments, when the thing that it waits for has happened. [Broker.Do] and package conn do that, so a
// transport only passes a NotYet on.
type NotYet struct {
	Until Event
	// Work ends when the background work does. It is set only with WorkDone.
	Work context.Context //nolint:containedctx // It is only a signal.
}

// Event is what an operation that is not finished waits for.
type Event uint8

// The events.
const (
	// NextBatch is for an operation that has done a batch's worth of its work.
	NextBatch Event = iota
	// WorkDone is for slow work on another goroutine, such as hashing a password.
	WorkDone
	// StepsDone is for a command that runs in steps on the loop, or that waits for keys which such a command holds. The
	// last step resumes the connection.
	StepsDone
	// Unblocked is for a command that waits for a message or for room in the file, either of which may never come. It
	// is the only wait that the client can end by hanging up.
	Unblocked
)

// The values of NotYet that need no Work.
var (
	ErrNotYet  = &NotYet{Until: NextBatch}
	ErrInSteps = &NotYet{Until: StepsDone}
	ErrBlocked = &NotYet{Until: Unblocked}
)

func (*NotYet) Error() string { return "the operation is not finished; call it again" }

// AsNotYet returns the NotYet that err is or wraps, or nil.
func AsNotYet(err error) *NotYet {
	notYet, _ := errors.AsType[*NotYet](err)
	return notYet
}

// InBackground runs work on a goroutine that Close interrupts and waits for. It returns a NotYet that waits for the
// work to end.
func (b *Broker) InBackground(work func(closing context.Context)) (*NotYet, error) {
	leave, err := b.Enter()
	if err != nil {
		return nil, err
	}
	done, finish := context.WithCancel(context.Background())
	go func() {
		defer leave()
		defer finish()
		work(b.closing)
	}()
	return &NotYet{Until: WorkDone, Work: done}, nil
}

// Running reports whether the background work has yet to end.
func (n *NotYet) Running() bool { return n != nil && n.Work.Err() == nil }
