package remote

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/coney/coney/internal/certs"
	"github.com/coney/coney/internal/fault"
)

var defaultPorts = map[string]string{
	"coney": "5680", "coneys": "5681", "amqp": "5672", "amqps": "5671", "redis": "6379", "rediss": "6379", "mqtt": "1883", "mqtts": "8883",
}

// IsURL reports whether text is meant as a URL rather than a path.
func IsURL(text string) bool { return strings.Contains(text, "://") }

// IsMQTT reports whether text is meant as the URL of an MQTT broker.
func IsMQTT(text string) bool {
	scheme, _, isURL := strings.Cut(strings.ToLower(text), "://")
	return isURL && (scheme == "mqtt" || scheme == "mqtts")
}

// Parse parses a broker's URL. Its error never contains the password.
func Parse(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || defaultPorts[u.Scheme] == "" || u.Hostname() == "" {
		return nil, fault.Invalid("the target is not a URL such as coney://host:5680, amqp://user:password@host:5672/vhost, redis://host:6379/0 or mqtt://host:1883")
	}
	if IsMQTT(text) && (u.Path != "" && u.Path != "/" || strings.Contains(text, "#")) {
		return nil, fault.Invalid("an MQTT URL has no path and no #: each message has its own topic, and a vhost goes before the user, as vhost%%3Auser")
	}
	_, _, err = certs.FromURL(u)
	return u, err
}

// Connect opens a socket to a URL's host. For a TLS scheme, conn is a TLS connection over the socket, with its
// handshake done. Otherwise conn is the socket.
func Connect(ctx context.Context, u *url.URL, timeout time.Duration) (socket, conn net.Conn, err error) {
	return connect(ctx, u, Options{Timeout: timeout})
}

func connect(ctx context.Context, u *url.URL, o Options) (socket, conn net.Conn, err error) {
	files, serverName, err := certs.FromURL(u)
	if err != nil {
		return nil, nil, err
	}
	config, err := files.Client()
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(o.Timeout, DefaultTimeout))
	defer cancel()
	if o.dial == nil {
		o.dial = dialerFor(o.MaxRate).DialContext
	}
	socket, err = o.dial(ctx, "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme])))
	if err != nil {
		return nil, nil, err
	}
	socket = meter(socket, o.Count)
	if !certs.IsSecure(u) {
		return socket, socket, nil
	}
	config.ServerName = serverName
	secure := tls.Client(socket, config)
	err = secure.HandshakeContext(ctx)
	if err == nil {
		return socket, secure, nil
	}
	_ = socket.Close()
	invalid, _ := errors.AsType[x509.CertificateInvalidError](err)
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok && files.CA == "" && invalid.Reason != x509.Expired {
		return nil, nil, fmt.Errorf("%w; ?cacertfile=FILE in the URL names an authority to trust", err)
	}
	return nil, nil, fmt.Errorf("the TLS handshake failed: %w", files.Explain(err))
}
