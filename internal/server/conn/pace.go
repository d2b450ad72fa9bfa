package conn

import (
	"sync"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// paceBytes is how much of a command a client must send to restart the frame timeout.
// slowPaceBytes takes its place after AllowSlowInput, and then matters only while others wait for the command's memory.
const (
	paceBytes     = 64 << 10
	slowPaceBytes = 4 << 10
)

// pace times a client that is in the middle of a command. Only the time spent waiting for the client's bytes
// counts, so a client that the broker holds back is not timed out.
type pace struct {
	restart bool // a command has ended; this field belongs to the parsing goroutine

	mu            sync.Mutex
	timer         *time.Timer
	waitingSince  time.Time     // zero unless the parser is waiting in a read
	maySlow       bool          // see AllowSlowInput
	holdsClaim    bool          // the command has claimed some of the input budget
	bytes         int           // received toward the next paceBytes
	sinceProgress time.Duration // waited since the last paceBytes were complete
	total         time.Duration // waited for this command
}

func (c *base) startWaiting() {
	p, tick := &c.pace, c.limits.StallTimeout()/4
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.restart {
		p.restart, p.bytes, p.sinceProgress, p.total = false, 0, 0, 0
	}
	p.waitingSince, p.holdsClaim = time.Now(), c.claimed > 0
	if p.timer == nil {
		p.timer = time.AfterFunc(tick, c.checkPace)
	} else {
		p.timer.Reset(tick)
	}
	// Check here too: a client that sends a byte now and then ends each wait before the timer fires.
	if cause := c.tooSlow(0); cause != nil {
		c.Disconnect(cause)
	}
}

func (p *pace) stopWaiting(bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timer.Stop()
	waited := time.Since(p.waitingSince)
	p.waitingSince = time.Time{}
	p.sinceProgress += waited
	p.total += waited
	p.bytes += bytes
	if p.bytes >= paceBytes || p.maySlow && p.bytes >= slowPaceBytes {
		p.bytes, p.sinceProgress = 0, 0
	}
}

// checkPace runs on the timer's goroutine.
func (c *base) checkPace() {
	p := &c.pace
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waitingSince.IsZero() {
		return
	}
	if cause := c.tooSlow(time.Since(p.waitingSince)); cause != nil {
		c.Disconnect(cause)
	} else {
		p.timer.Reset(c.limits.StallTimeout() / 4)
	}
}

// tooSlow returns why the client must be disconnected, or nil. waiting is how long the current read has taken.
func (c *base) tooSlow(waiting time.Duration) error {
	p, limit := &c.pace, c.limits.FrameTimeout
	if p.sinceProgress+waiting >= limit && !c.peer.Privileged && !p.maySlow {
		return fault.New(message.ErrLimit, "a command was not finished within %v", limit)
	}
	stalled := p.sinceProgress+waiting >= c.limits.StallTimeout() || p.total+waiting >= limit && !p.maySlow
	if p.holdsClaim && stalled && c.budget.Input.Wanted() {
		return fault.New(message.ErrLimit, "a large command came too slowly while others waited for its memory")
	}
	return nil
}
