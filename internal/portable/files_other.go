//go:build !unix

package portable

import "math"

// OpenFileLimit returns math.MaxInt32, since this system has no limit on a process's open files.
func OpenFileLimit() int { return math.MaxInt32 }
