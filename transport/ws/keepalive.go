package ws

import (
	"context"
	"errors"
	"time"

	"github.com/coney/coney/internal/sendqueue"
)

// pingInterval is the time between pings. It is also how long a client may be inactive after a ping.
const pingInterval = 30 * time.Second

// keepAlive disconnects a client that has died or hangs. A ping is queued behind earlier messages, so a client that is
// still reading those messages stays connected without a pong.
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

// activity is a snapshot of a connection's traffic.
type activity struct {
	read int64
	// taken counts the bytes that have reached the client's machine. On a system that cannot report that, it counts the
	// bytes that this machine's send buffer has accepted.
	taken      int64
	hasBacklog bool
	// reading is false while the broker has paused reading from the client, and so cannot see a pong.
	reading bool
}

func (c *cork) activity() activity {
	queued := sendqueue.Bytes(c.Conn)
	return activity{read: c.read.Load(), taken: c.written.Load() - queued, hasBacklog: queued > 0 || len(c.turn) > 0, reading: c.reading.Load()}
}

// showsLifeSince reports whether the client has been active since an earlier snapshot. Output counts only if there was
// a backlog, because the operating system of a hung client still accepts a little data.
func (a activity) showsLifeSince(before activity) bool {
	return a.read != before.read || !a.reading || before.hasBacklog && a.taken > before.taken
}
