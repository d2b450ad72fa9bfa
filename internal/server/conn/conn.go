// Package conn is what every transport's connection shares: the way from a socket to the loop and back.
//
//   - One goroutine parses. It hands its commands to the loop just before each read from the socket, and
//     pauses while too many of them are not committed yet.
//   - The loop runs the commands in order, and stages their replies in the [Outbox].
//   - Nothing staged leaves before the commit. The loop never waits for a socket.
//   - Input and output count toward the broker's budget, so no number of clients can exhaust memory.
//
// A transport implements [Handler], makes a [Conn] for each socket that [Accept] gives it, and calls [Conn.Serve].
// The file state.go describes a connection's states and how it ends.
package conn

import (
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
	// When a connection ends, its client has lingerTime to close its side of the socket. While output is still unsent,
	// the wait is extended by lingerTime again, up to lingerRounds times in all.
	lingerTime   = time.Second
	lingerRounds = 30
	// A connection with more than lightBytes of uncommitted commands waits for the loop behind those with less.
	lightBytes = 32 << 10
	// openingTime is how long a connection with OpensLate waits for the client's first bytes.
	openingTime = time.Second
)

// Handler is a protocol's side of one connection; C is its type for a parsed command. Parse runs on the
// connection's goroutine, and the other methods on the loop. The one exception is Farewell, which runs on the
// goroutine that calls [Conn.Open] if the store has stopped before the connection starts.
type Handler[C any] interface {
	lifecycle
	// Execute runs one command, stages its reply, and returns nil. If the command cannot finish now, it
	// returns what the command waits for, and is called again then. Later commands wait behind it.
	Execute(tx *store.Tx, command *C) *core.NotYet
}

// lifecycle is the part of [Handler] that does not depend on the type of a command.
type lifecycle interface {
	// Parse reads commands and gives each to [Conn.Push], until the input ends or cannot be read further.
	Parse(r *Reader)
	// Closing says that the broker is shutting down, and returns whether the broker should wait a moment for
	// the client to leave by itself.
	Closing(tx *store.Tx) (wait bool)
	// Farewell stages the message that tells the client why the broker ends or refuses its connection.
	// After a dropped batch, lost is how many commands had run in that batch; their replies are gone.
	Farewell(cause error, lost int)
	// Release frees whatever the handler holds besides its session. It is called once, when the connection has
	// ended, unless the store has stopped by then.
	Release(tx *store.Tx)
}

// base is all of a [Conn] that does not depend on the type of a command.
type base struct {
	Outbox
	// Session is set before the first command runs.
	Session *core.Session
	// Unfinished keeps the connection open after its input has ended, for output that is still to come.
	// Call Resume after clearing it.
	Unfinished bool
	// OpensLate is for a protocol whose Farewell depends on the client's first bytes. The broker then neither admits
	// nor refuses the client until [Handler.Parse] calls Open, or until openingTime has passed. Set it before Serve.
	OpensLate bool
	// OnClosed, if it is set before Start, is called once the socket is closed, on any goroutine.
	OnClosed func()

	broker    *core.Broker
	limits    *core.Limits
	budget    *budget.Budget
	peer      core.Peer
	socket    io.ReadWriteCloser
	handler   lifecycle
	leave     func() // undoes Broker.Enter
	isCounted bool   // the connection counts toward the limit on connections

	// These belong to the parsing goroutine.
	takeParsed  func() commandBatch // returns the commands that are not handed over yet, without their load
	parsedBytes int
	parserState

	// These are shared between the goroutines, under mu.
	mu          sync.Mutex
	progress    sync.Cond      // wakes the parser when uncommitted, login or input.stopped changes
	inbox       []commandBatch // handed over, and not yet taken by the loop
	uncommitted load           // the memory of all commands that are handed over and not committed
	input       inputState
	login       loginState
	submitted   bool // the connection is waiting for a turn on the loop
	linger      *time.Timer

	// These belong to the loop.
	phase       phase
	noReply     bool // the running command has called NoReply
	batch       batchState
	queue       []commandBatch // taken from the inbox, and not yet run
	retained    int            // see Retain
	retry       store.Task
	awaitedWork *core.NotYet // the background work whose end will resume the connection

	// Any goroutine may use these.
	heavy        atomic.Bool   // the last turn on the loop was a long one, so the next waits behind short ones
	clientCloses atomic.Bool   // the protocol has the client close the socket; see EndAndAwaitHangUp
	opened       atomic.Bool   // Open has been called
	inputStopped chan struct{} // closed by stopInput
	outputDone   chan struct{} // closed when the last output is written, or cannot be
}

// commandBatch is the commands that the parser hands to the loop at one time. They may run in several of the
// store's batches.
type commandBatch struct {
	execute     func(tx *store.Tx, index int) *core.NotYet
	done, count int
	load
}

func (c *base) init(b *core.Broker, peer core.Peer, socket io.ReadWriteCloser) {
	c.broker, c.limits, c.budget, c.peer, c.socket = b, &b.Config().Limits, b.Budget(), peer, socket
	c.inputStopped, c.outputDone = make(chan struct{}), make(chan struct{})
	c.progress.L = &c.mu
	c.retry.Do = func(*store.Tx) { c.Resume() }
	c.destination, c.pool, c.overrunBytes = socket, &c.budget.Output, c.limits.MaxOutputBytes
	c.recount, c.onFinished, c.onPanic = c.count, c.closeOutput, c.panicked
	c.share.Evict = c.evict
	c.share.Wake = func() {
		c.drained.Store(true)
		c.Resume()
	}
}

