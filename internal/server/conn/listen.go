package conn

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/coney/coney/internal/core"
)

// Accept serves each of a listener's connections on a goroutine of its own, until the listener or the
// broker is closed. It closes the listener. Connections outlive it, and end with the broker.
func Accept(b *core.Broker, listener net.Listener, serve func(net.Conn)) error {
	defer listener.Close()
	leave, err := b.Enter()
	if err != nil {
		return nil // the broker closed first, which is the usual way to stop
	}
	defer leave()
	defer context.AfterFunc(b.Closing(), func() { _ = listener.Close() })()
	for pause := time.Duration(0); ; {
		conn, err := listener.Accept()
		if err == nil {
			pause = 0
			if Go(b, func() { greet(b, conn, serve) }) != nil {
				_ = conn.Close()
			}
			continue
		}
		if errors.Is(err, net.ErrClosed) || b.Closing().Err() != nil {
			return nil
		}
		// Running out of descriptors is the usual cause, and passes.
		if passing, ok := errors.AsType[*net.OpError](err); !ok || !passing.Temporary() {
			return err
		}
		pause = min(2*pause+5*time.Millisecond, time.Second)
		b.Config().Log.Warn("cannot accept a connection", "cause", err, "retry", pause)
		time.Sleep(pause)
	}
}

func greet(b *core.Broker, conn net.Conn, serve func(net.Conn)) {
	err := handshake(b, conn)
	if err == nil {
		serve(conn)
		return
	}
	if _ = conn.Close(); !errors.Is(err, io.EOF) && b.Closing().Err() == nil { // a health check only connects
		b.Config().Log.Warn("a TLS handshake failed", "peer", conn.RemoteAddr().String(), "cause", err)
	}
}

// Go runs work on a goroutine that the broker's Close waits for, unless Close has begun.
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
