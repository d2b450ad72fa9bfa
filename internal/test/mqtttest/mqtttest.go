// Package mqtttest is an MQTT client for tests. It sends exactly the packets that a test gives it, and answers nothing
// by itself, so a test can stop an exchange at any step.
package mqtttest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/coney/coney/internal/proto/mqttwire"
)

// Packet is any packet of package mqttwire, or a [Ping].
type Packet interface {
	Append(dst []byte, v mqttwire.Version) []byte
}

// Ping is a PINGREQ or a PINGRESP.
type Ping mqttwire.Type

// Append implements [Packet].
func (p Ping) Append(dst []byte, _ mqttwire.Version) []byte {
	return mqttwire.AppendPing(dst, mqttwire.Type(p))
}

// Conn is a connection whose methods return errors, for tests in which the broker may fail at any moment.
type Conn struct {
	net.Conn
	Version mqttwire.Version
	reader  *bufio.Reader
}

// NewConn returns a Conn that has sent nothing yet.
func NewConn(socket net.Conn, v mqttwire.Version) *Conn {
	return &Conn{socket, v, bufio.NewReader(socket)}
}

// timeout keeps a failing test from hanging.
const timeout = 30 * time.Second

// WritePackets sends packets in one write.
func (c *Conn) WritePackets(packets ...Packet) error {
	var b []byte
	for _, p := range packets {
		b = p.Append(b, c.Version)
	}
	_, err := c.Write(b)
	return err
}

// ReadPacket returns the next packet, which is a pointer unless it is a Ping.
func (c *Conn) ReadPacket() (Packet, error) {
	_ = c.SetReadDeadline(time.Now().Add(timeout)) // if the socket is closed, the read fails too
	h, err := mqttwire.ReadHeader(c.reader)
	if err != nil {
		return nil, err
	}
	body := make([]byte, h.Length)
	if _, err := io.ReadFull(c.reader, body); err != nil {
		return nil, err
	}
	return Decode(c.Version, h, body)
}

// Decode decodes a packet that a server may send.
func Decode(v mqttwire.Version, h mqttwire.Header, body []byte) (Packet, error) {
	var p interface {
		Packet
		Decode(mqttwire.Version, mqttwire.Header, []byte) error
	}
	switch h.Type {
	case mqttwire.TypePingresp:
		return Ping(h.Type), nil
	case mqttwire.TypeConnack:
		p = new(mqttwire.Connack)
	case mqttwire.TypePublish:
		p = new(mqttwire.Publish)
	case mqttwire.TypePuback, mqttwire.TypePubrec, mqttwire.TypePubrel, mqttwire.TypePubcomp:
		p = new(mqttwire.Ack)
	case mqttwire.TypeSuback, mqttwire.TypeUnsuback:
		p = new(mqttwire.Results)
	case mqttwire.TypeDisconnect:
		p = new(mqttwire.Disconnect)
	default:
		return nil, fmt.Errorf("a server cannot send %v", h.Type)
	}
	return p, p.Decode(v, h, body)
}

// Client is a Conn whose methods end the test on an error.
type Client struct {
	*Conn
	// Connack is the broker's answer to the CONNECT, which may be a refusal.
	Connack *mqttwire.Connack

	tb     testing.TB
	lastID uint16
	early  []Packet // arrived while the client waited for an answer
}

// Dial is Connect over TCP.
func Dial(tb testing.TB, address string, connect mqttwire.Connect) *Client {
	tb.Helper()
	socket, err := net.Dial("tcp", address)
	if err != nil {
		tb.Fatal(err)
	}
	return Connect(tb, socket, connect)
}

// Connect sends a CONNECT, in MQTT 5 unless that has a version, and reads the CONNACK. The socket is closed after the test.
func Connect(tb testing.TB, socket net.Conn, connect mqttwire.Connect) *Client {
	tb.Helper()
	tb.Cleanup(func() { _ = socket.Close() })
	if connect.Version == 0 {
		connect.Version = mqttwire.V5
	}
	c := &Client{Conn: NewConn(socket, connect.Version), tb: tb}
	c.Send(&connect)
	c.Connack = Expect[*mqttwire.Connack](c)
	return c
}

// Expiry returns properties with a Session Expiry Interval.
func Expiry(seconds uint32) *mqttwire.Properties {
	p := &mqttwire.Properties{SessionExpiry: seconds}
	p.Set(mqttwire.PropSessionExpiry)
	return p
}

// Send sends packets in one write.
func (c *Client) Send(packets ...Packet) {
	c.tb.Helper()
	if err := c.WritePackets(packets...); err != nil {
		c.tb.Fatal(err)
	}
}

func (c *Client) read() Packet {
	c.tb.Helper()
	p, err := c.ReadPacket()
	if err != nil {
		c.tb.Fatalf("reading a packet: %v", err)
	}
	return p
}

