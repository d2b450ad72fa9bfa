// Package ws serves coney's native protocol as JSON over WebSocket. docs/protocol.md describes it.
//
// A web page may connect only if the broker itself served it, or its origin is allowed. The host name is checked too,
// to stop DNS rebinding.
package ws

import (
	"bufio"
	"errors"
	"net"
	"net/http"
	"time"

	"nhooyr.io/websocket"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/httpd"
	"github.com/coney/coney/internal/server/native"
)

// Options say which web pages may connect. Clients that are not browsers need no origin.
type Options struct {
	// AllowOrigins allows pages from these origins, such as "https://app.example:8443", or "*" for all.
	AllowOrigins []string
	// AllowHosts are the host names that clients may use for the broker, besides localhost and IP addresses.
	AllowHosts []string
}

// Serve accepts clients at the path /ws, and returns nil once the listener or the broker is closed.
// It closes the listener.
func Serve(b *broker.Broker, listener net.Listener, options Options) error {
	mux := http.NewServeMux()
	mux.Handle("/ws", Handler(b, options))
	return httpd.Serve(core.Of(b), listener, mux)
}

// Handler returns a handler for the app's own HTTP server. Any middleware must preserve [http.Hijacker].
func Handler(b *broker.Broker, options Options) http.Handler {
	coreBroker, guard := core.Of(b), httpd.Guard{Origins: options.AllowOrigins, Hosts: options.AllowHosts}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		leave, err := coreBroker.Enter()
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		defer leave()
		if err := guard.Check(r); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		peer, err := httpd.Authenticate(coreBroker, r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnauthorized)
			return
		}
		peer.Protocol = "ws"
		hijacked := &corkedResponse{ResponseWriter: w}
		conn, err := websocket.Accept(hijacked, r, &websocket.AcceptOptions{InsecureSkipVerify: true}) // the guard has checked the origin
		if err != nil {
			return // Accept has sent the error response
		}
		conn.SetReadLimit(-1) // the decoder refuses a long message without buffering it, and keeps the connection
		s := newSocket(conn, hijacked.cork, coreBroker.Config().Log, peer.Address)
		defer s.wait()
		native.ServeJSON(coreBroker, peer, s)
	})
}

// corkedResponse gives the WebSocket library a cork in place of the hijacked connection.
type corkedResponse struct {
	http.ResponseWriter
	cork *cork
}

func (c *corkedResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(c.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	if err := errors.Join(buffered.Flush(), conn.SetDeadline(time.Time{})); err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	c.cork = newCork(conn)
	buffered.Writer.Reset(c.cork)
	return c.cork, buffered, nil
}
