package cluster

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// maxDeviceDelay is the most of a thread's wait that a busy device can account for.
	maxDeviceDelay = 15 * time.Second
	// slowestFlush is the rate, in bytes a second, at which a device is expected to empty its own cache.
	slowestFlush = 32 << 20
)

// stallWatch tells whether a goroutine waits for a hung disk, or only has much to do or a slow disk.
//
// One step, such as a checkpoint, may rightly take many seconds. But its thread keeps using the processor, even within
// a large sync, where it wakes as each write completes. So the goroutine is locked to one thread while it works, and it
// counts as stalled while that thread does not run.
type stallWatch struct {
	thread atomic.Int64 // zero while the goroutine is idle
	steps  atomic.Uint64
	// stall belongs to the goroutine that drives Raft.
	stall stall
}

// begin starts a step of the calling goroutine. One call of end follows any number of calls of begin.
func (w *stallWatch) begin(d *device) {
	w.resume()
	d.awaitThaw()
}

func (w *stallWatch) resume() {
	w.steps.Add(1)
	if w.thread.Load() == 0 {
		runtime.LockOSThread()
		w.thread.Store(currentThread())
	}
}

func (w *stallWatch) end() {
	if w.thread.Swap(0) != 0 {
		runtime.UnlockOSThread()
	}
}

// pause stops the watch while the goroutine waits for something other than the disk.
func (w *stallWatch) pause() (resume func()) {
	w.end()
	return w.resume
}

// sample returns for how long the goroutine has stalled. Call it at each tick.
func (w *stallWatch) sample(d *device) time.Duration {
	thread, step := w.thread.Load(), w.steps.Load()
	if thread == 0 || step != w.stall.step {
		w.stall = stall{step: step}
		return 0
	}
	return w.stall.observe(threadTime(thread), d.activity())
}

// activity is what a block device has done since the system started. It is zero where that is not known.
type activity struct {
	completed, inFlight uint64 // requests
	written             uint64 // bytes
	busy                time.Duration
}

// stall measures how long one step has made no progress. It counts ticks, so a pause of the whole process adds nothing.
type stall struct {
	step     uint64
	observed bool
	ran      time.Duration // the thread's processor time
	// first is the device's activity when the step began, and latest when the device last completed a request.
	first, latest activity
	// still is the time since the thread last ran. queued is the part of that in which the device served other
	// requests.
	still, queued time.Duration
}

func (s *stall) observe(ran time.Duration, now activity) time.Duration {
	if !s.observed {
		s.observed, s.ran, s.first, s.latest = true, ran, now, now
		return 0
	}
	if ran != s.ran {
		s.ran, s.latest, s.still, s.queued = ran, now, 0, 0
		return 0
	}
	s.still += tick
	if now.completed != s.latest.completed {
		s.queued += max(now.busy-s.latest.busy, 0)
		s.latest = now
	}
	deviceDelay := s.queued
	if now.inFlight > 0 && now.written > s.first.written { // the request in flight may be a flush of all those bytes
		deviceDelay += time.Duration(float64(now.written-s.first.written) / slowestFlush * float64(time.Second))
	}
	return max(s.still-min(deviceDelay, maxDeviceDelay), 0)
}
