package native

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto"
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

// partEncoder stages in the connection's own outbox, even while other frames are held back.
func (c *connection) partEncoder(tx *store.Tx) proto.Encoder {
	c.JoinBatch(tx) // makes room in a pooled buffer
	return proto.Encoder{Out: &c.Staged, JSON: c.JSON}
}

// continueReply leaves the rest of a reply that has begun for the next batch.
func (c *connection) continueReply() error {
	if c.long.held == nil {
		c.long.held = new(conn.Outbox)
		c.stageIn(c.long.held)
	}
	return core.ErrNotYet
}

// finishReply follows the last byte of a reply that may have been continued.
func (c *connection) finishReply(tx *store.Tx) error {
	if c.long.held != nil {
		c.StageHeld(c.long.held)
		c.stageIn(&c.Outbox)
		c.long = longReply{finishedNow: true}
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
