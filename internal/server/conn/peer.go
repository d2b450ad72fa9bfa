package conn

import (
	"context"
	"crypto/tls"
	"io"
	"net"

	"github.com/coney/coney/internal/certs"
	"github.com/coney/coney/internal/core"
)

// Certified is a connection whose TLS, if any, was terminated elsewhere, such as on another node of a cluster.
type Certified interface {
	// Certified returns the name in the client's verified certificate, and whether it came over TLS.
	Certified() (name string, secure bool)
}

// PeerOf returns who is at the other end of a connection. Any TLS handshake must be complete.
func PeerOf(protocol string, conn net.Conn) core.Peer {
	peer := core.PeerAt(protocol, conn.RemoteAddr())
	switch c := conn.(type) {
	case *tls.Conn:
		peer.Certificate, peer.Secure = CertifiedName(new(c.ConnectionState())), true
	case Certified:
		peer.Certificate, peer.Secure = c.Certified()
	}
	return peer
}

// CertifiedName returns the common name of the client's certificate, if that has been verified.
func CertifiedName(state *tls.ConnectionState) string {
	if len(state.VerifiedChains) == 0 {
		return ""
	}
	return state.VerifiedChains[0][0].Subject.CommonName
}

// handshake completes the TLS handshake, if the connection uses TLS. The login timeout and the limit on connections
// apply to it.
func handshake(b *core.Broker, conn net.Conn, failures *certs.HandshakeLog) error {
	secure, ok := conn.(*tls.Conn)
	if !ok {
		return nil
	}
	if !b.Budget().Connections.Take(1) {
		return tooManyConnections(&b.Config().Limits)
	}
	defer b.Budget().Connections.Add(-1)
	ctx, cancel := context.WithTimeout(failures.Context(b.Closing()), b.Config().Limits.LoginTimeout)
	defer cancel()
	return secure.HandshakeContext(ctx)
}

// StopKeepAlive turns off TCP's probes on a connection that has heartbeats of its own. The probes would cost a metered
// link a few megabytes a day.
func StopKeepAlive(socket io.Reader) {
	switch s := socket.(type) {
	case *net.TCPConn:
		_ = s.SetKeepAlive(false) // the link works either way
	case interface{ NetConn() net.Conn }:
		StopKeepAlive(s.NetConn())
	}
}
