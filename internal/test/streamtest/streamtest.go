// Package streamtest is a client of RabbitMQ's stream protocol for tests. It sends exactly the frames that a test gives
// it, and answers nothing by itself. It shares no code with the server. Its methods return errors, for tests in which the
// broker may fail at any moment.
package streamtest

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"
)

// Key says which command a frame is.
type Key uint16

// The commands, and the bit that marks a response.
const (
	DeclarePublisher Key = iota + 1
	Publish
	PublishConfirm
	PublishError
	QuerySequence
	DeletePublisher
	Subscribe
	Deliver
	Credit
	StoreOffset
	QueryOffset
	Unsubscribe
	Create
	Delete
	Metadata
	MetadataUpdate
	PeerProperties
	SASLHandshake
	SASLAuthenticate
	Tune
	Open
	Close
	Heartbeat
	Route
	Partitions
	ConsumerUpdate
	CommandVersions
	StreamStats
	CreateSuperStream
	DeleteSuperStream

	Response Key = 0x8000
)

// Code is a response code. Every code but OK is an error.
type Code uint16

// The response codes.
const (
	OK Code = iota + 1
	NoSuchStream
	SubscriptionExists
	NoSuchSubscription
	StreamExists
	StreamNotAvailable
	MechanismNotSupported
	AuthenticationFailed
	SASLError
	_
	_
	VhostRefused
	UnknownFrame
	FrameTooLarge
	InternalError
	AccessRefused
	PreconditionFailed
	NoSuchPublisher
	NoOffset
	MechanismCannotChange
	UserCannotChange
)

func (c Code) Error() string { return fmt.Sprintf("response code %#x", uint16(c)) }

func (c Code) err() error {
	if c == OK {
		return nil
	}
	return c
}

// timeout keeps a failing test from hanging.
const timeout = 30 * time.Second

// Conn is a connection. It is for one goroutine, except that another may call Send.
type Conn struct {
	net.Conn
	reader      *bufio.Reader
	correlation uint32
	skipped     []*Frame // what arrived while a call waited for its response
}

// NewConn returns a Conn that has sent nothing yet.
func NewConn(socket net.Conn) *Conn { return &Conn{Conn: socket, reader: bufio.NewReader(socket)} }

// Dial connects over TCP, and logs in to the default vhost as guest.
func Dial(address string) (*Conn, error) {
	socket, err := net.DialTimeout("tcp", address, timeout)
	if err != nil {
		return nil, err
	}
	c := NewConn(socket)
	if err := c.Handshake("guest", "guest", "/"); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return c, nil
}

// Handshake logs in and opens a vhost, without heartbeats.
func (c *Conn) Handshake(user, password, vhost string) error {
	if err := c.Login(user, password); err != nil {
		return err
	} else if err := c.Send(Tune|Response, Fields{}.Uint32(1<<20).Uint32(0)); err != nil {
		return err
	}
	_, err := c.Call(Open, Fields{}.Text(vhost))
	return err
}

// Login is the handshake up to the broker's Tune, which it reads.
func (c *Conn) Login(user, password string) error {
	if _, err := c.Call(PeerProperties, Fields{}.Properties()); err != nil {
		return err
	} else if _, err := c.Call(SASLAuthenticate, Fields{}.Text("PLAIN").Bytes([]byte("\x00"+user+"\x00"+password))); err != nil {
		return err
	}
	_, err := c.Expect(Tune)
	return err
}

// Send sends a frame of version 1.
func (c *Conn) Send(key Key, fields Fields) error {
	_, err := c.Write(Encode(key, 1, fields))
	return err
}

// Call sends a request, and returns its response from after the code. A code other than OK is the error. Frames that
// arrive first are kept for Next.
func (c *Conn) Call(key Key, fields Fields) (*Frame, error) {
	c.correlation++
	if err := c.Send(key, slices.Concat(Fields{}.Uint32(c.correlation), fields)); err != nil {
		return nil, err
	}
	for {
		f, err := c.read()
		switch {
		case err != nil:
			return nil, err
		case f.Key == Close:
			return f, f.closeError()
		case f.Key != key|Response:
			c.skipped = append(c.skipped, f)
		case f.Uint32() != c.correlation:
			return nil, fmt.Errorf("the response to command %#x has another correlation id", key)
		case key == Metadata: // its response has no code
			return f, nil
		default:
			return f, Code(f.Uint16()).err()
		}
	}
}

