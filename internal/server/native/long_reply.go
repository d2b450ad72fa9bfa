package native

import (
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
)

// longReply is a connection's state for a reply that is staged over many batches, as fast as the client
// reads it. Nothing else may be sent in the middle of such a reply: deliveries wait, and what cannot wait,
// such as a notice or a live subscription's message, is held back until the reply ends.
//
// A reply that cannot be finished stops where it is, and the connection is closed.
type longReply struct {
	// held is where the connection's encoder stages while a reply is unfinished, and otherwise nil.
	held *conn.Outbox
	// finishedNow says that a reply has ended in the running batch, and is unfinished again if that is dropped.
	finishedNow bool
}

// defineLong is define for a verb that may take many batches. start gives the action that is run in each.
func defineLong[O any](usage, help string, start func(args []string, options *O) action) *Verb {
	words := strings.Fields(usage)
	v := &Verb{Name: words[0], Args: words[1:], Help: help, Options: option.Fields[O]()}
	v.parse = func(args []string, f *Frame) (action, error) {
		options := new(O)
		if err := option.Set(options, f.Options...); err != nil {
			return nil, err
		}
		run := start(slices.Clone(args), options)
		return func(c *connection, tx *store.Tx) error {
			if err := c.Session.RequireLogin(); err != nil {
				return err
			}
			return run(c, tx)
		}, nil
	}
	return v
}

// replyEncoder stages a part of the running command's reply, even while all else is held back.
func (c *connection) replyEncoder() encoder { return encoder{out: &c.Outbox, json: c.json} }

// continueReply leaves the rest of a reply that has begun for the next batch.
func (c *connection) continueReply() error {
	if c.long.held == nil {
		c.long.held = new(conn.Outbox)
		c.out = c.long.held
	}
	return core.ErrNotYet
}

// finishReply follows the last byte of a reply that may have been continued.
func (c *connection) finishReply(tx *store.Tx) error {
	if c.long.held != nil {
		c.StageHeld(c.long.held)
		c.out, c.long = &c.Outbox, longReply{finishedNow: true}
		c.Session.Wake(tx)
	}
	return nil
}

// isMidReply reports whether the client has only a part of a reply, given how many commands a dropped batch lost.
func (c *connection) isMidReply(lost int) bool {
	return c.long.held != nil || lost > 0 && c.long.finishedNow
}

// Congested makes deliveries wait for an unfinished reply too.
func (c *connection) Congested() bool { return c.long.held != nil || c.Conn.Congested() }

// Overrun counts what is held back too.
func (c *connection) Overrun() bool {
	return c.Conn.Overrun() || c.long.held != nil && c.long.held.Backlog() >= c.broker.Config().Limits.MaxOutputBytes
}
