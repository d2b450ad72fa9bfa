package conn

import (
	"io"
	"sync"
	"time"

	"github.com/coney/coney/internal/core/budget"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

const (
	// inboxBytes is how much a connection may have parsed and not yet committed, and tightInboxBytes
	// is that while all connections together have too much.
	inboxBytes      = 2 << 20
	tightInboxBytes = 16 << 10
	// commandOverhead is charged for each command besides its own bytes.
	commandOverhead = 384
	// freeBytes of an unfinished command need no share of the budget, so small ones never wait for it.
	freeBytes = 32 << 10
	// claimStep is how much of the budget is taken at a time, and so the most that is read at once.
	claimStep = 128 << 10
	// paceBytes is the progress that restarts the time to finish a command.
	paceBytes = 64 << 10
	// blockedBytes is the largest command that may wait for anything but disk space.
	blockedBytes = 1 << 20
)

// intake is the state of a connection's input. It belongs to the parsing goroutine.
type intake struct {
	reader   *Reader
	claim    budget.Claim
	claimed  int // of the budget, for the unfinished command
	buffered int // of the budget, for the reader's buffer
	pace     pace
}

// input is the socket as the parser reads it.
type input[C any] struct{ *Conn[C] }

func (in input[C]) Read(b []byte) (int, error) {
	in.handOver()
	if !in.awaitRoom(inboxBytes) || !in.cover(in.reader.unfinished) {
		return 0, io.EOF
	}
	if b = b[:min(len(b), claimStep)]; in.claimed == 0 && in.budget.Parsed.Spent() {
		b = b[:min(len(b), freeBuffer)]
	}
	if in.reader.unfinished == 0 || in.peer.Privileged && in.claimed == 0 {
		return in.socket.Read(b)
	}
	in.startWaiting()
	n, err := in.socket.Read(b)
	in.pace.stopWaiting(n)
	return n, err
}

// mayGrow lets the reader's buffer grow to size for the sake of speed, if the budget has that much.
func (c *Conn[C]) mayGrow(size int) bool {
	if size > c.buffered && !c.budget.Buffers.Take(size-c.buffered) {
		return false
	}
	c.buffered = max(c.buffered, size)
	return true
}

// cover makes the connection's share of the budget fit an unfinished command of this many bytes, and
// reports whether there is any point in going on.
func (c *Conn[C]) cover(bytes int) bool {
	if bytes <= freeBytes {
		c.dropClaim()
		return true
	}
	if bytes <= c.claimed {
		return true
	}
	if c.claimed == 0 && !c.awaitLogin() {
		return false
	}
	more := bytes - c.claimed + claimStep/2
	// A command that gets the permit must be able to run, so it may not stand behind one that is blocked.
	if !c.budget.Input.TryTake(&c.claim, more) && (!c.awaitRoom(0) || !c.budget.Input.Take(&c.claim, more, c.stopped)) {
		return false
	}
	c.claimed += more
	return true
}

func (c *Conn[C]) dropClaim() {
	if c.claimed > 0 {
		c.budget.Input.Give(&c.claim, c.claimed)
		c.claimed = 0
	}
}

// Push adds a parsed command that holds about this many bytes.
func (c *Conn[C]) Push(command C, bytes int) {
	c.parsed = append(c.parsed, command)
	if c.parsedBytes += bytes + commandOverhead; c.claimed > 0 && bytes > freeBytes {
		// The command keeps its share until it is committed. Others, interleaved with it, keep the rest.
		share := min(bytes, c.claimed)
		c.claimed -= share
		c.budget.Input.Give(&c.claim, 0)
		c.handOverWith(share)
	}
	c.pace.restart = true
}

func (c *Conn[C]) handOver() { c.handOverWith(0) }

func (c *Conn[C]) handOverWith(claimed int) {
	if n := len(c.parsed); n > 0 {
		c.mu.Lock()
		c.inbox = append(c.inbox, parcel[C]{c.parsed, load{c.parsedBytes, claimed}})
		c.inflight.add(load{c.parsedBytes, claimed})
		c.budget.Parsed.Add(c.parsedBytes)
		c.mu.Unlock()
		if c.parsed, c.parsedBytes = nil, 0; n > 1 {
			c.parsed = make([]C, 0, n)
		}
		c.Resume()
	}
}

// load is the memory of some parsed commands, and how much of it is a share of the budget for input.
type load struct{ bytes, claimed int }

func (l *load) add(other load) { l.bytes, l.claimed = l.bytes+other.bytes, l.claimed+other.claimed }

// unload gives back what committed commands held. The caller holds mu.
func (c *Conn[C]) unload(l load) {
	l = load{min(l.bytes, c.inflight.bytes), min(l.claimed, c.inflight.claimed)} // all is given back at the end
	c.inflight.add(load{-l.bytes, -l.claimed})
	if c.budget.Parsed.Add(-l.bytes); l.claimed > 0 {
		c.budget.Input.Give(nil, l.claimed)
	}
	c.room.Signal()
}

// awaitRoom waits until at most limit bytes are uncommitted, and reports whether there is any point in
// parsing more.
func (c *Conn[C]) awaitRoom(limit int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.over && (c.inflight.bytes > limit || c.inflight.bytes > tightInboxBytes && c.budget.Parsed.Spent()) {
		c.room.Wait()
	}
	return !c.over
}

// pace times a client in the middle of a command. Only time spent waiting for its bytes counts.
type pace struct {
	restart bool // a command has ended; this belongs to the parsing goroutine

	mu      sync.Mutex
	timer   *time.Timer
	since   time.Time // zero unless it is waiting
	holding bool      // the command has a share of the budget
	bytes   int
	silence time.Duration // since the last paceBytes
	total   time.Duration // for this command
}

func (c *Conn[C]) startWaiting() {
	p, tick := &c.pace, c.limits.Patience()/4
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.restart {
		p.restart, p.bytes, p.silence, p.total = false, 0, 0, 0
	}
	p.since, p.holding = time.Now(), c.claimed > 0
	if p.timer == nil {
		p.timer = time.AfterFunc(tick, c.checkPace)
	} else {
		p.timer.Reset(tick)
	}
	// A trickle ends each wait before the timer does.
	if cause := c.tooSlow(0); cause != nil {
		c.expel(cause)
	}
}

func (p *pace) stopWaiting(bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer.Stop()
	waited := time.Since(p.since)
	p.since, p.silence, p.total = time.Time{}, p.silence+waited, p.total+waited
	if p.bytes += bytes; p.bytes >= paceBytes {
		p.bytes, p.silence = 0, 0
	}
}

func (c *Conn[C]) checkPace() {
	p := &c.pace
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.since.IsZero() {
		return
	}
	if cause := c.tooSlow(time.Since(p.since)); cause != nil {
		c.expel(cause)
	} else {
		p.timer.Reset(c.limits.Patience() / 4)
	}
}

func (c *Conn[C]) tooSlow(waiting time.Duration) error {
	p, limit := &c.pace, c.limits.FrameTimeout
	switch {
	case p.silence+waiting >= limit && !c.peer.Privileged:
		return fault.New(message.ErrLimit, "a command was not finished within %v", limit)
	case p.holding && (p.silence+waiting >= c.limits.Patience() || p.total+waiting >= limit) && c.budget.Input.Wanted():
		return fault.New(message.ErrLimit, "a large command came too slowly while others waited for its memory")
	}
	return nil
}

// expel ends the connection with a reason. Any goroutine may call it.
func (c *Conn[C]) expel(cause error) {
	c.mu.Lock()
	first := c.expelled == nil
	if first {
		c.expelled = cause
	}
	c.mu.Unlock()
	if first {
		c.broker.Config().Log.Warn("closed a connection", "peer", c.peer.Address, "cause", cause)
		c.Resume()
	}
}

// Retain counts bytes that an open transaction keeps, or refuses them because other connections'
// transactions hold too much. It runs on the loop.
func (c *Conn[C]) Retain(bytes int) error {
	pool := &c.budget.Transactions
	if alone := pool.Used() == c.retained; alone || c.retained+bytes <= 2*freeBytes {
		pool.Add(bytes)
	} else if !pool.Take(bytes) {
		return fault.New(message.ErrLimit, "all open transactions together hold at most %d bytes; try again", c.limits.MaxTransactionBytes)
	}
	c.retained += bytes
	return nil
}

// Unretain undoes Retain. The end of the connection does that too.
func (c *Conn[C]) Unretain(bytes int) {
	bytes = min(bytes, c.retained)
	c.retained -= bytes
	c.budget.Transactions.Add(-bytes)
}

// Retained returns what Retain has counted.
func (c *Conn[C]) Retained() int { return c.retained }

// HungUp reports whether the client has gone, also while its input is not being read. Ask before
// handing something to a command that has waited.
func (c *Conn[C]) HungUp() bool {
	c.mu.Lock()
	over := c.inputOver
	c.mu.Unlock()
	return over || peerHasClosed(c.socket)
}
