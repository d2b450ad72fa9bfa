//go:build !unix

package cli

import (
	"os"
	"time"
)

// awaitWritable cannot tell on this system, so the write is left to block.
func awaitWritable(*os.File, time.Duration) bool { return true }
