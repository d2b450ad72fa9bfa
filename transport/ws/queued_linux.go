package ws

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// unacknowledgedBytes returns how much of what was written is still in this machine's buffer, or 0 if
// that is not known. On a slow link the buffer can take minutes to drain.
func unacknowledgedBytes(conn net.Conn) int64 {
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
			_ = raw.Control(func(fd uintptr) { queued, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
		}
	}
	return int64(queued)
}
