// Package httpd holds what the HTTP transports share: a server that stops with the broker, authentication, and the
// checks that refuse requests from other sites' pages.
package httpd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coney/coney/internal/certs"
	"github.com/coney/coney/internal/core"
)

// Serve runs an HTTP server until the listener or the broker is closed, and closes the listener.
func Serve(b *core.Broker, listener net.Listener, handler http.Handler) error {
	defer listener.Close()
	leave, err := b.Enter()
	if err != nil {
		return nil // the broker closed first, which is the usual way to stop
	}
	defer leave()
	var open sync.WaitGroup
	var count atomic.Int64 // open HTTP connections; a WebSocket counts as one of the broker's connections instead
	var failures certs.HandshakeLog
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: b.Config().Limits.LoginTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog:    slog.NewLogLogger(withoutHandshakes{b.Config().Log.Handler()}, slog.LevelWarn),
		BaseContext: func(net.Listener) context.Context { return failures.Context(context.Background()) },
		ConnContext: rememberConn,
		ConnState: func(socket net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				open.Add(1)
				connections := count.Add(1)
				if connections > int64(b.Config().Limits.MaxConnections) {
					_ = socket.Close() // send no response: a write could block the goroutine that accepts
				}
			case http.StateClosed, http.StateHijacked:
				logFailedHandshake(b, socket, &failures)
				count.Add(-1)
				open.Done()
			}
		},
	}
	defer context.AfterFunc(b.Closing(), func() { _ = listener.Close() })()
	err = server.Serve(listener)
	_ = server.Close() // its only error is that the listener is closed already
	open.Wait()
	if errors.Is(err, net.ErrClosed) || b.Closing().Err() != nil {
		return nil
	}
	return err
}

// Guard refuses the requests that another site's page may have made a browser send.
type Guard struct {
	// Origins and Hosts are allowed besides the broker's own.
	Origins, Hosts []string
	// NoLogin says that clients on other machines are let in without logging in.
	NoLogin bool
}

// Check returns why a request is refused, or nil.
func (g Guard) Check(r *http.Request) error {
	// The host check stops DNS rebinding: a page can point its own host name at this machine, and then has the same
	// origin as the broker. With TLS the certificate does not match the page's name, and a client that has to log in
	// gains nothing, so those need no check.
	peer := PeerOf(r)
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	if (peer.Local || g.NoLogin) && !peer.Secure && !g.allowsHost(host) {
		return fmt.Errorf("host %.255q is not allowed; add it with --allow-host", host)
	}
	origin := r.Header.Get("Origin")
	if origin == "" || listed(g.Origins, origin) {
		return nil
	}
	if page, err := url.Parse(origin); err == nil && page.Host != "" && strings.EqualFold(page.Host, r.Host) {
		return nil
	}
	return fmt.Errorf("origin %.255q is not allowed; add it with --allow-origin", origin)
}

// CheckCall is Check for API routes. It also refuses another site's requests that have no Origin header, such as the
// request for an image.
func (g Guard) CheckCall(r *http.Request) error {
	site := r.Header.Get("Sec-Fetch-Site")
	fromOtherOrigin := site == "cross-site" || site == "same-site"
	if fromOtherOrigin && r.Header.Get("Origin") == "" {
		return errors.New("a page of another origin made this request")
	}
	return g.Check(r)
}

// allowsHost reports whether host is an IP address, a name of localhost, or one of g.Hosts.
func (g Guard) allowsHost(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || host == "localhost" || strings.HasSuffix(host, ".localhost") || listed(g.Hosts, host)
}

func listed(allowed []string, name string) bool {
	return slices.ContainsFunc(allowed, func(a string) bool { return a == "*" || strings.EqualFold(strings.TrimSuffix(a, "/"), name) })
}

// CheckOrigin checks a setting of allowed origins. It refuses a value that no browser would send as its Origin.
func CheckOrigin(origin string) error {
	u, err := url.Parse(origin)
	isOrigin := err == nil && u.Scheme != "" && u.Host != "" && len(u.Path) <= 1
	if !isOrigin && origin != "*" && origin != "null" {
		return fmt.Errorf("%q is not an origin such as https://app.example or http://localhost:5173", origin)
	}
	return nil
}
