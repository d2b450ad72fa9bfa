package store

import "time"

const (
	// stepTolerance is in milliseconds. If the wall clock's advance differs from the elapsed time by more, the wall
	// clock is taken to have stepped (jumped).
	stepTolerance = 2000
	// longestPlausibleStop is a year. If the broker seems to have been stopped for longer, the clock is assumed to be
	// wrong.
	longestPlausibleStop = 366 * 24 * 3600 * 1000
)

// clock gives each batch two times, in milliseconds. The wall time is stored and shown. The steady time is for
// deadlines: it is the wall time plus a skew, which changes to cancel every step of the wall clock.
type clock struct {
	source       func() time.Time
	read         time.Time // when wall was read, on the monotonic clock
	wall, steady int64
	skew         int64
}

// Now returns the batch's steady time. It never goes back, and does not jump when the wall clock is set.
func (tx *Tx) Now() int64 { return tx.clock.steady }

// Wall returns the batch's time as Unix milliseconds.
func (tx *Tx) Wall() int64 { return tx.clock.steady - tx.clock.skew }

// Skew returns Now minus Wall. It changes only when the wall clock steps.
func (tx *Tx) Skew() int64 { return tx.clock.skew }

func (tx *Tx) readClock() {
	c := &tx.clock
	if c.read.IsZero() {
		return
	}
	now, wall := time.Now(), c.source().UnixMilli()
	if step := wall - c.wall - now.Sub(c.read).Milliseconds(); step > stepTolerance || step < -stepTolerance {
		tx.Log.Warn("the clock stepped; deadlines keep their distance", "by", time.Duration(step)*time.Millisecond)
		c.skew -= step
		tx.meta.changed = true
	}
	c.read, c.wall, c.steady = now, wall, max(c.steady, wall+c.skew)
}

// resume starts the clock from what the last run saved. The time between the runs counts only if it is between zero and
// longestPlausibleStop.
func (c *clock) resume(savedWall, savedSkew int64) {
	c.read, c.wall, c.skew = time.Now(), c.source().UnixMilli(), savedSkew
	stop := c.wall - savedWall
	if savedWall != 0 && (stop < 0 || stop > longestPlausibleStop) {
		c.skew -= stop
	}
	c.steady = c.wall + c.skew
}

// until returns how long it is until a steady time.
func (c *clock) until(due int64) time.Duration {
	const longest = int64(24 * time.Hour / time.Millisecond)
	return time.Duration(min(due-c.wall-c.skew, longest))*time.Millisecond - time.Since(c.read)
}
