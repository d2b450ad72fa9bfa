package mqtt_test

import (
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/transport/mqtt"
)

// An earlyRefusal is a reason to refuse a client before all of its CONNECT has been read.
type earlyRefusal struct {
	name     string
	prepare  func(r *rig)
	remote   bool
	padding  int // user properties, or a will, of about this many bytes
	v3, v5   mqttwire.Reason
	v5Reason string
}

func TestAnEarlyRefusalIsInTheClientsVersion(t *testing.T) {
	for _, refusal := range []earlyRefusal{
		{name: "another machine", remote: true, v3: mqttwire.NotAuthorized, v5: mqttwire.NotAuthorized, v5Reason: "coney user add"},
		{
			name: "too many connections", prepare: func(r *rig) { r.visitor("first") },
			v3: mqttwire.ServerUnavailable, v5: mqttwire.QuotaExceeded, v5Reason: "which is its limit",
		},
		{
			name: "long before a login", padding: 120 << 10, prepare: requireLogin,
			v3: mqttwire.NotAuthorized, v5: mqttwire.PacketTooLarge, v5Reason: "at most 32 KiB",
		},
		{name: "too long for anyone", padding: 2 << 20, v5: mqttwire.PacketTooLarge, v5Reason: "larger than the limit"},
	} {
		for version, want := range map[mqttwire.Version]mqttwire.Reason{mqttwire.V31: refusal.v3, mqttwire.V311: refusal.v3, mqttwire.V5: refusal.v5} {
			if want == mqttwire.Success {
				continue // MQTT 3 cannot have such a CONNECT
			}
			t.Run(refusal.name+" "+version.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					got := refusal.provoke(t, version)
					explained := version != mqttwire.V5 || got.Properties != nil && strings.Contains(got.Properties.ReasonString, refusal.v5Reason)
					if got.Reason != want || !explained {
						t.Errorf("got %v with %+v, want %v", got.Reason, got.Properties, want)
					}
				})
			})
		}
	}
}

func requireLogin(r *rig) {
	r.must(r.AddUser(r.t.Context(), "device", "", broker.Role{Admin: true}))
}

// provoke sends a CONNECT after a pause, and returns the CONNACK. A short CONNECT is split before its version.
func (e earlyRefusal) provoke(t *testing.T, version mqttwire.Version) *mqttwire.Connack {
	t.Helper()
	r := &rig{t: t, Broker: brokertest.OpenConfig(t, brokertest.Path(t), core.Config{Limits: core.Limits{MaxConnections: 1}})}
	var err error
	r.serve, err = mqtt.NewServer(core.Of(r.Broker), mqtt.Options{})
	r.must(err)
	if e.prepare != nil {
		e.prepare(r)
	}
	connect := mqttwire.Connect{ClientID: "late", CleanStart: true}
	if e.padding > 0 {
		text := strings.Repeat("x", 60<<10)
		connect.Will = &mqttwire.Will{Topic: text, Payload: []byte(text)}
		connect.Properties = new(mqttwire.Properties)
		for size := 2 * len(text); size < e.padding; size += len(text) {
			connect.Properties.User = append(connect.Properties.User, mqttwire.UserProperty{Name: "padding", Value: text})
		}
	}
	near, far := net.Pipe()
	defer near.Close()
	go r.serve(core.Peer{Protocol: "mqtt", Address: "pipe", Local: !e.remote}, far)
	go func() {
		packet := connect.Append(nil, version)
		parts := [][]byte{packet[:5], packet[5:]}
		if e.padding > 0 {
			parts = [][]byte{packet}
		}
		for _, part := range parts {
			time.Sleep(100 * time.Millisecond)
			_, _ = near.Write(part) // the broker may close before it has read everything
		}
	}()
	packet, err := mqtttest.NewConn(near, version).ReadPacket()
	r.must(err)
	return packet.(*mqttwire.Connack)
}

func TestASilentClientIsRefusedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		near, far := net.Pipe()
		defer near.Close()
		go r.serve(core.Peer{Protocol: "mqtt", Address: "pipe"}, far)
		start := time.Now()
		packet, err := mqtttest.NewConn(near, mqttwire.V311).ReadPacket()
		if connack, ok := packet.(*mqttwire.Connack); !ok || connack.Reason != mqttwire.NotAuthorized || time.Since(start) != time.Second {
			t.Errorf("got %+v, %v after %v", packet, err, time.Since(start))
		}
	})
}

func TestALoginWithoutAPasswordIsRefusedWithItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.must(r.AddUser(t.Context(), "pump-7", "", broker.Role{}))
		for _, try := range []struct{ certificate, user, cause string }{
			{"pump-8", "", "no certificate that names a user"},
			{"pump-7", "admin", "a user name without a password"},
		} {
			near, far := net.Pipe()
			peer := core.PeerAt("mqtt", far.RemoteAddr())
			peer.Secure, peer.Certificate = true, try.certificate
			go r.serve(peer, far)
			c := mqtttest.Connect(t, near, mqttwire.Connect{CleanStart: true, HasUser: try.user != "", User: try.user})
			if c.Connack.Reason != mqttwire.NotAuthorized || !strings.Contains(c.Connack.Properties.ReasonString, try.cause) {
				t.Errorf("%+v got %v, %+v", try, c.Connack.Reason, c.Connack.Properties)
			}
			r.expectLog("refused a login", "certificate="+try.certificate, try.cause)
		}
	})
}
