// Package ws serves WebSocket clients: coney's native protocol as JSON, and MQTT. docs/protocol.md and docs/mqtt.md
// describe them.
//
// A web page may connect only if the broker itself served it, or its origin is allowed. The host name is checked too,
// to stop DNS rebinding.
//
// With the zero [Options], a client on this machine has all rights until the broker has a user. Set Options.Rights or
// Options.Identify for a page that should have fewer.
package ws

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"io"
	"net"
	"net/http"
	"time"

	"nhooyr.io/websocket"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/httpd"
	"github.com/coney/coney/internal/server/native"
	"github.com/coney/coney/transport/mqtt"
)

// Options are a listener's settings. Clients that are not browsers need no origin.
type Options struct {
	// AllowOrigins allows pages from these origins, such as "https://app.example:8443", or "*" for all.
	AllowOrigins []string
	// AllowHosts are the host names that clients may use for the broker, besides localhost and IP addresses.
	AllowHosts []string
	// MQTT has the settings of the clients that speak MQTT.
	MQTT mqtt.Options

	// Rights, unless nil, are all that a client may do. Every client that reaches the handler gets them without a login,
	// even from another machine, and cannot log in to get more.
	Rights *broker.Rights
	// Vhost is where Rights apply. It is "/" unless set.
	Vhost string
	// Identify, unless nil, says who the client of a request is, for example by the app's own cookie. It is called once
	// for each connection, after the origin is checked. An error refuses the client with the status 403, and its text is
	// not sent. The client cannot log in as anyone else. Do not set Rights or Vhost as well.
	Identify func(*http.Request) (Identity, error)
}

// Serve accepts clients at the paths /ws and /mqtt, and returns nil once the listener or the broker is closed.
// It closes the listener.
func Serve(b *broker.Broker, listener net.Listener, options Options) error {
	_, err := mqtt.NewServer(core.Of(b), options.MQTT)
	if err := cmp.Or(err, options.checkRights()); err != nil {
		_ = listener.Close()
		return err
	}
	mux, handler := http.NewServeMux(), Handler(b, options)
	mux.Handle("/ws", handler)
	mux.Handle("/mqtt", handler)
	return httpd.Serve(core.Of(b), listener, mux)
}

// Handler returns a handler for the app's own HTTP server. Any middleware must preserve [http.Hijacker].
//
// A client speaks MQTT if it offers the subprotocol "mqtt" or "mqttv3.1", or if its path is /mqtt. Any other client
// speaks JSON. If the options are not valid, every request gets the status 500 and the reason.
func Handler(b *broker.Broker, options Options) http.Handler {
	coreBroker, guard := core.Of(b), httpd.Guard{Origins: options.AllowOrigins, Hosts: options.AllowHosts, NoLogin: options.Rights != nil}
	serveMQTT, badOptions := mqtt.NewServer(coreBroker, options.MQTT)
	badOptions = cmp.Or(badOptions, options.checkRights())
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if badOptions != nil {
			http.Error(w, badOptions.Error(), http.StatusInternalServerError)
			return
		}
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
		peer, status, err := options.admit(coreBroker, r)
		if err != nil {
			http.Error(w, err.Error(), status)
			return
		}
		hijacked := &corkedResponse{ResponseWriter: w}
		conn, err := websocket.Accept(hijacked, r, &websocket.AcceptOptions{
			Subprotocols:       mqttSubprotocols,
			InsecureSkipVerify: true, // the guard has checked the origin
		})
		if err != nil {
			return // Accept has sent the error response
		}
		conn.SetReadLimit(-1) // both protocols have limits of their own, and neither buffers a whole message to check them
		s := newSocket(conn, hijacked.conn, coreBroker.Config().Log, peer.Address)
		defer s.wait()
		if conn.Subprotocol() != "" || r.URL.Path == "/mqtt" {
			peer.Protocol = "mqtt"
			serveMQTT(peer, &mqttSocket{socket: s})
		} else {
			peer.Protocol = "ws"
			native.ServeJSON(coreBroker, peer, &jsonSocket{socket: s})
		}
	})
}

// corkedResponse gives the WebSocket library a framedConn in place of the hijacked connection.
type corkedResponse struct {
	http.ResponseWriter
	conn *framedConn
}

// framedConn is a connection as the WebSocket library sees it.
type framedConn struct {
	*cork
	frames *frameReader
}

func (c *framedConn) Read(b []byte) (int, error) { return c.frames.Read(b) }

func (c *corkedResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(c.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	if err := errors.Join(buffered.Flush(), conn.SetDeadline(time.Time{})); err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	early := make([]byte, buffered.Reader.Buffered()) // frames that came with the handshake
	_, _ = buffered.Read(early)                       // these bytes are buffered
	cork := newCork(conn)
	c.conn = &framedConn{cork, newFrameReader(io.MultiReader(bytes.NewReader(early), cork))}
	buffered.Writer.Reset(cork)
	return c.conn, buffered, nil
}
