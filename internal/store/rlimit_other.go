//go:build !unix

package store

// fileSizeLimit returns 0, since this system has no such limit for a process.
func fileSizeLimit() int64 { return 0 }
