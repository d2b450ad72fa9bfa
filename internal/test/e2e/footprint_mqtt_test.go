//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
)

func launchMQTT(b *testing.B, db string) *measured {
	b.Helper()
	return launch(b, db, "", "--mqtt", "127.0.0.1:0")
}

func (m *measured) device(clientID string) *mqtttest.Client {
	return mqtttest.Dial(m, m.mqtt, mqttwire.Connect{ClientID: clientID, KeepAlive: 600, Properties: mqtttest.Expiry(3600)})
}

// BenchmarkMQTTIdleClients connects 10,000 clients, each with a session and a subscription of its own. It then sends each a
// message. Run it with -benchtime 1x.
func BenchmarkMQTTIdleClients(b *testing.B) {
	m := launchMQTT(b, brokertest.Path(b))
	defer m.stop(syscall.SIGKILL)
	clients := make([]*mqtttest.Client, 10_000)
	for i := range clients {
		clients[i] = m.device(fmt.Sprint("device-", i))
		clients[i].Subscribe(fmt.Sprintf("devices/%d/commands/#", i), 1)
	}
	b.ReportMetric(m.mebibytes("VmRSS"), "idle-MiB")
	publisher := m.device("publisher")
	for i, c := range clients {
		publisher.Publish(fmt.Sprintf("devices/%d/commands/reboot", i), "now", 1)
		c.Receive()
	}
	b.ReportMetric(m.mebibytes("VmHWM"), "peak-MiB")
}

// BenchmarkMQTTBacklog leaves a million messages of 128 bytes for a client that is away, and then has the client fetch
// them. Run it with -benchtime 1x.
func BenchmarkMQTTBacklog(b *testing.B) {
	const count = 1_000_000
	m := launchMQTT(b, brokertest.Path(b))
	defer m.stop(syscall.SIGKILL)
	away := m.device("away")
	away.Subscribe("a/#", 1)
	away.Leave()

	publisher := m.device("publisher")
	thousand := slices.Repeat([]mqtttest.Packet{&mqttwire.Publish{Topic: "a/b", Payload: make([]byte, 128), QoS: 1, PacketID: 1}}, 1000)
	for range count / len(thousand) {
		publisher.Send(thousand...)
		publisher.Drain()
	}
	b.ReportMetric(m.mebibytes("VmHWM"), "filled-peak-MiB")
	back := m.device("away")
	for range count {
		back.Receive()
	}
	b.ReportMetric(m.mebibytes("VmHWM"), "drained-peak-MiB")
}
