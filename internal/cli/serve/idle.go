package serve

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	"github.com/coney/coney/internal/core"
)

// idleWatch ends a server that has had no connection for a while. It stops accepting before it decides to exit, so a
// client is either served in full or left in the socket's queue for the next process.
type idleWatch struct {
	after time.Duration
	log   *slog.Logger

	listeners []*watchedListener // all are added before run
	// accepting is read-locked by each call of Accept, until that call has counted its connection.
	accepting sync.RWMutex

	mu      sync.Mutex
	clients int
	since   time.Time // when the last client left
	timer   *time.Timer
}

func newIdleWatch(after time.Duration, log *slog.Logger) *idleWatch {
	return &idleWatch{after: after, log: log, timer: time.NewTimer(after)}
}

// run returns once the server is idle and its listeners are closed, or the broker closes.
func (w *idleWatch) run(coreBroker *core.Broker) {
	ctx := coreBroker.Closing()
	defer w.timer.Stop()
	w.count(0)
	for reported := ""; ; {
		select {
		case <-w.timer.C:
		case <-ctx.Done():
			return
		}
		left, work := w.closeIfIdle(ctx, coreBroker)
		if left {
			return
		} else if work != "" && work != reported {
			w.log.Info("idle, and staying for work ahead", "work", work)
		}
		reported = work
		w.count(0)
	}
}

// closeIfIdle stops accepting, and closes the listeners if there is still no client and the broker has no work ahead.
// Otherwise accepting goes on, and work says what the broker has yet to do, if that is the reason.
func (w *idleWatch) closeIfIdle(ctx context.Context, coreBroker *core.Broker) (left bool, work string) {
	w.setDeadlines(time.Unix(1, 0))
	w.accepting.Lock()
	defer w.accepting.Unlock()
	defer w.setDeadlines(time.Time{})
	w.mu.Lock()
	busy := w.clients > 0 || time.Since(w.since) < w.after
	w.mu.Unlock()
	if busy {
		return false, ""
	}
	if work, err := coreBroker.Pause(ctx); err != nil {
		return false, "a write that failed: " + err.Error()
	} else if work != "" {
		return false, work
	}
	w.log.Info("idle, so exiting", "after", w.after)
	for _, l := range w.listeners {
		_ = l.Close()
	}
	return true, ""
}

func (w *idleWatch) setDeadlines(t time.Time) {
	for _, l := range w.listeners {
		if d, ok := l.Listener.(interface{ SetDeadline(time.Time) error }); ok {
			_ = d.SetDeadline(t) // it fails only for a listener that is closed
		}
	}
}

// count changes the number of clients, and restarts the idle timer if there are none.
func (w *idleWatch) count(change int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.clients += change
	if w.clients > 0 {
		w.timer.Stop()
		return
	}
	w.since = time.Now()
	w.timer.Reset(w.after)
}

// watch counts the connections of a TCP or Unix listener. A nil idleWatch returns the listener as it is.
func (w *idleWatch) watch(listener net.Listener) net.Listener {
	if w == nil {
		return listener
	}
	l := &watchedListener{listener, w}
	w.listeners = append(w.listeners, l)
	return l
}

type watchedListener struct {
	net.Listener
	watch *idleWatch
}

func (l *watchedListener) Accept() (net.Conn, error) {
	for {
		if conn, err := l.accept(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return conn, err
		}
	}
}

func (l *watchedListener) accept() (net.Conn, error) {
	l.watch.accepting.RLock()
	defer l.watch.accepting.RUnlock()
	conn, err := l.Listener.Accept()
	gone := sync.OnceFunc(func() { l.watch.count(-1) })
	switch c := conn.(type) {
	case *net.TCPConn:
		conn = &watchedTCP{c, gone}
	case *net.UnixConn:
		conn = &watchedUnix{c, gone}
	default:
		return conn, err
	}
	l.watch.count(1)
	return conn, nil
}

// These types embed the concrete connections to keep their CloseWrite, vectored writes and file descriptors.
type (
	watchedTCP struct {
		*net.TCPConn
		gone func()
	}
	watchedUnix struct {
		*net.UnixConn
		gone func()
	}
)

func (c *watchedTCP) Close() error {
	defer c.gone()
	return c.TCPConn.Close()
}

func (c *watchedUnix) Close() error {
	defer c.gone()
	return c.UnixConn.Close()
}
