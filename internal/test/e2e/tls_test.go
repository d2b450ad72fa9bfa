package e2e

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/internal/test/brokertest"
)

// certify writes a certificate and its key to one file. Without an authority, it is one.
func (s shell) certify(file, name string, authority *tls.Certificate) *tls.Certificate {
	s.Helper()
	return s.certifyUntil(file, name, authority, time.Now().Add(time.Hour))
}

func (s shell) certifyUntil(file, name string, authority *tls.Certificate, expiry time.Time) *tls.Certificate {
	s.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	brokertest.Must(s, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: expiry,
		IPAddresses: []net.IP{{127, 0, 0, 1}}, DNSNames: []string{"localhost"}, IsCA: authority == nil, BasicConstraintsValid: true,
	}
	if authority == nil {
		authority = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, key.Public(), authority.PrivateKey)
	brokertest.Must(s, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	brokertest.Must(s, err)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	s.write(file, string(text))
	pair, err := tls.X509KeyPair(text, text)
	brokertest.Must(s, err)
	return &pair
}

func TestEveryListenerSpeaksTLSAndTakesCertificates(t *testing.T) {
	s := newShell(t)
	ca := s.certify("ca.pem", "ca", nil)
	s.certify("hub.pem", "first", ca)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{*s.certify("device.pem", "device", ca)}, ServerName: "127.0.0.1"}
	config.RootCAs.AddCert(ca.Leaf)
	s.run("user add device --no-password --admin")
	at := s.serve("--line-tls 127.0.0.1:0 --resp-tls 127.0.0.1:0 --http-tls 127.0.0.1:0 --amqp-tls 127.0.0.1:0 --tls-cert hub.pem --tls-client-ca ca.pem").addresses

	ask := func(protocol, request, want string) (servedBy string) {
		t.Helper()
		socket, _ := s.dial("tcp", at[protocol])
		conn := tls.Client(socket, config)
		s.send(conn, request)
		if got := s.readLine(bufio.NewReader(conn)); !strings.HasPrefix(got, want) {
			t.Errorf("%s gave %q, want %q", protocol, got, want)
		}
		return conn.ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	ask("line-tls", "WHOAMI\n", "OK user=device")
	ask("resp-tls", "RPUSH l x\r\n", ":1")
	ask("http-tls", "GET /api/users HTTP/1.1\r\nHost: hub.example\r\n\r\n", "HTTP/1.1 200")
	conn, err := amqp.DialTLS_ExternalAuth("amqps://"+at["amqp-tls"], config)
	brokertest.Must(t, err)
	brokertest.Must(t, conn.Close())

	config.Certificates = nil
	s.certify("hub.pem", "second", ca)
	renewed := ask("line-tls", "WHOAMI\n", "ERR denied")
	s.write("hub.pem", "half written")
	if kept := ask("resp-tls", "LLEN l\r\n", "-NOAUTH"); renewed != "second" || kept != "second" {
		t.Errorf("the server showed %q after a renewal, and %q after a bad one", renewed, kept)
	}

	url := "coneys://" + at["line-tls"]
	s.certify("forged.pem", "device", s.certify("other.pem", "ca", nil))
	s.refuses("whoami --url "+url, 1, "cacertfile")
	s.refuses("whoami --url coney://"+at["line-tls"], 1, "may want TLS")
	s.refuses("whoami --url "+url+"?cacertfile=ca.pem", 1, "CONEY_PASSWORD")
	s.refuses("whoami --url "+url+"?cacertfile=ca.pem&certfile=forged.pem", 1, "certificate")
	s.refuses("whoami --db x.db --url "+url, 2, "give one")
	far := s.with("CONEY_URL="+url, "CONEY_PASSWORD="+strings.TrimSpace(s.run("token create device")))
	far.expect("definitions export --url "+url+"?cacertfile=ca.pem", s.run("definitions export"))
	far.refuses("queue list", 1, "cacertfile")
	far.run("queue list --db coney.db") // a flag beats a variable
}

func TestForwardingToAHubThatRequiresCertificates(t *testing.T) {
	s := newShell(t)
	ca := s.certify("ca.pem", "ca", nil)
	s.certify("hub.pem", "hub", ca)
	s.certify("device.pem", "device", ca)
	s.run("user add device --no-password --configure ^temps$ --write ^temps$")
	s.run("stream create temps")
	url := "coneys://" + s.serve("--line-tls 127.0.0.1:0 --tls-cert hub.pem --tls-client-ca ca.pem --tls-require-client-cert").addresses["line-tls"] + "?cacertfile=ca.pem"
	s.refuses("whoami --url "+url, 1, "may want a certificate")
	s.run("stream create temps --db edge.db")
	s.run("publish temps 21.5 --db edge.db")
	s.run("forward add temps " + url + "&certfile=device.pem --db edge.db")
	s.serve("--db edge.db")
	s.expect("consume temps --from first --follow --count 1", "21.5\n")
}

func TestAnExpiredCertificateIsNamedOnBothSides(t *testing.T) {
	s := newShell(t)
	ca, past := s.certify("ca.pem", "ca", nil), time.Now().Add(-time.Minute)
	s.certifyUntil("hub.pem", "hub", ca, past)
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{*s.certifyUntil("device.pem", "gw", ca, past)}, ServerName: "127.0.0.1"}
	config.RootCAs.AddCert(ca.Leaf)
	server := s.serve("--line-tls 127.0.0.1:0 --http-tls 127.0.0.1:0 --tls-cert hub.pem --tls-client-ca ca.pem")
	expectLog := func(want string) {
		t.Helper()
		line := s.readLine(server.log)
		for strings.Contains(line, "level=INFO") {
			line = s.readLine(server.log)
		}
		if !strings.Contains(strings.ReplaceAll(line, `\"`, `"`), want) {
			t.Errorf("the server logged %q, want %q", line, want)
		}
	}
	try := func(clientSays, serverSays string) {
		t.Helper()
		for range 2 { // the second failure is not logged
			s.refuses("whoami --url coneys://"+server.addresses["line-tls"]+"?cacertfile=ca.pem&certfile=device.pem", 1, clientSays)
		}
		expectLog(serverSays)
		socket, _ := s.dial("tcp", server.addresses["http-tls"])
		if _, err := tls.Client(socket, config).Read(make([]byte, 1)); err == nil {
			t.Error("HTTP took the connection")
		}
		expectLog(serverSays)
	}
	try(`the server's certificate "CN=hub" expired at`, `this server's certificate "CN=hub" expired at`)
	s.certify("hub.pem", "hub", ca)
	try(`this client's certificate "CN=gw" expired at`, `the client's certificate "CN=gw" expired at`)
}
