package mqtt_test

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/transport/mqtt"
)

// rig is a broker on a real file whose clients come through pipes, so that a test's clock can be virtual.
type rig struct {
	*broker.Broker
	t       *testing.T
	path    string
	options mqtt.Options
	log     lockedBuffer
	serve   func(core.Peer, io.ReadWriteCloser)
}

// newRig must be called inside [synctest.Test].
func newRig(t *testing.T) *rig {
	t.Helper()
	r := &rig{t: t, path: brokertest.Path(t)}
	r.open()
	return r
}

func (r *rig) open() {
	r.t.Helper()
	r.Broker = brokertest.OpenAt(r.t, r.path, broker.Options{Log: slog.New(slog.NewTextHandler(&r.log, nil))})
	var err error
	r.serve, err = mqtt.NewServer(core.Of(r.Broker), r.options)
	r.must(err)
}

func (r *rig) must(err error) {
	r.t.Helper()
	brokertest.Must(r.t, err)
}

// reopen stops the broker cleanly, and starts it again after some time.
func (r *rig) reopen(after time.Duration) {
	r.t.Helper()
	at := time.Now().Add(after)
	r.must(r.Close())
	time.Sleep(time.Until(at))
	r.open()
}

// crash starts another broker on what has been committed so far.
func (r *rig) crash() {
	r.t.Helper()
	image := brokertest.Path(r.t)
	r.rows(`VACUUM INTO ?`, image)
	r.must(r.Close())
	r.path = image
	r.open()
}

// rows runs a query of one column on the file, once the broker is idle.
func (r *rig) rows(query string, args ...any) (all []string) {
	r.t.Helper()
	synctest.Wait()
	db, err := sqlx.Open("sqlite", r.path)
	r.must(err)
	defer func() { r.must(db.Close()) }()
	r.must(db.Select(&all, query, args...))
	return all
}

func (r *rig) expectRows(query string, want ...string) {
	r.t.Helper()
	if got := r.rows(query); !slices.Equal(got, want) {
		r.t.Fatalf("%s\n got %q\nwant %q", query, got, want)
	}
}

// expectLog checks what has been logged since the last call.
func (r *rig) expectLog(want ...string) {
	r.t.Helper()
	synctest.Wait()
	log := string(r.log.take())
	for _, part := range want {
		if !strings.Contains(log, part) {
			r.t.Errorf("the log lacks %q: %s", part, log)
		}
	}
}

func (r *rig) dial() net.Conn {
	near, far := net.Pipe()
	go r.serve(core.PeerAt("mqtt", far.RemoteAddr()), far)
	return near
}

func (r *rig) connect(connect mqttwire.Connect) *mqtttest.Client {
	r.t.Helper()
	return mqtttest.Connect(r.t, r.dial(), connect)
}

// visitor connects with a session that ends with its connection.
func (r *rig) visitor(clientID string) *mqtttest.Client {
	r.t.Helper()
	return r.connect(mqttwire.Connect{ClientID: clientID, CleanStart: true})
}

// device connects with a session that outlives its connection by an hour.
func (r *rig) device(clientID string) *mqtttest.Client {
	r.t.Helper()
	return r.connect(mqttwire.Connect{ClientID: clientID, Properties: mqtttest.Expiry(3600)})
}

// summarize describes a packet, such as "a/b=hi q1 #3 dup retain" or "PUBREL #3".
func summarize(packet mqtttest.Packet) string {
	switch p := packet.(type) {
	case *mqttwire.Ack:
		return fmt.Sprintf("%v #%d", p.Type, p.PacketID)
	case *mqttwire.Publish:
		text := fmt.Sprintf("%s=%s q%d", p.Topic, p.Payload, p.QoS)
		if p.QoS > 0 {
			text += fmt.Sprintf(" #%d", p.PacketID)
		}
		if p.Dup {
			text += " dup"
		}
		if p.Retain {
			text += " retain"
		}
		if p.Properties.Has(mqttwire.PropMessageExpiry) {
			text += fmt.Sprintf(" %ds", p.Properties.MessageExpiry)
		}
		if p.Properties != nil && len(p.Properties.SubscriptionIDs) > 0 {
			text += fmt.Sprint(" ids", slices.Sorted(slices.Values(p.Properties.SubscriptionIDs)))
		}
		return text
	}
	return fmt.Sprintf("%T", packet)
}

// expect checks all that a client has been sent since the last check.
func (r *rig) expect(c *mqtttest.Client, want ...string) {
	r.t.Helper()
	synctest.Wait()
	var got []string
	for _, p := range c.Drain() {
		got = append(got, summarize(p))
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("\n got %q\nwant %q", got, want)
	}
}

func (r *rig) expectDisconnect(c *mqtttest.Client, want mqttwire.Reason) {
	r.t.Helper()
	if got := c.AwaitClose(); got == nil || got.Reason != want {
		r.t.Fatalf("the connection ended with %+v, want %v", got, want)
	}
}

func ackOf(kind mqttwire.Type, packetID uint16) *mqttwire.Ack {
	return &mqttwire.Ack{Type: kind, PacketID: packetID}
}

func expiring(topic, payload string, seconds uint32) mqttwire.Publish {
	p := mqttwire.Publish{Topic: topic, Payload: []byte(payload), QoS: 1, Properties: &mqttwire.Properties{MessageExpiry: seconds}}
	p.Properties.Set(mqttwire.PropMessageExpiry)
	return p
}

func receiving(most uint16) *mqttwire.Properties {
	p := mqtttest.Expiry(3600)
	p.ReceiveMaximum = most
	p.Set(mqttwire.PropReceiveMaximum)
	return p
}
