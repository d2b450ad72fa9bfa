package native

import (
	"fmt"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/publication"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

func publishVerbs() []*Verb {
	return []*Verb{
		{
			Name: "PUBLISH", Args: []string{"name"}, HasBody: true, Help: "send a message to a queue, a stream or an exchange",
			Options: publication.Fields(), parse: parsePublish,
		},
		{Name: "PUSH", Args: []string{"name"}, HasBody: true, Help: "add an item at the right of a list", Options: option.Fields[core.SinglePush](), parse: parsePush},
		defineOnConnection("BEGIN", "start a transaction of publishes and acknowledgements", (*connection).begin),
		defineOnConnection("COMMIT", "carry out the whole transaction, or none of it", (*connection).commit),
		defineOnConnection("ROLLBACK", "discard the transaction", (*connection).rollback),
	}
}

func parsePublish(args []string, f *proto.Frame) (action, error) {
	p, err := publication.New(args[0], f.Options, f.Body)
	if err != nil {
		return nil, err
	}
	return func(c *connection, tx *store.Tx) error { return c.publish(tx, p) }, nil
}

func parsePush(args []string, f *proto.Frame) (action, error) {
	name, value, options := args[0], f.Body, new(core.SinglePush)
	push := func(c *connection, tx *store.Tx) error { return c.count(c.Session.Push(tx, name, value, *options)) }
	return push, option.Set(options, f.Options...)
}

func (c *connection) publish(tx *store.Tx, p core.Publication) error {
	if c.txn != nil {
		if c.txn.failure != nil {
			return c.ok() // the transaction cannot commit, so the message is not kept
		}
		if err := c.Retain(p.Weight()); err != nil {
			return err
		}
		return c.done(c.txn.Publish(c.broker, p))
	}
	receipt, err := c.Session.Publish(tx, p)
	if err == nil {
		c.OpenReply(c.ref, true)
		c.receipt(receipt)
		c.EndFrame()
	}
	return err
}

func (c *connection) receipt(r core.Receipt) {
	if r.Appended {
		c.OffsetAndID(r.Offset, r.ID)
	}
	if r.Duplicate {
		c.Literal("duplicate", "true")
	}
	if !r.Routed {
		c.Literal("routed", "false")
	}
}

// transaction is an open BEGIN. Any command that fails in it makes COMMIT fail, so that a pipelined transaction cannot
// commit in part.
type transaction struct {
	core.Transaction
	failure error
}

var (
	errInTransaction = fault.New(message.ErrConflict, "a transaction is open")
	errNoTransaction = fault.New(message.ErrConflict, "no transaction is open")
)

func (c *connection) begin(*store.Tx, []string, *noOptions) error {
	if c.txn != nil {
		return errInTransaction
	}
	c.txn = &transaction{}
	return c.ok()
}

type commitOptions struct {
	Receipts bool `opt:"receipts" help:"list what became of each message"`
}

func (c *connection) commit(tx *store.Tx, _ []string, o *commitOptions) error {
	t := c.txn
	if t == nil {
		return errNoTransaction
	}
	defer t.Rollback()
	c.Unretain(c.Retained())
	c.txn = nil
	if t.failure != nil {
		return fmt.Errorf("rolled back, since a command in the transaction failed: %w", t.failure)
	}
	receipts, err := c.Session.Commit(tx, &t.Transaction)
	if err != nil || !o.Receipts {
		return c.done(err)
	}
	c.OpenList(c.ref, len(receipts), func(i int) { c.receipt(receipts[i]) })
	c.EndFrame()
	return nil
}

func (c *connection) rollback(*store.Tx, []string, *noOptions) error {
	if c.txn == nil {
		return errNoTransaction
	}
	c.txn.Rollback()
	c.Unretain(c.Retained())
	c.txn = nil
	return c.ok()
}
