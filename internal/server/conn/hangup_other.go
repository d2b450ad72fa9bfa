//go:build !linux

package conn

import "io"

// peerHasClosed is always false: this system does not report a socket's end while unread input comes first.
func peerHasClosed(io.Reader) bool { return false }
