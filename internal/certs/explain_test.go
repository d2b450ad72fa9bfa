package certs

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// years is when a certificate is valid: from the start of the first year to the start of the second.
type years [2]int

var valid, expired, future = years{2001, 2200}, years{2001, 2002}, years{2199, 2200}

// certify writes a certificate and its key to a file. Without an authority, it is one.
func certify(t *testing.T, name string, when years, authority *tls.Certificate) (string, *tls.Certificate) {
	t.Helper()
	public, key, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{"hub"}, IsCA: authority == nil, BasicConstraintsValid: true,
		NotBefore: time.Date(when[0], 1, 1, 0, 0, 0, 0, time.UTC), NotAfter: time.Date(when[1], 1, 1, 0, 0, 0, 0, time.UTC),
	}
	if authority == nil {
		authority = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, public, authority.PrivateKey)
	must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	path := filepath.Join(t.TempDir(), "cert.pem")
	must(t, os.WriteFile(path, text, 0o600))
	pair, err := tls.X509KeyPair(text, text)
	must(t, err)
	return path, &pair
}

// connect runs a handshake that must fail, and returns the client's error and the server's log.
func connect(t *testing.T, server Files, client *tls.Config) (string, error) {
	t.Helper()
	var output bytes.Buffer
	log := slog.New(slog.NewTextHandler(&output, nil))
	config, err := server.Server(true, log)
	must(t, err)
	output.Reset()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	result := make(chan error)
	go func() {
		conn, err := tls.Dial("tcp", listener.Addr().String(), client)
		if err == nil {
			_, err = conn.Read(make([]byte, 1))
			_ = conn.Close()
		}
		result <- err
	}()
	socket, err := listener.Accept()
	must(t, err)
	defer socket.Close()
	var failures HandshakeLog
	err = tls.Server(socket, config).HandshakeContext(failures.Context(t.Context()))
	if err == nil {
		t.Fatal("the handshake succeeded")
	}
	failures.Failed(log, socket.RemoteAddr(), err)
	return strings.ReplaceAll(output.String(), `\"`, `"`), <-result
}

func TestBothSidesNameTheCertificateThatIsOutOfDate(t *testing.T) {
	for _, c := range []struct {
		name                   string
		authority, hub, device years
		version                uint16
		client, server         string
	}{
		{"expired server", valid, expired, valid, 0, `the server's certificate "CN=hub" expired at 2002-01-01`, `this server's certificate "CN=hub" expired at 2002-01-01`},
		{"early server", valid, future, valid, 0, `the server's certificate "CN=hub" is not valid until 2199`, `this server's certificate "CN=hub" is not valid until 2199`},
		{"expired client", valid, valid, expired, 0, `this client's certificate "CN=gw" expired at 2002-01-01`, `the client's certificate "CN=gw" expired at 2002-01-01`},
		{"early client", valid, valid, future, 0, `this client's certificate "CN=gw" is not valid until 2199`, `the client's certificate "CN=gw" is not valid until 2199`},
		{"TLS 1.2", valid, valid, expired, tls.VersionTLS12, `this client's certificate "CN=gw" expired`, `the client's certificate "CN=gw" expired`},
		{"expired authority", expired, valid, valid, 0, `the server's authority "CN=ca" expired at 2002-01-01`, `"CN=hub" (tls: bad certificate), which has not expired`},
	} {
		t.Run(c.name, func(t *testing.T) {
			caFile, ca := certify(t, "ca", c.authority, nil)
			hubFile, _ := certify(t, "hub", c.hub, ca)
			deviceFile, _ := certify(t, "gw", c.device, ca)
			device := Files{CA: caFile, Cert: deviceFile}
			config, err := device.Client()
			must(t, err)
			config.ServerName, config.MaxVersion = "hub", c.version
			logged, cause := connect(t, Files{CA: caFile, Cert: hubFile}, config)
			err = Explain(device.Explain(Explain(cause)))
			if !strings.Contains(err.Error(), c.client) || !strings.Contains(err.Error(), "clock") || !errors.Is(err, cause) {
				t.Errorf("the client says %q, want %q", err, c.client)
			}
			if text := Explain(cause).Error(); !strings.Contains(text, "clock") {
				t.Errorf("without its files, the client says %q", text)
			}
			if !strings.Contains(logged, c.server) || !strings.Contains(logged, "clock") {
				t.Errorf("the server says %q, want %q", logged, c.server)
			}
		})
	}
}

func TestOtherErrorsPassUnchanged(t *testing.T) {
	for _, err := range []error{nil, io.EOF, x509.UnknownAuthorityError{}, &net.OpError{Op: "remote error", Err: errors.New(alertBad)}} {
		if got := Explain(err); fmt.Sprint(got) != fmt.Sprint(err) {
			t.Errorf("%v became %v", err, got)
		}
	}
}

func TestRetriesDoNotFloodTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var output bytes.Buffer
		var failures HandshakeLog
		log := slog.New(slog.NewTextHandler(&output, nil))
		expectLines := func(want int, cause func(peer *net.TCPAddr) error) {
			t.Helper()
			output.Reset()
			for port := range 500 {
				peer := &net.TCPAddr{IP: net.IP{127, 0, 0, 1}, Port: port}
				failures.Failed(log, peer, cause(peer))
			}
			if got := strings.Count(output.String(), "\n"); got != want {
				t.Fatalf("got %d lines, want %d:\n%s", got, want, &output)
			}
		}
		reset := func(peer *net.TCPAddr) error { return &net.OpError{Op: "read", Addr: peer, Err: syscall.ECONNRESET} }
		expectLines(0, func(*net.TCPAddr) error { return io.EOF })
		expectLines(1, reset)
		expectLines(0, reset)
		time.Sleep(repeatInterval)
		expectLines(maxCauses, func(peer *net.TCPAddr) error { return fmt.Errorf("device %d", peer.Port) })
		if !strings.Contains(output.String(), "failures_not_logged=999") {
			t.Errorf("the log does not count what it left out:\n%s", &output)
		}
	})
}

func TestServerWarnsWhenItsCertificateExpiresWhileItRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file, _ := certify(t, "hub", years{1999, 2001}, nil)
		var output bytes.Buffer
		config, err := Files{Cert: file}.Server(false, slog.New(slog.NewTextHandler(&output, nil)))
		must(t, err)
		time.Sleep(2 * 365 * 24 * time.Hour)
		for range 3 {
			_, err = config.GetConfigForClient(&tls.ClientHelloInfo{})
			must(t, err)
		}
		if strings.Count(output.String(), "expired at 2001-01-01") != 1 {
			t.Errorf("want one warning:\n%s", &output)
		}
	})
}
