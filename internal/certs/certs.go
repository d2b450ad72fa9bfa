// Package certs makes TLS settings from PEM files, and explains failed handshakes.
//
//   - A server reloads changed files at the next handshake, so it needs no signal and does not poll.
//   - If the changed files cannot be used, the server keeps its previous settings.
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
	// CA holds the authorities that are trusted to sign the other side's certificate.
	CA string
	// Cert holds this side's certificate and its chain. It also holds the private key, unless Key is set.
	Cert, Key string
}

// contents is what the Files held when they were read.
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
	c.ca, c.cert, c.key = read(f.CA), read(f.Cert), read(f.Key)
	if f.Key == "" {
		c.key = c.cert
	}
	return c, err
}

func (f Files) parse(c contents) (authorities *x509.CertPool, own []tls.Certificate, err error) {
	if f.CA != "" {
		authorities = x509.NewCertPool()
		if !authorities.AppendCertsFromPEM([]byte(c.ca)) {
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

// Client returns the TLS settings for connecting to a server. Without a CA file, the system's authorities are trusted.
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
		// Always send the certificate. By default, Go leaves out one that the server would not trust, and the resulting
		// error does not mention it.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &own[0], nil }
	}
	return config, nil
}
