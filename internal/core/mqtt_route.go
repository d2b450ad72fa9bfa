package core

import (
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// mqttCopy is where a message goes because of one MQTT session's subscriptions, or because of one shared subscription.
type mqttCopy struct {
	session *mqttSession
	// queue is nil for QoS 0. Such a copy is sent at once, or not at all if the client is away.
	queue *Destination
	codec.MQTTFlags
}

// mqttRoutes is MQTT's part of a message's routes.
type mqttRoutes struct {
	publisher *mqttSession // nil unless an MQTT client has published the message
	origin    string       // the name of the message's origin, or ""
	copies    []mqttCopy
	next      int // where the next search in copies starts
	// notEchoed says that a subscription of the publisher's has matched, and gets no copy because of No Local.
	notEchoed bool
}

// followFilters adds the MQTT subscriptions that match a message on amq.topic, and reports whether any stores it.
func (r *router) followFilters(into *routes, v *vhost, m *message.Message) (stored bool) {
	r.subscriptions = v.mqtt.filters.Match(r.subscriptions[:0], m.Key, nil)
	defer clear(r.subscriptions)
	if len(r.subscriptions) == 0 || !route.IsTopic(m.Key) || isReservedTopic(m.Key) {
		return false
	}
	published := codec.MQTTFlagsOf(m)
	published.Origin = into.mqtt.origin
	for _, sub := range r.subscriptions {
		switch {
		case sub.session == nil:
			into.addShared(sub.group, m.Key, published)
		case sub.NoLocal && sub.session == into.mqtt.publisher:
			into.mqtt.notEchoed = true
		default:
			r.addSubscription(into, sub, published)
		}
	}
	for i := range into.mqtt.copies {
		c := &into.mqtt.copies[i]
		if c.queue == nil && c.QoS > 0 {
			c.queue = c.session.queue
		}
		if c.queue != nil {
			stored, into.destinations = true, append(into.destinations, c.queue)
		}
	}
	return stored
}

// flagsFor returns how a subscription alone would have a message sent.
func (sub *mqttSubscription) flagsFor(published codec.MQTTFlags) codec.MQTTFlags {
	flags := codec.MQTTFlags{QoS: min(sub.QoS, published.QoS), Retain: published.Retain && sub.RetainAsPublished, Origin: published.Origin}
	if sub.ID != 0 {
		flags.SubscriptionIDs = []uint32{sub.ID}
	}
	return flags
}

// addSubscription gives a session one copy, however many of its subscriptions match. The copy has the greatest of their
// QoS, and all their identifiers.
func (r *router) addSubscription(into *routes, sub *mqttSubscription, published codec.MQTTFlags) {
	session, flags := sub.session, sub.flagsFor(published)
	into.noteSubscription(sub)
	if r.firstVisit(&session.visited) {
		session.copy = len(into.mqtt.copies)
		into.mqtt.copies = append(into.mqtt.copies, mqttCopy{session: session, MQTTFlags: flags})
		return
	}
	c := &into.mqtt.copies[session.copy]
	c.QoS, c.Retain = max(c.QoS, flags.QoS), c.Retain || flags.Retain
	c.SubscriptionIDs = append(c.SubscriptionIDs, flags.SubscriptionIDs...)
}

func (r *routes) addShared(g *shareGroup, key string, published codec.MQTTFlags) {
	sub, index := g.choose(key)
	if r.trace == nil { // a trace changes nothing
		g.turn = index
	}
	r.noteSubscription(sub)
	c := mqttCopy{session: sub.session, MQTTFlags: sub.flagsFor(published)}
	if c.QoS == 1 && g.queue != nil {
		// The member that takes it adds its own options.
		c = mqttCopy{queue: g.queue, MQTTFlags: codec.MQTTFlags{QoS: 1, Retain: published.Retain, Origin: published.Origin}}
	}
	r.mqtt.copies = append(r.mqtt.copies, c)
}

func (r *routes) noteSubscription(sub *mqttSubscription) {
	if r.trace != nil && sub.binding != nil {
		r.noteHop(sub.binding.describe(), "binding")
	}
}

// copyFor returns m as a destination stores it. An MQTT session's copy has headers that say how it is to be sent. Call
// copyFor in the order of the destinations.
func (r *routes) copyFor(d *Destination, m *message.Message) *message.Message {
	if d == nil || d.usedBy == nil {
		return m
	}
	for all := &r.mqtt; all.next < len(all.copies); {
		c := &all.copies[all.next]
		all.next++
		if c.queue == d {
			return codec.WithMQTTFlags(m, c.MQTTFlags)
		}
	}
	return m
}

// sendLive sends the copies of QoS 0.
func (r *mqttRoutes) sendLive(tx *store.Tx, m *message.Message) {
	for i := range r.copies {
		if c := &r.copies[i]; c.queue == nil && c.session.client != nil {
			c.session.client.sendLive(tx, m, c.MQTTFlags, m.TTL)
		}
	}
}
