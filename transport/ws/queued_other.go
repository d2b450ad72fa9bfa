//go:build !linux

package ws

import "net"

// unacknowledgedBytes is not available on this system, so only a completed write shows progress.
func unacknowledgedBytes(net.Conn) int64 { return 0 }
