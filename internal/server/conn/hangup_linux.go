package conn

import (
	"io"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// peerHasClosed sees a socket's end even behind input that has not been read.
func peerHasClosed(socket io.Reader) (closed bool) {
	if secure, ok := socket.(interface{ NetConn() net.Conn }); ok {
		socket = secure.NetConn()
	}
	conn, ok := socket.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := conn.SyscallConn()
	return err != nil || raw.Control(func(fd uintptr) {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
		closed = n > 0
	}) != nil || closed
}
