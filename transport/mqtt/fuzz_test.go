package mqtt_test

import (
	"bytes"
	"io"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/transport/mqtt"
)

// lockedBuffer is a buffer that several goroutines write to.
type lockedBuffer struct {
	mu   sync.Mutex
	text []byte
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.text = append(b.text, p...)
	return len(p), nil
}

func (b *lockedBuffer) take() (text []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	text, b.text = b.text, nil
	return text
}

// scriptedSocket has a fixed input, and keeps its output.
type scriptedSocket struct {
	io.Reader
	lockedBuffer
}

func (*scriptedSocket) Close() error { return nil }

func encodeAll(v mqttwire.Version, packets ...mqtttest.Packet) (b []byte) {
	for _, p := range packets {
		b = p.Append(b, v)
	}
	return b
}

// sampleVisits returns what a client sends on two connections, of which the first leaves exchanges unfinished.
func sampleVisits(v mqttwire.Version) (first, second []byte) {
	limits := mqtttest.Expiry(1)
	limits.ReceiveMaximum, limits.TopicAliasMaximum, limits.MaxPacketSize = 3, 2, 200
	limits.Set(mqttwire.PropReceiveMaximum)
	limits.Set(mqttwire.PropTopicAliasMaximum)
	limits.Set(mqttwire.PropMaxPacketSize)
	will := &mqttwire.Will{Topic: "a/will", Payload: []byte("gone"), QoS: 2, Retain: true, Properties: &mqttwire.Properties{WillDelay: 1}}
	will.Properties.Set(mqttwire.PropWillDelay)
	first = encodeAll(v,
		&mqttwire.Connect{ClientID: "c", CleanStart: v == mqttwire.V5, KeepAlive: 60, Will: will, Properties: limits},
		&mqttwire.Subscribe{PacketID: 1, Properties: &mqttwire.Properties{SubscriptionIDs: []uint32{7}}, Filters: []mqttwire.Filter{
			{Filter: "a/#", QoS: 2, RetainAsPublished: true}, {Filter: "+/b", NoLocal: true}, {Filter: "$share/g/a/+", QoS: 1}, {Filter: "$SYS/#"},
		}},
		&mqttwire.Publish{Topic: "a/b", Payload: []byte("1"), QoS: 2, PacketID: 2, Retain: true},
		&mqttwire.Publish{Topic: "a", Payload: []byte("2"), QoS: 1, PacketID: 3},
		withProperties("a/b", "01 01 02 00000001 03 0001 74 08 0001 72 09 0001 00 23 0001 26 0001 6b 0001 76"),
		&mqttwire.Publish{Topic: "a/b", Retain: true},
		&mqttwire.Ack{Type: mqttwire.TypePubrec, PacketID: 1},
	)
	second = encodeAll(v,
		&mqttwire.Connect{ClientID: "c", Properties: limits},
		&mqttwire.Publish{Topic: "a/b", Payload: []byte("1"), QoS: 2, PacketID: 2, Dup: true},
		&mqttwire.Ack{Type: mqttwire.TypePubrel, PacketID: 2},
		&mqttwire.Ack{Type: mqttwire.TypePubcomp, PacketID: 1},
		&mqttwire.Ack{Type: mqttwire.TypePuback, PacketID: 2, Reason: mqttwire.UnspecifiedError},
		&mqttwire.Unsubscribe{PacketID: 4, Filters: []string{"a/#", "$share/g/a/+"}},
		&mqttwire.Disconnect{Reason: mqttwire.DisconnectWithWill, Properties: mqtttest.Expiry(0)},
	)
	return first, second
}

// Whatever two connections send, one after the other, the broker logs no error, such as a panic or a dropped batch. It
// sends only valid packets, and goes on serving others.
func FuzzConnections(f *testing.F) {
	for _, v := range []mqttwire.Version{mqttwire.V31, mqttwire.V311, mqttwire.V5} {
		first, second := sampleVisits(v)
		f.Add(first, second)
	}
	for _, in := range oddInputs() {
		input := encodeAll(mqttwire.V5, in.packets...)
		if !in.isFirst {
			input = append(encodeAll(mqttwire.V5, &mqttwire.Connect{ClientID: "c"}), input...)
		}
		if len(input) < 100 {
			f.Add(input, []byte(nil))
		}
	}

	var failures lockedBuffer
	log := slog.New(slog.NewTextHandler(&failures, &slog.HandlerOptions{Level: slog.LevelError}))
	b := core.Of(brokertest.OpenConfig(f, brokertest.Path(f), core.Config{Log: log, Sync: time.Second}))
	serve, err := mqtt.NewServer(b, mqtt.Options{MaxSessionExpiry: time.Second})
	brokertest.Must(f, err)
	answersTo := func(input []byte) []byte {
		socket := &scriptedSocket{Reader: bytes.NewReader(input)}
		serve(core.Peer{Protocol: "mqtt", Local: true}, socket)
		return socket.take()
	}
	probe := encodeAll(mqttwire.V311, &mqttwire.Connect{CleanStart: true}, &mqttwire.Publish{Topic: "probe", QoS: 1, PacketID: 1})
	probeAnswers := encodeAll(mqttwire.V311, &mqttwire.Connack{}, &mqttwire.Ack{Type: mqttwire.TypePuback, PacketID: 1})

	f.Fuzz(func(t *testing.T, first, second []byte) {
		checkOutput(t, answersTo(first))
		checkOutput(t, answersTo(second))
		if got := answersTo(probe); !bytes.Equal(got, probeAnswers) {
			t.Errorf("the next client got %x", got)
		}
		if text := failures.take(); len(text) > 0 {
			t.Errorf("the broker logged %s", text)
		}
	})
}

// checkOutput checks that a connection's output is valid packets, of which the first and no other is a CONNACK.
func checkOutput(t *testing.T, output []byte) {
	t.Helper()
	v := mqttwire.V311
	if len(output) > 1 && output[1] > 2 { // only MQTT 5 has a longer CONNACK
		v = mqttwire.V5
	}
	for rest := bytes.NewBuffer(output); rest.Len() > 0; {
		isFirst := rest.Len() == len(output)
		h, err := mqttwire.ReadHeader(rest)
		if err != nil || h.Length > rest.Len() || isFirst != (h.Type == mqttwire.TypeConnack) {
			t.Fatalf("the output %x has a misplaced or cut off %v (%v)", output, h.Type, err)
		}
		if _, err := mqtttest.Decode(v, h, rest.Next(h.Length)); err != nil {
			t.Fatalf("the output %x: %v", output, err)
		}
	}
}
