package core

import (
	"errors"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// These times are in milliseconds.
const (
	// missedAfter is how late a run must be to count as missed.
	missedAfter = 60_000
	// scheduleRetryDelay is the wait after a run whose message could not be published.
	scheduleRetryDelay = 10_000
	// If the wall clock goes back by less than longestSetback, a schedule waits for its next run, so that no run is
	// repeated. If the clock goes back further, it was wrong before, and the next run is chosen again.
	longestSetback = 24 * 3600 * 1000
	// earliestSetClock is the start of 2020. A clock that shows an earlier time has not been set since the machine started.
	earliestSetClock = 1_577_836_800_000
)

// maxMadeUpRuns is how many missed runs the rule "all" makes up in a row. Later ones are skipped.
const maxMadeUpRuns = 1000

func (c *schedule) isActive(tx *store.Tx) bool {
	return c.rule != nil && c.Next != 0 && !tx.Frozen && c.vhost.broker.config.View == ""
}

func (c *schedule) start(tx *store.Tx) {
	if c.isActive(tx) {
		tx.NoLaterThanWall(&c.timer, c.Next)
	}
}

// runIfDue makes at most one run. The message and the time of the next run are written in one transaction, so no crash
// or failover can repeat or lose a run.
func (c *schedule) runIfDue(tx *store.Tx) {
	now := tx.Wall()
	isMissed := now-c.Next > missedAfter
	clockWasWrong := now >= earliestSetClock && (c.Planned < earliestSetClock || c.Planned > now+longestSetback)
	switch {
	case clockWasWrong:
		c.planAfter(tx, now)
	case now < c.Next:
		c.madeUp = 0
	case isMissed && c.options.Missed == MissedSkip:
		c.planAfter(tx, now-missedAfter)
	default:
		err := c.publish(tx)
		c.noteResult(tx, err)
		// A full queue has refused the message by its own rule. Any other failure leaves the run to be made up.
		if err != nil && !errors.Is(err, message.ErrQueueFull) {
			tx.At(&c.timer, tx.Now()+scheduleRetryDelay)
			return
		}
		c.Last = now
		c.madeUp++
		if c.options.Missed == MissedAll && c.madeUp < maxMadeUpRuns {
			c.planAfter(tx, c.Next)
		} else {
			c.planAfter(tx, now)
		}
		if c.Next > now {
			c.madeUp = 0
		}
	}
	c.start(tx)
}

// publish publishes the message of the run that is due. Its timestamp is the time for which the run was planned.
func (c *schedule) publish(tx *store.Tx) error {
	m := c.message(tx)
	if m == nil {
		return fault.New(message.ErrBadFile, "its message is damaged; add the schedule again")
	}
	if m.Timestamp == 0 {
		m.Timestamp = c.Next / 1000
	}
	s := &Session{broker: c.vhost.broker, Peer: Peer{Protocol: "schedule", Local: true, Privileged: true}, vhostName: c.vhost.name}
	_, err := s.Publish(tx, Publication{Message: m})
	return err
}

// noteResult keeps the error of a run, and logs it if it is new. On a full disk, the error is kept only in memory.
func (c *schedule) noteResult(tx *store.Tx, err error) {
	if err == nil {
		c.Error = ""
		return
	}
	isFull := errors.Is(err, message.ErrNoSpace)
	if c.Error != err.Error() && (!isFull || c.Error == "") { // the text for a full disk has figures that change
		c.Error = err.Error()
		tx.Log.Warn("a schedule could not publish its message", "schedule", c.Name, "vhost", c.vhost.name, "cause", err)
		if !isFull {
			c.save(tx)
		}
	}
}

// planAfter makes the first run after a wall time the next one.
func (c *schedule) planAfter(tx *store.Tx, wall int64) {
	c.Next, c.Planned = 0, tx.Wall()
	if next := c.rule.Next(time.UnixMilli(wall)); !next.IsZero() {
		c.Next = next.UnixMilli()
	}
	c.save(tx)
}

func (c *schedule) save(tx *store.Tx) {
	tx.Exec(saveScheduleRun, c.Next, c.Last, c.Planned, c.Error, c.Key)
}
