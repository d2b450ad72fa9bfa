package httpd

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"strings"

	"github.com/coney/coney/internal/certs"
	"github.com/coney/coney/internal/core"
)

// logFailedHandshake logs why a connection that the server has finished with failed its TLS handshake, if it did.
func logFailedHandshake(b *core.Broker, socket net.Conn, failures *certs.HandshakeLog) {
	secure, ok := socket.(*tls.Conn)
	if !ok || secure.ConnectionState().HandshakeComplete || b.Closing().Err() != nil {
		return
	}
	// A handshake that has failed returns the same error again.
	if err := secure.HandshakeContext(b.Closing()); err != nil && !errors.Is(err, net.ErrClosed) {
		failures.Failed(b.Config().Log, socket.RemoteAddr(), err)
	}
}

// withoutHandshakes drops the line that package http logs for every failed handshake. logFailedHandshake replaces it.
type withoutHandshakes struct{ slog.Handler }

func (h withoutHandshakes) Handle(ctx context.Context, record slog.Record) error {
	if strings.HasPrefix(record.Message, "http: TLS handshake error") {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}
