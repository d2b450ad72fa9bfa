package ws

import (
	"net"
	"sync"
	"sync/atomic"
)

const (
	// corkBytes is how much is gathered for one write.
	corkBytes = 64 << 10
	// maxHeldBytes limits the pongs that are buffered for a client that pings and does not read.
	maxHeldBytes = 4 * corkBytes
)

// cork buffers the frames that are written to the connection.
//
// So a batch's messages take only a few writes. The library also never waits for a slow client, which matters because
// it closes a connection on which a ping or a pong cannot be written within 5 seconds.
type cork struct {
	net.Conn
	turn     chan struct{} // a semaphore that a flush holds while it writes to the connection
	flushers sync.WaitGroup

	mu        sync.Mutex
	held      []byte
	flushDue  bool // a flush is coming, so Write need not start one
	closeSent bool // a close frame has been written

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

// isClose reports whether b is a close frame. The library writes only control frames, and each of them at once.
func isClose(b []byte) bool { return len(b) > 0 && b[0] == finalBit|closeFrame }

// Write is for the library.
func (c *cork) Write(b []byte) (int, error) {
	c.mu.Lock()
	if c.closeSent { // the library would send a second close frame, which browsers take for a failure
		c.mu.Unlock()
		return len(b), nil
	}
	c.held, c.closeSent = append(c.held, b...), isClose(b)
	urgent := c.closeSent || len(c.held) > maxHeldBytes // the library closes the connection right after a close frame
	if !urgent && !c.flushDue {
		c.flushDue = true
		c.flushers.Go(func() { _ = c.flush() }) // after a failure, the next read or write fails too
	}
	c.mu.Unlock()
	if urgent {
		return len(b), c.flush()
	}
	return len(b), nil
}

// send buffers a frame, and flushes if corkBytes are buffered. The caller must flush after its last frame.
func (c *cork) send(first byte, payload []byte) error {
	c.mu.Lock()
	if c.closeSent {
		c.mu.Unlock()
		return net.ErrClosed
	}
	c.held = appendFrame(c.held, first, payload)
	full := len(c.held) >= corkBytes
	c.mu.Unlock()
	if full {
		return c.flush()
	}
	return nil
}

// flush writes the buffered bytes. It blocks for as long as the client does not read.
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
	if c.held == nil && len(out) >= corkBytes { // keep the buffer, since more output is likely to follow
		c.held = out[:0]
	}
	return err
}
