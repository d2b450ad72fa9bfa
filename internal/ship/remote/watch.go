package remote

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/coney/coney/internal/certs"
)

const (
	// progressBytes is how many more bytes must reach the next machine to count as a sign of life. Fewer would let pings
	// keep a link up, since a relay acknowledges them even if the broker behind it is gone.
	progressBytes = 1 << 10
	// A relay, or this machine on a system without sendqueue, may hold a whole request while it trickles on unseen. So
	// the reply gets one more timeout for each bytesPerTimeout of the request, up to maxTimeouts in all.
	bytesPerTimeout = 64 << 10
	maxTimeouts     = 4
	// checksPerTimeout is how often the send buffer is looked at.
	checksPerTimeout = 8
)

// watchedConn is a connection that closes itself if it shows no sign of life for too long while a reply is awaited. The
// signs are a byte that arrives, bytes that reach the next machine, and a wait for the rate limit. So a slow link stays
// open however large the message is, and a dead link is closed.
type watchedConn struct {
	net.Conn                // the socket, or a TLS connection over it
	socket   *meteredSocket // closing the TLS connection instead would wait for the peer
	options  Options
	files    certs.Files // for explaining why the server has refused this client's certificate

	mu        sync.Mutex
	timeout   time.Duration
	awaited   int           // how many calls of expect are not done
	timer     *time.Timer   // runs check while a reply is awaited
	allowed   time.Duration // the longest silence for the replies that are awaited
	movedAt   time.Time     // the start of the wait, or the last sign of life other than a byte that arrived
	delivered int64         // how many bytes had reached the next machine at movedAt
	silence   time.Duration // not 0 once the connection has timed out
	alert     error         // the TLS alert that Read has returned, which a protocol's client may not pass on
}

// watch returns a watchedConn. A timeout of zero means no limit.
func watch(socket net.Conn, timeout time.Duration) *watchedConn {
	metered, ok := socket.(*meteredSocket)
	if !ok {
		metered = meter(socket, nil)
	}
	return &watchedConn{Conn: metered, socket: metered, timeout: timeout, options: Options{Timeout: timeout}}
}

// loggedIn starts the rate limit.
func (w *watchedConn) loggedIn() { w.socket.limitRate(w.options.MaxRate) }

// confirmed reports that n more items are confirmed.
func (w *watchedConn) confirmed(n int) {
	if n > 0 && w.options.Confirmed != nil {
		w.options.Confirmed(n)
	}
}

// raiseTimeout makes the timeout at least this long, from the next expect on.
func (w *watchedConn) raiseTimeout(least time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timeout != 0 {
		w.timeout = max(w.timeout, least)
	}
}

// expect starts the timeout for a reply. Calling done stops it.
func (w *watchedConn) expect() (done func()) { return w.expectAfter(0) }

// expectAfter is expect for a peer that says nothing until it has read a request of this size.
func (w *watchedConn) expectAfter(requestBytes int) (done func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timeout == 0 {
		return func() {}
	}
	if w.awaited == 0 {
		w.allowed, w.movedAt = 0, time.Now()
		w.delivered, _ = w.socket.delivery()
		w.timer = time.AfterFunc(w.timeout/checksPerTimeout, w.check)
	}
	w.awaited++
	timeouts := min(1+requestBytes/bytesPerTimeout, maxTimeouts)
	w.allowed = max(w.allowed, w.timeout, w.timeout*time.Duration(timeouts)) // the product may overflow
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.awaited--
		if w.awaited == 0 {
			w.timer.Stop()
		}
	}
}

func (w *watchedConn) check() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.awaited == 0 {
		return
	}
	s := w.socket
	delivered, queued := s.delivery()
	isHeldBack := s.in.waiting.Load() || s.out.waiting.Load() && queued <= int64(s.out.piece())
	if isHeldBack || delivered >= w.delivered+progressBytes {
		w.movedAt, w.delivered = time.Now(), delivered
	}
	if left := w.allowed - time.Since(later(w.movedAt, s.heardAt())); left > 0 {
		w.timer.Reset(min(left, w.timeout/checksPerTimeout))
		return
	}
	w.silence = w.allowed
	_ = s.Close()
}

// lastSent returns when the request that is awaited was last seen to move.
func (w *watchedConn) lastSent() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.movedAt
}

// timeoutError returns an ErrLost if the timeout has closed the connection, and otherwise nil.
func (w *watchedConn) timeoutError() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.silence == 0:
		return nil
	case w.silence > w.timeout:
		return fmt.Errorf("%w: no answer for %v; if a relay is still passing a large message on, set a longer timeout or a rate limit", ErrLost, w.silence)
	}
	return fmt.Errorf("%w: no answer for %v", ErrLost, w.silence)
}

func (w *watchedConn) Read(b []byte) (int, error) {
	n, err := w.Conn.Read(b)
	if alert := alertIn(err); alert != nil {
		w.mu.Lock()
		w.alert = alert
		w.mu.Unlock()
	}
	return n, err
}

// alertIn returns the TLS alert from the server that an error holds, or nil.
func alertIn(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return op
	}
	return nil
}

// alertError returns an ErrLost if the server has sent a TLS alert, and otherwise nil. In TLS 1.3 a server refuses a
// client's certificate in this way, after the handshake. cause is the error of a read, and may be nil.
func (w *watchedConn) alertError(cause error) error {
	w.mu.Lock()
	alert := cmp.Or(w.alert, alertIn(cause))
	w.mu.Unlock()
	if alert == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrLost, w.files.Explain(alert))
}

// Write keeps TLS records short under a rate limit, since the peer sees nothing of a record until it has all of it.
func (w *watchedConn) Write(b []byte) (written int, err error) {
	for written < len(b) && err == nil {
		var n int
		n, err = w.Conn.Write(b[written:min(written+max(w.socket.out.piece(), 2<<10), len(b))])
		written += n
	}
	return written, err
}

func (w *watchedConn) Close() error { return w.socket.Close() }

// lost returns the ErrLost for a failed read or write.
func (w *watchedConn) lost(cause error) error { return w.explain(fmt.Errorf("%w: %w", ErrLost, cause)) }

// explain names the timeout or a TLS alert as the cause of an ErrLost, if one of them has ended the connection.
func (w *watchedConn) explain(err error) error {
	if !errors.Is(err, ErrLost) {
		return err
	}
	return cmp.Or(w.timeoutError(), w.alertError(err), err)
}

// exchange writes requests and reads their replies at the same time, since either side could otherwise block the other.
// If read fails, exchange closes the connection, which also ends the write.
func (w *watchedConn) exchange(requests []byte, read func() error) error {
	defer w.expectAfter(len(requests))()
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
