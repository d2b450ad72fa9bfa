package console_test

import (
	"net"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/transport/forward"
	"github.com/coney/coney/transport/line"
	"github.com/coney/coney/transport/mqtt"
	"github.com/coney/coney/transport/web"
)

func TestARuleKeepsItsPasswordAndIsUpOnlyWhenItWorks(t *testing.T) {
	t.Parallel()
	const password = "p@ss:/#% word"
	hub := brokertest.Open(t)
	brokertest.Must(t, hub.AddUser(t.Context(), "gw", password, broker.Role{Admin: true}))
	address := brokertest.Serve(t, func(l net.Listener) error { return line.Serve(hub, l) })
	mqttAddress := brokertest.Serve(t, func(l net.Listener) error { return mqtt.Serve(hub, l, mqtt.Options{}) })
	url := "coney://gw@" + address

	s := newSite(t, web.Options{})
	brokertest.Must(t, s.AddUser(t.Context(), "ada", "secret", broker.Role{Admin: true}))
	brokertest.Must(t, s.DeclareQueue(t.Context(), "jobs", queue.Options{}))
	_, err := s.Publish(t.Context(), "jobs", message.Message{})
	brokertest.Must(t, err)
	stopped := make(chan error, 1)
	go func() { stopped <- forward.Run(s.Broker) }()
	t.Cleanup(func() {
		brokertest.Must(t, s.Close())
		brokertest.Must(t, <-stopped)
	})
	p := newTab(t, s.url+"/#/forwarding", "WebSocket connection")
	p.logIn("ada", "secret")
	rules := func() string {
		return p.eval(`return JSON.stringify((await (await import("/console/session.js")).call("forwards")).items, ["has-password", "origin", "timeout", "prefix"])`)
	}

	p.click("New rule")
	p.savesWith("source", "jobs", "url", url, "password", "wrong", "origin", "gw-1", "timeout", "20s")
	p.lists("tbody .badge", "down")
	p.clicksInRow("Delete jobs")
	p.sees("stays in the queue “jobs”: 1 message just now")
	p.click("Cancel")
	p.click("New rule")
	p.submitsWith("source", "jobs", "url", url)
	p.sees("exists already")
	p.click("Cancel")

	p.clicksInRow("Edit jobs")
	p.savesWith("password", password)
	p.lists("tbody .badge", "up")
	p.lists("tbody td:nth-child(4)", "0")
	arrived, err := hub.Queue(t.Context(), "jobs")
	if err != nil || arrived.Ready != 1 {
		t.Fatalf("the hub has %+v, %v", arrived, err)
	}

	p.clicksInRow("Edit jobs")
	p.equal(p.eval(`return document.querySelector("dialog [name=password]").value`), "")
	p.submitsWith("url", "coney://other@"+address)
	p.sees("Type the password again")
	p.savesWith("url", url, "timeout", "", "prefix", "site.")
	p.equal(rules(), `[{"has-password":true,"origin":"gw-1","prefix":"site."}]`)
	p.clicksInRow("Edit jobs")
	p.savesWith("drop-password", "true")
	p.equal(rules(), `[{"origin":"gw-1","prefix":"site."}]`)
	p.lists("tbody .badge", "down")

	p.clicksInRow("Delete jobs")
	p.savesWith()
	p.equal(rules(), "[]")
	p.click("New rule")
	p.savesWith("direction", "pull", "source", "jobs", "url", url, "password", password, "name", "back")
	p.lists("tbody .badge", "up")
	p.clicksInRow("Edit back")
	p.savesWith("timeout", "9s")
	p.equal(rules(), `[{"has-password":true,"timeout":"9s"}]`)
	p.sees("pulls into jobs")

	p.click("New rule")
	p.savesWith("direction", "pull", "source", "amq.topic", "url", "mqtt://gw@"+mqttAddress, "password", password, "as", "cmd/#", "client-id", "gw-1")
	p.lists("tbody td:first-child > .name", "amq.topic", "back")
	p.clicksInRow("Edit amq.topic")
	p.savesWith("as", "cmd/gw-1/#")
	p.sees("as cmd/gw-1/#")
	p.lists("tbody .badge", "up", "up")
}
