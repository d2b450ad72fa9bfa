package native

import (
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/proto/linkwire"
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
	broker *core.Broker
	// Only the parser uses these. isJSON is final once framingKnown is set.
	isJSON, framingKnown bool

	// Only the loop uses the fields below.
	responder
	batchRefs  []string // the refs of this batch's commands, to answer them if the batch is dropped
	channel    *core.Channel
	consumers  int
	detailed   map[*core.Consumer]bool // the consumers that have the details option
	draining   map[*core.Consumer]bool // the consumers that can finish even if the client sends nothing more
	getDetails bool                    // the details option of the GET that is running
	txn        *transaction
	long       longReply
	link       *link // not nil once LINK has run
}

// ServeLines serves one client until its connection ends. If the first line starts with {" the client speaks JSON, with
// one object on each line.
func ServeLines(b *core.Broker, peer core.Peer, socket io.ReadWriteCloser) {
	c := newConnection(b, peer, socket, false)
	c.Serve(c)
}

// StartLines is ServeLines for a client of a listener. It may return before the connection has ended.
func StartLines(b *core.Broker, peer core.Peer, socket io.ReadWriteCloser) {
	c := newConnection(b, peer, socket, false)
	c.Start(c)
}

// ServeJSON serves one client that speaks JSON, with one object on each line.
func ServeJSON(b *core.Broker, peer core.Peer, socket io.ReadWriteCloser) {
	c := newConnection(b, peer, socket, true)
	c.Serve(c)
}

func newConnection(b *core.Broker, peer core.Peer, socket io.ReadWriteCloser, json bool) *connection {
	c := &connection{Conn: conn.NewConn[command](b, peer, socket), broker: b, isJSON: json, framingKnown: json}
	c.JSON, c.parts = json, c
	c.stageIn(&c.Outbox)
	return c
}

const byteOrderMark = "\ufeff"

// detectJSON skips a byte order mark, which some shells send first, and reports whether JSON follows.
func detectJSON(r *conn.Reader) bool {
	startsWith := func(prefix string) bool {
		for n := 1; n <= len(prefix); n++ {
			if start, err := r.Peek(n); err != nil || string(start) != prefix[:n] {
				return false
			}
		}
		return true
	}
	if startsWith(byteOrderMark) {
		_, _ = r.Next(len(byteOrderMark)) // this cannot fail, since the bytes are buffered
	}
	return startsWith(`{"`) || startsWith(`{ `)
}

func (c *connection) Parse(r *conn.Reader) {
	if !c.framingKnown {
		c.isJSON, c.framingKnown = detectJSON(r), true
	}
	d := decoder{input: r, maxBody: c.broker.Config().MaxMessageBytes, json: c.isJSON}
	for f := new(proto.Frame); ; {
		var run action
		err := d.next(f)
		refused, isRefusal := errors.AsType[refusal](err)
		switch {
		case err == nil && !d.json && strings.EqualFold(f.Verb, "LINK"):
			var l *link
			if l, err = c.parseLink(f); err == nil {
				c.Push(command{run: l.open}, f.Size)
				l.parse(r)
				return
			}
		case err == nil:
			run, err = parseCommand(f, d.json)
			if err == nil {
				err = checkReadOnly(c.broker, f.Verb)
			}
		case !isRefusal:
			return
		}
		if err != nil {
			run = refuse(f, err)
		}
		c.Push(command{run, f.Ref, d.json}, f.Size)
		isBetweenCommands := d.skip == nil
		if refused.fatal || isBetweenCommands && c.Rest() {
			return
		}
	}
}

// refuse returns the action for a command that cannot be run. If the command is a numbered publish, the producer's
// later messages are refused too, so that none overtakes the refused one.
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
		c.batchRefs = append(c.batchRefs[:c.Ran()-1], cmd.ref)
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
		c.ErrorReply(c.ref, c.clientError(err))
	}
	return nil
}

// clientError returns an error that is safe to send to the client. An internal error is logged and replaced.
func (c *connection) clientError(err error) error {
	if fault.Code(err) != fault.Internal {
		return err
	}
	c.broker.Config().Log.Error("a command failed", "cause", err)
	return errors.New("the broker failed; its log says why")
}

func (c *connection) Deliver(tx *store.Tx, d *core.Delivery) {
	c.JoinBatch(tx)
	details := c.detailed[d.Consumer]
	if d.Consumer.Tag == "" { // the message is the reply to a GET
		c.OpenReply(c.ref, true)
		c.Number("tag", int64(d.Tag))
		details = c.getDetails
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

// errorFields stages the code and the text of a notice's error.
func (c *connection) errorFields(err error) {
	c.Text("code", fault.Code(err))
	c.Text("message", err.Error())
}

func (c *connection) forgetConsumer(consumer *core.Consumer) {
	delete(c.detailed, consumer)
	if c.draining[consumer] {
		delete(c.draining, consumer)
		c.Unfinished = len(c.draining) > 0
		c.Resume()
	}
}

func (c *connection) Cancelled(tx *store.Tx, consumer *core.Consumer, cause error) {
	c.JoinBatch(tx)
	c.forgetConsumer(consumer)
	if cause == nil {
		c.openNotice("done")
		c.Text("consumer", consumer.Tag)
	} else {
		c.openNotice("cancelled")
		c.Text("consumer", consumer.Tag)
		c.errorFields(cause)
	}
	c.EndFrame()
}

func (c *connection) JobCancelled(tx *store.Tx, consumer *core.Consumer, tag uint64) {
	c.JoinBatch(tx)
	c.openNotice("job-cancelled")
	if consumer.Tag != "" { // a delivery of GET has no consumer
		c.Text("consumer", consumer.Tag)
	}
	c.Number("tag", int64(tag))
	c.EndFrame()
}

// Closing announces the shutdown, and reports whether the broker should wait for this client. The broker waits for a
// client that may still acknowledge deliveries. It also waits for a coney command, which will reconnect to the next
// process that holds the file.
func (c *connection) Closing(tx *store.Tx) bool {
	if c.link != nil {
		c.link.closing(tx)
		return c.Session.HoldsDeliveries()
	}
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
	if c.link != nil {
		c.link.farewell(linkwire.Closed, cause)
		return
	} else if c.isMidReply(lost) {
		return
	}
	lostLeadership := errors.Is(cause, store.ErrNotLeader)
	if lostLeadership { // a coney command then reconnects to the next leader
		c.openNotice("shutdown")
		c.EndFrame()
	}
	for i := range lost {
		var ref string
		if c.JSON {
			ref = c.batchRefs[i]
		}
		c.ErrorReply(ref, cause)
	}
	turnedAway := errors.Is(cause, message.ErrDenied) || c.Session == nil && errors.Is(cause, message.ErrLimit)
	if turnedAway {
		c.ErrorReply("", cause)
		return
	} else if lostLeadership {
		cause = store.ErrNotLeader
	}
	c.openNotice("closed")
	c.errorFields(cause)
	c.EndFrame()
}

func (c *connection) Release(tx *store.Tx) {
	if c.link != nil {
		c.link.release(tx)
	}
}
