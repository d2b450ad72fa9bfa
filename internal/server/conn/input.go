package conn

import (
	"io"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/budget"
	"github.com/coney/coney/internal/fault"
)

const (
	// inboxBytes is how much a connection may have parsed and not yet committed. tightInboxBytes takes its
	// place while all connections together are over their budget for parsed commands.
	inboxBytes      = 2 << 20
	tightInboxBytes = 16 << 10
	// busyParsedBytes is enough parsed commands of all connections to keep the loop busy. See AwaitMemory.
	busyParsedBytes = 8 << 20
	// commandOverhead is added to each command's own size, for the memory of its parsed form.
	commandOverhead = 384
	// A command of up to freeBytes claims nothing from the input budget, so a small command never waits for memory.
	freeBytes = 32 << 10
	// claimStep is the most that is read at once. A large command claims half a step more from the input budget than it
	// has received so far.
	claimStep = 128 << 10
	// blockedBytes is the size limit of a command that blocks, such as BLPOP. It does not apply to a command that waits
	// for disk space.
	blockedBytes = 1 << 20
)

// parserState is the part of a connection that belongs to the parsing goroutine.
type parserState struct {
	reader   *Reader
	claim    budget.Claim
	claimed  int // bytes taken from Budget.Input for the unfinished command
	buffered int // bytes taken from Budget.Buffers for the reader's buffer
	pace     pace
	rest     restState

	silence        *time.Timer // runs while the parser waits for input; see LimitSilence
	longestSilence time.Duration
}

// parse runs the handler's parser until it returns.
func (c *base) parse() {
	defer func() {
		if p := recover(); p != nil {
			c.panicked(p)
		}
		c.reader = nil
		c.dropClaim()
		c.budget.Buffers.Add(-c.buffered)
		c.buffered = 0
	}()
	c.reader = &Reader{source: source{c}, mayGrow: c.mayGrow, onMark: func() { c.pace.restart = true }}
	c.handler.Parse(c.reader)
}

// source is the socket as the parser reads it.
type source struct{ *base }

// Read first hands the parsed commands to the loop and waits for memory, and then reads from the socket.
func (s source) Read(b []byte) (int, error) {
	c := s.base
	c.handOver()
	if !c.awaitCommits(inboxBytes) || !c.claimFor(c.reader.unfinished) {
		return 0, io.EOF
	}
	b = b[:min(len(b), claimStep)]
	if c.claimed == 0 && c.budget.Parsed.Spent() {
		b = b[:min(len(b), freeBuffer)]
	}
	if c.silence != nil {
		c.silence.Reset(c.longestSilence)
		defer c.silence.Stop()
	}
	untimed := c.reader.unfinished == 0 || c.peer.Privileged && c.claimed == 0
	if untimed {
		return c.readSocket(b)
	}
	c.startWaiting()
	n, err := c.readSocket(b)
	c.pace.stopWaiting(n)
	return n, err
}

func (c *base) readSocket(b []byte) (int, error) {
	n, err := c.socket.Read(b)
	c.Meter.countReceived(n)
	return n, err
}

// LimitSilence disconnects the client, with this cause, if it ever sends nothing for this long. The time for which the
// broker holds the client back does not count. Only [Handler.Parse] may call it.
func (c *base) LimitSilence(longest time.Duration, cause error) {
	c.silence, c.longestSilence = time.AfterFunc(longest, func() { c.Disconnect(cause) }), longest
	c.silence.Stop()
}

// AllowSlowInput is LimitSilence for a client on a slow or metered network. Its commands may take any time while their bytes keep
// coming, in place of the frame timeout.
func (c *base) AllowSlowInput(longestSilence time.Duration, cause error) {
	c.LimitSilence(longestSilence, cause)
	StopKeepAlive(c.socket)
	c.pace.mu.Lock()
	defer c.pace.mu.Unlock()
	c.pace.maySlow = true
}

// AwaitMemory is for a parser that can make much of a little input, as by decompressing it, and so cannot rely on its
// next read to wait for memory. It returns false if the connection is ending. Only [Handler.Parse] may call it.
func (c *base) AwaitMemory() bool {
	if c.parsedBytes < tightInboxBytes && c.reader.unfinished <= max(c.claimed, freeBytes) {
		return true
	}
	c.handOver()
	limit := inboxBytes
	if c.budget.Parsed.Spent() || c.budget.Parsed.Used() > busyParsedBytes {
		limit = 0
	}
	return c.awaitCommits(limit) && c.claimFor(c.reader.unfinished)
}

