package stall

import (
	"fmt"
	"testing"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/mqtttest"
)

// retainTopics stores n retained messages, and restarts the server so that it knows only what the file tells it.
func retainTopics(s *server, n int) {
	s.dial("line").lines(n, func(i int) string {
		return fmt.Sprintf("PUBLISH site.%d.temp exchange=amq.topic header.x-mqtt-retain=true :21.5", i)
	})
	s.restart()
}

// leaveSessions makes n MQTT sessions whose clients are away.
func leaveSessions(s *server, n int) {
	const atOnce = 200
	for first := 0; first < n; first += atOnce {
		for i := range atOnce {
			connect := &mqttwire.Connect{Version: mqttwire.V5, ClientID: fmt.Sprint("device-", first+i), Properties: mqtttest.Expiry(3600)}
			s.must(mqtttest.NewConn(s.dial("mqtt"), mqttwire.V5).WritePackets(connect))
		}
		for _, c := range s.clients {
			_, err := c.in.ReadByte() // the CONNACK
			s.must(err)
			c.Close()
		}
		s.clients = nil
	}
}

func BenchmarkMQTTListings(b *testing.B) {
	const topics, sessions = 100_000, 2000
	withMQTT := []string{"--mqtt", "127.0.0.1:0"}
	measureAll(b, []operation{
		{name: "STATUS", n: topics, prepare: retainTopics, run: lineCommand("STATUS")},
		{name: "RETAINED-without-a-match", n: topics, prepare: retainTopics, run: lineCommand("RETAINED filter=+/+/humidity")},
		{name: "DELETE-RETAINED", n: topics, prepare: retainTopics, run: lineCommand("DELETE-RETAINED #")},
		{name: "SESSIONS-sorted", n: sessions, flags: withMQTT, prepare: leaveSessions, run: lineCommand("SESSIONS sort=ready")},
	})
}
