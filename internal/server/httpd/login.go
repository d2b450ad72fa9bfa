package httpd

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/conn"
)

type connKey struct{}

func rememberConn(ctx context.Context, socket net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, socket)
}

// PeerOf describes a request's client. The client is not local if a proxy has added a forwarding header.
func PeerOf(r *http.Request) core.Peer {
	peer := nearestPeer(r)
	if r.Header.Get("Forwarded")+r.Header.Get("X-Forwarded-For")+r.Header.Get("X-Real-Ip") != "" {
		peer.Local = false
	}
	return peer
}

func nearestPeer(r *http.Request) core.Peer {
	peer := core.Peer{Protocol: "http", Address: r.RemoteAddr}
	if socket, ok := r.Context().Value(connKey{}).(net.Conn); ok {
		return conn.PeerOf(peer.Protocol, socket)
	}
	if address, err := netip.ParseAddrPort(r.RemoteAddr); err == nil {
		peer = core.PeerAt(peer.Protocol, net.TCPAddrFromAddrPort(address))
	} else if local, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr); ok {
		peer.Local = local.Network() == "unix"
	}
	if r.TLS != nil {
		peer.Certificate, peer.Secure = conn.CertifiedName(r.TLS), true
	}
	return peer
}

// Authenticate identifies a request's client by its password, token or certificate. A client with no credentials is not
// an error here: the broker refuses it later, if the operation needs a login.
func Authenticate(b *core.Broker, r *http.Request) (core.Peer, error) {
	peer, header := PeerOf(r), r.Header.Get("Authorization")
	if header == "" {
		return peer, nil
	}
	if user, password, ok := r.BasicAuth(); ok {
		return b.Authenticate(r.Context(), peer, user, password)
	}
	if scheme, token, _ := strings.Cut(header, " "); strings.EqualFold(scheme, "Bearer") {
		return b.Authenticate(r.Context(), peer, "", strings.TrimSpace(token))
	}
	return peer, fault.New(core.ErrLogin, "the Authorization header is neither Basic nor Bearer")
}
