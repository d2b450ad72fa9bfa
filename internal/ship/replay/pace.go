package replay

import (
	"math"
	"slices"
	"time"
)

const (
	// clockStep is the least difference between two times that is taken for a clock being set, and not for a pause.
	clockStep = 365 * 24 * time.Hour
	// mostClocks bounds the clocks that a pacer tells apart.
	mostClocks = 16
)

// pacer says when each message of a paced replay is due. It counts from the start, so that delays do not add up.
type pacer struct {
	*Options
	// clocks has an item for each period that the messages' times have been in, such as 1970 and the present. Each
	// period keeps its own pace, since the messages of a hub may alternate between them.
	clocks []clock
	due    time.Time // when the latest message so far is due
	// start is when the present round began, and messages counts those that it has had.
	start    time.Time
	messages int64
}

// clock holds the highest time of any message in a period, in Unix milliseconds, and when that message is due.
type clock struct {
	latest int64
	due    time.Time
}

func between(from, to int64) float64 {
	return (float64(to) - float64(from)) * float64(time.Millisecond)
}

// dueAt returns when the next message is due, given its time. A message that is older than an earlier one is due at once.
func (p *pacer) dueAt(stored int64) time.Time {
	if p.start.IsZero() {
		p.start = time.Now()
		p.due = p.start
	}
	p.messages++
	i := slices.IndexFunc(p.clocks, func(c clock) bool { return math.Abs(between(c.latest, stored)) < float64(clockStep) })
	if i < 0 {
		if n := len(p.clocks); n > 0 && p.ClockSet != nil {
			p.ClockSet(p.clocks[n-1].latest, stored)
		}
		p.clocks = append(p.clocks[:min(len(p.clocks), mostClocks-1)], clock{stored, p.due})
		return p.due
	}
	if c := &p.clocks[i]; stored > c.latest {
		c.latest, c.due = stored, c.due.Add(p.shorten(between(c.latest, stored)/p.Speed))
		if c.due.After(p.due) {
			p.due = c.due
		}
	}
	return p.due
}

func (p *pacer) shorten(nanoseconds float64) time.Duration {
	pause := time.Duration(min(nanoseconds, math.MaxInt64/2))
	if p.MaxPause > 0 {
		return min(pause, p.MaxPause)
	}
	return pause
}

// nextRound makes the first message follow the last after the mean pause, or after a second of the original time if the
// messages have no pauses.
func (p *pacer) nextRound() {
	pause := float64(time.Second) / p.Speed
	if p.due.After(p.start) {
		pause = float64(p.due.Sub(p.start)) / float64(p.messages-1)
	}
	p.due = p.due.Add(p.shorten(pause))
	p.start, p.messages, p.clocks = p.due, 0, nil
}
