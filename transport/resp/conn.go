package resp

import (
	"errors"
	"net"
	"runtime"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// command is a parsed request.
type command struct {
	spec *spec
	args []string // with the command's name
	size int
	// refusal is why the command cannot run at all. If the command also has no arguments, the connection is closed.
	refusal error
	// xadd is the parsed form of an XADD. It is parsed before it reaches the loop.
	xadd *xaddRequest
}

// connection is one client. Parse runs on the parsing goroutine, and everything else on the loop.
type connection struct {
	*conn.Conn[command]
	writer
	server *server
	local  net.Addr
	opened time.Time

	tx      *store.Tx
	current *command // the command that is running, or nil
	start   mark     // where the current command's reply starts
	last    *spec
	lastAt  int64
	ran     int64

	secret *core.Secret // the password that is being checked, or nil
	notYet *core.NotYet

	library, libraryVersion string
	database                int
	muted, skipNext         bool
	quitting, released      bool

	transaction   *transaction
	watch         core.Watch
	blocked       *blocked
	long          *longCommand
	awaited       *store.Task // set while a long command holds a key that the next command names
	draft         draft
	counted       bool // the first waiting command has been counted in ran
	answered      bool // the first waiting command has its reply, which may still be going out in pages
	pages         []*pagedReply
	topics        [core.TopicKinds]map[string]struct{}
	waitingPushes []byte // pushes that wait for the end of the running command's reply
	overrun       *store.Task
}

var errHTTP = errors.New("an HTTP request")

// Parse implements [conn.Handler].
func (c *connection) Parse(r *conn.Reader) {
	p := parser{r: r, limits: c.server.limits}
	for {
		args, size, err := p.next()
		if err != nil {
			if _, bad := errors.AsType[protocolError](err); bad {
				c.Push(command{refusal: err}, 0)
			}
			return
		}
		// A web page can make a browser post commands to a local port, so an HTTP request ends the connection.
		if is(args[0], "post") || is(args[0], "host:") {
			c.Push(command{refusal: errHTTP}, 0)
			return
		}
		yieldBeforePublish(r, args[0])
		c.Push(newCommand(args, size), size)
		if c.Rest() {
			return
		}
	}
}

// Execute implements [conn.Handler].
func (c *connection) Execute(tx *store.Tx, cmd *command) *core.NotYet {
	if !c.counted {
		c.counted = true
		c.ran++
	}
	waits := c.long != nil || c.awaited != nil || c.blocked != nil && !c.blocked.due
	if !waits && c.blocked != nil && c.HungUp() {
		return core.ErrBlocked // a client that has disconnected must not take an item or an entry
	}
	if !waits && !c.answered {
		c.runCommand(tx, cmd)
	}
	switch {
	case c.notYet != nil:
		return c.notYet
	case c.blocked != nil:
		return core.ErrBlocked
	case c.long != nil || c.awaited != nil:
		return core.ErrInSteps
	}
	c.answered = false
	if len(c.pages) > 0 {
		began := c.server.uptime()
		c.answered = c.sendPages(tx)
		c.countWork(cmd.spec, began)
	}
	if c.answered {
		return core.ErrNotYet
	}
	c.counted = false
	if c.quitting {
		c.End(tx)
	}
	return nil
}

// runCommand runs a command, for the first time or after it has waited.
func (c *connection) runCommand(tx *store.Tx, cmd *command) {
	c.tx, c.current, c.lastAt = tx, cmd, tx.Now()
	if c.blocked != nil {
		c.blocked.due = false
	}
	c.start = c.mark()
	skip := c.skipNext
	c.skipNext = false
	err := c.dispatch(cmd)
	if errors.Is(err, errLong) {
		c.long.skip = skip
		c.stopBlocking(tx)
		return
	}
	c.finishReply(err, skip)
}

// finishReply finishes the reply to the current command, unless the command has to wait. skip is true if CLIENT REPLY
// SKIP applies to the command.
func (c *connection) finishReply(err error, skip bool) {
	if errors.Is(err, errBlocked) {
		c.skipNext = skip
	} else {
		if err != nil {
			c.error(err)
		}
		c.stopBlocking(c.tx)
		spec := c.current.spec
		alwaysAnswers := spec != nil && spec.flags&neverMuted != 0
		if (skip || c.muted) && !alwaysAnswers {
			c.closePages()
			c.start.undo()
		}
	}
	c.closeDraft()
	c.current = nil
	if len(c.waitingPushes) > 0 {
		*c.out, c.waitingPushes = append(*c.out, c.waitingPushes...), nil
	}
}

func (c *connection) dispatch(cmd *command) error {
	if cmd.args == nil {
		c.quitting = true
		if errors.Is(cmd.refusal, errHTTP) {
			c.tx.Log.Warn("dropped an HTTP request to the Redis port", "peer", c.Session.Address)
			return nil
		}
		return cmd.refusal
	}
	if cmd.refusal != nil {
		return c.refuse(cmd, cmd.refusal)
	}
	if cmd.spec.flags&beforeLogin == 0 && c.Session.RequireLogin() != nil {
		return c.refuse(cmd, core.ErrNotLoggedIn)
	}
	c.last = cmd.spec
	if !c.resp3 && c.subscribed() && cmd.spec.flags&whileSubscribed == 0 {
		return c.refuse(cmd, errorf("ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET "+
			"are allowed in this context", cmd.spec.name))
	}
	if c.transaction != nil && cmd.spec.flags&neverQueued == 0 {
		return c.enqueue(cmd)
	}
	if c.awaitKeys(cmd) {
		return errBlocked
	}
	if cmd.spec.flags&stepped != 0 {
		c.openDraft()
	}
	return c.run(cmd)
}

// Closing implements [conn.Handler]. A long command gets a moment to finish.
func (c *connection) Closing(*store.Tx) bool { return c.long != nil }

// Farewell implements [conn.Handler]. Clients reconnect after a plain close but give up after an error. So an error is
// sent only for a refused connection, or for a write whose outcome is unknown.
func (c *connection) Farewell(cause error, lost int) {
	if c.draft.open { // an unfinished reply is never sent
		defer func(out *[]byte) { c.out = out }(c.out)
		c.out = &c.Staged
	}
	switch {
	case errors.Is(cause, core.ErrNotLoggedIn):
		c.error(cause)
	case c.Session == nil && errors.Is(cause, message.ErrDenied):
		c.refuseConnection("DENIED " + cause.Error())
	case c.Session == nil && errors.Is(cause, message.ErrLimit):
		c.refuseConnection("ERR max number of clients reached")
	case lost > 0 && (len(c.pages) == 0 || c.draft.open) && !c.answered:
		c.error(cause)
	}
}

func (c *connection) refuseConnection(text string) {
	c.server.stats.rejectedConnections++
	c.errorLine(text)
}

// Release implements [conn.Handler].
func (c *connection) Release(tx *store.Tx) {
	c.released = true
	if c.Session != nil {
		c.tx = tx
		c.stopBlocking(tx)
		c.closePages()
		c.endLargeReply()
		c.forgetState()
	}
}

// forgetState ends the transaction, the watch and the subscriptions.
func (c *connection) forgetState() {
	c.transaction = nil
	c.Unretain(c.Retained())
	c.Session.Unwatch(c.tx, &c.watch)
	for kind, names := range c.topics {
		for name := range names {
			c.Session.StopListening(c, core.Topic{Kind: core.TopicKind(kind), Name: name})
		}
	}
	clear(c.topics[:])
}

// yieldBeforePublish lets other connections pass the commands that they have already received to the loop. Some clients
// send SUBSCRIBE and then publish on another connection without waiting for the reply. If both connections become
// readable together, Go wakes them in reverse order. A pipeline yields only at its last command.
func yieldBeforePublish(r *conn.Reader, name string) {
	if r.Buffered() == 0 && (is(name, "publish") || is(name, "spublish")) {
		runtime.Gosched()
	}
}
