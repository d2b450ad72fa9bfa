package conn

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// Most of an idle connection's memory is its goroutine and its read buffer. A connection that rests has neither. Its
// parser returns, and a new goroutine calls the parser again when input arrives or the connection ends. Only a socket
// on Linux can rest, with or without TLS.

// A connection that has rested busyRests times within a second stays awake for the rest of that second, since a rest
// costs a few system calls and a new stack.
const busyRests = 8

// restState belongs to the parsing goroutine, except for watch.
type restState struct {
	raw       syscall.RawConn // nil if the connection cannot rest
	requested bool            // Rest has told the parser to return
	count     int             // of the rests after the time in since
	since     time.Time
	watch     *inputWatch // not nil while the connection rests; Conn.mu guards it
}

// allowResting lets Rest succeed, if the socket is of a kind that the system can watch.
func (c *base) allowResting() {
	switch c.socket.(type) {
	case *net.TCPConn, *net.UnixConn, *tls.Conn: // another kind may have input that the system knows nothing of
		if canWatchInput {
			c.rest.raw = rawConnOf(c.socket)
		}
	}
}

// rawConnOf returns the system's socket, which may be under TLS, or nil.
func rawConnOf(socket io.Reader) (raw syscall.RawConn) {
	if secure, ok := socket.(interface{ NetConn() net.Conn }); ok {
		socket = secure.NetConn()
	}
	if conn, ok := socket.(syscall.Conn); ok {
		raw, _ = conn.SyscallConn() // it is nil after an error
	}
	return raw
}

// Rest reports whether [Handler.Parse] should return now, between two commands. Parse is then called again, on another
// goroutine, and must read at least one command before it calls Rest.
func (c *base) Rest() bool {
	r := &c.rest
	if r.raw == nil || c.reader.Buffered() > 0 {
		return false
	}
	if now := time.Now(); now.Sub(r.since) > time.Second {
		r.count, r.since = 0, now
	}
	r.requested = r.count < busyRests && !c.takeBufferedInput()
	return r.requested
}

// takeBufferedInput reports whether TLS has input that it has read from the socket already, and passes its first byte
// to the reader. A read whose deadline has passed returns only such input.
func (c *base) takeBufferedInput() bool {
	socket, ok := c.socket.(net.Conn)
	if !ok || socket.SetReadDeadline(time.Unix(1, 0)) != nil {
		return true
	}
	first := make([]byte, 1)
	n, err := c.readSocket(first)
	c.reader.reset(first[:n])
	return socket.SetReadDeadline(time.Time{}) != nil || !errors.Is(err, os.ErrDeadlineExceeded)
}

// startResting reports whether the connection now rests. If so, the calling goroutine must return.
func (c *base) startResting() bool {
	c.rest.requested = false
	c.rest.count++

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.input.stopped {
		return false
	}
	c.rest.watch = watchInput(c.rest.raw, c.inputArrived)
	if c.rest.watch != nil && c.silence != nil {
		c.silence.Reset(c.longestSilence)
	}
	return c.rest.watch != nil
}

func (c *base) inputArrived() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wake()
}

// wake ends a rest, if there is one. The caller holds mu.
func (c *base) wake() {
	watch := c.rest.watch
	if watch == nil {
		return
	}
	c.rest.watch = nil
	if c.silence != nil {
		c.silence.Stop()
	}
	go func() {
		watch.stop()
		c.run()
	}()
}
