package console_test

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/web"
)

func TestARedisClientsPendingEntriesAreShownAndStay(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t)
	client := s.redis(t)
	p.broker(`await c.stream("log"); await Promise.all(Array.from({ length: 25 }, () => c.publish("log", "x")))`)
	brokertest.Must(t, client.XGroupCreate(t.Context(), "log", "team", "0").Err())
	brokertest.Must(t, client.XReadGroup(t.Context(), &redis.XReadGroupArgs{Group: "team", Consumer: "w", Streams: []string{"log", ">"}}).Err())
	p.visit("/connections?match=Redis")
	p.lists("td .badge", "redis")
	p.sees("25 in groups")
	p.click("Close")
	p.sees("25 entries stay pending")
	p.losesSightOf("return")
	p.click("Close it")
	p.sees("No connections match")
	if pending := client.XPending(t.Context(), "log", "team").Val(); pending.Count != 25 {
		t.Errorf("%d entries are pending", pending.Count)
	}
	brokertest.Must(t, client.XAutoClaim(t.Context(), &redis.XAutoClaimArgs{Stream: "log", Group: "team", Consumer: "v", Start: "0", Count: 5}).Err())
	p.sees("5 in groups")
	brokertest.Must(t, client.Del(t.Context(), "log").Err())
	p.losesSightOf("in groups")
}

func TestACloseDialogDoesNotHitAClientThatReusesTheID(t *testing.T) {
	t.Parallel()
	s, p := newConsole(t, "WebSocket connection")
	brokertest.Must(t, s.redis(t).Ping(t.Context()).Err())
	p.visit("/connections?match=redis")
	p.click("Close")
	p.sees("Close connection")
	brokertest.Must(t, s.Close())
	p.sees("Disconnected")
	s.start(t)
	p.losesSightOf("Disconnected")
	p.eval(`const { connect } = await import("/coney.js"); window.others = await Promise.all(Array.from({ length: 9 }, () => connect({ reconnect: false })))`)
	p.click("Close it")
	p.sees("That connection has ended, and another one now has the id")
	p.equal(p.eval(`return (await Promise.all(others.map((c) => c.call("ping")))).length`), "9")
}

func TestASilentBrokerIsNotShownAsConnected(t *testing.T) {
	t.Parallel()
	s := newSite(t, web.Options{})
	relay := brokertest.NewRelay(t, strings.TrimPrefix(s.url, "http://"))
	p := newTab(t, "http://"+relay.Address, "WebSocket connection")
	p.lists(".state", "Connected")
	relay.Rate.Store(100) // a status alone takes several seconds
	p.sees("The broker has not answered since")
	p.lists(".state", "No answer")
	relay.Rate.Store(0)
	p.lists(".state", "Connected")
	p.losesSightOf("may be out of date")
}
