//go:build !linux

package sendqueue

// unacknowledged is not available on this system, so only a completed write shows progress.
func unacknowledged(uintptr) int { return 0 }