// Skipped returns how many frames have arrived during calls, and have not been read with Next.
func (c *Conn) Skipped() int { return len(c.skipped) }

// Next returns the next frame.
func (c *Conn) Next() (*Frame, error) {
	if len(c.skipped) == 0 {
		return c.read()
	}
	f := c.skipped[0]
	c.skipped = c.skipped[1:]
	return f, nil
}

// Expect is Next for a frame that must have this key. The error for a Close frame wraps its code.
func (c *Conn) Expect(key Key) (*Frame, error) {
	f, err := c.Next()
	switch {
	case err != nil || f.Key == key:
		return f, err
	case f.Key == Close:
		return f, f.closeError()
	}
	return f, fmt.Errorf("got command %#x with %q, and not command %#x", f.Key, f.Rest, key)
}

func (c *Conn) read() (*Frame, error) {
	_ = c.SetReadDeadline(time.Now().Add(timeout)) // if the socket is closed, the read fails too
	var size uint32
	if err := binary.Read(c.reader, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	f := &Frame{Rest: make([]byte, size)}
	if _, err := io.ReadFull(c.reader, f.Rest); err != nil {
		return nil, err
	}
	f.Key, f.Version = Key(f.Uint16()), f.Uint16()
	return f, nil
}

// DeclarePublisher declares a publisher, which is named unless name is empty.
func (c *Conn) DeclarePublisher(id uint8, name, stream string) error {
	_, err := c.Call(DeclarePublisher, Fields{}.Uint8(id).Text(name).Text(stream))
	return err
}

// Publish sends messages in one frame, with ids that count from firstID. It does not wait for their confirms.
func (c *Conn) Publish(publisher uint8, firstID uint64, messages ...[]byte) error {
	fields := Fields{}.Uint8(publisher).Uint32(uint32(len(messages)))
	for i, m := range messages {
		fields = fields.Uint64(firstID + uint64(i)).Bytes(m)
	}
	return c.Send(Publish, fields)
}

// Confirmed reads the next frame, and returns the ids that it confirms. If the frame refuses ids instead, the error is
// the code of the first.
func (c *Conn) Confirmed() (ids []uint64, err error) {
	f, err := c.Expect(PublishConfirm)
	if err != nil && (f == nil || f.Key != PublishError) {
		return nil, err
	}
	f.Uint8()
	for range f.Uint32() {
		if ids = append(ids, f.Uint64()); f.Key == PublishError {
			return ids, Code(f.Uint16())
		}
	}
	return ids, nil
}

// The offset specifications that take no number.
var (
	FromNone  = Fields{}.Uint16(0)
	FromFirst = Fields{}.Uint16(1)
	FromLast  = Fields{}.Uint16(2)
	FromNext  = Fields{}.Uint16(3)
)

// FromOffset is the offset specification of an offset.
func FromOffset(offset uint64) Fields { return Fields{}.Uint16(4).Uint64(offset) }

// FromTime is the offset specification of a time.
func FromTime(t time.Time) Fields { return Fields{}.Uint16(5).Uint64(uint64(t.UnixMilli())) }

// Subscribe subscribes with properties, whose names and values alternate.
func (c *Conn) Subscribe(id uint8, stream string, from Fields, credit uint16, properties ...string) error {
	_, err := c.Call(Subscribe, slices.Concat(Fields{}.Uint8(id).Text(stream), from).Uint16(credit).Properties(properties...))
	return err
}

// Credit lets a subscription have more chunks.
func (c *Conn) Credit(id uint8, chunks uint16) error {
	return c.Send(Credit, Fields{}.Uint8(id).Uint16(chunks))
}

// Chunk reads the next frame, which must be a delivery.
func (c *Conn) Chunk() (Chunk, error) {
	f, err := c.Expect(Deliver)
	if err != nil {
		return Chunk{}, err
	}
	return f.Chunk()
}

// Query sends QuerySequence or QueryOffset, and returns the number.
func (c *Conn) Query(key Key, name, stream string) (uint64, error) {
	f, err := c.Call(key, Fields{}.Text(name).Text(stream))
	if err != nil {
		return 0, err
	}
	return f.Uint64(), nil
}
