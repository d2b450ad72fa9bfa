package conn

// Everything in this file runs on the loop.

import (
	"context"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// The clock is read after a connection's first command in a batch, and then after every timedEvery commands.
// Reading it after each one would make the cheapest command 3% slower.
const timedEvery = 4

// job is a connection as the loop sees it. It implements [store.Job].
type job struct{ *base }

// Run is one turn of the connection on the loop.
func (j job) Run(tx *store.Tx) {
	c := j.base
	c.batch.joined = true // the loop has added this job to the batch, as it does with every job that it runs
	c.prepare()
	c.mu.Lock()
	c.queue = append(c.queue, c.inbox...)
	clear(c.inbox)
	c.inbox, c.submitted = c.inbox[:0], false
	input := c.input
	c.mu.Unlock()
	switch {
	case c.phase.ended():
	case input.disconnectCause != nil:
		c.handler.Farewell(input.disconnectCause, 0)
		c.phase.moveTo(phaseEnding)
	case c.phase == phaseConnecting:
		c.connect(tx)
	}
	if !c.phase.ended() {
		if c.drained.Swap(false) {
			c.Session.Wake(tx)
		}
		c.runCommands(tx)
		c.heavy.Store(tx.Heavy())
	}
	if c.shouldEnd(input.exhausted) {
		tx.FinishCommand()
		c.End(tx)
	} else if !c.batch.hasReply {
		tx.AllowLateSync()
	}
}

func (c *base) connect(tx *store.Tx) {
	session, err := c.broker.Connect(tx, c.peer, client{c})
	if err != nil {
		c.handler.Farewell(err, 0)
		c.phase.moveTo(phaseEnding)
		return
	}
	c.Session = session
	c.phase.moveTo(phaseRunning)
}

// shouldEnd reports whether the connection is over after a turn. A client that has closed only its own side still
// gets the replies to what it sent, up to the first command that blocks.
func (c *base) shouldEnd(inputExhausted bool) bool {
	switch c.phase {
	case phaseRunning:
		return inputExhausted && len(c.queue) == 0 && (!c.Unfinished || c.writeFailed.Load())
	case phaseBlocked:
		return inputExhausted || c.writeFailed.Load()
	default:
		return true
	}
}

// runCommands runs queued commands until none is left, one must wait, or the batch is full.
func (c *base) runCommands(tx *store.Tx) {
	c.JoinBatch(tx)
	c.phase.moveTo(phaseRunning)
	defer func() {
		if c.batch.hasReply {
			tx.NeedSync()
		}
	}()
	for ranAny := false; len(c.queue) > 0 && !c.phase.ended(); ranAny = true {
		if c.stalled() {
			return
		}
		if ranAny && tx.BatchFull() {
			c.heavy.Store(tx.Heavy())
			c.Resume()
			return
		}
		head := &c.queue[0]
		c.batch.commands++
		c.prepare()
		c.noReply = false
		notYet := head.execute(tx, head.done)
		c.batch.hasReply = c.batch.hasReply || !c.noReply
		if notYet != nil {
			c.retryLater(tx, notYet, head)
			tx.FinishCommand()
			return
		}
		head.done++
		if head.done == head.count {
			c.batch.finished.add(head.load)
			c.queue[0] = commandBatch{}
			c.queue = c.queue[1:]
		}
		tx.FinishCommand()
		if c.batch.commands%timedEvery == 1 {
			tx.ChargeTime()
		}
	}
}

// retryLater arranges for the first command of head to run again when what it waits for has happened.
func (c *base) retryLater(tx *store.Tx, notYet *core.NotYet, head *commandBatch) {
	blocked := notYet.Until == core.Unblocked || c.writeFailed.Load()
	if blocked {
		c.phase.moveTo(phaseBlocked)
	}
	switch notYet.Until {
	case core.NextBatch:
		if !blocked && !c.Congested() { // a congested connection is resumed when its output drains
			tx.NextBatch(&c.retry)
		}
	case core.WorkDone:
		if c.awaitedWork != notYet {
			c.awaitedWork = notYet
			context.AfterFunc(notYet.Work, c.Resume)
		}
	case core.Unblocked:
		if tx.RefusedRoom() {
			tx.WhenRoom(&c.retry)
		} else if head.claimed > blockedBytes && head.count-head.done == 1 {
			c.Disconnect(fault.New(message.ErrLimit, "a command that blocks may have at most %d bytes", blockedBytes))
		}
	}
}

// Done releases the staged output after a commit, or ends the connection after a dropped batch.
func (j job) Done(err error) {
	c := j.base
	if !c.batch.joined && err == nil {
		return // the connection joined this batch twice, and Done has run already
	}
	batch := c.batch
	c.batch = batchState{}
	if err != nil {
		c.discard()
		c.abort(err, batch.commands)
		return
	}
	c.updateLogin()
	c.release(c.phase.ended())
	if c.phase.ended() {
		c.stopInput()
	} else if batch.finished.bytes > 0 {
		c.mu.Lock()
		c.unload(batch.finished)
		c.mu.Unlock()
	}
}

// updateLogin tells the parser whether the client has logged in.
func (c *base) updateLogin() {
	if c.login == loggedIn {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.login = unauthenticated
	if c.Session != nil && c.Session.RequireLogin() == nil {
		c.login = loggedIn
	}
	c.progress.Signal()
}

// JoinBatch must be called before anything is staged outside Execute, so that the commit releases it.
func (c *base) JoinBatch(tx *store.Tx) {
	if !c.batch.joined {
		c.batch.joined = true
		tx.Join(job{c})
	}
	c.prepare()
}

// Ran returns how many commands have run in this batch, including the one that is running.
func (c *base) Ran() int { return c.batch.commands }

// NoReply says that the running command has no reply, so that its writes may wait for a later sync.
func (c *base) NoReply() { c.noReply = true }

// End closes the session now, and the connection once what is staged has been written.
func (c *base) End(tx *store.Tx) {
	c.JoinBatch(tx)
	c.phase.moveTo(phaseEnding)
	c.Unretain(c.retained)
	if c.Session != nil {
		c.Session.Close(tx)
	}
	if c.phase != phaseReleased {
		c.phase.moveTo(phaseReleased)
		c.handler.Release(tx)
	}
}

// EndAndAwaitHangUp is End for a protocol in which the client closes the socket. The broker closes the socket
// only if the client has not done so within 30 seconds.
func (c *base) EndAndAwaitHangUp(tx *store.Tx) {
	c.clientCloses.Store(true)
	c.End(tx)
}

// abort ends the connection outside a batch. The session is closed in the next batch.
func (c *base) abort(cause error, lost int) {
	c.mu.Lock()
	stopped := c.input.stopped
	c.mu.Unlock()
	if !stopped {
		c.handler.Farewell(cause, lost)
	}
	c.phase.moveTo(phaseEnding)
	c.Unretain(c.retained)
	c.release(true)
	c.stopInput()
	c.Resume()
}

// Retain counts bytes that an open transaction holds in memory, or refuses them because other connections'
// transactions hold too much. A small transaction is never refused, nor is the only one.
func (c *base) Retain(bytes int) error {
	pool := &c.budget.Transactions
	alone, small := pool.Used() == c.retained, c.retained+bytes <= 2*freeBytes
	if alone || small {
		pool.Add(bytes)
	} else if !pool.Take(bytes) {
		return fault.New(message.ErrLimit, "all open transactions together hold at most %d bytes; try again", c.limits.MaxTransactionBytes)
	}
	c.retained += bytes
	return nil
}

// Unretain undoes Retain. The end of the connection undoes every Retain that is left.
func (c *base) Unretain(bytes int) {
	bytes = min(bytes, c.retained)
	c.retained -= bytes
	c.budget.Transactions.Add(-bytes)
}

// Retained returns the bytes that Retain has counted.
func (c *base) Retained() int { return c.retained }

// client is a connection as its session sees it. It implements [core.Client].
type client struct{ *base }

func (c client) Closing(tx *store.Tx) bool {
	c.JoinBatch(tx)
	return c.handler.Closing(tx)
}

func (c client) Ended(tx *store.Tx, cause error) {
	if tx == nil {
		c.abort(cause, 0)
		return
	}
	c.JoinBatch(tx)
	c.handler.Farewell(cause, 0)
	c.End(tx)
}