// mayGrow lets the reader's buffer grow to size for the sake of speed, if the budget has that much.
func (c *base) mayGrow(size int) bool {
	if size > c.buffered && !c.budget.Buffers.Take(size-c.buffered) {
		return false
	}
	c.buffered = max(c.buffered, size)
	return true
}

// claimFor takes enough of the input budget for an unfinished command of this many bytes, waiting if it must.
// It returns false if the connection is ending.
func (c *base) claimFor(bytes int) bool {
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
	if !c.budget.Input.TryTake(&c.claim, more) {
		// Take may give this command the permit, which lets one command at a time exceed the budget. The command must
		// then be able to run, so the connection's earlier commands, which might block, are committed first.
		if !c.awaitCommits(0) || !c.budget.Input.Take(&c.claim, more, c.inputStopped) {
			return false
		}
	}
	c.claimed += more
	return true
}

func (c *base) dropClaim() {
	if c.claimed > 0 {
		c.budget.Input.Give(&c.claim, c.claimed)
		c.claimed = 0
	}
}

// awaitLogin waits until the commands sent so far have run, and reports whether the client has logged in.
// If not, it disconnects the client: an unauthenticated client gets none of the memory for large commands.
func (c *base) awaitLogin() bool {
	c.mu.Lock()
	for !c.input.stopped && (c.login == loginUnknown || c.login == unauthenticated && c.uncommitted.bytes > 0) {
		c.progress.Wait()
	}
	login, stopped := c.login, c.input.stopped
	c.mu.Unlock()
	if login != loggedIn && !stopped {
		c.Disconnect(fault.New(core.ErrNotLoggedIn, "log in before sending more than %d bytes in one command", freeBytes))
	}
	return login == loggedIn
}

// countParsed accounts for a command that Push has added.
func (c *base) countParsed(bytes int) {
	c.parsedBytes += bytes + commandOverhead
	if c.claimed > 0 && bytes > freeBytes {
		// The command keeps its part of the claim until it is committed. The rest stays with the parser, for any
		// unfinished commands that are interleaved with this one.
		part := min(bytes, c.claimed)
		c.claimed -= part
		c.budget.Input.Give(&c.claim, 0) // returns the permit, if this command has it, and no bytes
		c.handOverWith(part)
	}
	c.pace.restart = true
}

func (c *base) handOver() { c.handOverWith(0) }

// handOverWith gives the parsed commands to the loop, together with this many claimed bytes of the input budget.
func (c *base) handOverWith(claimed int) {
	batch := c.takeParsed()
	if batch.count == 0 {
		return
	}
	batch.load = load{c.parsedBytes, claimed}
	c.mu.Lock()
	c.inbox = append(c.inbox, batch)
	c.uncommitted.add(batch.load)
	c.budget.Parsed.Add(c.parsedBytes)
	c.mu.Unlock()
	c.parsedBytes = 0
	c.Resume()
}

// load is the memory of some parsed commands.
type load struct {
	bytes   int // counted in Budget.Parsed
	claimed int // taken from Budget.Input
}

func (l *load) add(other load) { l.bytes, l.claimed = l.bytes+other.bytes, l.claimed+other.claimed }

// unload returns the memory of committed commands to the budget, and wakes the parser. The caller holds mu.
func (c *base) unload(l load) {
	l = load{min(l.bytes, c.uncommitted.bytes), min(l.claimed, c.uncommitted.claimed)} // finish may have returned it all
	c.uncommitted.add(load{-l.bytes, -l.claimed})
	c.budget.Parsed.Add(-l.bytes)
	if l.claimed > 0 {
		c.budget.Input.Give(nil, l.claimed)
	}
	c.progress.Signal()
}

// awaitCommits waits until at most limit bytes are uncommitted. It returns false if the connection is ending.
func (c *base) awaitCommits(limit int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.input.stopped {
		bytes := c.uncommitted.bytes
		tooMuch := bytes > limit || bytes > tightInboxBytes && c.budget.Parsed.Spent()
		if !tooMuch {
			return true
		}
		c.progress.Wait()
	}
	return false
}

// HungUp reports whether the client has closed its side, even if the parser is paused and has not seen that.
// Call it before giving a message to a command that has been blocked.
func (c *base) HungUp() bool {
	c.mu.Lock()
	exhausted := c.input.exhausted
	c.mu.Unlock()
	return exhausted || peerHasClosed(c.socket)
}
