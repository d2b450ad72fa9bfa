// Package remote sends messages to a coney, a RabbitMQ or a Redis, and says which of them it has confirmed.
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
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Item is a message and where to send it.
type Item struct {
	*message.Message
	// To is a queue or a stream or, if Route, an exchange that routes the message by its key.
	To    string
	Route bool
	// Origin lets a coney drop repeats, and keep the original time. It may be nil.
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

// Link is a connection to a broker. Only Close may be called while another method runs. After an
// error, the link is of no more use.
type Link interface {
	// Ensure creates a "queue" or a "stream", unless something has that name.
	Ensure(name, kind string) error
	// Send sends items in order, and returns how many of the first ones are confirmed.
	Send(items []Item) (confirmed int, err error)
	// Unrouted counts the confirmed items that an exchange had nowhere to send.
	Unrouted() int64
	// Ping checks that the broker still answers.
	Ping() error
	Close() error
}

// ErrLost means that a link, of any protocol, was cut or has gone silent.
var ErrLost = proto.ErrLost

// DefaultTimeout is how long a link may be silent while an answer is due.
const DefaultTimeout = 30 * time.Second

// longestReply bounds a reply from the remote broker. A link sends no command whose reply holds messages.
const longestReply = 1 << 20

// Dial connects and logs in. ctx bounds only that.
func Dial(ctx context.Context, u *url.URL, timeout time.Duration) (link Link, err error) {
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
	default:
		link, err = openRedis(conn, u)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return link, nil
}

// watched is a connection that closes itself if no byte moves for too long while an answer is due.
// So a slow link lives, however large the message, and a dead one does not.
type watched struct {
	net.Conn
	socket   net.Conn // under any TLS, whose own Close would wait for the peer
	timeout  time.Duration
	timedOut atomic.Bool

	mu    sync.Mutex
	alarm *time.Timer // nil unless an answer is due
}

// watch takes a timeout of zero for none.
func watch(socket net.Conn, timeout time.Duration) *watched {
	return &watched{Conn: socket, socket: socket, timeout: timeout}
}

// expect says that an answer is due until done is called.
func (w *watched) expect() (done func()) {
	if w.timeout == 0 {
		return func() {}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.alarm = time.AfterFunc(w.timeout, func() {
		w.timedOut.Store(true)
		_ = w.Close()
	})
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.alarm.Stop()
		w.alarm = nil
	}
}

func (w *watched) moved() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.alarm != nil {
		w.alarm.Reset(w.timeout)
	}
}

func (w *watched) Read(b []byte) (int, error) {
	n, err := w.Conn.Read(b)
	w.moved()
	return n, err
}

func (w *watched) Write(b []byte) (written int, err error) {
	const piece = 32 << 10
	for written < len(b) && err == nil {
		var n int
		n, err = w.Conn.Write(b[written:min(written+piece, len(b))])
		// Only a long write counts as a sign of life, since the system takes a short one whatever the peer does.
		if written += n; n >= piece {
			w.moved()
		}
	}
	return written, err
}

func (w *watched) Close() error { return w.socket.Close() }

// lost returns the ErrLost for a failed read or write.
func (w *watched) lost(cause error) error { return w.explain(fmt.Errorf("%w: %w", ErrLost, cause)) }

// explain names the timeout as the cause of an ErrLost, if the timeout has closed the connection.
func (w *watched) explain(err error) error {
	if errors.Is(err, ErrLost) && w.timedOut.Load() {
		return fmt.Errorf("%w: no answer for %v", ErrLost, w.timeout)
	}
	return err
}

// exchange writes requests while it reads their answers, since either could block the other. A
// failure that leaves some unwritten closes the connection.
func (w *watched) exchange(requests []byte, read func() error) error {
	defer w.expect()()
	written := make(chan struct{})
	go func() {
		defer close(written)
		_, _ = w.Write(requests) // read hears of a failure too
	}()
	err := read()
	if err != nil {
		_ = w.Close()
	}
	<-written
	return err
}
