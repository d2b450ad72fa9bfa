package serve

import (
	"crypto/tls"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/coney/coney/internal/certs"
	"github.com/coney/coney/internal/cli/shell"
)

const tlsCategory = "TLS"

func tlsFlags() []cli.Flag {
	return []cli.Flag{
		fileFlag(tlsCategory, "tls-cert", "the PEM `FILE` with the server's certificate and chain; a change counts from the next connection"),
		fileFlag(tlsCategory, "tls-key", "the PEM `FILE` with its private key (default: the certificate's file)"),
		fileFlag(tlsCategory, "tls-client-ca", "let clients log in with certificates from the authorities in this PEM `FILE`"),
		&cli.BoolFlag{Name: "tls-require-client-cert", Category: tlsCategory, DisableDefaultText: true, Usage: "refuse a TLS client that has no such certificate"},
	}
}

func fileFlag(category, name, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, Category: category, Usage: usage, TakesFile: true}
}

// readTLS returns the settings of the TLS listeners, or nil if there are none.
func (s *settings) readTLS() (*tls.Config, error) {
	c := s.flags
	files := certs.Files{CA: c.String("tls-client-ca"), Cert: c.String("tls-cert"), Key: c.String("tls-key")}
	required := c.Bool("tls-require-client-cert")
	switch i := slices.IndexFunc(s.addresses, func(a address) bool { return a.secure }); {
	case i < 0 && files == certs.Files{} && !required:
		return nil, nil
	case i < 0:
		s.log.Warn("the TLS settings do nothing, since no listener uses TLS; --amqp-tls and its like open one")
		return nil, nil
	case files.Cert == "":
		return nil, shell.Usagef("--%s needs a certificate: set tls-cert", s.addresses[i].flag())
	case required && files.CA == "":
		return nil, shell.Usagef("--tls-require-client-cert needs tls-client-ca, to check the certificates with")
	}
	config, err := files.Server(required, s.log)
	if err != nil {
		return nil, shell.Usagef("TLS: %w", err)
	}
	return config, nil
}
