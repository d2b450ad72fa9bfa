//go:build unix

package serve

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// listenPrivately opens a Unix socket that only its owner can connect to.
func listenPrivately(path string) (net.Listener, error) {
	// Linux gives the file this mode from the first moment. Other systems refuse, and get it below.
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) { _ = unix.Fchmod(int(fd), 0o600) })
	}}
	listener, err := config.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// isListening tells a listening stream socket from the others that Go makes a listener of.
func isListening(listener net.Listener) (listening bool) {
	socket, ok := listener.(syscall.Conn)
	if !ok || listener.Addr().Network() == "unixpacket" {
		return false
	}
	raw, err := socket.SyscallConn()
	return err == nil && raw.Control(func(fd uintptr) {
		n, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
		listening = n != 0 || err != nil // not every system can say
	}) == nil && listening
}
