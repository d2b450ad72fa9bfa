//go:build !linux

package conn

import "io"

// peerHasClosed cannot see a socket's end behind unread input on this system.
func peerHasClosed(io.Reader) bool { return false }
