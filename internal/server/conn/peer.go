package conn

import (
	"context"
	"crypto/tls"
	"net"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// Certified is a connection whose TLS, if any, has ended elsewhere.
type Certified interface {
	// Certified returns the name in the client's verified certificate, and whether it came over TLS.
	Certified() (name string, secure bool)
}

// PeerOf returns who is at the other end of a connection whose handshake is over.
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

// handshake completes TLS, if the connection has it, within the time and the number that clients get.
func handshake(b *core.Broker, conn net.Conn) error {
	secure, ok := conn.(*tls.Conn)
	if !ok {
		return nil
	}
	if !b.Budget().Connections.Take(1) {
		return fault.New(message.ErrLimit, "the broker has %d connections, which is its limit", b.Config().Limits.MaxConnections)
	}
	defer b.Budget().Connections.Add(-1)
	ctx, cancel := context.WithTimeout(b.Closing(), b.Config().Limits.LoginTimeout)
	defer cancel()
	return secure.HandshakeContext(ctx)
}

// awaitLogin reports whether the client is more than a stranger, once what it has sent so far has run.
// A stranger gets none of the memory that large commands share.
func (c *Conn[C]) awaitLogin() bool {
	c.mu.Lock()
	for !c.over && !c.admitted && (!c.started || c.inflight.bytes > 0) {
		c.room.Wait()
	}
	admitted, over := c.admitted, c.over
	c.mu.Unlock()
	if !admitted && !over {
		c.expel(fault.New(core.ErrStranger, "log in before sending more than %d bytes in one command", freeBytes))
	}
	return admitted
}

// noteLogin tells the parser what the loop knows of the client. Only the loop writes admitted.
func (c *Conn[C]) noteLogin() {
	if !c.admitted {
		c.mu.Lock()
		c.started, c.admitted = true, c.Session != nil && c.Session.RequireLogin() == nil
		c.room.Signal()
		c.mu.Unlock()
	}
}
