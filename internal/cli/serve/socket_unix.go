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

// listenPrivately opens a Unix socket that only this process's user can connect to.
func listenPrivately(path string) (net.Listener, error) {
	// On Linux, Fchmod before the bind makes the file private from its creation. Other systems refuse that call, and
	// rely on the Chmod below.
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

// isListening reports whether a socket is a listening stream socket. net.FileListener accepts other kinds too.
func isListening(listener net.Listener) (listening bool) {
	socket, ok := listener.(syscall.Conn)
	if !ok || listener.Addr().Network() == "unixpacket" {
		return false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return false
	}
	err = raw.Control(func(fd uintptr) {
		n, err := unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
		listening = n != 0 || err != nil // not every system supports this option
	})
	return err == nil && listening
}
