package core

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// The broker's figures are published under $SYS/broker, with Mosquitto's names. They are never stored or routed. Each
// client that subscribes to them has its own timer, so a broker without such a client does no work for them.

// figureInterval is the time between two updates, in milliseconds.
const figureInterval = 10_000

// figureWatch is the state of a client's updates.
type figureWatch struct {
	version string
	last    []figure
	timer   store.Task
}

// figure is a routing key under $SYS, with its value.
type figure struct{ key, value string }

func (c *MQTTClient) readFigures(tx *store.Tx) []figure {
	b := c.session.broker
	counts := &b.mqtt
	text := func(name, value string) figure { return figure{"$SYS.broker." + name, value} }
	number := func(name string, n int64) figure { return text(name, strconv.FormatInt(n, 10)) }
	return []figure{
		text("version", "coney version "+c.figures.version),
		text("uptime", fmt.Sprintf("%d seconds", time.Since(tx.Meters().Opened)/time.Second)),
		number("clients.total", int64(counts.sessions)),
		number("clients.connected", int64(counts.connected)),
		number("clients.disconnected", int64(counts.sessions-counts.connected)),
		number("subscriptions.count", int64(counts.subscriptions)),
		number("retained messages.count", b.retained.counts.Total()),
		number("messages.received", counts.received),
		number("messages.sent", counts.sent),
		number("bytes.received", counts.receivedBytes),
		number("bytes.sent", counts.sentBytes),
		number("publish.messages.received", counts.received),
		number("publish.messages.sent", counts.sent),
		number("publish.messages.dropped", counts.dropped),
		number("publish.bytes.received", counts.receivedBytes),
		number("publish.bytes.sent", counts.sentBytes),
	}
}

func (sub *mqttSubscription) wantsFigures() bool {
	return sub.group == nil && strings.HasPrefix(sub.key, "$SYS.")
}

// figureSubscriptions returns the session's subscriptions under $SYS, which are neighbours in its sorted list.
func (m *mqttSession) figureSubscriptions() []*mqttSubscription {
	first, _ := m.search("$SYS/")
	end, _ := m.search("$SYS0") // '0' is the byte after '/'
	return m.subscriptions[first:end]
}

// watchFigures starts the updates if the session has subscribed to any figure.
func (c *MQTTClient) watchFigures(tx *store.Tx) {
	if len(c.state.figureSubscriptions()) > 0 {
		c.figures.timer.Do = c.updateFigures
		tx.NoLaterThan(&c.figures.timer, tx.Now()+figureInterval)
	}
}

// sendFigures gives a new subscription the present figures, as retained messages.
func (c *MQTTClient) sendFigures(tx *store.Tx, sub *mqttSubscription) {
	if !sub.wantsFigures() {
		return
	}
	now := c.readFigures(tx)
	if c.figures.last == nil {
		c.figures.last = now
	}
	for _, f := range now {
		if route.FilterMatches(sub.key, f.key) {
			flags := sub.flagsFor(codec.MQTTFlags{})
			flags.Retain = true
			c.sendFigure(tx, f, flags)
		}
	}
}

// updateFigures sends the figures that have changed.
func (c *MQTTClient) updateFigures(tx *store.Tx) {
	now, last := c.readFigures(tx), c.figures.last
	for i, f := range now {
		matching := slices.IndexFunc(c.state.figureSubscriptions(), func(sub *mqttSubscription) bool { return route.FilterMatches(sub.key, f.key) })
		if matching >= 0 && (last == nil || last[i] != f) {
			c.sendFigure(tx, f, c.state.figureSubscriptions()[matching].flagsFor(codec.MQTTFlags{Retain: true}))
		}
	}
	c.figures.last = now
	c.watchFigures(tx)
}

func (c *MQTTClient) sendFigure(tx *store.Tx, f figure, flags codec.MQTTFlags) {
	if c.session.RequireMonitor() == nil {
		c.sendLive(tx, &message.Message{Key: f.key, Body: []byte(f.value)}, flags, 0)
	}
}
