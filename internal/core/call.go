package core

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// call is a job that runs one function on the loop, while the calling goroutine waits.
type call struct {
	do      func(*store.Tx) error
	claimed atomic.Bool // set by the loop to run the function, or by the caller to withdraw it
	err     error
	done    chan error
}

func (c *call) Run(tx *store.Tx) {
	if c.claimed.CompareAndSwap(false, true) {
		tx.AwaitLateWrites() // a consumer's settlements are on disk once a later call has returned
		c.err = c.do(tx)
	}
}

func (c *call) Done(err error) {
	if err == nil {
		err = c.err
	}
	c.done <- err
}

// Do runs a function on the loop and waits for its commit. It runs the function again for as long as that returns a
// [NotYet]. If ctx ends before the function has started, the function never runs. If ctx ends later, the error also
// wraps [message.ErrOutcomeUnknown], and the caller must not read what the function writes.
func (b *Broker) Do(ctx context.Context, do func(*store.Tx) error) error {
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		c := &call{do: do, done: make(chan error, 1)}
		if err := b.store.Submit(c); err != nil {
			return err
		}
		select {
		case err := <-c.done:
			notYet := AsNotYet(err)
			if notYet == nil {
				return err
			}
			if notYet.Until == WorkDone {
				select {
				case <-notYet.Work.Done():
				case <-ctx.Done():
				}
			}
		case <-ctx.Done():
			if c.claimed.CompareAndSwap(false, true) {
				return ctx.Err()
			}
			return fmt.Errorf("%w: %w", message.ErrOutcomeUnknown, ctx.Err())
		}
	}
}

// Call is Do for one operation of a peer in a vhost. The session lasts only for that operation.
func (b *Broker) Call(ctx context.Context, peer Peer, vhost string, do func(*store.Tx, *Session) error) error {
	var s Session
	return b.Do(ctx, func(tx *store.Tx) error {
		s = Session{broker: b, Peer: peer, vhostName: vhost, purged: s.purged}
		if err := s.identifyPeer(tx); err != nil {
			return err
		}
		return do(tx, &s)
	})
}

func (b *Broker) onLoop(do func(*store.Tx)) error {
	return b.Do(context.Background(), func(tx *store.Tx) error {
		do(tx)
		return nil
	})
}
