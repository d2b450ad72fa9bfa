package conn

import (
	"io"

	"golang.org/x/sys/unix"
)

// peerHasClosed reports whether the peer has closed its side of the socket, even if unread input comes first.
func peerHasClosed(socket io.Reader) (closed bool) {
	raw := rawConnOf(socket)
	if raw == nil {
		return false
	}
	err := raw.Control(func(fd uintptr) {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
		closed = n > 0
	})
	return err != nil || closed
}
