package amqp

import (
	"errors"
	"net"
	"os"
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

// heartbeats sends a connection's heartbeats, notices when the client's stop, and enforces the handshake's deadline.
// Only the parsing goroutine calls its methods.
//
// Silence is noticed through read deadlines, so it counts only while the socket is being read. A client that the broker
// holds back is therefore not timed out.
type heartbeats struct {
	socket net.Conn
	send   func([]byte)

	interval time.Duration // zero during the handshake, and without heartbeats
	heard    bool          // something has arrived in this interval
	sender   conn.Repeater
}

// setReadTimeout sets the read deadline to d from now; zero is no deadline. If that fails, the next read fails too.
func (h *heartbeats) setReadTimeout(d time.Duration) {
	var deadline time.Time
	if d > 0 {
		deadline = time.Now().Add(d)
	}
	_ = h.socket.SetReadDeadline(deadline)
}

// start replaces the handshake's deadline with heartbeats, or with no deadline if interval is zero.
func (h *heartbeats) start(interval time.Duration) {
	h.setReadTimeout(interval)
	h.interval = interval
	if interval > 0 {
		h.sender.Start(interval/2, func() { h.send(heartbeatFrame) })
	}
}

// peek is r.Peek, but fails if the handshake takes too long or the client misses its heartbeats.
func (h *heartbeats) peek(r *conn.Reader, n int) ([]byte, error) {
	for silent := 0; ; {
		before := r.Buffered()
		b, err := r.Peek(n)
		h.heard = h.heard || r.Buffered() > before
		switch {
		case err == nil || !errors.Is(err, os.ErrDeadlineExceeded):
			return b, err
		case h.interval == 0:
			return nil, errStalledHandshake
		case h.heard:
			silent = 0
		default:
			silent++
			if silent == silentIntervals {
				return nil, errMissedHeartbeats
			}
		}
		h.heard = false
		h.setReadTimeout(h.interval)
	}
}