func (c *base) serve(handler lifecycle) {
	c.handler = handler
	leave, err := c.broker.Enter()
	if err != nil {
		_ = c.socket.Close()
		c.reportClosed()
		return
	}
	c.leave = leave
	c.submitted = true // before any other goroutine can call Resume
	c.pool.Join(&c.share)
	if !c.peer.Privileged {
		c.isCounted = c.budget.Connections.Take(1)
		if !c.isCounted {
			c.input.disconnectCause = tooManyConnections(c.limits)
		}
	}
	if c.OpensLate {
		defer time.AfterFunc(openingTime, c.Open).Stop()
	} else {
		c.Open()
	}
	c.run()
}

// run parses until the connection rests or its input ends.
func (c *base) run() {
	for {
		c.parse()
		c.Open()
		c.handOver()
		if !c.rest.requested {
			c.finish()
			return
		}
		if c.startResting() {
			return
		}
	}
}

// finish waits for the end of a connection whose input has ended, and closes the socket.
func (c *base) finish() {
	defer c.leave()
	defer c.reportClosed()
	defer c.pool.Leave(&c.share)
	if c.isCounted {
		defer c.budget.Connections.Add(-1)
	}
	c.mu.Lock()
	c.input.exhausted = true
	c.mu.Unlock()
	c.Resume()
	// Closing a socket with unread input would reset it, and the client could lose its last replies.
	_, _ = io.Copy(io.Discard, c.socket)
	<-c.outputDone
	_ = c.socket.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unload(c.uncommitted)
	c.input.stopped = true
	if c.linger != nil {
		c.linger.Stop()
	}
}

func (c *base) reportClosed() {
	if c.OnClosed != nil {
		c.OnClosed()
	}
}

// Open gives the connection its first turn on the loop. That turn opens the session or refuses the client, so the
// broker knows even of a client that sends nothing. Later calls do nothing. See OpensLate.
func (c *base) Open() {
	if c.opened.Swap(true) {
		return
	}
	if err := c.broker.Submit(job{c}); err != nil {
		c.handler.Farewell(err, 0)
		c.release(true)
		c.stopInput()
	}
}

func tooManyConnections(limits *core.Limits) error {
	return fault.New(message.ErrLimit, "the broker has %d connections, which is its limit", limits.MaxConnections)
}

// Resume gives the connection another turn on the loop. Any goroutine may call it.
func (c *base) Resume() {
	c.mu.Lock()
	submitted, submit := c.submitted, c.broker.Submit
	if c.heavy.Load() || c.uncommitted.bytes > lightBytes {
		submit = c.broker.SubmitBulk
	}
	c.submitted = true
	c.mu.Unlock()
	if submitted {
		return
	}
	if err := submit(job{c}); err != nil {
		// The store has stopped. Its loop has ended the session, or there never was a session.
		c.stopInput()
		c.send(true)
	}
}

// ResumeBulk is Resume for a turn that is known to be long. Other connections' short turns may overtake it.
func (c *base) ResumeBulk() {
	c.heavy.Store(true)
	c.Resume()
}

// Disconnect has the loop end the connection and tell the client the cause. Any goroutine may call it.
func (c *base) Disconnect(cause error) {
	c.mu.Lock()
	first := c.input.disconnectCause == nil
	if first {
		c.input.disconnectCause = cause
	}
	c.mu.Unlock()
	if first {
		c.broker.Config().Log.Warn("closed a connection", "peer", c.peer.Address, "cause", cause)
		c.Resume()
	}
}

// errPanic ends a connection that has met a fault in coney's own code.
var errPanic = fault.New(message.ErrClosed, "the broker failed on this connection; its log says why")

func (c *base) panicked(value any) {
	c.broker.Config().Log.Error("panic in a connection", "peer", c.peer.Address, "panic", value, "stack", string(debug.Stack()))
	c.Disconnect(errPanic)
}

// evict disconnects a client that does not read its output. The socket is closed at once, since such a client
// would not read the reason either.
func (c *base) evict() {
	c.Disconnect(fault.New(message.ErrLimit, "the client did not read while others waited for the memory of its output"))
	c.writeFailed.Store(true)
	_ = Go(c.broker, func() { _ = c.socket.Close() }) // fails only if the broker is closing, which closes the socket too
}

// stopInput wakes and stops the parser, and starts the linger timer, which closes the socket if the client does not.
func (c *base) stopInput() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.input.stopped {
		return
	}
	c.input.stopped = true
	close(c.inputStopped)
	c.progress.Signal()
	c.wake()
	rounds := 0
	c.linger = time.AfterFunc(lingerTime, func() {
		c.mu.Lock()
		rounds++
		waitingForClient := c.share.Unsent() > 0 || c.clientCloses.Load()
		keepOpen := waitingForClient && rounds < lingerRounds && c.broker.Closing().Err() == nil
		if keepOpen {
			c.linger.Reset(lingerTime)
		}
		c.mu.Unlock()
		if !keepOpen {
			_ = c.socket.Close()
		}
	})
}

// closeOutput runs on the writing goroutine when the last output is written, or cannot be. Where it can, it closes
// the socket only for writing.
func (c *base) closeOutput() {
	defer close(c.outputDone)
	if c.clientCloses.Load() {
		return
	}
	half, ok := c.socket.(interface{ CloseWrite() error })
	if ok && c.broker.Closing().Err() == nil {
		if err := half.CloseWrite(); err == nil {
			return
		}
	}
	_ = c.socket.Close()
}
