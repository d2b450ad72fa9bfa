//go:build !linux

package stall

import "time"

const processIsVisible = false

// process is the server's process id.
type process int

var started = time.Now()

// cpu stands in for processor time with time on the clock.
func (process) cpu() time.Duration { return time.Since(started) }

func (process) resetPeak()       {}
func (process) peakBytes() int64 { return 0 }