// Next returns the next packet.
func (c *Client) Next() (p Packet) {
	c.tb.Helper()
	if len(c.early) == 0 {
		return c.read()
	}
	p, c.early = c.early[0], c.early[1:]
	return p
}

// Expect returns the next packet, which must be a T.
func Expect[T Packet](c *Client) T {
	c.tb.Helper()
	next := c.Next()
	p, ok := next.(T)
	if !ok {
		c.tb.Fatalf("got %T%+v, want a %T", next, next, p)
	}
	return p
}

// await reads until a packet is accepted. It keeps the packets before that one for Next.
func await[T Packet](c *Client, accept func(T) bool) T {
	c.tb.Helper()
	for {
		next := c.read()
		if p, ok := next.(T); ok && accept(p) {
			return p
		}
		c.early = append(c.early, next)
	}
}

func (c *Client) newID() uint16 {
	c.lastID = c.lastID%65535 + 1
	return c.lastID
}

// Subscribe subscribes to one filter, and returns the SUBACK's reason code.
func (c *Client) Subscribe(filter string, qos byte) mqttwire.Reason {
	c.tb.Helper()
	return c.SubscribeWith(mqttwire.Filter{Filter: filter, QoS: qos}, nil)
}

// SubscribeWith is Subscribe with every option.
func (c *Client) SubscribeWith(filter mqttwire.Filter, properties *mqttwire.Properties) mqttwire.Reason {
	c.tb.Helper()
	id := c.newID()
	c.Send(&mqttwire.Subscribe{PacketID: id, Filters: []mqttwire.Filter{filter}, Properties: properties})
	return await(c, func(r *mqttwire.Results) bool { return r.PacketID == id }).Reasons[0]
}

// Publish is PublishWith for a plain message.
func (c *Client) Publish(topic, payload string, qos byte) mqttwire.Reason {
	c.tb.Helper()
	return c.PublishWith(mqttwire.Publish{Topic: topic, Payload: []byte(payload), QoS: qos})
}

// PublishWith goes through a whole exchange, and returns the reason code of the PUBACK or PUBREC. With QoS 0 it waits
// until the broker has run the PUBLISH.
func (c *Client) PublishWith(p mqttwire.Publish) mqttwire.Reason {
	c.tb.Helper()
	if p.QoS == 0 {
		c.Send(&p)
		c.ping()
		return mqttwire.Success
	}
	p.PacketID = c.newID()
	answers := func(a *mqttwire.Ack) bool { return a.PacketID == p.PacketID && a.Type != mqttwire.TypePubrel }
	c.Send(&p)
	reason := await(c, answers).Reason
	if p.QoS == 2 && !reason.Failed() {
		c.Send(&mqttwire.Ack{Type: mqttwire.TypePubrel, PacketID: p.PacketID})
		await(c, answers)
	}
	return reason
}

func (c *Client) ping() {
	c.tb.Helper()
	c.Send(Ping(mqttwire.TypePingreq))
	await(c, func(Ping) bool { return true })
}

// Drain returns the packets that the broker sends before it answers a ping.
func (c *Client) Drain() (packets []Packet) {
	c.tb.Helper()
	c.ping()
	packets, c.early = c.early, nil
	return packets
}

// Receive returns the next packet, which must be a PUBLISH, and goes through the rest of its exchange.
func (c *Client) Receive() *mqttwire.Publish {
	c.tb.Helper()
	p := Expect[*mqttwire.Publish](c)
	switch p.QoS {
	case 1:
		c.Send(&mqttwire.Ack{Type: mqttwire.TypePuback, PacketID: p.PacketID})
	case 2:
		c.Send(&mqttwire.Ack{Type: mqttwire.TypePubrec, PacketID: p.PacketID})
		await(c, func(a *mqttwire.Ack) bool { return a.Type == mqttwire.TypePubrel && a.PacketID == p.PacketID })
		c.Send(&mqttwire.Ack{Type: mqttwire.TypePubcomp, PacketID: p.PacketID})
	}
	return p
}

// Leave sends a DISCONNECT, and waits until the broker has closed the connection.
func (c *Client) Leave() {
	c.tb.Helper()
	c.Send(&mqttwire.Disconnect{})
	c.AwaitClose()
}

// AwaitClose reads until the broker closes the connection. It returns the DISCONNECT that came before, or nil.
func (c *Client) AwaitClose() (last *mqttwire.Disconnect) {
	c.tb.Helper()
	defer c.Close()
	for {
		p, err := c.ReadPacket()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.tb.Fatal("the broker has not closed the connection")
		} else if err != nil {
			return last
		}
		last, _ = p.(*mqttwire.Disconnect)
	}
}
