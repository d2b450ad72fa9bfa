package ws

import (
	"context"
	"errors"
	"time"
)

// pingInterval is the time between pings, and how long a client may show no sign of life after a ping.
const pingInterval = 30 * time.Second

// keepAlive drops a client that has died or hangs. A ping waits behind the messages before it, so a
// client that is still taking those need not have answered.
func (s *socket) keepAlive() {
	for {
		select {
		case <-s.closed:
			return
		case <-time.After(pingInterval):
		}
		before := s.cork.activity()
		for errors.Is(s.ping(), context.DeadlineExceeded) {
			now := s.cork.activity()
			if !now.showsLifeSince(before) {
				s.log.Warn("closed a connection", "peer", s.peer, "cause", "the WebSocket client neither answered a ping nor read anything for "+pingInterval.String())
				_ = s.cork.Close()
				return
			}
			before = now
		}
	}
}

func (s *socket) ping() error {
	ctx, cancel := context.WithTimeout(context.Background(), pingInterval)
	defer cancel()
	return s.conn.Ping(ctx)
}

// activity is what has passed over a connection so far.
type activity struct {
	read int64
	// taken is the bytes that have reached the client's machine or, where the system does not tell, its own buffer.
	taken      int64
	hasBacklog bool
	// reading is false while the broker holds the client's input back, and so could not see a pong.
	reading bool
}

func (c *cork) activity() activity {
	queued := unacknowledgedBytes(c.Conn)
	return activity{read: c.read.Load(), taken: c.written.Load() - queued, hasBacklog: queued > 0 || len(c.turn) > 0, reading: c.reading.Load()}
}

// showsLifeSince counts output only if some was waiting, since the system of a client that hangs takes a little by itself.
func (a activity) showsLifeSince(before activity) bool {
	return a.read != before.read || !a.reading || before.hasBacklog && a.taken > before.taken
}
