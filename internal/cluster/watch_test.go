package cluster

import (
	"testing"
	"time"
)

func TestAStallIsDistinguishedFromSlowProgress(t *testing.T) {
	const seconds = int(time.Second / tick)
	for name, c := range map[string]struct {
		// at returns the thread's processor time and the device's activity at a tick.
		at func(ticks int) (time.Duration, activity)
		// want is the longest stall in 20 seconds.
		want time.Duration
	}{
		"nothing moves": {func(int) (time.Duration, activity) { return 1, activity{} }, 20 * time.Second},
		"the thread wakes each second": {func(ticks int) (time.Duration, activity) {
			return time.Duration(ticks / seconds), activity{}
		}, time.Second - tick},
		"the device completes nothing": {func(ticks int) (time.Duration, activity) {
			return 1, activity{inFlight: 1, busy: time.Duration(ticks) * tick}
		}, 20 * time.Second},
		"the device is nearly idle": {func(ticks int) (time.Duration, activity) {
			return 1, activity{completed: uint64(ticks), busy: time.Duration(ticks) * tick / 10}
		}, 18 * time.Second},
		"each sync waits 10 seconds behind other requests": {func(ticks int) (time.Duration, activity) {
			return time.Duration(ticks / (10 * seconds)), activity{completed: uint64(ticks), inFlight: 1, busy: time.Duration(ticks) * tick}
		}, 0},
		"one request is lost among others": {func(ticks int) (time.Duration, activity) {
			return 1, activity{completed: uint64(ticks), inFlight: 1, busy: time.Duration(ticks) * tick}
		}, 20*time.Second - maxDeviceDelay},
		"a flush follows much writing": {func(ticks int) (time.Duration, activity) {
			return 1, activity{inFlight: 1, written: uint64(min(ticks, 1)) * 12 * slowestFlush}
		}, 8 * time.Second},
		"a freeze follows much writing": {func(ticks int) (time.Duration, activity) {
			return 1, activity{written: uint64(min(ticks, 1)) * 12 * slowestFlush}
		}, 20 * time.Second},
	} {
		var s stall
		var longest time.Duration
		for ticks := 0; ticks <= 20*seconds; ticks++ {
			longest = max(longest, s.observe(c.at(ticks)))
		}
		if longest != c.want {
			t.Errorf("when %s, the stall is %v, want %v", name, longest, c.want)
		}
	}
}
