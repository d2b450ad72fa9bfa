package amqp

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/coney/coney/internal/server/conn"
)

const protocolHeader = "AMQP\x00\x00\x09\x01"

var errOtherProtocol = errors.New("the client does not speak AMQP 0-9-1")

// handshakeFrameBytes is the largest frame before connection.tune-ok has set the limit.
const handshakeFrameBytes = 8 << 10

// parser turns a connection's bytes into commands, on the connection's own goroutine. It checks the order of frames and
// of the handshake, but does not know which channels are open.
type parser struct {
	loginTimeout time.Duration
	options      *Options
	heartbeats   *heartbeats
	push         func(c command, bytes int)
	checkSize    func(bytes int64) error
	maxBody      int

	awaited      methodID // the handshake's next step, or 0 after it
	maxFrame     int
	limits       limits
	failedMethod methodID // the method to name in the exception if this frame is refused
	assembler
}

// limits are the values that connection.tune-ok sets.
type limits struct {
	channels   uint16
	frameBytes int
	heartbeat  time.Duration
}

// agreed returns the limits in a connection.tune-ok. Where the client sends zero, the broker's limit applies.
func (o *Options) agreed(c *command) (limits, *exception) {
	channels, frameBytes := int64(c.numbers[0]), int64(c.numbers[1])
	switch {
	case channels > int64(o.MaxChannels):
		return limits{}, notAllowed.because("channel_max %d is above the limit of %d", channels, o.MaxChannels)
	case frameBytes > int64(o.MaxFrameBytes) || frameBytes > 0 && frameBytes < smallestFrameLimit:
		return limits{}, notAllowed.because("frame_max %d is not from %d to %d", frameBytes, smallestFrameLimit, o.MaxFrameBytes)
	}
	return limits{
		channels:   uint16(cmp.Or(int(channels), o.MaxChannels)),
		frameBytes: cmp.Or(int(frameBytes), o.MaxFrameBytes),
		heartbeat:  time.Duration(c.numbers[2]) * time.Second,
	}, nil
}

// run parses until the input ends or is refused. If the loop must know the reason, run pushes it as a last command.
func (p *parser) run(r *conn.Reader) {
	p.heartbeats.setReadTimeout(p.loginTimeout)
	defer p.heartbeats.setReadTimeout(0)
	err := p.greeting(r)
	for err == nil {
		err = p.frame(r)
	}
	_, refused := errors.AsType[*exception](err)
	timedOut := errors.Is(err, errStalledHandshake) || errors.Is(err, errMissedHeartbeats)
	if refused || timedOut || errors.Is(err, errOtherProtocol) {
		p.push(command{id: p.failedMethod, fields: &fields{problem: err}}, 0)
	}
	if errors.Is(err, errMissedHeartbeats) {
		_ = p.heartbeats.socket.Close() // this interrupts any write that is waiting for the dead client
	}
	p.assembler = assembler{}
}

func (p *parser) greeting(r *conn.Reader) error {
	header, err := p.heartbeats.peek(r, len(protocolHeader))
	if err != nil {
		return err
	}
	// Some old clients announce 0-9, and then speak 0-9-1.
	if string(header) != protocolHeader && string(header) != "AMQP\x01\x01\x00\x09" {
		return errOtherProtocol
	}
	p.awaited, p.maxFrame = connectionStartOk, handshakeFrameBytes
	p.push(command{id: connectionStart}, 0)
	return r.Discard(int64(len(header)))
}

func (p *parser) frame(r *conn.Reader) error {
	p.failedMethod = 0
	r.Mark(p.held)
	head, err := p.heartbeats.peek(r, frameHeadBytes)
	if err != nil {
		return err
	}
	kind, channel, size := head[0], binary.BigEndian.Uint16(head[1:]), binary.BigEndian.Uint32(head[3:])
	// Some clients apply the limit to the payload instead of the whole frame. RabbitMQ allows that too.
	if size > uint32(p.maxFrame) {
		return frameError.because("a frame of %d bytes is larger than the limit of %d", int64(size)+frameOverhead, p.maxFrame)
	}
	frame, err := p.heartbeats.peek(r, int(size)+frameOverhead)
	if err != nil {
		return err
	}
	if frame[len(frame)-1] != frameEnd {
		return frameError.because("a frame does not end with %#x", frameEnd)
	}
	if err := p.payload(kind, channel, frame[frameHeadBytes:len(frame)-1]); err != nil {
		return err
	}
	return r.Discard(int64(len(frame)))
}

func (p *parser) payload(kind uint8, channel uint16, payload []byte) error {
	switch {
	case kind == frameMethod:
		return p.method(channel, payload)
	case kind == frameHeader:
		return p.contentHeader(channel, payload)
	case kind == frameBody:
		return p.contentBody(channel, payload)
	case kind != frameHeartbeat:
		return frameError.because("a frame has the unknown type %d", kind)
	case channel != 0:
		return unexpectedFrame.because("a heartbeat came on channel %d", channel)
	}
	return nil
}

func (p *parser) method(channel uint16, payload []byte) error {
	d := decoder{frame: payload}
	c := command{id: methodID(d.uint32()), channel: channel}
	p.failedMethod = c.id
	c.method = methods[c.id]
	if c.method == nil {
		return cmp.Or(d.err, unknownMethod(c.id))
	}
	if err := p.checkOrder(&c); err != nil {
		return err
	}
	if c.id == basicPublish {
		return p.startContent(&c, &d)
	}
	d.fields(&c)
	if err := d.finish(); err != nil {
		return err
	}
	if err := p.followHandshake(&c); err != nil {
		return err
	}
	p.push(c, len(payload)+d.values*valueBytes)
	if c.id == connectionClose {
		return io.EOF
	}
	return nil
}

func unknownMethod(id methodID) *exception {
	return commandInvalid.because("class %d has no method %d that a client may send", id.class(), uint16(id))
}

func (p *parser) checkOrder(c *command) error {
	switch onConnection := c.id.class() == classConnection; {
	case c.id == connectionClose && c.channel == 0:
		return nil
	case p.awaited != 0 && (c.id != p.awaited || c.channel != 0):
		return channelError.because("expected %s, not %s on channel %d", methods[p.awaited].name, c.method.name, c.channel)
	case onConnection && c.channel != 0:
		return commandInvalid.because("%s belongs on channel 0", c.method.name)
	case !onConnection && c.channel == 0:
		return channelError.because("%s cannot be sent on channel 0", c.method.name)
	case onConnection && p.awaited == 0 && c.id != connectionUpdateSecret:
		return channelError.because("%s came on a connection that is open", c.method.name)
	case c.channel > p.limits.channels:
		return notAllowed.because("channel %d is above the agreed channel_max of %d", c.channel, p.limits.channels)
	case p.contentOn(c.channel) != nil:
		return unexpectedFrame.because("expected the rest of a message, not %s", c.method.name)
	}
	return nil
}

func (p *parser) followHandshake(c *command) error {
	switch c.id {
	case connectionStartOk:
		p.awaited = connectionTuneOk
	case connectionTuneOk:
		agreed, err := p.options.agreed(c)
		if err != nil {
			return err
		}
		p.awaited, p.limits, p.maxFrame = connectionOpen, agreed, agreed.frameBytes
	case connectionOpen:
		p.awaited = 0
		p.heartbeats.start(p.limits.heartbeat)
	}
	return nil
}
