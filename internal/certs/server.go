package certs

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// server holds the last files that could be used.
type server struct {
	files   Files
	clients tls.ClientAuthType
	log     *slog.Logger

	mu      sync.Mutex
	config  *tls.Config
	seen    contents // whether or not they could be used
	problem string   // the last that was logged
}

// Server returns a listener's settings. With a CA, a client may show a certificate, or must if that is required.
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
	return &tls.Config{GetConfigForClient: s.current}, nil
}

// current compares the files' bytes rather than their times, which copying may keep. Beside a
// handshake that costs little.
func (s *server) current(*tls.ClientHelloInfo) (*tls.Config, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.load(); err != nil && err.Error() != s.problem {
		s.problem = err.Error()
		s.log.Error("the TLS files have changed and cannot be used, so the old ones stay", "cause", err)
	}
	return s.config, nil
}

func (s *server) load() error {
	c, err := s.files.read()
	if err != nil || c == s.seen && s.config != nil {
		return err
	}
	s.seen = c
	authorities, own, err := s.files.parse(c)
	if err != nil {
		return err
	}
	leaf, now := own[0].Leaf, time.Now()
	// At the start it is only a warning, since a device's clock may not be set yet.
	if now.After(leaf.NotAfter) {
		if s.config != nil && now.Before(s.config.Certificates[0].Leaf.NotAfter) {
			return fmt.Errorf("the certificate in %s expired at %s", s.files.Cert, leaf.NotAfter.Format(time.RFC3339))
		}
		s.log.Warn("the TLS certificate has expired", "file", s.files.Cert)
	}
	s.config, s.problem = &tls.Config{Certificates: own, ClientCAs: authorities, ClientAuth: s.clients}, ""
	s.log.Info("loaded the TLS certificate", "file", s.files.Cert, "subject", leaf.Subject.String(), "expires", leaf.NotAfter)
	return nil
}
