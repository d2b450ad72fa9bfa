// Package certs makes TLS settings from PEM files.
//
//   - A server takes up changed files at the next handshake, so it needs no signal and does not poll.
//   - Files that cannot be used never replace those that could.
package certs

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
)

// Files are the paths of PEM files. Any may be empty.
type Files struct {
	// CA has the authorities whose certificates the other side may show.
	CA string
	// Cert is this side's certificate and its chain. It has the private key too, unless Key is set.
	Cert, Key string
}

// contents are what Files held at one moment.
type contents struct{ ca, cert, key string }

func (f Files) read() (c contents, err error) {
	if f.Cert == "" && f.Key != "" {
		return c, fmt.Errorf("the key %s has no certificate to go with it", f.Key)
	}
	read := func(path string) string {
		if path == "" || err != nil {
			return ""
		}
		var text []byte
		text, err = os.ReadFile(path)
		return string(text)
	}
	if c.ca, c.cert, c.key = read(f.CA), read(f.Cert), read(f.Key); f.Key == "" {
		c.key = c.cert
	}
	return c, err
}

func (f Files) parse(c contents) (authorities *x509.CertPool, own []tls.Certificate, err error) {
	if f.CA != "" {
		if authorities = x509.NewCertPool(); !authorities.AppendCertsFromPEM([]byte(c.ca)) {
			return nil, nil, errors.New(f.CA + " has no certificate in PEM form")
		}
	}
	if f.Cert == "" {
		return authorities, nil, nil
	}
	pair, err := tls.X509KeyPair([]byte(c.cert), []byte(c.key))
	if err != nil {
		return nil, nil, fmt.Errorf("the certificate in %s and the key in %s cannot be used: %w", f.Cert, cmp.Or(f.Key, f.Cert), err)
	}
	return authorities, []tls.Certificate{pair}, nil
}

// Client returns the settings to call a server with. Without a CA, the system's authorities count.
func (f Files) Client() (*tls.Config, error) {
	c, err := f.read()
	if err != nil {
		return nil, err
	}
	authorities, own, err := f.parse(c)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: authorities}
	if own != nil {
		// By default a certificate that the server would not trust is left out, and no error names it.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own[0], nil }
	}
	return config, nil
}
