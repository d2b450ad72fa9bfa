//go:build !linux

package ws

import "net"

// unacknowledgedBytes cannot tell on this system, so only a write that returns shows progress.
func unacknowledgedBytes(net.Conn) int64 { return 0 }
