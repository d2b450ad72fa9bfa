package remote

import (
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/coney/coney/internal/sendqueue"
)

// largestPiece bounds one write to the socket, so that a long write shows its progress.
const largestPiece = 16 << 10

// meteredSocket is the connection beneath TLS. It counts the bytes, limits their rate, and notes when they move.
type meteredSocket struct {
	net.Conn
	count   func(sent, received int) // may be nil
	in, out pacer

	opened   time.Time
	lastRead atomic.Int64 // the time.Duration from opened to the last byte read
	written  atomic.Int64

	closed    chan struct{}
	closeOnce sync.Once
}

func meter(conn net.Conn, count func(sent, received int)) *meteredSocket {
	s := &meteredSocket{Conn: conn, count: count, opened: time.Now(), closed: make(chan struct{})}
	s.in.setDeadline, s.out.setDeadline = conn.SetReadDeadline, conn.SetWriteDeadline
	return s
}

// limitRate limits each direction to this many bytes a second. Zero is no limit.
func (s *meteredSocket) limitRate(rate int64) {
	s.in.rate.Store(rate)
	s.out.rate.Store(rate)
}

func (s *meteredSocket) Read(b []byte) (int, error) {
	if s.in.rate.Load() > 0 {
		s.in.wait(s.closed)
		b = b[:min(len(b), s.in.piece())]
	}
	n, err := s.Conn.Read(b)
	if n > 0 {
		s.in.charge(n)
		s.lastRead.Store(int64(time.Since(s.opened)))
		if s.count != nil {
			s.count(0, n)
		}
	}
	return n, err
}

func (s *meteredSocket) Write(b []byte) (written int, err error) {
	for written < len(b) && err == nil {
		s.out.wait(s.closed)
		var n int
		n, err = s.Conn.Write(b[written:min(written+s.out.piece(), len(b))])
		written += n
		s.out.charge(n)
		s.written.Add(int64(n))
		if s.count != nil && n > 0 {
			s.count(n, 0)
		}
	}
	return written, err
}

// heardAt returns when the last byte was read.
func (s *meteredSocket) heardAt() time.Time { return s.opened.Add(time.Duration(s.lastRead.Load())) }

// delivery returns how many bytes have reached the next machine, and how many wait in this machine's buffer. A system
// that cannot tell the two apart counts all as delivered.
func (s *meteredSocket) delivery() (delivered, queued int64) {
	written := s.written.Load()
	queued = sendqueue.Bytes(s.Conn)
	return written - queued, queued
}

// NetConn returns the TCP socket.
func (s *meteredSocket) NetConn() net.Conn { return s.Conn }

func (s *meteredSocket) SetReadDeadline(t time.Time) error  { return s.in.limitTime(t) }
func (s *meteredSocket) SetWriteDeadline(t time.Time) error { return s.out.limitTime(t) }

func (s *meteredSocket) SetDeadline(t time.Time) error {
	if err := s.SetReadDeadline(t); err != nil {
		return err
	}
	return s.SetWriteDeadline(t)
}

func (s *meteredSocket) Close() error {
	s.closeOnce.Do(func() { close(s.closed) })
	return s.Conn.Close()
}

// pacer limits the rate of one direction. Bytes are charged once they have moved, and the next read or write waits
// until they are paid for. That wait does not count towards the socket's deadline.
type pacer struct {
	rate        atomic.Int64 // bytes a second; 0 is no limit
	waiting     atomic.Bool
	setDeadline func(time.Time) error

	mu       sync.Mutex
	paidAt   time.Time
	deadline time.Time
}

// piece returns how many bytes may move at once. Smaller pieces would spend much of the link on TCP's headers.
func (p *pacer) piece() int {
	const smallestPiece, piecesPerSecond = 512, 8
	if rate := p.rate.Load(); rate > 0 {
		return int(min(max(rate/piecesPerSecond, smallestPiece), largestPiece))
	}
	return largestPiece
}

func (p *pacer) charge(bytes int) {
	const credit = 20 * time.Millisecond // makes up for timers that fire late
	rate := p.rate.Load()
	if rate == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.paidAt = later(p.paidAt, time.Now().Add(-credit)).Add(time.Duration(bytes) * time.Second / time.Duration(rate))
}

// wait returns when all bytes are paid for, or when closed is closed.
func (p *pacer) wait(closed <-chan struct{}) {
	if p.rate.Load() == 0 {
		return
	}
	p.mu.Lock()
	pause := time.Until(p.paidAt)
	if pause > 0 && time.Until(p.deadline) > 0 {
		p.deadline = p.deadline.Add(pause)
		_ = p.setDeadline(p.deadline) // if this fails, so does the next read or write
	}
	p.mu.Unlock()
	if pause <= 0 {
		return
	}
	p.waiting.Store(true)
	defer p.waiting.Store(false)
	select {
	case <-time.After(pause):
	case <-closed:
	}
}

func (p *pacer) limitTime(deadline time.Time) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deadline = deadline
	return p.setDeadline(deadline)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// dialerFor returns a dialer whose sockets receive only about a second ahead of a reader that is limited to rate. The
// buffer is set before connecting, since TCP cannot take back a window that it has offered.
func dialerFor(rate int64) *net.Dialer {
	const smallest, largest = 4 << 10, 1 << 20
	if rate == 0 || rate > largest {
		return new(net.Dialer)
	}
	return &net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { setReceiveBuffer(syscall.SetsockoptInt, fd, int(max(rate, smallest))) })
	}}
}

// setReceiveBuffer is generic because a descriptor has another type on Windows.
func setReceiveBuffer[FD ~int | ~uintptr](set func(FD, int, int, int) error, fd uintptr, bytes int) {
	_ = set(FD(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, bytes) // the rate is still limited, after a longer first burst
}
