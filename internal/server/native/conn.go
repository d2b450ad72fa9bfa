package native

import (
	"errors"
	"io"
	"strconv"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

type command struct {
	run  action
	ref  string
	json bool
}

// connection is one client of the native protocol.
type connection struct {
	*conn.Conn[command]
	broker   *core.Broker
	jsonOnly bool

	// These belong to the loop.
	responder
	ran       []string // the refs of this batch's commands, in case it is dropped
	channel   *core.Channel
	consumers int
	detailed  map[*core.Consumer]bool
	draining  map[*core.Consumer]bool // those that can finish without another word from the client
	details   bool                    // of the GET that is running
	txn       *transaction
	long      longReply
}

// ServeLines serves one client to its end. If its first line starts with {" it speaks JSON, an
// object a line.
func ServeLines(b *core.Broker, peer core.Peer, socket io.ReadWriteCloser) {
	serve(b, peer, socket, false)
}

// ServeJSON serves one client that speaks JSON, an object a line.
func ServeJSON(b *core.Broker, peer core.Peer, socket io.ReadWriteCloser) {
	serve(b, peer, socket, true)
}

func serve(b *core.Broker, peer core.Peer, socket io.ReadWriteCloser, json bool) {
	c := &connection{Conn: conn.NewConn[command](b, peer, socket), broker: b, jsonOnly: json}
	c.JSON, c.parts = json, c
	c.stageIn(&c.Outbox)
	c.Serve(c)
}

const byteOrderMark = "\ufeff"

// sniff passes over a byte order mark, which some shells send first, and reports whether JSON follows.
func sniff(r *conn.Reader) bool {
	startsWith := func(prefix string) bool {
		for n := 1; n <= len(prefix); n++ {
			if start, err := r.Peek(n); err != nil || string(start) != prefix[:n] {
				return false
			}
		}
		return true
	}
	if startsWith(byteOrderMark) {
		_, _ = r.Next(len(byteOrderMark)) // they are buffered
	}
	return startsWith(`{"`) || startsWith(`{ `)
}

func (c *connection) Parse(r *conn.Reader) {
	d := decoder{input: r, maxBody: c.broker.Config().MaxMessageBytes, json: c.jsonOnly || sniff(r)}
	for f := new(proto.Frame); ; {
		var run action
		err := d.next(f)
		refused, isRefusal := errors.AsType[refusal](err)
		if err == nil {
			if run, err = prepare(f, d.json); err == nil {
				err = checkView(c.broker, f.Verb)
			}
		} else if !isRefusal {
			return
		}
		if err != nil {
			run = refuse(f, err)
		}
		if c.Push(command{run, f.Ref, d.json}, f.Size); refused.fatal {
			return
		}
	}
}

// refuse returns the action for a command that cannot be run.
func refuse(f *proto.Frame, cause error) action {
	f.Body = nil
	producer := f.Option("producer")
	seq, _ := strconv.ParseInt(f.Option("seq"), 10, 64)
	return func(c *connection, tx *store.Tx) error {
		if producer != "" {
			c.Session.Refuse(tx, producer, seq)
		}
		return cause
	}
}

func (c *connection) Execute(tx *store.Tx, cmd *command) *core.NotYet {
	if c.channel == nil {
		c.session, c.channel = c.Session, c.Session.OpenChannel(c)
	}
	c.ref, c.JSON = cmd.ref, cmd.json
	if c.JSON {
		c.ran = append(c.ran[:c.Ran()-1], cmd.ref)
	}
	c.long.finishedNow = c.long.finishedNow && c.Ran() > 1
	err := cmd.run(c, tx)
	if notYet := core.AsNotYet(err); notYet != nil {
		return notYet
	}
	switch {
	case err != nil && c.isMidReply(0):
		c.End(tx)
	case err != nil:
		if c.txn != nil && c.txn.failure == nil {
			c.txn.failure = err
		}
		c.ErrorReply(c.ref, c.public(err))
	}
	return nil
}

// public logs an internal error, and returns an error that is safe to send to the client.
func (c *connection) public(err error) error {
	if fault.Code(err) != fault.Internal {
		return err
	}
	c.broker.Config().Log.Error("a command failed", "cause", err)
	return errors.New("the broker failed; its log says why")
}

func (c *connection) Deliver(tx *store.Tx, d *core.Delivery) {
	c.JoinBatch(tx)
	details := c.detailed[d.Consumer]
	if d.Consumer.Tag == "" {
		c.OpenReply(c.ref, true)
		c.Number("tag", int64(d.Tag))
		details = c.details
	} else {
		c.OpenPush("MSG", "msg")
		c.Word("consumer", d.Consumer.Tag)
		c.NumberWord("tag", int64(d.Tag))
	}
	if d.MustStart {
		c.Literal("start", "true")
	}
	c.storedMessage(tx, d.From, &d.MessageRow, details)
	c.EndFrame()
}

func (c *connection) openNotice(kind string) {
	c.OpenPush("NOTICE", "notice")
	c.Word("notice", kind)
}

func (c *connection) cause(err error) {
	c.Text("code", fault.Code(err))
	c.Text("message", err.Error())
}

func (c *connection) forget(consumer *core.Consumer) {
	delete(c.detailed, consumer)
	if c.draining[consumer] {
		delete(c.draining, consumer)
		c.Unfinished = len(c.draining) > 0
		c.Resume()
	}
}

func (c *connection) Cancelled(tx *store.Tx, consumer *core.Consumer, cause error) {
	c.JoinBatch(tx)
	c.forget(consumer)
	if cause == nil {
		c.openNotice("done")
		c.Text("consumer", consumer.Tag)
	} else {
		c.openNotice("cancelled")
		c.Text("consumer", consumer.Tag)
		c.cause(cause)
	}
	c.EndFrame()
}

// Closing waits for a client that may still want to acknowledge, and for a command, which will go
// on through the file's next holder.
func (c *connection) Closing(*store.Tx) bool {
	c.openNotice("shutdown")
	select {
	case <-c.broker.Yielded():
		c.Literal("yielding", "true")
	default:
	}
	c.EndFrame()
	return c.Session.HoldsDeliveries() || c.Session.Privileged && c.channel != nil
}

func (c *connection) Farewell(cause error, lost int) {
	if c.isMidReply(lost) {
		return
	}
	deposed := errors.Is(cause, store.ErrNotLeader)
	if deposed { // a command then goes on through the next leader
		c.openNotice("shutdown")
		c.EndFrame()
	}
	for i := range lost {
		var ref string
		if c.JSON {
			ref = c.ran[i]
		}
		c.ErrorReply(ref, cause)
	}
	if errors.Is(cause, message.ErrDenied) || c.Session == nil && errors.Is(cause, message.ErrLimit) {
		c.ErrorReply("", cause)
		return
	} else if deposed {
		cause = store.ErrNotLeader
	}
	c.openNotice("closed")
	c.cause(cause)
	c.EndFrame()
}

func (c *connection) Release(*store.Tx) {}
