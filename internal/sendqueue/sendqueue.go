// Package sendqueue asks the operating system how much of what was written to a socket has not reached the peer yet. A
// write returns once its bytes are in this machine's buffer, which can take minutes to drain on a slow link.
package sendqueue

import (
	"net"
	"syscall"
)

// Bytes returns how many written bytes the peer has not acknowledged, or 0 if that is not known. It looks beneath every
// wrapper that has a NetConn method, as a TLS connection has.
func Bytes(conn net.Conn) int64 {
	for {
		wrapper, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			break
		}
		conn = wrapper.NetConn()
	}
	var queued int
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { queued = unacknowledged(fd) }) // this fails only if the socket is closed
		}
	}
	return int64(queued)
}
