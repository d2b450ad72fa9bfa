package console_test

import (
	"net"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/ship/viewer"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/transport/mqtt"
	"github.com/coney/coney/transport/web"
)

func TestAnMQTTSessionShowsAsAQueueWithBindings(t *testing.T) {
	s, p := newConsole(t, "WebSocket connection")
	address := brokertest.Serve(t, func(l net.Listener) error { return mqtt.Serve(s.Broker, l, mqtt.Options{}) })
	c := mqtttest.Dial(t, address, mqttwire.Connect{ClientID: "pump/7", Properties: mqtttest.Expiry(60)})
	c.Subscribe("farm/+/speed", 1)
	c.Subscribe("$share/crew/jobs/#", 1)
	c.Leave()
	c = mqtttest.Dial(t, address, mqttwire.Connect{ClientID: "sender"})
	c.PublishWith(mqttwire.Publish{Topic: "farm/7/speed", Payload: []byte("evidence"), QoS: 1, Retain: true})

	p.visit("/routing?exchange=amq.topic")
	p.fill("key", "farm.7.speed")
	p.sees("It would reach amq.mqtt.pump/7.")
	p.clickOn(`[...document.querySelectorAll("[aria-label='Remove the binding to amq.mqtt.pump/7']")].at(-1)`)
	p.click("Remove")
	p.sees("Removed the binding.")
	p.equal(p.broker(`return (await c.call("subscriptions", { "client-id": "pump/7" })).count`), "1")

	brokertest.Must(t, s.Close())
	v, err := viewer.Open(t.Context(), s.path)
	brokertest.Must(t, err)
	t.Cleanup(func() { brokertest.Must(t, v.Close()) })
	p.do(chromedp.Navigate("http://" + brokertest.Serve(t, func(l net.Listener) error { return web.Serve(v.Broker, l, web.Options{}) })))
	p.click("amq.mqtt.pump/7")
	p.sees("coney.db is open read-only", "evidence")
	p.equal(p.broker(`return (await c.call("retained")).items[0].topic`), "farm/7/speed")
	p.click("SQL")
	p.fill("sql", "SELECT client_id, topic, (SELECT count(*) FROM mqtt_subscriptions, mqtt_packets, mqtt_wills) FROM mqtt_sessions, mqtt_retained_messages")
	p.click("Run")
	p.lists("tbody td", "pump/7", "farm/7/speed", "0")
}
