// Package conn is what every transport's connection shares: the way from a socket to the loop and back.
//
//   - One goroutine parses. It hands over all that it has parsed just before it would wait for more,
//     and pauses while too much of that has not been committed.
//   - The loop runs the commands in order, and stages their replies in the [Outbox].
//   - Nothing staged leaves before the commit. The loop never waits for a socket.
//   - Input and output count toward the broker's budget, so no number of clients can exhaust memory.
package conn

import (
	"context"
	"io"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/budget"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

const (
	// A connection that is ending gets lingerTime to close its side, and lingerRounds times that to
	// take its last output.
	lingerTime   = time.Second
	lingerRounds = 30
	// A connection with more than lightBytes of commands waits behind those with less.
	lightBytes = 32 << 10
	// The clock is read after a connection's first command, and then after every timedEvery. For each, that
	// would add 3% to the cheapest.
	timedEvery = 4
)

// Handler is a protocol's side of one connection. Parse runs on the connection's goroutine, and
// all else on the loop.
type Handler[C any] interface {
	// Parse reads commands and gives each to Push, until the input ends or cannot be read further.
	Parse(r *Reader)
	// Execute runs one command, stages its reply, and returns nil. If the command cannot finish now, it
	// returns what the command waits for, and is called again then. Later commands wait behind it.
	Execute(tx *store.Tx, command *C) *core.NotYet
	// Closing says that the broker is shutting down, and returns whether it should wait a moment for
	// the client to leave by itself.
	Closing(tx *store.Tx) (wait bool)
	// Farewell stages the connection's last words when the broker ends it or will not let it in.
	// After a dropped batch, lost is how many commands had run in it; their replies are gone.
	Farewell(cause error, lost int)
	// Release lets go of whatever the handler holds beyond its session, once the connection is over.
	Release(tx *store.Tx)
}

// Conn is one client's connection.
type Conn[C any] struct {
	Outbox
	// Session is set before the first command runs.
	Session *core.Session
	// Unfinished keeps the connection after its input has ended, for output that is still to come.
	// Call Resume after clearing it.
	Unfinished bool

	broker  *core.Broker
	limits  *core.Limits
	budget  *budget.Budget
	peer    core.Peer
	socket  io.ReadWriteCloser
	handler Handler[C]

	// These belong to the parsing goroutine.
	parsed      []C
	parsedBytes int
	intake

	mu        sync.Mutex
	room      sync.Cond
	inbox     []parcel[C]
	inflight  load
	expelled  error
	submitted bool
	inputOver bool
	started   bool // the loop has seen it
	admitted  bool // it has been more than a stranger
	over      bool // no more commands will run
	linger    *time.Timer

	// These belong to the loop.
	queue    []parcel[C]
	ran      int // commands in this batch
	ranLoad  load
	retained int
	joined   bool
	loud     bool // a command in this batch has a reply
	noReply  bool // the running command has none
	retry    store.Task
	awaited  *core.NotYet
	waiting  bool
	ending   bool
	released bool

	heavy        atomic.Bool // its last turn on the loop was a long one
	clientCloses atomic.Bool // it has said that it will hang up

	stopped  chan struct{} // closed when over is set
	finished chan struct{}
}

// parcel is the commands of one hand-over.
type parcel[C any] struct {
	commands []C
	load
}

// NewConn returns a connection that is not served yet.
func NewConn[C any](b *core.Broker, peer core.Peer, socket io.ReadWriteCloser) *Conn[C] {
	c := &Conn[C]{broker: b, peer: peer, socket: socket, stopped: make(chan struct{}), finished: make(chan struct{})}
	c.limits, c.budget = &b.Config().Limits, b.Budget()
	c.room.L, c.retry.Do = &c.mu, func(*store.Tx) { c.Resume() }
	c.destination, c.onFinished, c.pool, c.overrunBytes = socket, c.finish, &c.budget.Output, c.limits.MaxOutputBytes
	c.recount, c.share.Evict, c.onPanic = c.count, c.evict, c.panicked
	c.share.Wake = func() {
		c.drained.Store(true)
		c.Resume()
	}
	return c
}

// Serve runs the connection to its end, and closes the socket.
func (c *Conn[C]) Serve(handler Handler[C]) {
	c.handler = handler
	leave, err := c.broker.Enter()
	if err != nil {
		_ = c.socket.Close()
		return
	}
	defer leave()
	// This starts the session, so that the broker knows of a client that says nothing.
	c.submitted = true
	c.pool.Join(&c.share)
	defer c.pool.Leave(&c.share)
	if !c.peer.Privileged {
		if c.budget.Connections.Take(1) {
			defer c.budget.Connections.Add(-1)
		} else {
			c.expelled = fault.New(message.ErrLimit, "the broker has %d connections, which is its limit", c.limits.MaxConnections)
		}
	}
	if err := c.broker.Submit(job[C]{c}); err != nil {
		handler.Farewell(err, 0)
		c.release(true)
		c.stopInput()
	}
	c.parse()
	c.handOver()
	c.mu.Lock()
	c.inputOver = true
	c.mu.Unlock()
	c.Resume()
	// Closing a socket with unread input would reset it, and the client could lose its last replies.
	_, _ = io.Copy(io.Discard, c.socket)
	<-c.finished
	_ = c.socket.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unload(c.inflight)
	if c.over = true; c.linger != nil {
		c.linger.Stop()
	}
}

// errPanic ends a connection that has met a fault in coney's own code.
var errPanic = fault.New(message.ErrClosed, "the broker failed on this connection; its log says why")

func (c *Conn[C]) panicked(value any) {
	c.broker.Config().Log.Error("panic in a connection", "peer", c.peer.Address, "panic", value, "stack", string(debug.Stack()))
	c.expel(errPanic)
}

func (c *Conn[C]) parse() {
	defer func() {
		if p := recover(); p != nil {
			c.panicked(p)
		}
		c.reader = nil
		c.dropClaim()
		c.budget.Buffers.Add(-c.buffered)
	}()
	c.reader = &Reader{source: input[C]{c}, mayGrow: c.mayGrow, onMark: func() { c.pace.restart = true }}
	c.handler.Parse(c.reader)
}

// Resume makes the loop look at the connection again. Any goroutine may call it.
func (c *Conn[C]) Resume() {
	c.mu.Lock()
	submitted, submit := c.submitted, c.broker.Submit
	if c.heavy.Load() || c.inflight.bytes > lightBytes {
		submit = c.broker.SubmitBulk
	}
	c.submitted = true
	c.mu.Unlock()
	if !submitted && submit(job[C]{c}) != nil {
		// The store has stopped. Its loop has ended the session, or there never was one.
		c.stopInput()
		c.send(true)
	}
}

// ResumeBulk is Resume for a turn that is known to be a long one, which lighter turns of others may overtake.
func (c *Conn[C]) ResumeBulk() {
	c.heavy.Store(true)
	c.Resume()
}

// JoinBatch must be called before anything is staged outside Execute, so that the commit releases it.
func (c *Conn[C]) JoinBatch(tx *store.Tx) {
	if !c.joined {
		c.joined = true
		tx.Join(job[C]{c})
	}
	c.prepare()
}

// Ran returns how many commands have run in this batch, with the one that is running.
func (c *Conn[C]) Ran() int { return c.ran }

// End closes the session, and then the connection once what is staged has been written.
func (c *Conn[C]) End(tx *store.Tx) {
	c.JoinBatch(tx)
	c.ending = true
	c.Unretain(c.retained)
	if c.Session != nil {
		c.Session.Close(tx)
	}
	if !c.released {
		c.released = true
		c.handler.Release(tx)
	}
}

// EndAndAwaitHangUp is End for a protocol in which the client closes the socket. The broker closes it
// only if the client has not done so after lingerRounds.
func (c *Conn[C]) EndAndAwaitHangUp(tx *store.Tx) {
	c.clientCloses.Store(true)
	c.End(tx)
}

// job is a connection as the loop sees it.
type job[C any] struct{ *Conn[C] }

func (j job[C]) Run(tx *store.Tx) {
	c := j.Conn
	c.joined = true
	c.prepare()
	c.mu.Lock()
	c.queue = append(c.queue, c.inbox...)
	clear(c.inbox)
	c.inbox, c.submitted = c.inbox[:0], false
	inputOver, expelled := c.inputOver, c.expelled
	c.mu.Unlock()
	if expelled != nil && !c.ending {
		c.handler.Farewell(expelled, 0)
		c.ending = true
	}
	if c.Session == nil && !c.ending {
		var err error
		if c.Session, err = c.broker.Connect(tx, c.peer, client[C]{c}); err != nil {
			c.handler.Farewell(err, 0)
			c.ending = true
		}
	}
	if !c.ending {
		if c.drained.Swap(false) {
			c.Session.Wake(tx)
		}
		c.RunCommands(tx)
		c.heavy.Store(tx.Heavy())
	}
	if c.ending || inputOver && (len(c.queue) == 0 && (!c.Unfinished || c.broken.Load()) || c.waiting) || c.waiting && c.broken.Load() {
		tx.FinishCommand()
		c.End(tx)
	} else if !c.loud {
		tx.AllowLateSync()
	}
}

// RunCommands goes on with the connection's commands now. The loop calls it by itself; a handler
// calls it, outside Execute, to retry a command that waits without losing its turn.
func (c *Conn[C]) RunCommands(tx *store.Tx) {
	c.JoinBatch(tx)
	c.waiting = false
	defer func() {
		if c.loud {
			tx.NeedSync() // another connection's job may be the one that is running
		}
	}()
	for ran := false; len(c.queue) > 0 && !c.ending; ran = true {
		if c.stalled() {
			return
		}
		if ran && tx.BatchFull() {
			c.heavy.Store(tx.Heavy())
			c.Resume()
			return
		}
		p := &c.queue[0]
		c.ran++
		c.prepare()
		c.noReply = false
		notYet := c.handler.Execute(tx, &p.commands[0])
		c.loud = c.loud || !c.noReply
		if notYet != nil {
			c.retryLater(tx, notYet, p)
			tx.FinishCommand()
			return
		}
		p.commands = p.commands[1:]
		if len(p.commands) == 0 {
			c.ranLoad.add(p.load)
			c.queue[0] = parcel[C]{}
			c.queue = c.queue[1:]
		}
		tx.FinishCommand()
		if c.ran%timedEvery == 1 {
			tx.ChargeTime()
		}
	}
}

// NoReply says that the running command has no reply, so that its writes may wait for a later sync.
func (c *Conn[C]) NoReply() { c.noReply = true }

// retryLater arranges for the first command of p to run again when what it waits for has happened.
func (c *Conn[C]) retryLater(tx *store.Tx, notYet *core.NotYet, p *parcel[C]) {
	c.waiting = notYet.Until == core.Unblocked || c.broken.Load()
	switch notYet.Until {
	case core.NextBatch:
		if !c.waiting && !c.Congested() { // a congested connection is resumed when its output drains
			tx.NextBatch(&c.retry)
		}
	case core.WorkDone:
		if c.awaited != notYet {
			c.awaited = notYet
			context.AfterFunc(notYet.Work, c.Resume)
		}
	case core.Unblocked:
		if tx.RefusedRoom() {
			tx.WhenRoom(&c.retry)
		} else if p.claimed > blockedBytes && len(p.commands) == 1 {
			c.expel(fault.New(message.ErrLimit, "a command that blocks may have at most %d bytes", blockedBytes))
		}
	}
}

func (j job[C]) Done(err error) {
	c := j.Conn
	if !c.joined && err == nil {
		return
	}
	ran, ranLoad := c.ran, c.ranLoad
	c.joined, c.loud, c.ran, c.ranLoad = false, false, 0, load{}
	if err != nil {
		c.discard()
		c.abort(err, ran)
		return
	}
	c.noteLogin()
	if c.release(c.ending); c.ending {
		c.stopInput()
	} else if ranLoad.bytes > 0 {
		c.mu.Lock()
		c.unload(ranLoad)
		c.mu.Unlock()
	}
}

// abort ends the connection outside a batch. The session is closed in the next.
func (c *Conn[C]) abort(cause error, lost int) {
	c.mu.Lock()
	over := c.over
	c.mu.Unlock()
	if !over {
		c.handler.Farewell(cause, lost)
	}
	c.ending = true
	c.Unretain(c.retained)
	c.release(true)
	c.stopInput()
	c.Resume()
}

// stopInput frees the parser, and gives the output a moment before the socket is closed under it.
func (c *Conn[C]) stopInput() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.over {
		return
	}
	c.over = true
	close(c.stopped)
	c.room.Signal()
	rounds := 0
	c.linger = time.AfterFunc(lingerTime, func() {
		c.mu.Lock()
		rounds++
		unfinished := c.share.Unsent() > 0 || c.clientCloses.Load()
		patient := unfinished && rounds < lingerRounds && c.broker.Closing().Err() == nil
		if patient {
			c.linger.Reset(lingerTime)
		}
		c.mu.Unlock()
		if !patient {
			_ = c.socket.Close()
		}
	})
}

// evict drops a client that does not take its output, which is why it cannot be told.
func (c *Conn[C]) evict() {
	c.expel(fault.New(message.ErrLimit, "the client did not read while others waited for the memory of its output"))
	c.broken.Store(true)
	_ = Go(c.broker, func() { _ = c.socket.Close() }) // a broker that is closing does that anyway
}

// finish runs when the last output is written, or cannot be.
func (c *Conn[C]) finish() {
	defer close(c.finished)
	if c.clientCloses.Load() {
		return
	}
	half, ok := c.socket.(interface{ CloseWrite() error })
	if !ok || c.broker.Closing().Err() != nil || half.CloseWrite() != nil {
		_ = c.socket.Close()
	}
}

// client is a connection as its session sees it.
type client[C any] struct{ *Conn[C] }

func (c client[C]) Closing(tx *store.Tx) bool {
	c.JoinBatch(tx)
	return c.handler.Closing(tx)
}

func (c client[C]) Ended(tx *store.Tx, cause error) {
	if tx == nil {
		c.abort(cause, 0)
		return
	}
	c.JoinBatch(tx)
	c.handler.Farewell(cause, 0)
	c.End(tx)
}
