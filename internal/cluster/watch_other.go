//go:build !linux

package cluster

import "time"

// stuckAfter is long, because these systems show nothing of a step's progress until it ends.
const stuckAfter = 30 * time.Second

func currentThread() int64           { return 1 }
func threadTime(int64) time.Duration { return 0 }

type device struct{}

func openDevice(string) *device    { return &device{} }
func (*device) close()             {}
func (*device) awaitThaw()         {}
func (*device) activity() activity { return activity{} }
