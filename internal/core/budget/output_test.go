package budget

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const (
	outputLimit  = 16 * smallBacklog
	stallTimeout = 20 * time.Second // so that there is a check each second
)

func newOutput() *Output { return &New(0, 2*outputLimit, 0, stallTimeout).Output }

// client is a Writer that counts its callbacks.
type client struct {
	Writer
	wakes, evictions atomic.Int32
}

func join(o *Output, unsent int) *client {
	c := &client{}
	c.Wake, c.Evict = func() { c.wakes.Add(1) }, func() { c.evictions.Add(1) }
	o.Join(&c.Writer)
	o.Add(&c.Writer, unsent)
	return c
}

// keepWaiting adds a writer that, like a congested connection, waits again whenever it is woken.
func keepWaiting(t *testing.T, o *Output) {
	t.Helper()
	w := &Writer{}
	w.Wake = func() { o.Await(w) }
	o.Join(w)
	o.Await(w)
	t.Cleanup(func() { o.Leave(w) })
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func expectCount(t *testing.T, what string, got *atomic.Int32, want int32) {
	t.Helper()
	if n := got.Load(); n != want {
		t.Errorf("%s: got %d, want %d", what, n, want)
	}
}

func TestPressureCountsStagedAndUnsentBytes(t *testing.T) {
	for _, test := range []struct {
		unsent, staged, copied int
		crowded, full, flooded bool
	}{
		{unsent: outputLimit/2 - 1},
		{unsent: outputLimit/2 - 1, staged: 1, crowded: true},
		{unsent: outputLimit - 1, crowded: true},
		{unsent: outputLimit, crowded: true, full: true},
		{staged: outputLimit, copied: outputLimit - 1, crowded: true, full: true},
		{staged: outputLimit, copied: outputLimit, crowded: true, full: true, flooded: true},
	} {
		o := newOutput()
		join(o, test.unsent)
		o.Recount = func() { o.Staged, o.Copied = test.staged, test.copied }
		if crowded, full := o.Pressure(); crowded != test.crowded || full != test.full || o.Flooded() != test.flooded {
			t.Errorf("%+v: got crowded %v, full %v, flooded %v", test, crowded, full, o.Flooded())
		}
	}
}

func TestSentWakesWhenAMarkIsCrossed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutput()
		holder, waiter := join(o, outputLimit+1), join(o, 0)
		for _, step := range []struct {
			what  string
			sent  int
			wakes int32
		}{
			{"still full", 1, 0},
			{"no longer full", 1, 1},
			{"still crowded", outputLimit/2 - 1, 1},
			{"no longer crowded", 1, 2},
		} {
			o.Await(&waiter.Writer)
			o.Await(&waiter.Writer) // waiting twice gives one wake-up
			o.Sent(&holder.Writer, step.sent)
			expectCount(t, "wake-ups when "+step.what, &waiter.wakes, step.wakes)
		}
		if want := outputLimit/2 - 1; holder.Unsent() != want || o.Unsent() != want {
			t.Errorf("the writer has %d bytes unsent and the output %d, want %d", holder.Unsent(), o.Unsent(), want)
		}
	})
}

func TestTheTimerMakesUpForAMissedWakeUpAndThenStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutput()
		waiter, gone := join(o, 0), join(o, 0)
		o.Await(&waiter.Writer)
		o.Await(&gone.Writer)
		o.Leave(&gone.Writer)
		pass(2 * time.Second)
		expectCount(t, "wake-ups", &waiter.wakes, 1)
		expectCount(t, "wake-ups of a writer that has left", &gone.wakes, 0)
		if o.timer != nil {
			t.Error("the timer runs though no writer waits")
		}
	})
}

func TestAStalledClientIsEvictedOnce(t *testing.T) {
	for name, test := range map[string]struct {
		unsent int
		after  time.Duration
	}{
		"crowded": {outputLimit / 2, stallTimeout},
		"full":    {outputLimit, stallTimeout / 5},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o := newOutput()
				stalled, small := join(o, test.unsent), join(o, smallBacklog-1)
				keepWaiting(t, o)
				pass(test.after - time.Millisecond)
				expectCount(t, "evictions before the timeout", &stalled.evictions, 0)
				pass(time.Millisecond)
				expectCount(t, "evictions at the timeout", &stalled.evictions, 1)
				pass(3 * stallTimeout)
				expectCount(t, "evictions later", &stalled.evictions, 1)
				expectCount(t, "evictions of a client with a small backlog", &small.evictions, 0)
			})
		})
	}
}

func TestAStalledClientStaysUnlessOthersNeedItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nobodyWaits, notCrowded := newOutput(), newOutput()
		first, second := join(nobodyWaits, outputLimit), join(notCrowded, outputLimit/2-1)
		keepWaiting(t, notCrowded)
		pass(3 * stallTimeout)
		expectCount(t, "evictions while nobody waits", &first.evictions, 0)
		expectCount(t, "evictions while the output is not crowded", &second.evictions, 0)
	})
}

func TestSlowClientsAreEvictedLargestFirstUntilTheOutputIsNotFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOutput()
		largest, other := join(o, outputLimit*3/4), join(o, outputLimit/2)
		keepWaiting(t, o)
		readSlowly := func(d time.Duration) {
			for range d / time.Second {
				largest.Progress()
				other.Progress()
				pass(time.Second)
			}
		}
		readSlowly(stallTimeout - time.Second)
		expectCount(t, "evictions before the timeout", &largest.evictions, 0)
		readSlowly(time.Second)
		expectCount(t, "evictions at the timeout", &largest.evictions, 1)
		readSlowly(3 * stallTimeout)
		expectCount(t, "evictions of a slow client while the output is only crowded", &other.evictions, 0)
	})
}
