package resp

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

// errBlocked is returned by a command that has no reply yet.
var errBlocked = errors.New("blocked")

// blocked is a command that waits for a key. The whole command runs again each time that it might succeed.
type blocked struct {
	command        command
	waiter         core.Waiter
	timeout, retry store.Task
	deadline       int64 // steady time, or 0
	due            bool  // the command runs again in the connection's next turn
}

// block makes the running command wait for keys of a kind. timeout is in milliseconds, and 0 means no limit. In a
// transaction, block answers at once, as if the timeout had passed.
func (c *connection) block(keys []string, kind core.Kind, timeout int64) error {
	if c.executing() {
		c.nullArray()
		return nil
	}
	if c.blocked != nil {
		return errBlocked // a retried command keeps its place among the waiters, and its deadline
	}
	b := &blocked{command: *c.current}
	b.retry.Do = c.retry
	b.timeout.Do = func(tx *store.Tx) { c.unblock(tx, nil) }
	b.waiter = core.Waiter{Kind: kind, Retry: b.retry.Do}
	c.blocked = b
	c.Session.Wait(&b.waiter, keys)
	if timeout > 0 {
		// The batch's time is rounded down, and a timeout must not come early.
		b.deadline = addClamped(c.tx.Now()+1, timeout)
		if c.long != nil && c.long.deadline != 0 {
			b.deadline = c.long.deadline
		}
		c.tx.At(&b.timeout, b.deadline)
	}
	return errBlocked
}

// retry runs the blocked command again.
func (c *connection) retry(tx *store.Tx) {
	b := c.blocked
	switch {
	case b.due:
	case b.waiter.Kind != core.ListKind && tx.BatchOverfull():
		// One stream entry can answer any number of readers. Once the batch is overfull, the remaining readers take
		// turns like other clients.
		b.due = true
		c.ResumeBulk()
	case c.HungUp():
		c.End(tx)
	default:
		c.JoinBatch(tx)
		before := c.Backlog()
		c.runCommand(tx, &b.command)
		tx.Charge(0, max(c.Backlog()-before, 0))
		if c.blocked == nil && c.long == nil {
			c.resumeAfterReply()
		}
	}
}

// addClamped returns time + by, or the largest int64 if that overflows.
func addClamped(time, by int64) int64 { return time + min(by, math.MaxInt64-max(time, 0)) }

// unblock answers the blocked command with err. If err is nil, it answers as if the timeout had passed.
func (c *connection) unblock(tx *store.Tx, err error) {
	c.JoinBatch(tx)
	c.countCall(c.blocked.command.spec, err)
	c.stopBlocking(tx)
	start := c.mark()
	if err != nil {
		c.error(err)
	} else {
		c.nullArray()
	}
	if c.muted || c.skipNext {
		c.skipNext = false
		start.undo()
	}
	c.resumeAfterReply()
}

// resumeAfterReply marks the waiting command as answered. The connection's later commands then run, after the other
// waiters have had their turn.
func (c *connection) resumeAfterReply() {
	c.answered = true
	c.Resume()
}

func (c *connection) stopBlocking(tx *store.Tx) {
	if b := c.blocked; b != nil {
		c.blocked = nil
		c.Session.StopWaiting(&b.waiter)
		tx.Cancel(&b.timeout)
		tx.Cancel(&b.retry)
	}
}

const (
	errNegativeTimeout replyError = "ERR timeout is negative"
	errHugeTimeout     replyError = "ERR timeout is out of range"
)

// seconds parses a timeout in seconds, and returns it in milliseconds.
func (c *connection) seconds(text string) (int64, error) {
	seconds, err := strconv.ParseFloat(text, 64)
	switch ms := math.Ceil(seconds * 1000); {
	case err != nil || math.IsNaN(ms) || strings.Contains(text, "_"):
		return 0, replyError("ERR timeout is not a float or out of range")
	case ms < 0:
		return 0, errNegativeTimeout
	case ms >= float64(math.MaxInt64-c.tx.Wall()):
		return 0, errHugeTimeout
	default:
		return int64(ms), nil
	}
}

func (c *connection) milliseconds(text string) (int64, error) {
	switch ms, ok := parseInt(text); {
	case !ok:
		return 0, replyError("ERR timeout is not an integer or out of range")
	case ms < 0:
		return 0, errNegativeTimeout
	case ms > math.MaxInt64-c.tx.Wall():
		return 0, errHugeTimeout
	default:
		return ms, nil
	}
}
