//go:build !unix

package cli

import (
	"os"
	"time"
)

// awaitWritable cannot poll on this system. It returns true, and the write may block.
func awaitWritable(*os.File, time.Duration) bool { return true }
