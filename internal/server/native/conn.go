package native

import (
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// action is a command that has been parsed. It stages its own reply, unless it returns an error.
type action func(c *connection, tx *store.Tx) error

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
	encoder
	ref       string   // of the command that is running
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
	c.encoder = encoder{out: &c.Outbox, json: json}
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
	d := Decoder{Reader: r, MaxBody: c.broker.Config().MaxMessageBytes, JSON: c.jsonOnly || sniff(r)}
	for f := new(Frame); ; {
		var run action
		err := d.Next(f)
		refused, isRefusal := errors.AsType[refusal](err)
		if err == nil {
			if run, err = prepare(f, d.JSON); err == nil {
				err = c.checkView(f.Verb)
			}
		} else if !isRefusal {
			return
		}
		if err != nil {
			run = refuse(f, err)
		}
		if c.Push(command{run, f.Ref, d.JSON}, f.Size); refused.fatal {
			return
		}
	}
}

// refuse returns the action for a command that cannot be run.
func refuse(f *Frame, cause error) action {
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
		c.channel = c.Session.OpenChannel(c)
	}
	c.ref, c.json = cmd.ref, cmd.json
	if c.json {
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
		c.fault(c.ref, c.public(err))
	}
	return nil
}

// public logs an error that is not the client's business, and returns what the client may hear.
func (c *connection) public(err error) error {
	if fault.Code(err) != fault.Internal {
		return err
	}
	c.broker.Config().Log.Error("a command failed", "cause", err)
	return errors.New("the broker failed; its log says why")
}

// ok stages a reply with these options.
func (c *connection) ok(pairs ...option.Pair) error {
	c.openReply(c.ref, true)
	c.pairs(pairs)
	c.end()
	return nil
}

// done stages a bare reply unless there is an error.
func (c *connection) done(err error) error {
	if err != nil {
		return err
	}
	return c.ok()
}

func (c *connection) count(n int64, err error) error {
	if err == nil {
		c.openReply(c.ref, true)
		c.number("count", n)
		c.end()
	}
	return err
}

func show[T any](c *connection, info T, err error) error {
	if err != nil {
		return err
	}
	return c.ok(option.Pairs(info)...)
}

func list[T any](c *connection, items []T, err error) error {
	if err == nil {
		c.openList(c.ref, len(items), func(i int) { c.pairs(option.Pairs(items[i])) })
		c.end()
	}
	return err
}

func (c *connection) Deliver(tx *store.Tx, d *core.Delivery) {
	c.JoinBatch(tx)
	details := c.detailed[d.Consumer]
	if d.Consumer.Tag == "" {
		c.openReply(c.ref, true)
		c.number("tag", int64(d.Tag))
		details = c.details
	} else {
		c.openPush("MSG", "msg")
		c.word("consumer", d.Consumer.Tag)
		c.numberWord("tag", int64(d.Tag))
	}
	if d.MustStart {
		c.literal("start", "true")
	}
	c.record(tx, d.From, &d.MessageRow, details)
	c.end()
}

// record stages a stored message. details adds what a plain delivery leaves out.
func (c *connection) record(tx *store.Tx, from *core.Destination, r *store.MessageRow, details bool) {
	c.routing(r.Message)
	if from != nil && from.Stream != nil {
		c.place(stream.Offset(r), r.ID)
	} else if from != nil && from.Queue != nil && details {
		c.number("position", from.Queue.Place(r))
	}
	if details {
		c.time("time", time.UnixMilli(r.Time))
		if o := from.Origin(tx, r); o != nil {
			c.text("origin", o.Name)
			c.number("origin-offset", o.Offset)
			c.time("origin-time", o.Time)
		}
	}
	if r.Deliveries > 0 {
		c.literal("redelivered", "true")
		if details {
			c.number("deliveries", r.Deliveries)
		}
	}
	c.content(r.Message)
}

func (c *connection) time(name string, t time.Time) { c.text(name, t.UTC().Format(option.TimeLayout)) }

func (c *connection) openNotice(kind string) {
	c.openPush("NOTICE", "notice")
	c.word("notice", kind)
}

func (c *connection) cause(err error) {
	c.text("code", fault.Code(err))
	c.text("message", err.Error())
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
		c.text("consumer", consumer.Tag)
	} else {
		c.openNotice("cancelled")
		c.text("consumer", consumer.Tag)
		c.cause(cause)
	}
	c.end()
}

// Closing waits for a client that may still want to acknowledge, and for a command, which will go
// on through the file's next holder.
func (c *connection) Closing(*store.Tx) bool {
	c.openNotice("shutdown")
	select {
	case <-c.broker.Yielded():
		c.literal("yielding", "true")
	default:
	}
	c.end()
	return c.Session.HoldsDeliveries() || c.Session.Privileged && c.channel != nil
}

func (c *connection) Farewell(cause error, lost int) {
	if c.isMidReply(lost) {
		return
	}
	deposed := errors.Is(cause, store.ErrNotLeader)
	if deposed { // a command then goes on through the next leader
		c.openNotice("shutdown")
		c.end()
	}
	for i := range lost {
		var ref string
		if c.json {
			ref = c.ran[i]
		}
		c.fault(ref, cause)
	}
	if errors.Is(cause, message.ErrDenied) || c.Session == nil && errors.Is(cause, message.ErrLimit) {
		c.fault("", cause)
		return
	} else if deposed {
		cause = store.ErrNotLeader
	}
	c.openNotice("closed")
	c.cause(cause)
	c.end()
}

func (c *connection) Release(*store.Tx) {}
