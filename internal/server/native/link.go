package native

import (
	"cmp"
	"errors"
	"io"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/proto/linkwire"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// After the verb LINK, a connection carries the records of package linkwire until it ends. This file has what both
// directions share. link_push.go takes the messages that the client pushes, and link_pull.go sends those that it pulls.

type linkOptions struct {
	Version int           `opt:"version" help:"the version of the link that the client speaks (default 1)"`
	Timeout time.Duration `opt:"timeout" help:"how long either side may be silent (default 30s)"`
	Pull    bool          `opt:"pull" help:"the client takes messages, instead of sending them"`
	Route   bool          `opt:"route" help:"the name is an exchange, which routes each message by its key"`
	Queue   bool          `opt:"queue" help:"the client pushes a queue, and gives up each message that is acknowledged"`
	Origin  string        `opt:"origin" help:"the name of the client's broker"`
	Host    string        `opt:"host" help:"the origin to use if there is none, and the user is tied to none"`
	core.FeedOptions
}

func linkVerb() *Verb {
	v := newVerb("LINK name", "turn the connection into a compressed link on which another coney pushes or pulls", option.Fields[linkOptions]())
	// connection.Parse handles LINK in a line by itself.
	v.parse = func([]string, *proto.Frame) (action, error) { return nil, fault.Invalid("LINK needs line framing") }
	return v
}

// link is the state of a connection after LINK.
type link struct {
	conn    *connection
	name    string
	options linkOptions
	// Exactly one of these is set, as options.Pull says.
	push *pushLink
	pull *pullLink
}

// parseLink parses the command LINK.
func (c *connection) parseLink(f *proto.Frame) (*link, error) {
	l := &link{conn: c}
	o := &l.options
	if err := cmp.Or(Lookup("LINK").checkShape(f), checkReadOnly(c.broker, "LINK"), option.Set(o, f.Options...)); err != nil {
		return nil, err
	}
	l.name, o.Timeout = f.Words[0], cmp.Or(o.Timeout, core.DefaultLinkTimeout)
	switch {
	case o.Version < 0 || o.Version > linkwire.Version:
		return nil, fault.Invalid("this broker's link has the versions 1 to %d", linkwire.Version)
	case o.Timeout < core.ShortestLinkTimeout:
		return nil, fault.Invalid("a link's timeout must be 100ms or more")
	case o.Pull && (o.Route || o.Queue || o.Origin+o.Host != ""):
		return nil, fault.Invalid("route, queue, origin and host are for a link that pushes")
	case !o.Pull && o.FeedOptions != core.FeedOptions{}:
		return nil, fault.Invalid("from, position, key and puller are for a link that pulls")
	case o.Pull:
		l.pull = &pullLink{link: l, encoder: linkwire.Encoder{Began: time.Now()}}
	default:
		l.push = &pushLink{link: l}
	}
	return l, nil
}

// open is the action of LINK. The parser no longer reads lines, so a refusal ends the connection.
func (l *link) open(c *connection, tx *store.Tx) error {
	var reply []option.Pair
	err := c.Session.RequireLogin()
	switch {
	case err != nil:
	case c.txn != nil || c.consumers > 0 || c.Session.HoldsDeliveries():
		err = fault.New(message.ErrConflict, "LINK needs a connection that has no transaction and has not consumed")
	case l.pull != nil:
		reply, err = l.pull.open(tx)
	default:
		reply, err = l.push.open(tx)
	}
	if err != nil {
		c.End(tx)
		c.ErrorReply(c.ref, c.clientError(err))
		return nil
	}
	_ = c.ok(reply...) // it never fails
	c.link = l
	c.WrapOutput(l.compress)
	c.Staged = append(c.Staged, l.heartbeat()...)
	return nil
}

// compress returns the writer of the link's records, which also sends a heartbeat whenever it has been idle.
func (l *link) compress(socket io.Writer) io.Writer {
	w := &heartbeatWriter{Writer: linkwire.NewWriter(socket), interval: linkwire.HeartbeatInterval(l.options.Timeout)}
	w.idle = time.AfterFunc(w.interval, func() { l.conn.Send(l.heartbeat()) })
	return w
}

// heartbeat may run on any goroutine.
func (l *link) heartbeat() (records []byte) {
	if l.pull != nil {
		records = l.pull.encoder.AppendClock(nil)
	}
	return linkwire.AppendAck(records, 0)
}

// heartbeatWriter restarts a timer after each write. Once the connection has ended nothing is written, so the timer
// fires at most once more.
type heartbeatWriter struct {
	io.Writer
	interval time.Duration
	idle     *time.Timer
}

func (w *heartbeatWriter) Write(records []byte) (int, error) {
	w.idle.Stop()
	defer w.idle.Reset(w.interval)
	return w.Writer.Write(records)
}

// parse reads the client's records until the connection ends.
func (l *link) parse(r *conn.Reader) {
	c, timeout := l.conn, l.options.Timeout
	c.AllowSlowInput(timeout, fault.New(message.ErrClosed, "the other side was silent for %v", timeout))
	decoder := linkwire.NewDecoder(r, c.broker.Config().MaxMessageBytes)
	decoder.BeforeBlock = func(held int) error {
		if l.push != nil {
			l.push.heard()
		}
		if r.Mark(held); !c.AwaitMemory() {
			return io.EOF
		}
		return nil
	}
	for {
		record, err := decoder.Next()
		if err == nil && l.push != nil {
			err = l.push.take(&record)
		} else if err == nil {
			err = l.pull.take(&record)
		}
		if errors.Is(err, message.ErrInvalid) || errors.Is(err, message.ErrTooLarge) {
			l.onLoop(0, func(tx *store.Tx) { l.end(tx, linkwire.Refused, err) })
		}
		if r.Mark(0); err != nil || !c.AwaitMemory() {
			return
		}
	}
}

func unexpectedRecord(r *linkwire.Record) error {
	return fault.Invalid("the link carried a record of kind %d, which only the other side may send", r.Kind)
}

// onLoop hands the loop a command that holds about this many bytes.
func (l *link) onLoop(bytes int, do func(*store.Tx)) {
	l.conn.Push(command{run: func(_ *connection, tx *store.Tx) error {
		do(tx)
		return nil
	}}, bytes)
}

// end tells the client why the link ends, and ends it.
func (l *link) end(tx *store.Tx, kind linkwire.Kind, cause error) {
	if l.push != nil {
		l.push.acknowledge(tx)
		l.push.device.Load().Close(tx, cause)
	}
	l.farewell(kind, cause)
	l.conn.End(tx)
}

// closing tells the client how far the link has got, when the broker begins to shut down.
func (l *link) closing(tx *store.Tx) {
	if l.push != nil {
		l.push.acknowledge(tx)
	} else {
		l.pull.report(tx)
	}
}

func (l *link) farewell(kind linkwire.Kind, cause error) {
	l.conn.Staged = linkwire.AppendEnd(l.conn.Staged, kind, l.conn.clientError(cause))
}

func (l *link) release(tx *store.Tx) {
	if l.push != nil {
		tx.Cancel(&l.push.acking)
	} else {
		tx.Cancel(&l.pull.reporting)
	}
}
