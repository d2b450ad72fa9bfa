//go:build unix

package cluster_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"strings"
	"sync"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/mqtttest"
)

// mqttFlow is a publisher of QoS 2 and its subscribers. Each resumes its session through any node.
type mqttFlow struct {
	publisher   *mqtttest.Publisher
	subscribers []*mqtttest.Subscriber
}

// startMQTT starts the flow and the devices, which run until the context ends.
func (s *site) startMQTT(ctx context.Context, h *history, clients *sync.WaitGroup) {
	s.run("a", "stream create wills")
	s.hear(s.talk("a"), "BIND amq.topic wills key=will", "OK")
	keepConnected := func(work func(context.Context, net.Conn) error) {
		clients.Go(func() { s.keepVisiting(ctx, "mqtt", work) })
	}
	for qos, version := range map[byte]mqttwire.Version{1: mqttwire.V311, 2: mqttwire.V5} {
		subscriber := mqtttest.NewSubscriber(fmt.Sprint("qos", qos), "flow", version, qos)
		s.eventually("a subscription", func() error { return s.throughAnyNode(ctx, "mqtt", subscriber.Connect) })
		h.flow.subscribers = append(h.flow.subscribers, subscriber)
		keepConnected(func(_ context.Context, socket net.Conn) error {
			if err := subscriber.Connect(socket); err != nil {
				return err
			}
			return subscriber.ReceiveUntil(math.MaxInt)
		})
	}
	publisher := mqtttest.NewPublisher("publisher", "flow", mqttwire.V5)
	h.flow.publisher = publisher
	keepConnected(func(ctx context.Context, socket net.Conn) error {
		err := publisher.Connect(socket)
		for err == nil && pace(ctx) {
			err = publisher.PublishUntil(publisher.Sent() + 1 + rand.N(3))
		}
		return err
	})
	keepConnected(h.visitAsDevice)
}

// visitAsDevice leaves a will and a retained message, and stays until the connection ends.
func (h *history) visitAsDevice(_ context.Context, socket net.Conn) error {
	will, state := h.newID(), h.newID()
	h.note("wills", will, unknown)
	h.note("retained", state, unknown)
	c := mqtttest.NewConn(socket, mqttwire.V311)
	err := c.WritePackets(
		&mqttwire.Connect{Version: c.Version, ClientID: will, CleanStart: true, KeepAlive: 10, Will: &mqttwire.Will{Topic: "will", Payload: []byte(will), QoS: 1}},
		&mqttwire.Publish{Topic: "state/" + state, Payload: []byte(state), QoS: 1, Retain: true, PacketID: 1})
	for err == nil {
		var packet mqtttest.Packet
		packet, err = c.ReadPacket()
		switch p := packet.(type) {
		case *mqttwire.Connack:
			if !p.Reason.Failed() {
				h.note("wills", will, confirmed)
			}
		case *mqttwire.Ack:
			h.note("retained", state, confirmed)
		}
	}
	return err
}

// finishMQTT has the subscribers get every message, and waits until every will is published. The publisher sends one more
// message, so that the subscribers also notice if the last one is repeated.
func (s *site) finishMQTT(flow mqttFlow) {
	total := flow.publisher.Sent() + 1
	s.finishFlow("mqtt", flow.publisher.Connect, flow.publisher.PublishUntil, total)
	for _, subscriber := range flow.subscribers {
		s.finishFlow("mqtt", subscriber.Connect, subscriber.ReceiveUntil, total)
	}
	s.eventually("the wills to be published", func() error {
		out, err := s.try("a", "", "sql", "SELECT 'will of ' || client_id AS waiting FROM mqtt_wills")
		if err == nil && strings.Contains(out, "will of ") {
			return fmt.Errorf("there is still %s", out)
		}
		return err
	})
	s.Logf("%d messages of QoS 2", total)
}
