package conn

import (
	"sync"
	"time"
)

// Repeater calls a function at intervals, as for sending heartbeats. It needs no goroutine between the calls. The zero
// value is stopped.
type Repeater struct {
	mu    sync.Mutex
	timer *time.Timer
}

// Start makes the first call after one interval. The Repeater must be stopped.
func (r *Repeater) Start(interval time.Duration, call func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer = time.AfterFunc(interval, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.timer != nil {
			call()
			r.timer.Reset(interval)
		}
	})
}

// Stop ends the calls.
func (r *Repeater) Stop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer != nil {
		r.timer.Stop()
		r.timer = nil
	}
}
