package remote

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// holdup follows a broker that sends heartbeats but does not take messages, whether or not it says so with
// connection.blocked. Connecting again would not help, and would repeat the unconfirmed messages. So the link waits, and
// reports the cause to Options.Blocked. If nobody is listening there, the link ends instead.
type holdup struct {
	conn     *watchedConn
	finished chan struct{}

	mu       sync.Mutex
	timer    *time.Timer // nil unless a reply is awaited
	since    time.Time   // the start of the wait, or the last confirm
	blocked  error       // from connection.blocked
	stalled  error       // from waiting too long
	reported error
}

func watchHoldups(c *amqpClient) *holdup {
	h := &holdup{conn: c.conn, finished: make(chan struct{})}
	notices := c.connection.NotifyBlocked(make(chan amqp.Blocking, 1))
	go func() {
		defer close(h.finished)
		for notice := range notices {
			h.mu.Lock()
			h.blocked, h.stalled, h.since = nil, nil, time.Now()
			if notice.Active {
				h.blocked = fmt.Errorf("the broker has blocked publishers (connection.blocked): %.200q", notice.Reason)
			}
			h.report()
			h.mu.Unlock()
		}
	}()
	return h
}

// wait returns once nothing more can be reported. The connection must be closed.
func (h *holdup) wait() { <-h.finished }

func (h *holdup) report() {
	cause := cmp.Or(h.blocked, h.stalled)
	if cause != h.reported && h.conn.options.Blocked != nil { //nolint:errorlint // each cause is reported once
		h.conn.options.Blocked(cause)
	}
	h.reported = cause
}

// begin starts a wait for replies, and end finishes it.
func (h *holdup) begin() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if timeout := h.conn.options.Timeout; timeout > 0 {
		h.since, h.timer = time.Now(), time.AfterFunc(timeout, h.check)
	}
}

func (h *holdup) end() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer != nil {
		h.timer.Stop()
		h.timer = nil
	}
}

// progress notes that the broker has answered.
func (h *holdup) progress() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.since, h.stalled = time.Now(), nil
	h.report()
}

func (h *holdup) check() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer == nil {
		return
	}
	timeout := h.conn.options.Timeout
	h.timer.Reset(timeout)
	since := later(h.since, h.conn.lastSent())
	if time.Since(since)/maxTimeouts < timeout {
		h.stalled = nil
	} else if h.stalled == nil && h.conn.socket.heardAt().After(since) {
		h.stalled = fmt.Errorf("the broker sends heartbeats, but has answered nothing for over %v", maxTimeouts*timeout)
	}
	h.report()
	if h.reported != nil && h.conn.options.Blocked == nil {
		_ = h.conn.Close()
	}
}

// explain adds the holdup, if there is one, to the error that has ended the link.
func (h *holdup) explain(lost error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.reported == nil:
		return lost
	case h.conn.options.Blocked == nil:
		return fmt.Errorf("%w: %w", ErrLost, h.reported)
	}
	return fmt.Errorf("%w; before that, %w", lost, h.reported)
}
