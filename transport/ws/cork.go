package ws

import (
	"net"
	"sync"
	"sync/atomic"
)

const (
	// corkBytes is how much is gathered for one write.
	corkBytes = 64 << 10
	// mostHeldBytes bounds the pongs for a client that pings and does not read.
	mostHeldBytes = 4 * corkBytes
)

// cork stands between the WebSocket library and the connection, and gathers what the library writes.
//
// That makes few writes of a batch's messages. It also keeps the library from ever waiting for a slow
// client: the library closes a connection on which a ping or a pong cannot be written within 5 seconds.
type cork struct {
	net.Conn
	turn     chan struct{} // is full while a flush writes to the connection
	flushers sync.WaitGroup

	mu       sync.Mutex
	held     []byte
	flushDue bool // someone will flush what is added to held
	sealed   bool // a close frame has gone

	read, written atomic.Int64
	reading       atomic.Bool
}

func newCork(conn net.Conn) *cork { return &cork{Conn: conn, turn: make(chan struct{}, 1)} }

func (c *cork) Read(b []byte) (int, error) {
	c.reading.Store(true)
	n, err := c.Conn.Read(b)
	c.read.Add(int64(n))
	c.reading.Store(false)
	return n, err
}

// isClose knows a close frame with a short reason. No part of a message starts so, as JSON has no control bytes.
func isClose(b []byte) bool {
	return len(b) >= 2 && b[0] == 0x88 && b[1] < ' ' && len(b) == 2+int(b[1])
}

// hold promises a flush, so that what is written until then is only gathered.
func (c *cork) hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flushDue = true
}

func (c *cork) Write(b []byte) (int, error) {
	c.mu.Lock()
	if c.sealed { // the library would send a second close frame, which browsers take for a failure
		c.mu.Unlock()
		return len(b), nil
	}
	c.held, c.sealed = append(c.held, b...), isClose(b)
	urgent := c.sealed || len(c.held) > mostHeldBytes // the library closes the connection right after a close frame
	if !urgent && !c.flushDue {
		c.flushDue = true
		c.flushers.Go(func() { _ = c.flush() }) // the next read or write fails too
	}
	c.mu.Unlock()
	if urgent {
		return len(b), c.flush()
	}
	return len(b), nil
}

// flushIfFull is for a caller that holds the cork, which it still does afterwards.
func (c *cork) flushIfFull() error {
	c.mu.Lock()
	full := len(c.held) >= corkBytes
	c.mu.Unlock()
	if !full {
		return nil
	}
	defer c.hold()
	return c.flush()
}

// flush writes what is held, and waits for as long as the client makes it.
func (c *cork) flush() error {
	c.turn <- struct{}{}
	defer func() { <-c.turn }()
	c.mu.Lock()
	out := c.held
	c.held, c.flushDue = nil, false
	c.mu.Unlock()
	if len(out) == 0 {
		return nil
	}
	n, err := c.Conn.Write(out)
	c.written.Add(int64(n))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held == nil && len(out) >= corkBytes { // more is likely to follow
		c.held = out[:0]
	}
	return err
}
