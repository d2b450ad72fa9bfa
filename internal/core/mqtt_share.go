package core

import (
	"cmp"
	"slices"
	"strings"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/queue"
)

// shareGroup is a shared subscription. Each matching message goes to one member, in turn. A message that is to be sent
// with QoS 1 goes to the group's queue instead, from which the members take what they have room for. So it passes to
// another member if its own disconnects. MQTT forbids that for QoS 2, so such a message goes to the member's own queue.
type shareGroup struct {
	vhost   *vhost
	entry   mqttSubscription // stands for the group in the routing table
	members []*mqttSubscription
	turn    int          // the index of the member that was chosen last
	queue   *Destination // nil unless a member has QoS 1 or 2
}

func (v *vhost) joinGroup(sub *mqttSubscription) {
	g := v.mqtt.groups[sub.Filter]
	if g == nil {
		g = &shareGroup{vhost: v, turn: -1}
		g.entry = mqttSubscription{MQTTFilter: MQTTFilter{Filter: sub.Filter}, key: sub.key, group: g}
		if v.mqtt.groups == nil {
			v.mqtt.groups = map[string]*shareGroup{}
		}
		v.mqtt.groups[sub.Filter] = g
		v.addFilter(&g.entry)
	}
	sub.group, g.members = g, append(g.members, sub)
}

func (g *shareGroup) leave(tx *store.Tx, sub *mqttSubscription) {
	sub.stopConsuming(tx)
	g.members = without(g.members, sub)
	if len(g.members) == 0 {
		delete(g.vhost.mqtt.groups, g.entry.Filter)
		g.vhost.mqtt.filters.Remove(&g.entry, g.entry.key)
	}
	if g.queue != nil && !g.needsQueue() {
		g.queue.delete(tx)
	}
}

func (g *shareGroup) needsQueue() bool {
	return slices.ContainsFunc(g.members, func(sub *mqttSubscription) bool { return sub.QoS > 0 })
}

func (g *shareGroup) queueName() string {
	return mqttQueueName(mqttQueuePrefix+"-share.", strings.TrimPrefix(g.entry.Filter, "$share/"))
}

// findQueue connects a loaded group to its queue.
func (g *shareGroup) findQueue() {
	if d := g.vhost.destinations[g.queueName()]; d != nil && d.isMQTTQueue() {
		g.queue, d.usedBy = d, g
	}
}

// adjustQueue creates or deletes the group's queue, after a member has subscribed.
func (g *shareGroup) adjustQueue(tx *store.Tx) {
	switch needed := g.needsQueue(); {
	case g.queue != nil && !needed:
		g.queue.delete(tx)
	case g.queue == nil && needed && g.vhost.destinations[g.queueName()] == nil:
		g.queue = g.vhost.createMQTTQueue(tx, g.queueName(), g)
		for _, sub := range g.members {
			tx.Fail(sub.consumeShare(tx)) // a new queue refuses no consumer
		}
	}
}

// queueDeleted leaves the group without a queue. Its messages then go to the members' own queues.
func (g *shareGroup) queueDeleted(*store.Tx) { g.queue = nil }

// consumeShare makes a member's client a consumer of the group's queue, if it is connected and has QoS 1 or 2.
func (sub *mqttSubscription) consumeShare(tx *store.Tx) error {
	c := sub.session.client
	if c == nil || sub.group == nil || sub.QoS == 0 {
		sub.stopConsuming(tx)
		return nil
	}
	return c.consume(tx, sub.group.queue, &sub.consumer)
}

func (sub *mqttSubscription) stopConsuming(tx *store.Tx) {
	if sub.consumer != nil {
		sub.consumer.Cancel(tx)
		sub.consumer = nil
	}
}

// choose returns the member whose turn it is among those that may read a topic, and its index. It prefers a member that
// is connected, and then one that can store the message. If no member may read the topic, it still chooses one.
func (g *shareGroup) choose(key string) (chosen *mqttSubscription, index int) {
	canTake := false
	for step := range len(g.members) {
		i := (g.turn + 1 + step) % len(g.members)
		sub := g.members[i]
		switch isConnected := sub.session.client != nil; {
		case isConnected && sub.session.mayRead(key):
			return sub, i
		case canTake:
		case !isConnected && sub.QoS > 0 && sub.session.mayRead(key):
			chosen, index, canTake = sub, i, true
		case chosen == nil || chosen.QoS == 0 && sub.QoS > 0:
			chosen, index = sub, i
		}
	}
	return chosen, index
}

// passOn copies a message from the group's queue to a member that may read it, after a member that may not has taken it.
func (g *shareGroup) passOn(tx *store.Tx, d *queuedDelivery) error {
	sub, index := g.choose(d.Message.Key)
	if sub == nil || !sub.session.mayRead(d.Message.Key) || sub.QoS == 0 && sub.session.client == nil {
		return errUnreadableTopic
	}
	g.turn = index
	flags := sub.flagsFor(codec.MQTTFlagsOf(d.Message))
	if sub.QoS == 0 {
		sub.session.client.sendLive(tx, d.Message, flags, d.TimeLeft)
		return nil
	}
	m, to := codec.WithMQTTFlags(d.Message, flags), sub.session.queue
	if err := cmp.Or(g.vhost.broker.admitBeyondLimits(tx, to, m), tx.RoomFor(store.ForMoving, 1, storedSize(m))); err != nil {
		return err
	}
	to.add(tx, m, queue.Past{Joined: tx.Now() - (m.TTL - d.TimeLeft).Milliseconds()})
	return nil
}
