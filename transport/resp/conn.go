package resp

import (
	"errors"
	"net"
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
	// refusal is why it cannot run at all. Without a spec or arguments, it ends the connection.
	refusal error
	// addition is an XADD, taken apart before it reaches the loop.
	addition *addition
}

// connection is one client. Apart from Parse, it belongs to the loop.
type connection struct {
	*conn.Conn[command]
	writer
	server *server
	local  net.Addr
	opened time.Time

	tx      *store.Tx
	current *command // while it runs
	start   mark     // of its reply
	last    *spec
	lastAt  int64
	ran     int64

	secret  *core.Secret // while it is being checked
	pending *core.NotYet

	library, libraryVersion string
	database                int
	muted, skipNext         bool
	quitting, released      bool

	transaction *transaction
	watch       core.Watch
	blocked     *blocked
	long        *longCommand
	awaited     *store.Task // while a long command holds a key that the next command names
	draft       draft
	begun       bool // the command at the head has been counted
	answered    bool // the command at the head has its reply, which may still be going out in pages
	pages       []*pagedReply
	topics      [core.TopicKinds]map[string]struct{}
	heard       []byte // pushes that wait for the end of the running command's reply
	overrun     *store.Task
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
		// A web page can make a browser post commands to a local port.
		if is(args[0], "post") || is(args[0], "host:") {
			c.Push(command{refusal: errHTTP}, 0)
			return
		}
		yieldBeforePublish(r, args[0])
		c.Push(newCommand(args, size), size)
	}
}

// Execute implements [conn.Handler].
func (c *connection) Execute(tx *store.Tx, cmd *command) *core.NotYet {
	if !c.begun {
		c.begun = true
		c.server.commands++
		c.ran++
	}
	waits := c.long != nil || c.awaited != nil || c.blocked != nil && !c.blocked.due
	if !waits && c.blocked != nil && c.HungUp() {
		return core.ErrBlocked // it must take nothing with it
	}
	if !waits && !c.answered {
		c.attempt(tx, cmd)
	}
	switch {
	case c.pending != nil:
		return c.pending
	case c.blocked != nil:
		return core.ErrBlocked
	case c.long != nil || c.awaited != nil:
		return core.ErrInSteps
	}
	if c.answered = len(c.pages) > 0 && c.sendPages(tx); c.answered {
		return core.ErrNotYet
	}
	if c.begun = false; c.quitting {
		c.End(tx)
	}
	return nil
}

// attempt runs a command, for the first time or after it has waited.
func (c *connection) attempt(tx *store.Tx, cmd *command) {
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
	c.conclude(err, skip)
}

// conclude finishes the reply to the current command, unless that has to wait. skip is CLIENT REPLY SKIP.
func (c *connection) conclude(err error, skip bool) {
	if errors.Is(err, errBlocked) {
		c.skipNext = skip
	} else {
		if err != nil {
			c.error(err)
		}
		c.stopBlocking(c.tx)
		if spec := c.current.spec; (skip || c.muted) && (spec == nil || spec.flags&neverMuted == 0) {
			c.closePages()
			c.start.undo()
		}
	}
	c.closeDraft()
	if c.current = nil; len(c.heard) > 0 {
		*c.out, c.heard = append(*c.out, c.heard...), nil
	}
}

func (c *connection) dispatch(cmd *command) error {
	if cmd.args == nil {
		if c.quitting = true; errors.Is(cmd.refusal, errHTTP) {
			c.tx.Log.Warn("dropped an HTTP request to the Redis port", "peer", c.Session.Address)
			return nil
		}
		return cmd.refusal
	}
	if cmd.refusal != nil {
		return c.refuse(cmd, cmd.refusal)
	}
	if cmd.spec.flags&forStrangers == 0 && c.Session.RequireLogin() != nil {
		return c.refuse(cmd, core.ErrStranger)
	}
	if c.last = cmd.spec; !c.resp3 && c.subscribed() && cmd.spec.flags&whileSubscribed == 0 {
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
	return cmd.run(c)
}

// Closing implements [conn.Handler]. A long command gets a moment to finish.
func (c *connection) Closing(*store.Tx) bool { return c.long != nil }

// Farewell implements [conn.Handler]. Clients reconnect after a close but give up after an error, so
// only a refusal and a write of unknown outcome get one.
func (c *connection) Farewell(cause error, lost int) {
	if c.draft.open { // an unfinished reply is never sent
		defer func(out *[]byte) { c.out = out }(c.out)
		c.out = &c.Staged
	}
	switch {
	case errors.Is(cause, core.ErrStranger):
		c.error(cause)
	case c.Session == nil && errors.Is(cause, message.ErrDenied):
		c.error(replyError("DENIED " + cause.Error()))
	case c.Session == nil && errors.Is(cause, message.ErrLimit):
		c.error(replyError("ERR max number of clients reached"))
	case lost > 0 && (len(c.pages) == 0 || c.draft.open) && !c.answered:
		c.error(cause)
	}
}

// Release implements [conn.Handler].
func (c *connection) Release(tx *store.Tx) {
	if c.released = true; c.Session != nil {
		c.tx = tx
		c.stopBlocking(tx)
		c.closePages()
		c.stopBeingBulky()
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
