package mqtt_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http/httptest"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/transport/mqtt"
)

// awaitNoParser waits until no connection has a goroutine, which is how an idle one rests.
func awaitNoParser(t *testing.T) {
	t.Helper()
	stacks := make([]byte, 1<<20)
	for began := time.Now(); bytes.Contains(stacks[:runtime.Stack(stacks, true)], []byte("mqtt.(*connection).Parse")); runtime.Gosched() {
		if time.Since(began) > 30*time.Second {
			t.Fatal("an idle connection still has a goroutine")
		}
	}
}

func TestAnIdleConnectionRestsAndWakes(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("connections rest only on Linux")
	}
	web := httptest.NewTLSServer(nil) // only for its certificate
	web.Close()
	roots := x509.NewCertPool()
	roots.AddCert(web.Certificate())
	for _, secure := range []bool{false, true} {
		b := brokertest.Open(t)
		address := brokertest.Serve(t, func(l net.Listener) error {
			if secure {
				l = tls.NewListener(l, &tls.Config{Certificates: web.TLS.Certificates})
			}
			return mqtt.Serve(b, l, mqtt.Options{})
		})
		dial := func(connect mqttwire.Connect) (*mqtttest.Client, *gatheringConn) {
			socket, err := net.Dial("tcp", address)
			brokertest.Must(t, err)
			under := &gatheringConn{Conn: socket}
			if secure {
				return mqtttest.Connect(t, tls.Client(under, &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"}), connect), under
			}
			return mqtttest.Connect(t, under, connect), under
		}
		watcher, _ := dial(mqttwire.Connect{ClientID: "watcher"})
		watcher.Subscribe("#", 0)
		c, under := dial(mqttwire.Connect{ClientID: "c", Will: &mqttwire.Will{Topic: "gone"}})

		// Under TLS these are two records, which the broker reads from the socket together.
		awaitNoParser(t)
		under.gathered = new(bytes.Buffer)
		c.Send(&mqttwire.Publish{Topic: "first"})
		c.Send(&mqttwire.Publish{Topic: "second"})
		_, err := under.gathered.WriteTo(under.Conn)
		brokertest.Must(t, err)
		topics := []string{watcher.Receive().Topic, watcher.Receive().Topic}

		awaitNoParser(t)
		brokertest.Must(t, under.Close())
		if topics = append(topics, watcher.Receive().Topic); !slices.Equal(topics, []string{"first", "second", "gone"}) {
			t.Errorf("got %q", topics)
		}
		awaitNoParser(t)
		brokertest.Must(t, b.Close())
		if last := watcher.AwaitClose(); last == nil || last.Reason != mqttwire.ServerShuttingDown {
			t.Errorf("a resting client was told %+v of the shutdown", last)
		}
	}
}

// gatheringConn keeps what is written while gathered is not nil.
type gatheringConn struct {
	net.Conn
	gathered *bytes.Buffer
}

func (c *gatheringConn) Write(b []byte) (int, error) {
	if c.gathered != nil {
		return c.gathered.Write(b)
	}
	return c.Conn.Write(b)
}
