package ws

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"nhooyr.io/websocket"
)

const (
	// A client that does not answer a ping before the next is due is dropped.
	pingInterval = 30 * time.Second
	// closePatience is how long a client gets to answer the closing handshake.
	closePatience = 500 * time.Millisecond
	corkBytes     = 64 << 10
)

// socket makes a WebSocket look like a stream with a message on each line.
type socket struct {
	conn    *websocket.Conn
	cork    *cork
	message io.Reader      // the one being read, or nil
	spoke   bool           // it has more than white space
	ended   bool           // it has been read, and its line end is still to give
	sending io.WriteCloser // the message whose end is still to be written, or nil

	closing sync.Once
	closed  chan struct{}
	workers sync.WaitGroup
}

func newSocket(conn *websocket.Conn, cork *cork) *socket {
	s := &socket{conn: conn, cork: cork, closed: make(chan struct{})}
	s.workers.Go(s.keepAlive)
	return s
}

func (s *socket) Read(b []byte) (n int, err error) {
	if s.message == nil && !s.ended {
		if _, s.message, err = s.conn.Reader(context.Background()); err != nil {
			s.message = nil
			return 0, errors.Join(net.ErrClosed, err)
		}
	}
	for s.message != nil && n < len(b) && err == nil {
		var more int
		more, err = s.message.Read(b[n:])
		if n += more; err == io.EOF { //nolint:errorlint // A wrapped EOF is a broken connection, not a whole message.
			s.message, s.ended, err = nil, true, nil
		}
	}
	// JSON allows a tab wherever it allows a line end, and nowhere else.
	for rest := b[:n]; ; {
		i := bytes.IndexByte(rest, '\n')
		if i < 0 {
			break
		}
		rest[i], rest = '\t', rest[i:]
	}
	if s.spoke = s.spoke || len(bytes.Trim(b[:n], " \t\r")) > 0; s.ended && !s.spoke && n < len(b) {
		b[n], s.spoke = '?', true // a blank line would get no reply, and a blank message should
		n++
	}
	if s.ended && n < len(b) {
		s.spoke = false
		b[n], s.ended = '\n', false
		n++
	}
	return n, err
}

// Write sends each line as a message. A long one may come, and then goes, in pieces.
func (s *socket) Write(lines []byte) (int, error) {
	s.cork.hold()
	for line := range bytes.Lines(lines) {
		if err := s.writeLine(bytes.CutSuffix(line, []byte("\n"))); err != nil {
			return 0, err
		}
	}
	return len(lines), s.cork.release()
}

func (s *socket) writeLine(text []byte, ends bool) (err error) {
	if s.sending == nil {
		if ends {
			return s.conn.Write(context.Background(), websocket.MessageText, text)
		}
		if s.sending, err = s.conn.Writer(context.Background(), websocket.MessageText); err != nil {
			return err
		}
	}
	if _, err = s.sending.Write(text); err == nil && ends {
		err, s.sending = s.sending.Close(), nil
	}
	return err
}

func (s *socket) keepAlive() {
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.closed:
			return
		case <-ticker.C:
		}
		ctx, cancel := context.WithTimeout(context.Background(), pingInterval)
		err := s.conn.Ping(ctx)
		if cancel(); err != nil {
			_ = s.cork.Close()
			return
		}
	}
}

// Close says goodbye if the client is listening, and does not wait for one that is stuck.
func (s *socket) Close() error {
	s.closing.Do(func() {
		close(s.closed)
		impatient := time.AfterFunc(closePatience, func() { _ = s.cork.Close() })
		defer impatient.Stop()
		_ = s.conn.Close(websocket.StatusGoingAway, "") // it fails if the client closed first
		_ = s.cork.Close()
	})
	return nil
}

func (s *socket) wait() {
	_ = s.Close()
	s.workers.Wait()
}

// cork gathers the messages of one batch into few writes, where the library would make one each.
type cork struct {
	net.Conn
	mu      sync.Mutex
	holding bool
	held    []byte
	sealed  bool // a close frame has gone
}

// isClose knows a close frame with a short reason. No part of a message starts so, as JSON has no control bytes.
func isClose(b []byte) bool {
	return len(b) >= 2 && b[0] == 0x88 && b[1] < ' ' && len(b) == 2+int(b[1])
}

func (c *cork) hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.holding = true
}

func (c *cork) Write(b []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sealed { // the library would send a second close frame, which browsers take for a failure
		return len(b), nil
	}
	if c.sealed = isClose(b); !c.holding {
		return c.Conn.Write(b)
	}
	if len(b) >= corkBytes {
		_, err := (&net.Buffers{c.held, b}).WriteTo(c.Conn)
		c.held = c.held[:0]
		return len(b), err
	}
	if c.held = append(c.held, b...); len(c.held) < corkBytes {
		return len(b), nil
	}
	_, err := c.Conn.Write(c.held)
	c.held = c.held[:0]
	return len(b), err
}

func (c *cork) release() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := c.Conn.Write(c.held)
	c.holding, c.held = false, nil
	return err
}
