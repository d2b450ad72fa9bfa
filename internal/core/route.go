package core

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// routes lists everywhere that one message goes. Nothing is listed twice.
type routes struct {
	destinations []*Destination
	subscribers  []*Consumer
	delays       []*Exchange // the delayed exchanges, which hold the message and route it when it is due
	mqtt         mqttRoutes
	cycles       bool   // a queue was left out, since a dead letter would cycle through it
	trace        *Trace // if not nil, it notes each step
}

func (r *routes) isEmpty() bool {
	return len(r.destinations)+len(r.subscribers)+len(r.delays)+len(r.mqtt.copies) == 0
}

func (r *routes) reset() {
	clear(r.destinations)
	clear(r.subscribers)
	clear(r.delays)
	clear(r.mqtt.copies)
	*r = routes{destinations: r.destinations[:0], subscribers: r.subscribers[:0], delays: r.delays[:0], mqtt: mqttRoutes{copies: r.mqtt.copies[:0]}}
}

// router follows a message through the exchanges. Each message gets a new stamp, which is written to everything that it
// reaches. So a cycle of exchanges ends, and no target gets the message twice.
type router struct {
	stamp         uint64
	toVisit       []*Exchange
	matched       []*binding
	subscriptions []*mqttSubscription
	scratch       routes

	repliers map[string]*Consumer // by reply address
}

func (r *router) firstVisit(visited *uint64) bool {
	first := *visited != r.stamp
	*visited = r.stamp
	return first
}

// route finds where m goes from an exchange, or from the default exchange if from is nil, and adds that to into. keys
// are routing keys besides m's own.
func (v *vhost) route(into *routes, from *Exchange, m *message.Message, keys []string) {
	r := &v.broker.routing
	r.stamp++
	if from == nil {
		r.addNamed(into, v, m.Key)
		for _, key := range keys {
			r.addNamed(into, v, key)
		}
		return
	}
	r.addExchange(from)
	for i := 0; i < len(r.toVisit); i++ {
		x := r.toVisit[i]
		if x.options.Delayed && m.Delay > 0 {
			into.delays = append(into.delays, x)
			continue
		}
		r.matched = x.table.Match(r.matched[:0], x.routedPart(m.Key), m.Headers)
		for _, key := range keys {
			r.matched = x.table.Match(r.matched, key, m.Headers)
		}
		stored := r.follow(into)
		if v.mqtt.filters != nil && x.name == topicExchange {
			stored = r.followFilters(into, v, m) || stored
		}
		if !stored && x.alternate != "" {
			r.addAlternate(into, x, v.exchanges[x.alternate])
		}
		clear(r.matched)
	}
	clear(r.toVisit)
	r.toVisit = r.toVisit[:0]
}

// routedPart returns the part of a key by which the exchange routes. An MQTT topic or the name of a Redis key can be longer
// than AMQP's 255 bytes. A pattern can match all of such a key, but a direct binding only the start that AMQP clients see.
func (x *Exchange) routedPart(key string) string {
	if len(key) <= codec.MaxShortText || x.options.Type == "topic" {
		return key
	}
	return key[:codec.MaxShortText]
}

// follow adds the targets of the matched bindings, and reports whether any is a stored binding. A live subscriber does
// not count, so that watching an exchange cannot keep messages from its alternate.
func (r *router) follow(into *routes) (stored bool) {
	if into.trace != nil { // a trace shows each binding once, oldest first
		slices.SortFunc(r.matched, func(a, b *binding) int { return cmp.Compare(a.id, b.id) })
		r.matched = slices.Compact(r.matched)
	}
	for _, b := range r.matched {
		switch {
		case b.subscriber != nil:
			if r.firstVisit(&b.subscriber.visited) {
				into.subscribers = append(into.subscribers, b.subscriber)
			}
		case !b.key.target.deleted: // else the binding is about to be removed
			stored = true
			if into.trace != nil {
				into.noteHop(b.describe(), "binding")
			}
			r.addDestination(into, b.destination)
			r.addExchange(b.exchange)
		}
	}
	return stored
}

// addNamed routes as the default exchange does: to the queue, stream or reply address that the key names.
func (r *router) addNamed(into *routes, v *vhost, name string) {
	if d := v.destinations[name]; d != nil && d.usedBy == nil { // only subscriptions lead to MQTT's queues
		if into.trace != nil && d.visited != r.stamp && d.IsQueueOrStream() {
			into.noteHop(Binding{Destination: name, Key: name}, "name")
		}
		r.addDestination(into, d)
	} else if c := r.replier(v.name, name); c != nil && r.firstVisit(&c.visited) {
		into.subscribers = append(into.subscribers, c)
	}
}

func (r *router) addDestination(into *routes, d *Destination) {
	if d != nil && r.firstVisit(&d.visited) {
		into.destinations = append(into.destinations, d)
	}
}

func (r *router) addAlternate(into *routes, from, alternate *Exchange) {
	if alternate != nil {
		into.noteHop(Binding{Exchange: from.name, Destination: alternate.name, ToExchange: true}, "alternate")
		r.addExchange(alternate)
	}
}

func (r *router) addExchange(x *Exchange) {
	if x != nil && r.firstVisit(&x.visited) {
		r.toVisit = append(r.toVisit, x)
	}
}
