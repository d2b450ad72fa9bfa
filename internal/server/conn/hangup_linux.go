package conn

import (
	"io"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// peerHasClosed reports whether the peer has closed its side of the socket, even if unread input comes first.
func peerHasClosed(socket io.Reader) (closed bool) {
	if secure, ok := socket.(interface{ NetConn() net.Conn }); ok {
		socket = secure.NetConn()
	}
	conn, ok := socket.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return true
	}
	err = raw.Control(func(fd uintptr) {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
		closed = n > 0
	})
	return err != nil || closed
}
