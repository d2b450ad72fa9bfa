package remote

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/message"
)

// Coney is a Link to a coney, in the line protocol. It numbers its messages, so no message is stored after one
// that was refused, and the messages that Send did not confirm can be sent again after Attach.
type Coney struct {
	// Durable makes the transient messages for a queue durable. It is for a broker that stops when the link ends.
	Durable bool
	// Duplicates counts the confirmed items that the broker had already.
	Duplicates int64

	client   *proto.Client
	conn     *watchedConn // the client's socket
	requests []byte
	user     string
	isStream map[string]bool // for the names that Ensure has seen
	producer string
	seq      int64 // the number of the last confirmed message
	unrouted int64
}

// Attach makes the link continue on a client that uses line framing, and is logged in or needs no login.
func (c *Coney) Attach(client *proto.Client) { c.attach(client, watch(client.Conn, 0)) }

func (c *Coney) attach(client *proto.Client, conn *watchedConn) {
	if c.producer == "" {
		c.producer, c.isStream = rand.Text()[:20], map[string]bool{}
	}
	c.client, c.conn = client, conn
}

func openConey(conn *watchedConn, u *url.URL) (*Coney, error) {
	client := proto.NewClient(conn, false)
	client.MaxFrameBytes = maxReplyBytes
	defer conn.expect()()
	err := client.Greet(u.User)
	if vhost := strings.TrimPrefix(u.Path, "/"); err == nil && vhost != "" {
		err = client.UseVhost(vhost)
	}
	if errors.Is(err, io.EOF) && client.MaxMessageBytes == 0 && u.Scheme == "coney" {
		return nil, fmt.Errorf("%w before any answer; if that port has TLS, use coneys://", ErrLost)
	} else if err != nil {
		return nil, conn.explain(err)
	}
	c := &Coney{user: u.User.Username()}
	c.attach(client, conn)
	return c, nil
}

// Call runs one command. If item is not nil, it is called for each item of the reply.
func (c *Coney) Call(item func(*proto.Frame), verb string, args ...string) error {
	defer c.conn.expect()()
	return c.conn.explain(c.client.Call(proto.Request{Verb: verb, Args: args}, item))
}

// Enter moves to a vhost, and creates the vhost if it is missing and the user is an administrator.
func (c *Coney) Enter(vhost string) error {
	// Even a CREATE-VHOST that is denied tells the broker that this client sends copies.
	if err := c.Call(nil, "CREATE-VHOST", vhost); err != nil && !errors.Is(err, message.ErrDenied) {
		return err
	}
	return c.Call(nil, "VHOST", vhost)
}

// Ensure implements Link.
func (c *Coney) Ensure(name, kind string) error {
	verb := strings.ToUpper(kind)
	err := c.Call(nil, "SHOW-"+verb, name)
	if errors.Is(err, message.ErrNotFound) {
		if format.IsMQTTQueue(kind, name) {
			return fault.New(message.ErrDenied, "the target has no queue %q, and only an MQTT client can create it; "+
				"name another queue with import --queue, or with --as", name)
		}
		if kind == "stream" && isOnlyARedisKey(name) {
			verb = "MKSTREAM"
		}
		err = c.Call(nil, verb, name)
	}
	// An error means that the name has the other kind.
	c.isStream[name] = (kind == "stream") == (err == nil)
	if errors.Is(err, message.ErrWrongType) || errors.Is(err, message.ErrConflict) {
		return nil
	}
	return err
}

// isOnlyARedisKey reports whether XADD takes this name for a new stream, and the verb STREAM does not.
func isOnlyARedisKey(name string) bool {
	return codec.CheckName("stream", name) != nil || strings.HasPrefix(name, "amq.")
}

// asAccepted returns an item's message as it is sent.
func (c *Coney) asAccepted(item *Item) *message.Message {
	m := item.Message
	if c.user != "" && m.UserID != "" && m.UserID != c.user { // the broker refuses another user's id
		m = new(*m)
		m.UserID = ""
	}
	if c.Durable && m.Transient && c.mayReachQueue(item) {
		m = new(*m)
		m.Transient = false
	}
	if m.Envelope != "" && !c.HasLink() { // a broker from before the link knows no envelopes
		m = new(*m)
		m.Envelope = ""
	} else if m != item.Message {
		codec.KeepEnvelope(m, item.Message)
	}
	return m
}

func (c *Coney) appendItem(b []byte, item *Item, seq int64) []byte {
	if item.ToList {
		b = proto.Request{Verb: "PUSH", Args: []string{item.To}}.With("create", "true").AppendHead(b)
		return proto.AppendBody(proto.AppendSequence(b, c.producer, seq), item.Body)
	}
	m := c.asAccepted(item)
	b = proto.AppendPutStart(b, item.To)
	if seq > 0 {
		b = proto.AppendSequence(b, c.producer, seq)
	}
	if !m.At.IsZero() {
		b = m.At.UTC().AppendFormat(append(b, " at="...), option.TimeLayout)
	}
	knowsSkipped := c.client.LinkVersion > 0 // both came with the same release
	if item.Origin != nil && item.Origin.Skipped > 0 && knowsSkipped {
		b = strconv.AppendInt(append(b, " origin-skipped="...), item.Origin.Skipped, 10)
	}
	return proto.AppendBody(proto.AppendPutOptions(b, item.Route, item.Origin, m), m.Body)
}

func (c *Coney) mayReachQueue(item *Item) bool { return item.Route || !c.isStream[item.To] }

func (c *Coney) count(receipt *proto.Frame) {
	if receipt.Option("duplicate") != "" {
		c.Duplicates++
	} else if receipt.Option("routed") != "" {
		c.unrouted++
	}
}

// Send implements Link.
func (c *Coney) Send(items []Item) (confirmed int, err error) {
	if c.client.ShuttingDown {
		return 0, proto.ErrShuttingDown
	}
	c.requests = c.requests[:0]
	for i := range items {
		c.requests = c.appendItem(c.requests, &items[i], c.seq+int64(i)+1)
	}
	err = c.conn.exchange(c.requests, func() error {
		for ; confirmed < len(items); confirmed++ {
			if err := c.client.AwaitReply(nil); err != nil {
				return err
			}
			c.count(&c.client.Frame)
			c.conn.confirmed(1)
		}
		return nil
	})
	c.seq += int64(confirmed)
	return confirmed, c.conn.explain(err)
}

// SendAtomically stores all the items or none. Items that may be sent again need origins, so that the broker can drop
// the duplicates.
func (c *Coney) SendAtomically(items []Item) error {
	if c.client.ShuttingDown {
		return proto.ErrShuttingDown
	}
	c.requests = append(c.requests[:0], "BEGIN\n"...)
	for i := range items {
		c.requests = c.appendItem(c.requests, &items[i], 0)
	}
	c.requests = append(c.requests, "COMMIT\n"...)
	err := c.conn.exchange(c.requests, func() (err error) {
		for answers := len(items) + 2; answers > 0 && err == nil; answers-- {
			err = c.client.AwaitReply(nil)
		}
		return err
	})
	return c.conn.explain(err)
}

// Unrouted implements Link.
func (c *Coney) Unrouted() int64 { return c.unrouted }

// Ping implements Link.
func (c *Coney) Ping() error { return c.Call(nil, "PING") }

// Close implements Link.
func (c *Coney) Close() error { return c.conn.Close() }

// Closed implements Link.
func (c *Coney) Closed() <-chan struct{} { return c.conn.socket.closed }
