package conn

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/coney/coney/internal/certs"
	"github.com/coney/coney/internal/core"
)

// Accept serves each of a listener's connections on a goroutine of its own, until the listener or the broker is closed.
// It closes the listener. Connections outlive the listener, and end with the broker.
func Accept(b *core.Broker, listener net.Listener, serve func(net.Conn)) error {
	defer listener.Close()
	leave, err := b.Enter()
	if err != nil {
		return nil // the broker closed first, which is the usual way to stop
	}
	defer leave()
	defer context.AfterFunc(b.Closing(), func() { _ = listener.Close() })()
	var failures certs.HandshakeLog
	for pause := time.Duration(0); ; {
		conn, err := listener.Accept()
		if err == nil {
			pause = 0
			if err := Go(b, func() { serveAfterHandshake(b, conn, &failures, serve) }); err != nil {
				_ = conn.Close()
			}
			continue
		}
		if errors.Is(err, net.ErrClosed) || b.Closing().Err() != nil {
			return nil
		}
		// The usual cause is that the process has run out of file descriptors, which is temporary.
		if netErr, ok := errors.AsType[*net.OpError](err); !ok || !netErr.Temporary() {
			return err
		}
		pause = min(2*pause+5*time.Millisecond, time.Second)
		b.Config().Log.Warn("cannot accept a connection", "cause", err, "retry", pause)
		time.Sleep(pause)
	}
}

func serveAfterHandshake(b *core.Broker, conn net.Conn, failures *certs.HandshakeLog, serve func(net.Conn)) {
	err := handshake(b, conn, failures)
	if _, secure := conn.(*tls.Conn); err == nil && !secure {
		serve(conn)
		return
	}
	if err == nil {
		// A handshake leaves a large stack, which the goroutine would keep for as long as the connection lasts.
		if err = Go(b, func() { serve(conn) }); err == nil {
			return
		}
	}
	_ = conn.Close()
	if b.Closing().Err() == nil {
		failures.Failed(b.Config().Log, conn.RemoteAddr(), err)
	}
}

// Go runs work on a goroutine that the broker's Close waits for. It fails if Close has begun.
func Go(b *core.Broker, work func()) error {
	leave, err := b.Enter()
	if err == nil {
		go func() {
			defer leave()
			work()
		}()
	}
	return err
}
