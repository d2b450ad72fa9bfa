package console_test

import (
	"fmt"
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
	t.Parallel()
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

func TestMQTTSessionsAndRetainedMessagesCanBeDeleted(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t)
	address := brokertest.Serve(t, func(l net.Listener) error { return mqtt.Serve(s.Broker, l, mqtt.Options{}) })
	c := mqtttest.Dial(t, address, mqttwire.Connect{ClientID: "pump/7", Properties: mqtttest.Expiry(60)})
	c.Subscribe("farm/+", 1)
	c.Leave()
	c = mqtttest.Dial(t, address, mqttwire.Connect{ClientID: "sender"})
	topics := []string{"farm/*", "farm/7", "farm/7/speed", "$own/state"}
	for i := range 60 {
		topics = append(topics, fmt.Sprintf("shop/%02d", i))
	}
	for _, topic := range topics {
		c.PublishWith(mqttwire.Publish{Topic: topic, Payload: []byte("of " + topic), QoS: 1, Retain: true})
	}

	p.visit("/mqtt")
	p.click("pump/7")
	p.sees("farm/+", "amq.mqtt.pump/7", "not connected")
	p.click("Delete")
	p.sees("1 subscription and its backlog, 2 messages just now")
	p.savesWith()
	p.sees("Deleted the session “pump/7” with 2 messages.")
	p.equal(p.membersOf("sessions", "client-id"), `[{"client-id":"sender"}]`)

	p.click("Retained messages")
	p.sees("50 messages shown")
	p.click("Next")
	p.sees("14 messages shown")
	p.eval(`document.querySelector("[type=search]").focus()`)
	p.do(chromedp.KeyEvent("farm/#"))
	p.lists("tbody td:first-child", "farm/*", "farm/7", "farm/7/speed")
	p.clicksInRow("View farm/7")
	p.lists("dialog pre", "of farm/7")
	p.click("Close")
	p.clicksInRow("Delete farm/*")
	p.savesWith()
	p.lists("tbody td:first-child", "farm/7", "farm/7/speed")

	p.visit("/mqtt?tab=retained")
	p.sees("50 messages shown")
	p.click("Delete all")
	p.sees("Delete 62 retained messages?", "leaves out the topics that start with $")
	p.savesWith()
	p.sees("Deleted 62 retained messages.")
	p.equal(p.membersOf("retained", "topic"), `[{"topic":"$own/state"}]`)
}
