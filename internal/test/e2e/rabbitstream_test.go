package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/streamtest"
)

// openStream finishes the handshake of a client that has sent nothing yet. It returns the broker's offer of a frame size
// and a heartbeat, and the advertised address.
func openStream(socket net.Conn, mechanism, response string) (offer, advertised string, err error) {
	c := streamtest.NewConn(socket)
	if _, err := c.Call(streamtest.SASLAuthenticate, streamtest.Fields{}.Text(mechanism).Bytes([]byte(response))); err != nil {
		return "", "", err
	}
	tune, err := c.Expect(streamtest.Tune)
	if err != nil {
		return "", "", err
	}
	opened, err := c.Call(streamtest.Open, streamtest.Fields{}.Text("/"))
	if err != nil {
		return "", "", err
	}
	properties := opened.Properties()
	return fmt.Sprint(tune.Uint32(), tune.Uint32()), net.JoinHostPort(properties["advertised_host"], properties["advertised_port"]), nil
}

func TestStreamClientsLogInByCertificateAndAreToldTheNameThatTheyAskedFor(t *testing.T) {
	s := newShell(t)
	ca := s.certify("ca.pem", "ca", nil)
	s.certify("hub.pem", "hub", ca)
	roots, device := x509.NewCertPool(), []tls.Certificate{*s.certify("device.pem", "device", ca)}
	roots.AddCert(ca.Leaf)
	s.run("user add device --no-password --admin")
	// The option for clients without TLS must not reach the others.
	at := s.serve("--rabbit-stream-tls 127.0.0.1:0 --rabbit-stream-advertise plain.example:1 --tls-cert hub.pem --tls-client-ca ca.pem").addresses["rabbit-stream-tls"]
	open := func(serverName string, certificates []tls.Certificate) (string, error) {
		socket, _ := s.dial("tcp", at)
		_, advertised, err := openStream(tls.Client(socket, &tls.Config{RootCAs: roots, Certificates: certificates, ServerName: serverName}), "EXTERNAL", "")
		return advertised, err
	}
	for _, name := range []string{"127.0.0.1", "localhost"} {
		if got, err := open(name, device); got != strings.Replace(at, "127.0.0.1", name, 1) {
			t.Errorf("a client that asked for %s was told %q: %v", name, got, err)
		}
	}
	if _, err := open("localhost", nil); !errors.Is(err, streamtest.MechanismNotSupported) {
		t.Errorf("a client without a certificate got %v", err)
	}
	if _, err := open("localhost", []tls.Certificate{*s.certify("unknown.pem", "unknown", ca)}); !errors.Is(err, streamtest.AuthenticationFailed) {
		t.Errorf("a certificate that names no user got %v", err)
	}
}

func TestTheStreamProtocolsSettings(t *testing.T) {
	s := newShell(t)
	s.write("c.toml", "rabbit-stream = '127.0.0.1:0'\nrabbit-stream-advertise = 'hub.example:7'\nrabbit-stream-heartbeat = '9s'\n")
	server := s.with("CONEY_RABBIT_STREAM_MAX_FRAME_BYTES=8KiB").serve("--config c.toml")
	socket, _ := s.dial("tcp", server.addresses["rabbit-stream"])
	if offer, advertised, err := openStream(socket, "PLAIN", "\x00guest\x00guest"); offer != "8192 9" || advertised != "hub.example:7" {
		t.Errorf("the broker offered %q, and advertised %q: %v", offer, advertised, err)
	}
	for text, cause := range map[string]string{
		`rabbit-stream = "yes"`:                  `rabbit-stream in c.toml: "yes" is not host:port`,
		`rabbit-stream-tls = "on"`:               `rabbit-stream-tls in c.toml needs a certificate`,
		`rabbit-stream-advertise = "a:b"`:        `rabbit-stream-advertise in c.toml: the advertised address "a:b"`,
		`rabbit-stream-tls-advertise = "a/b"`:    `rabbit-stream-tls-advertise in c.toml: the advertised address "a/b"`,
		`rabbit-stream-heartbeat = "1500ms"`:     `rabbit-stream-heartbeat in c.toml must be whole seconds`,
		`rabbit-stream-max-frame-bytes = "1KiB"`: `rabbit-stream-max-frame-bytes in c.toml: "1KiB" is not a size from`,
	} {
		s.write("c.toml", text)
		s.refuses("serve --stdio --db other.db --config c.toml", 2, cause)
	}
}

func TestSuperStreamCommands(t *testing.T) {
	s := newShell(t)
	for range 2 {
		s.run("stream create orders --partitions 3 --max-length 5")
	}
	s.refuses("stream create orders --partitions 2 --max-length 5", 1, "exists with 3 other partitions")
	s.refuses("stream create none --partitions 0", 1, "from 1 to 1000 partitions")
	s.refuses("stream create both --partitions 2 --binding-key a", 1, "either")
	s.run("stream create sales --binding-key eu --binding-key us")
	if got := s.run("stream list --json"); strings.Count(got, `"super-stream":"orders"`) != 3 || strings.Count(got, `"super-stream":"sales"`) != 2 {
		t.Errorf("the streams are %s", got)
	}

	s.feed("a\nb\n", "publish", "orders", "--key", "hello")
	s.run("publish sales sold --key us")
	s.refuses("publish sales lost --key asia", 1, `no partition for key "asia"`)
	s.refuses("publish orders lost", 1, "needs the option key")
	s.expect("consume sales-us --from first", "sold\n")
	var partitions []struct {
		Key, Name string
		Length    int
	}
	brokertest.Must(t, json.Unmarshal([]byte(s.run("stream partitions orders --json")), &partitions))
	if got := fmt.Sprint(partitions); got != "[{0 orders-0 2} {1 orders-1 0} {2 orders-2 0}]" { // the key's hash is 1321743225
		t.Errorf("the partitions are %s", got)
	}

	s.refuses("stream delete orders --if-empty", 1, `"orders-0" is not empty`)
	s.run("stream delete orders")
	s.refuses("stream partitions orders", 1, "no super stream")
	if got := s.query("coney.db", "SELECT name FROM streams UNION SELECT name FROM exchanges WHERE name = 'orders'"); got != "sales-eu sales-us" {
		t.Errorf("these are left: %s", got)
	}
}
