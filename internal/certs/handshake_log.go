package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"maps"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A HandshakeLog logs one cause once in repeatInterval. It logs at most maxCauses causes in that time.
	repeatInterval = 10 * time.Minute
	maxCauses      = 20
)

// HandshakeLog logs a listener's failed handshakes in plain words. It leaves out repeats, so that a fleet of clients
// that keep retrying cannot flood the log. The zero value is ready to use.
type HandshakeLog struct {
	own atomic.Pointer[[]*x509.Certificate] // the chain that the server presented last

	mu       sync.Mutex
	loggedAt map[string]time.Time // by cause
	omitted  int                  // failures since the last line
}

type handshakeLogKey struct{}

// Context returns the context to run a handshake in. Through it, the settings from [Files.Server] tell the log which
// certificate the server presents.
func (h *HandshakeLog) Context(parent context.Context) context.Context {
	return context.WithValue(parent, handshakeLogKey{}, h)
}

// notePresented tells the handshake's HandshakeLog, if it has one, which chain the server presents.
func notePresented(hello *tls.ClientHelloInfo, chain []*x509.Certificate) {
	if ctx := hello.Context(); ctx != nil {
		if h, ok := ctx.Value(handshakeLogKey{}).(*HandshakeLog); ok {
			h.own.Store(&chain)
		}
	}
}

// Failed logs the error of a handshake, unless it is a repeat.
func (h *HandshakeLog) Failed(log *slog.Logger, peer net.Addr, err error) {
	if errors.Is(err, io.EOF) {
		return // a health check connects and leaves, which is no failure
	}
	var own []*x509.Certificate
	if chain := h.own.Load(); chain != nil {
		own = *chain
	}
	err = explain(err, "server", "client", own)
	cause := err.Error()
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Addr != nil {
		cause = op.Err.Error() // without the client's port, which differs every time
	}
	omitted, admitted := h.admit(cause)
	if !admitted {
		return
	}
	details := []any{"peer", peer.String(), "cause", err}
	if omitted > 0 {
		details = append(details, "failures_not_logged", omitted)
	}
	log.Warn("a TLS handshake failed", details...)
}

// admit reports whether to log a cause now, and how many failures were left out since the last line.
func (h *HandshakeLog) admit(cause string) (omitted int, admitted bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.loggedAt, func(_ string, at time.Time) bool { return time.Since(at) >= repeatInterval })
	if _, isRepeat := h.loggedAt[cause]; isRepeat || len(h.loggedAt) >= maxCauses {
		h.omitted++
		return 0, false
	}
	if h.loggedAt == nil {
		h.loggedAt = map[string]time.Time{}
	}
	h.loggedAt[cause] = time.Now()
	omitted, h.omitted = h.omitted, 0
	return omitted, true
}
