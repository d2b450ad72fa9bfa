package mqtt_test

import (
	"slices"
	"testing"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
)

// BenchmarkBacklog leaves a thousand messages of 128 bytes for a client that is away, which then fetches them.
func BenchmarkBacklog(b *testing.B) {
	address := serveMQTT(b, brokertest.Open(b))
	dial := func(clientID string) *mqtttest.Client {
		return mqtttest.Dial(b, address, mqttwire.Connect{ClientID: clientID, Properties: mqtttest.Expiry(3600)})
	}
	publisher, device := dial("publisher"), dial("device")
	device.Subscribe("a/#", 1)
	thousand := slices.Repeat([]mqtttest.Packet{&mqttwire.Publish{Topic: "a/b", Payload: make([]byte, 128), QoS: 1, PacketID: 1}}, 1000)
	for b.Loop() {
		device.Leave()
		publisher.Send(thousand...)
		publisher.Drain()
		device = dial("device")
		for range thousand {
			device.Receive()
		}
	}
}
