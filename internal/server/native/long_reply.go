package native

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
)

// longReply is a connection's state for a reply that is staged over many batches, as fast as the client reads it.
// Nothing else may be sent in the middle of such a reply. Deliveries wait. Frames that cannot wait, such as a notice or
// a live subscription's message, are held back until the reply ends.
//
// If the reply cannot be finished, it is cut short and the connection is closed.
type longReply struct {
	// held collects the other frames while a reply is unfinished. It is nil at all other times.
	held *conn.Outbox
	// finishedNow means that a long reply ended in the running batch. If the batch is dropped, the reply is unfinished
	// again.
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

// finishReply is called after the last byte of a reply. It releases the frames that were held back.
func (c *connection) finishReply(tx *store.Tx) error {
	if c.long.held != nil {
		c.StageHeld(c.long.held)
		c.stageIn(&c.Outbox)
		c.long = longReply{finishedNow: true}
		c.Session.Wake(tx)
	}
	return nil
}

// isMidReply reports whether the client has only part of a reply. lost is the number of commands in a dropped batch.
func (c *connection) isMidReply(lost int) bool {
	return c.long.held != nil || lost > 0 && c.long.finishedNow
}

// Congested makes deliveries wait for an unfinished reply too.
func (c *connection) Congested() bool { return c.long.held != nil || c.Conn.Congested() }

// Overrun reports whether the client's output exceeds its limit, and counts the frames that are held back too.
func (c *connection) Overrun() bool {
	return c.Conn.Overrun() || c.long.held != nil && c.long.held.Backlog() >= c.broker.Config().Limits.MaxOutputBytes
}
