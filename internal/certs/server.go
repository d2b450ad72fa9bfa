package certs

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// server holds the TLS settings from the last usable files.
type server struct {
	files   Files
	clients tls.ClientAuthType
	log     *slog.Logger

	mu      sync.Mutex
	config  *tls.Config
	chain   []*x509.Certificate // the certificates in config
	seen    contents            // the files as last read, even if they were not usable
	problem string              // the last error that was logged
	dates   string              // what was last found wrong with the chain's dates
}

// Server returns a listener's TLS settings. With a CA file, a client may present a certificate. If required is true, it
// must.
func (f Files) Server(required bool, log *slog.Logger) (*tls.Config, error) {
	s := &server{files: f, log: log}
	if required {
		s.clients = tls.RequireAndVerifyClientCert
	} else if f.CA != "" {
		s.clients = tls.VerifyClientCertIfGiven
	}
	if err := s.load(); err != nil {
		return nil, err
	}
	s.checkDates()
	return &tls.Config{GetConfigForClient: s.current}, nil
}

// current returns the settings for one handshake, and reloads the files if they have changed. It compares their
// contents, because copying a file may keep its modification time. Reading them costs little compared with a handshake.
func (s *server) current(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.load(); err != nil && err.Error() != s.problem {
		s.problem = err.Error()
		s.log.Error("the TLS files have changed and cannot be used, so the old ones stay", "cause", err)
	}
	s.checkDates()
	notePresented(hello, s.chain)
	return s.config, nil
}

// checkDates warns, once a day, that the server's certificate has expired or is not valid yet. Some clients hang up
// on such a certificate without saying why.
func (s *server) checkDates() {
	problem := chainOutOfDate(s.chain, "this server")
	if problem != "" && problem != s.dates {
		s.log.Warn("the TLS certificate has expired or is not valid yet", "file", s.files.Cert, "cause", problem)
	}
	s.dates = problem
}

func (s *server) load() error {
	c, err := s.files.read()
	unchanged := c == s.seen && s.config != nil
	if err != nil || unchanged {
		return err
	}
	s.seen = c
	authorities, own, err := s.files.parse(c)
	if err != nil {
		return err
	}
	leaf, now := own[0].Leaf, time.Now()
	// An expired certificate never replaces one that is still valid. Otherwise it causes only a warning, because a
	// device's clock may not be set yet.
	if now.After(leaf.NotAfter) && s.config != nil && now.Before(s.config.Certificates[0].Leaf.NotAfter) {
		return fmt.Errorf("the certificate in %s expired at %s", s.files.Cert, stamp(leaf.NotAfter))
	}
	s.chain = chainOf(&own[0])
	s.config, s.problem = &tls.Config{Certificates: own, ClientCAs: authorities, ClientAuth: s.clients}, ""
	s.log.Info("loaded the TLS certificate", "file", s.files.Cert, "subject", leaf.Subject.String(), "expires", leaf.NotAfter)
	return nil
}
