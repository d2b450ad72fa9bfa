// Package httpd is what the transports over HTTP share: a server that ends with the broker, and the
// checks that keep foreign web pages out.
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
	var count atomic.Int64 // a WebSocket counts among the broker's connections instead
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: b.Config().Limits.LoginTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog:    slog.NewLogLogger(b.Config().Log.Handler(), slog.LevelWarn),
		ConnContext: rememberConn,
		ConnState: func(socket net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				if open.Add(1); count.Add(1) > int64(b.Config().Limits.MaxConnections) {
					_ = socket.Close() // an answer could block, and this is the goroutine that accepts
				}
			case http.StateClosed, http.StateHijacked:
				count.Add(-1)
				open.Done()
			}
		},
	}
	defer context.AfterFunc(b.Closing(), func() { _ = listener.Close() })()
	err = server.Serve(listener)
	_ = server.Close() // it reports only that the listener is closed already
	open.Wait()
	if errors.Is(err, net.ErrClosed) || b.Closing().Err() != nil {
		return nil
	}
	return err
}

// Guard refuses a request that a foreign web page may have made a browser send.
type Guard struct {
	// Origins and Hosts are allowed besides the broker's own.
	Origins, Hosts []string
}

// Check returns why a request is refused, or nil.
func (g Guard) Check(r *http.Request) error {
	// A page can point its own name at this machine, and would then be of the same origin as the broker.
	// Over TLS it cannot, since the certificate is not for that name; and from another machine it gains
	// nothing, since it would still have to log in.
	peer := peerOf(r)
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	if _, err := netip.ParseAddr(host); err != nil && peer.Local && !peer.Secure && host != "localhost" && !strings.HasSuffix(host, ".localhost") && !listed(g.Hosts, host) {
		return fmt.Errorf("host %.255q is not allowed; --allow-host admits it", host)
	}
	origin := r.Header.Get("Origin")
	if origin == "" || listed(g.Origins, origin) {
		return nil
	}
	if page, err := url.Parse(origin); err == nil && page.Host != "" && strings.EqualFold(page.Host, r.Host) {
		return nil
	}
	return fmt.Errorf("origin %.255q is not allowed; --allow-origin admits it", origin)
}

// CheckCall is Check that also refuses what a foreign page has a browser fetch with no origin, such as a picture.
func (g Guard) CheckCall(r *http.Request) error {
	if site := r.Header.Get("Sec-Fetch-Site"); r.Header.Get("Origin") == "" && (site == "cross-site" || site == "same-site") {
		return errors.New("a page of another origin made this request")
	}
	return g.Check(r)
}

func listed(allowed []string, name string) bool {
	return slices.ContainsFunc(allowed, func(a string) bool { return a == "*" || strings.EqualFold(strings.TrimSuffix(a, "/"), name) })
}

// CheckOrigin refuses an allowed origin that no browser would send.
func CheckOrigin(origin string) error {
	u, err := url.Parse(origin)
	if origin != "*" && origin != "null" && (err != nil || u.Scheme == "" || u.Host == "" || len(u.Path) > 1) {
		return fmt.Errorf("%q is not an origin such as https://app.example or http://localhost:5173", origin)
	}
	return nil
}
