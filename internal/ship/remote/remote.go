// Package remote sends messages to a coney, a RabbitMQ, a Redis or an MQTT broker, and reports which messages that
// broker has confirmed.
package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Item is a message and where to send it.
type Item struct {
	*message.Message
	// To names a queue or a stream. If Route is true, To names an exchange, which routes the message by its key.
	To    string
	Route bool
	// Origin lets a coney drop duplicates and keep the original time. It may be nil.
	Origin *store.Origin
}

// Size returns about how many bytes the item takes.
func (i *Item) Size() int {
	const overhead, header = 64, 48
	size := overhead + len(i.Body)
	for _, f := range i.Headers {
		text, _ := f.Value.Text()
		size += header + len(text)
	}
	return size
}

// Link is a connection to a broker. Only Close may be called while another method runs. A link cannot be used after an
// error.
type Link interface {
	// Ensure creates a "queue" or a "stream", unless something has that name.
	Ensure(name, kind string) error
	// Send sends items in order. The first confirmed items are known to be stored, even if there is an error.
	Send(items []Item) (confirmed int, err error)
	// Unrouted counts the confirmed items that matched no binding of their exchange, or no MQTT subscription.
	Unrouted() int64
	// Ping checks that the broker still answers.
	Ping() error
	Close() error
}

// ErrLost means that a link, of any protocol, was cut or has gone silent.
var ErrLost = proto.ErrLost

// DefaultTimeout is how long a link may be silent while a reply is awaited.
const DefaultTimeout = 30 * time.Second

// maxReplyBytes bounds a reply from the remote broker. A link sends no command whose reply holds messages.
const maxReplyBytes = 1 << 20

// Dial connects and logs in. ctx applies only to those steps, and not to the link that is returned.
func Dial(ctx context.Context, u *url.URL, timeout time.Duration) (Link, error) {
	link, err := dial(ctx, u, timeout, mqttwire.V5)
	if errors.Is(err, errMQTTVersion) {
		return dial(ctx, u, timeout, mqttwire.V311)
	}
	return link, err
}

func dial(ctx context.Context, u *url.URL, timeout time.Duration, mqttVersion mqttwire.Version) (link Link, err error) {
	socket, top, err := Connect(ctx, u, timeout)
	if err != nil {
		return nil, err
	}
	conn := watch(socket, timeout)
	conn.Conn = top
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	switch u.Scheme {
	case "coney", "coneys":
		link, err = openConey(conn, u)
	case "amqp", "amqps":
		link, err = openAMQP(conn, u)
	case "mqtt", "mqtts":
		link, err = openMQTT(conn, u, mqttVersion)
	default:
		link, err = openRedis(conn, u)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return link, nil
}

// watchedConn is a connection that closes itself if no byte is transferred for too long while a reply is awaited. So a
// slow link stays open however large the message is, and a dead link is closed.
type watchedConn struct {
	net.Conn
	socket   net.Conn // the TCP socket; closing the TLS connection over it would wait for the peer
	timeout  time.Duration
	timedOut atomic.Bool

	mu    sync.Mutex
	timer *time.Timer // nil unless a reply is awaited
}

// watch returns a watchedConn. A timeout of zero means no limit.
func watch(socket net.Conn, timeout time.Duration) *watchedConn {
	return &watchedConn{Conn: socket, socket: socket, timeout: timeout}
}

// expect starts the timeout for a reply. Calling done stops it.
func (w *watchedConn) expect() (done func()) {
	if w.timeout == 0 {
		return func() {}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(w.timeout, func() {
		w.timedOut.Store(true)
		_ = w.Close()
	})
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.timer.Stop()
		w.timer = nil
	}
}

func (w *watchedConn) resetTimer() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Reset(w.timeout)
	}
}

func (w *watchedConn) Read(b []byte) (int, error) {
	n, err := w.Conn.Read(b)
	w.resetTimer()
	return n, err
}

func (w *watchedConn) Write(b []byte) (written int, err error) {
	const piece = 32 << 10
	for written < len(b) && err == nil {
		var n int
		n, err = w.Conn.Write(b[written:min(written+piece, len(b))])
		// Only a long write counts as progress. The operating system accepts a short write even if the peer is dead.
		written += n
		if n >= piece {
			w.resetTimer()
		}
	}
	return written, err
}

func (w *watchedConn) Close() error { return w.socket.Close() }

// lost returns the ErrLost for a failed read or write.
func (w *watchedConn) lost(cause error) error { return w.explain(fmt.Errorf("%w: %w", ErrLost, cause)) }

// explain names the timeout as the cause of an ErrLost, if the timeout has closed the connection.
func (w *watchedConn) explain(err error) error {
	if errors.Is(err, ErrLost) && w.timedOut.Load() {
		return fmt.Errorf("%w: no answer for %v", ErrLost, w.timeout)
	}
	return err
}

// exchange writes requests and reads their replies at the same time, since either side could otherwise block the other.
// If read fails, exchange closes the connection, which also ends the write.
func (w *watchedConn) exchange(requests []byte, read func() error) error {
	defer w.expect()()
	written := make(chan struct{})
	go func() {
		defer close(written)
		_, _ = w.Write(requests) // read reports a broken connection
	}()
	err := read()
	if err != nil {
		_ = w.Close()
	}
	<-written
	return err
}
