package conn

// This file holds every state of a connection and the transitions between them. There are four separate
// states, because each changes on its own goroutine or independently of the others:
//
//	phase        the loop, without a lock      whether commands run
//	inputState   any goroutine, under Conn.mu  whether the parser is still reading
//	loginState   the loop, under Conn.mu       whether the parser may read a large command
//	writerState  any, under Outbox.mu          whether a goroutine is writing to the socket
//
// A connection ends in these steps:
//
//  1. Something starts the end: the input has ended and its commands have run (see Conn.shouldEnd), the handler
//     calls End, the broker ends the session, a batch is dropped, or any goroutine calls Disconnect.
//  2. The loop closes the session and releases the handler (phaseReleased).
//  3. The commit queues the last output (writerFinishing) and stops the parser (inputState.stopped). After a
//     dropped batch, this step comes before step 2.
//  4. The writer sends the last output, and closes the socket for writing.
//  5. Conn.finish returns when the client closes its side, or when the linger timer closes the socket.

// phase says whether a connection's commands run. Only the loop reads or writes it.
//
//	from                          to        when
//	connecting                    running   the first turn on the loop has opened the session
//	running                       blocked   a command waits for something that may never happen
//	blocked                       running   that command is tried again
//	connecting, running, blocked  ending    the client is refused or disconnected, a batch is dropped, or End is called
//	ending                        released  End has closed the session, and calls Handler.Release
type phase uint8

const (
	phaseConnecting phase = iota
	// phaseRunning includes short waits: for the next batch, for background work, or for output to drain.
	phaseRunning
	// phaseBlocked is a wait that ends the connection if the client has left. Once a write to the socket has
	// failed, every wait is of this kind.
	phaseBlocked
	phaseEnding
	phaseReleased
)

// ended reports whether no more commands will run.
func (p phase) ended() bool { return p >= phaseEnding }

// moveTo makes a transition. Once a connection has ended, it only moves forward: a command may end its own
// connection, and a released connection may still be aborted.
func (p *phase) moveTo(next phase) {
	if !p.ended() || next > *p {
		*p = next
	}
}

// inputState says how far the end of the input has got. Conn.mu guards it. The fields are independent: each is
// set once, and they may be set in any order.
type inputState struct {
	// exhausted is set by the parsing goroutine when Handler.Parse has returned. Commands may still be queued.
	exhausted bool
	// stopped is set when no more commands will run. It makes the parser's next read fail.
	stopped bool
	// disconnectCause is set by any goroutine, to have the loop end the connection at its next turn.
	disconnectCause error
}

// loginState is what the parser knows of the client's login. Only the loop writes it, after a commit and under
// Conn.mu, so the loop may read it without the lock.
//
//	from                      to               when a batch is committed, and the session
//	unknown                   unauthenticated  needs a login
//	unknown, unauthenticated  loggedIn         needs no login, or has logged in; this state is final
type loginState uint8

const (
	loginUnknown loginState = iota
	unauthenticated
	loggedIn
)

// writerState says whether a goroutine is writing to the socket. Outbox.mu guards it.
//
//	from           to         when
//	idle           running    output is queued, which starts the goroutine
//	running        idle       the goroutine finds the queue empty, and exits
//	idle, running  finishing  the last output is queued; this state is final, and later output is dropped
type writerState uint8

const (
	writerIdle writerState = iota
	writerRunning
	writerFinishing
)

// batchState is a connection's part in the store's current batch. Only the loop uses it, and the end of the
// batch resets it.
type batchState struct {
	joined   bool // the batch will call Done
	hasReply bool // a command has staged a reply, so the commit must sync
	commands int  // how many have run, including the one that is running
	finished load // the memory of the command batches that have run completely
}
