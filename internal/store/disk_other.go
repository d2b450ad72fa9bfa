//go:build !(linux || darwin || freebsd || windows)

package store

import "math"

// diskSpace is unknown on this system, so only a size limit keeps the disk from filling.
func diskSpace(string) (free, total int64) { return math.MaxInt64, math.MaxInt64 }
