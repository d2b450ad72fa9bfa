package endure

import (
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/transport/mqtt"
)

// mqttClients are the workload's MQTT clients that resume their sessions in the audit.
type mqttClients struct {
	publisher   *mqtttest.Publisher
	subscribers []*mqtttest.Subscriber
	// devices counts the devices that have had a CONNACK, a SUBACK and the PUBACK of a retained message.
	devices int
}

func (c mqttClients) clone() mqttClients {
	clone := mqttClients{publisher: c.publisher.Clone(), devices: c.devices}
	for _, s := range c.subscribers {
		clone.subscribers = append(clone.subscribers, s.Clone())
	}
	return clone
}

// dialMQTT connects a client that has a persistent session.
func (s *server) dialMQTT(clientID string, v mqttwire.Version) *mqtttest.Client {
	s.t.Helper()
	c := mqtttest.Connect(s.t, s.dial(s.mqtt).Conn, mqttwire.Connect{Version: v, ClientID: clientID, Properties: mqtttest.Expiry(3600)})
	if c.Connack.Reason.Failed() {
		s.t.Fatalf("%s was refused: %v", clientID, c.Connack.Reason)
	}
	return c
}

// exchangePackets sends packets, and reads an answer to each. None may be a refusal.
func exchangePackets(c *mqtttest.Conn, packets ...mqtttest.Packet) error {
	_ = c.WritePackets(packets...) // as in exchange
	for range packets {
		answer, err := c.ReadPacket()
		if err != nil {
			return err
		}
		var reason mqttwire.Reason
		switch p := answer.(type) {
		case *mqttwire.Connack:
			reason = p.Reason
		case *mqttwire.Ack:
			reason = p.Reason
		case *mqttwire.Results:
			reason = p.Reasons[0]
		case *mqttwire.Disconnect:
			return errors.New(p.Properties.ReasonString)
		}
		if reason.Failed() {
			return fmt.Errorf("got %T with %v", answer, reason)
		}
	}
	return nil
}

// addMQTT adds a publisher of QoS 1 whose subscriber is away, a flow of QoS 2 with two subscribers, and devices.
func (w *workload) addMQTT(s *server, setup *client) {
	t := s.t
	setup.send("QUEUE mqtt\nBIND amq.topic mqtt key=once\nSTREAM wills\nBIND amq.topic wills key=will\n").expect("OK", "OK", "OK", "OK")
	away := s.dialMQTT("away", mqttwire.V311)
	away.Subscribe("once", 1)
	away.Close()
	plain := s.dialMQTT("plain", mqttwire.V5)
	w.add("mqtt amq.mqtt.away", func(n int) error {
		return exchangePackets(plain.Conn, &mqttwire.Publish{Topic: "once", Payload: []byte(body(n)), QoS: 1, PacketID: 1})
	})

	publisher := mqtttest.NewPublisher("publisher", "flow", mqttwire.V311)
	must(t, publisher.Connect(s.dial(s.mqtt).Conn))
	w.mqtt.publisher = publisher
	w.add("", func(n int) error { return publisher.PublishUntil(2 * (n + 1)) })
	for qos := byte(1); qos <= 2; qos++ {
		subscriber := mqtttest.NewSubscriber(fmt.Sprint("qos", qos), "flow", mqttwire.V5, qos)
		must(t, subscriber.Connect(s.dial(s.mqtt).Conn))
		w.mqtt.subscribers = append(w.mqtt.subscribers, subscriber)
		w.add("", func(n int) error { return subscriber.ReceiveUntil(2 * (n + 1)) })
	}

	w.devices = w.add("", func(n int) error {
		socket, err := net.Dial("tcp", s.mqtt)
		if err != nil {
			return err
		}
		t.Cleanup(func() { _ = socket.Close() })
		name := fmt.Sprint("device", n)
		will := &mqttwire.Will{Topic: "will", Payload: []byte(name), QoS: 1}
		return exchangePackets(mqtttest.NewConn(socket, mqttwire.V311),
			&mqttwire.Connect{Version: mqttwire.V311, ClientID: name, Will: will},
			&mqttwire.Subscribe{PacketID: 1, Filters: []mqttwire.Filter{{Filter: "devices", QoS: 1}}},
			&mqttwire.Publish{Topic: "state/" + name, Payload: []byte(name), QoS: 1, Retain: true, PacketID: 2})
	})
}

// audit resumes copies of the clients on a restarted broker, and returns an error if the broker has broken a promise.
func (c mqttClients) audit(t *testing.T, b *broker.Broker) error {
	t.Helper()
	if c.publisher == nil {
		return nil
	}
	s := &server{Broker: b, t: t}
	s.mqtt = brokertest.Serve(t, func(l net.Listener) error { return mqtt.Serve(b, l, mqtt.Options{}) })
	defer s.hangUp()
	if err := c.clone().finishFlow(s); err != nil {
		return err
	}
	return c.auditDevices(s)
}

// finishFlow publishes one more message, so that the subscribers also notice if the last one is repeated.
func (c mqttClients) finishFlow(s *server) error {
	total := c.publisher.Sent() + 1
	err := c.publisher.Connect(s.dial(s.mqtt).Conn)
	if err == nil {
		err = c.publisher.PublishUntil(total)
	}
	for _, subscriber := range c.subscribers {
		if err == nil {
			err = subscriber.Connect(s.dial(s.mqtt).Conn)
		}
		if err == nil {
			err = subscriber.ReceiveUntil(total)
		}
	}
	return err
}

// auditDevices checks that each device's will was published once, and that its subscription and retained message are there.
func (c mqttClients) auditDevices(s *server) error {
	observer := mqtttest.Connect(s.t, s.dial(s.mqtt).Conn, mqttwire.Connect{})
	observer.Publish("devices", "hello", 1)
	observer.Subscribe("state/+", 0)
	retained, published := map[string]int{}, map[string]int{}
	for _, packet := range observer.Drain() {
		retained[string(packet.(*mqttwire.Publish).Payload)]++
	}
	wills, err := contents(s.t, s.Broker, "wills")
	for _, m := range wills {
		published[string(m.Body)]++
	}
	for n := 0; n < c.devices && err == nil; n++ {
		name := fmt.Sprint("device", n)
		backlog, _ := s.Queue(s.t.Context(), "amq.mqtt."+name) // a session that is lost has no backlog
		if published[name] != 1 || retained[name] != 1 || backlog.Ready != 1 {
			err = fmt.Errorf("%s has %d wills, %d retained messages and %d messages waiting", name, published[name], retained[name], backlog.Ready)
		}
	}
	return err
}
