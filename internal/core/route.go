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
	cycles       bool        // a queue was left out, since a dead letter would cycle through it
	hops         *[]Hop      // if not nil, each step is appended for a trace
}

func (r *routes) isEmpty() bool { return len(r.destinations)+len(r.subscribers)+len(r.delays) == 0 }

func (r *routes) reset() {
	clear(r.destinations)
	clear(r.subscribers)
	clear(r.delays)
	*r = routes{destinations: r.destinations[:0], subscribers: r.subscribers[:0], delays: r.delays[:0]}
}

// router follows a message through the exchanges. Each message gets a new stamp, which is written to everything that it
// reaches. So a cycle of exchanges ends, and no target gets the message twice.
type router struct {
	stamp   uint64
	toVisit []*Exchange
	matched []*binding
	scratch routes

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
	// Only a message that came from a Redis key can have a routing key over 255 bytes. It is routed by the first 255
	// bytes, which are all that AMQP consumers see.
	ownKey := m.Key[:min(len(m.Key), codec.MaxShortText)]
	r.addExchange(from)
	for i := 0; i < len(r.toVisit); i++ {
		x := r.toVisit[i]
		if x.options.Delayed && m.Delay > 0 {
			into.delays = append(into.delays, x)
			continue
		}
		r.matched = x.table.Match(r.matched[:0], ownKey, m.Headers)
		for _, key := range keys {
			r.matched = x.table.Match(r.matched, key, m.Headers)
		}
		if !r.follow(into) && x.alternate != "" {
			r.addAlternate(into, x, v.exchanges[x.alternate])
		}
		clear(r.matched)
	}
	clear(r.toVisit)
	r.toVisit = r.toVisit[:0]
}

// follow adds the targets of the matched bindings, and reports whether any is a stored binding. A live subscriber does
// not count, so that watching an exchange cannot keep messages from its alternate.
func (r *router) follow(into *routes) (stored bool) {
	if into.hops != nil { // a trace shows each binding once, oldest first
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
			if into.hops != nil {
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
	if d := v.destinations[name]; d != nil {
		if into.hops != nil && d.visited != r.stamp && d.IsQueueOrStream() {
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
