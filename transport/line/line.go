// Package line serves coney's line protocol, which is made to be typed into nc. docs/protocol.md
// describes it.
package line

import (
	"errors"
	"io"
	"net"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/server/native"
)

// Serve accepts clients on a TCP or Unix listener, and returns nil once the listener or the broker is closed. It closes
// the listener. Connections last until the broker closes.
func Serve(b *broker.Broker, listener net.Listener) error {
	coreBroker := core.Of(b)
	return conn.Accept(coreBroker, listener, func(socket net.Conn) {
		native.StartLines(coreBroker, conn.PeerOf("line", socket), socket)
	})
}

// ServeConn serves one client as an administrator, with no login. It is meant for a trusted client, such as the process
// at the other end of a pipe. It returns when the input ends or the broker closes, and closes socket. Closing socket
// must interrupt a Read.
func ServeConn(b *broker.Broker, socket io.ReadWriteCloser) {
	native.ServeLines(core.Of(b), core.Peer{Protocol: "line", Address: "local", Local: true, Privileged: true}, socket)
}

// OfferSocket lets coney commands on the same file use this broker until it closes. They connect to a Unix socket, in a
// folder that only the user who owns the file can enter. On a system without Unix sockets, the error wraps
// [errors.ErrUnsupported].
func OfferSocket(b *broker.Broker) error {
	coreBroker := core.Of(b)
	listener, err := coreBroker.ListenLocally()
	if err != nil {
		return err
	}
	err = conn.Go(coreBroker, func() {
		if err := conn.Accept(coreBroker, listener, func(socket net.Conn) { ServeConn(b, socket) }); err != nil {
			coreBroker.Config().Log.Error("the local socket stopped", "cause", err)
		}
	})
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	return nil
}
