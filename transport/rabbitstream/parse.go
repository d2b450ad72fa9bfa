package rabbitstream

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Everything in this file runs on the connection's goroutine.

// Parse implements [conn.Handler].
func (c *connection) Parse(r *conn.Reader) {
	timeout := c.config.Limits.LoginTimeout
	c.LimitSilence(timeout, fault.New(message.ErrClosed, "the client was silent for %v during the handshake", timeout))
	for {
		r.Mark(0)
		err := c.readFrame(r)
		if codeOf(err) == unknownFrame || codeOf(err) == frameTooLarge {
			c.Push(func(*connection, *store.Tx) error { return err }, 0)
		}
		if err != nil {
			return
		}
		c.Open()
	}
}

// readFrame reads one frame, and pushes its commands.
func (c *connection) readFrame(r *conn.Reader) error {
	head, err := r.Next(4)
	if err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(head)
	if limit := c.options.MaxFrameBytes; size > uint32(limit) {
		return frameTooLarge.because("a frame of %d bytes is larger than the limit of %d", size, limit)
	}
	frame, err := r.Next(int(size))
	if err != nil {
		return err
	}
	d := &decoder{rest: frame}
	k, version := key(d.uint16()), d.uint16()
	if k == keyPublish && (version == 1 || version == 2) {
		return c.readPublish(r, d, version == 2)
	}
	kind, known := frameKinds[k]
	if !known || version != 1 {
		return unknownFrame.because("a client cannot send command %#x in version %d", uint16(k), version)
	}
	fields := *d
	run := kind.parse(d)
	if err := d.finish(); err != nil {
		return fmt.Errorf("command %#x: %w", uint16(k), err)
	}
	switch k {
	case keyPeerProperties:
		c.firstRequest.CompareAndSwap(nil, new(fields.request(k)))
	case keyTune, keyTune | responseBit:
		c.startHeartbeats(readTuning(&fields).heartbeat)
	}
	if run != nil {
		c.Push(after(kind.needs, run), len(frame))
	}
	return nil
}

// after returns a command that is refused until the handshake has reached a step.
func after(needs step, run command) command {
	return func(c *connection, tx *store.Tx) error {
		if c.step < needs {
			return accessRefused.because("the client must log in and open a vhost first")
		}
		return run(c, tx)
	}
}

var heartbeatFrame = encoder(nil).open(keyHeartbeat, 1).close(0)

// startHeartbeats replaces the handshake's timeout. An interval of zero means no heartbeats.
func (c *connection) startHeartbeats(interval time.Duration) {
	c.heartbeats.Stop()
	if interval == 0 {
		c.LimitSilence(math.MaxInt64, nil)
		return
	}
	c.LimitSilence(2*interval+interval/2, fault.New(message.ErrClosed, "the client has missed two heartbeats"))
	c.heartbeats.Start(interval/2, func() { c.Send(heartbeatFrame) })
}
