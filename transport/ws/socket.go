package ws

import (
	"log/slog"
	"sync"
	"time"

	"nhooyr.io/websocket"
)

// closeTimeout is how long a client has to answer the closing handshake.
const closeTimeout = 500 * time.Millisecond

// socket is what the WebSockets of both protocols share: the pings and the closing handshake.
type socket struct {
	conn   *websocket.Conn
	cork   *cork
	frames *frameReader
	log    *slog.Logger
	peer   string

	closing sync.Once
	closed  chan struct{}
	workers sync.WaitGroup
}

func newSocket(conn *websocket.Conn, link *framedConn, log *slog.Logger, peer string) *socket {
	s := &socket{conn: conn, cork: link.cork, frames: link.frames, log: log, peer: peer, closed: make(chan struct{})}
	s.workers.Go(s.keepAlive)
	return s
}

// Close sends a close frame, and waits up to closeTimeout for the client's answer.
func (s *socket) Close() error {
	s.closing.Do(func() {
		close(s.closed)
		timeout := time.AfterFunc(closeTimeout, func() { _ = s.cork.Close() })
		defer timeout.Stop()
		_ = s.conn.Close(websocket.StatusGoingAway, "") // it fails if the client closed first
		_ = s.cork.Close()
	})
	return nil
}

func (s *socket) wait() {
	_ = s.Close()
	s.workers.Wait()
	s.cork.flushers.Wait()
}
