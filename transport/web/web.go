// Package web serves all that coney offers over HTTP: the API, metrics, health checks, the native
// protocol at /ws, MQTT at /mqtt, and the console. docs/http-api.md and docs/monitoring.md describe them.
//
//   - A route acts only through its caller's session, so it has that user's rights and no more.
//   - A web page from another origin can neither read nor change anything, unless it is allowed.
//   - Request bodies are bounded in size and time, and share one memory budget with all other input.
//   - A long answer is read from the broker in slices and sent as it is built, so it does not stall the loop and takes little memory.
package web

import (
	"net"
	"net/http"
	"strings"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/console"
	"github.com/coney/coney/internal/server/httpd"
	"github.com/coney/coney/transport/mqtt"
	"github.com/coney/coney/transport/ws"
)

// Options are a listener's settings. Clients that are not browsers need no origin.
type Options struct {
	// AllowOrigins allows pages from these origins, such as "https://app.example:8443", or "*" for all.
	AllowOrigins []string
	// AllowHosts are the host names that clients may use for the broker, besides localhost and IP addresses.
	AllowHosts []string
	// MQTT has the settings of the clients that speak MQTT over WebSocket.
	MQTT mqtt.Options
}

// Serve answers requests, and returns nil once the listener or the broker is closed. It closes the listener.
func Serve(b *broker.Broker, listener net.Listener, options Options) error {
	if _, err := mqtt.NewServer(core.Of(b), options.MQTT); err != nil {
		_ = listener.Close()
		return err
	}
	return httpd.Serve(core.Of(b), listener, Handler(b, options))
}

// Handler returns a handler for the app's own HTTP server. Any middleware must preserve [http.Hijacker].
func Handler(b *broker.Broker, options Options) http.Handler {
	mux := http.NewServeMux()
	sockets := ws.Handler(b, ws.Options{AllowOrigins: options.AllowOrigins, AllowHosts: options.AllowHosts, MQTT: options.MQTT})
	mux.Handle("/ws", sockets)
	mux.Handle("/mqtt", sockets)
	console.Mount(mux, httpd.Guard{Origins: options.AllowOrigins, Hosts: options.AllowHosts})
	coreBroker := core.Of(b)
	mux.Handle("GET /healthz", probe(coreBroker))
	mux.Handle("GET /readyz", probe(coreBroker, "disk", "connections"))
	calls := &api{
		coreBroker: coreBroker, guard: httpd.Guard{Origins: options.AllowOrigins, Hosts: options.AllowHosts},
		exports: make(chan struct{}, 2), turn: make(chan struct{}, 1), largeSort: make(chan struct{}, 1),
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/api/") || r.URL.Path == "/metrics" {
			calls.ServeHTTP(w, r)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
}
