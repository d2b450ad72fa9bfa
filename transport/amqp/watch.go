package amqp

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/coney/coney/internal/server/conn"
)

var (
	errStalledHandshake = errors.New("the handshake took too long")
	errMissedHeartbeats = errors.New("missed heartbeats")

	heartbeatFrame = []byte{frameHeartbeat, 0, 0, 0, 0, 0, 0, frameEnd}
)

// silentIntervals is how many heartbeat intervals in a row may pass without a byte.
const silentIntervals = 2

// watch keeps a connection's time: the handshake's deadline, and heartbeats both ways. Only the
// parsing goroutine calls it.
//
// Silence is noticed through read deadlines, so it counts only while the socket is being read: a
// client that the broker holds back is not taken for dead.
type watch struct {
	socket net.Conn
	send   func([]byte)

	interval time.Duration // zero during the handshake, and without heartbeats
	heard    bool          // something has arrived in this interval

	mu     sync.Mutex
	sender *time.Timer
}

// allow sets the read deadline; zero is none. If it cannot be set, the next read fails too.
func (w *watch) allow(d time.Duration) {
	var deadline time.Time
	if d > 0 {
		deadline = time.Now().Add(d)
	}
	_ = w.socket.SetReadDeadline(deadline)
}

// start ends the handshake, and starts the heartbeats unless interval is zero.
func (w *watch) start(interval time.Duration) {
	w.allow(interval)
	if w.interval = interval; interval == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sender = time.AfterFunc(interval/2, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.sender != nil {
			w.send(heartbeatFrame)
			w.sender.Reset(interval / 2)
		}
	})
}

func (w *watch) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sender != nil {
		w.sender.Stop()
		w.sender = nil
	}
}

// peek is r.Peek for as long as the client shows signs of life.
func (w *watch) peek(r *conn.Reader, n int) ([]byte, error) {
	for silent := 0; ; {
		before := r.Buffered()
		b, err := r.Peek(n)
		w.heard = w.heard || r.Buffered() > before
		switch {
		case err == nil || !errors.Is(err, os.ErrDeadlineExceeded):
			return b, err
		case w.interval == 0:
			return nil, errStalledHandshake
		case w.heard:
			silent = 0
		default:
			if silent++; silent == silentIntervals {
				return nil, errMissedHeartbeats
			}
		}
		w.heard = false
		w.allow(w.interval)
	}
}
