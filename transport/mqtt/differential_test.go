package mqtt_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/transport/mqtt"
)

var (
	seeds     = flag.Int("seeds", 4, "how many random sequences to compare with Mosquitto")
	firstSeed = flag.Int("first-seed", 1, "the first of them")
)

// serveMQTT serves a broker on loopback, and returns the address.
func serveMQTT(tb testing.TB, b *broker.Broker) string {
	tb.Helper()
	return brokertest.Serve(tb, func(l net.Listener) error { return mqtt.Serve(b, l, mqtt.Options{}) })
}

// mosquittoWithOurLimits starts a Mosquitto that has coney's window and aliases, and sends a copy for each subscription.
func mosquittoWithOurLimits(t *testing.T, settings ...string) string {
	t.Helper()
	return brokertest.Mosquitto(t, append(settings, "max_inflight_messages 128", "max_topic_alias 32", "allow_duplicate_messages true")...)
}

func TestRandomClientsGetThePacketsOfMosquitto(t *testing.T) {
	count := *seeds
	if testing.Short() {
		count = 1
	}
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			theirs := newFleet(t, seed, mosquittoWithOurLimits(t))
			theirs.copiesPerSubscription = true
			ours := newFleet(t, seed, serveMQTT(t, brokertest.Open(t)))
			for range 400 {
				want, got := theirs.step(), ours.step()
				if got != want {
					t.Fatalf("after\n%s\n\nconey sent\n%s\n\nMosquitto sent\n%s", strings.Join(ours.history, "\n"), got, want)
				}
			}
		})
	}
}

var (
	fleetTopics  = []string{"a", "a/b", "a/b/c", "a/", "/a", "/", "a//c", "a.b", "a.b/c.d", "*", "a/*", "b", "$a", "$a/b", "a/$b", "é/ b"}
	fleetFilters = slices.Concat(fleetTopics, []string{
		"#", "+", "+/+", "+/#", "/#", "/+", "+/", "a/#", "a/+", "a/+/c", "+/b/#", "a/b/#", "a//#", "a.b/+", "*/#", "$a/#", "$a/+", "+/+/+",
		"$will/keeper1", "$will/keeper2", "$will/narrow",
	})
)

// The brokers differ on purpose in overlapping and shared subscriptions. So each client has a role that keeps it where the
// brokers can be compared.
type fleetRole int

const (
	// A keeper may resume its session and withhold acknowledgements. No topic matches two of its filters.
	keeper fleetRole = iota
	// An overlapper has any filters. It starts clean, and acknowledges at once.
	overlapper
	// A worker has only shared subscriptions. The packets of all workers are compared together, since any may get a message.
	worker
)

// fleet is the clients of one broker. Two fleets with the same seed do the same, as long as their brokers do.
type fleet struct {
	*rand.Rand
	t       *testing.T
	address string
	clients []*fleetClient
	history []string

	copiesPerSubscription bool
	payloads              int
	// lines has the packets of the current step. Each starts with the name of a sequence, and a colon. The order of
	// packets counts only within a sequence.
	lines []string
}

type fleetClient struct {
	*mqtttest.Client // nil while the client is away
	id               string
	role             fleetRole
	window           uint16 // its Receive Maximum, or 0

	// These belong to the connection.
	hasWill             bool
	ownAliases, aliases map[uint16]string
	withholds           []mqttwire.Type
	owed                []*mqttwire.Ack
	subscribed          bool // in the current step
	got                 []*mqttwire.Publish

	// These belong to the session.
	persistent bool
	filters    []mqttwire.Filter
	sentAs     map[uint16]string // names the last message that the broker sent under each packet id
}

func newFleet(t *testing.T, seed int, address string) *fleet {
	t.Helper()
	return &fleet{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), t: t, address: address, clients: []*fleetClient{
		{id: "keeper1"}, {id: "keeper2"}, {id: "narrow", window: uint16(1 + seed%3)},
		{id: "overlapper1", role: overlapper}, {id: "overlapper2", role: overlapper},
		{id: "worker1", role: worker}, {id: "worker2", role: worker},
	}}
}

func anyOf[T any](f *fleet, all ...T) T { return all[f.IntN(len(all))] }

func (f *fleet) oneIn(n int) bool { return f.IntN(n) == 0 }

func (f *fleet) note(c *fleetClient, format string, args ...any) {
	f.history = append(f.history, c.id+" "+fmt.Sprintf(format, args...))
}

// step has one client do something, and returns all the packets that follow from it.
func (f *fleet) step() string {
	c := anyOf(f, f.clients...)
	switch n := f.IntN(100); {
	case c.Client == nil || n < 5:
		f.connect(c)
	case n < 13:
		f.leave(c)
	case n < 35:
		f.subscribe(c)
	case n < 41:
		f.unsubscribe(c)
	case n < 50 && c.role == keeper:
		c.withholds = anyOf(f, nil, []mqttwire.Type{mqttwire.TypePubcomp}, []mqttwire.Type{mqttwire.TypePuback, mqttwire.TypePubrec, mqttwire.TypePubcomp})
		f.note(c, "withholds %v", c.withholds)
	case n < 75 && len(c.owed) > 0:
		f.note(c, "sends its oldest withheld %v", c.owed[0].Type)
		c.Send(c.owed[0])
		c.owed = c.owed[1:]
	default:
		f.publish(c)
	}
	f.settle()
	lines := f.lines
	f.lines = nil
	slices.SortStableFunc(lines, func(a, b string) int {
		clientA, _, _ := strings.Cut(a, ":")
		clientB, _, _ := strings.Cut(b, ":")
		return strings.Compare(clientA, clientB)
	})
	return strings.Join(lines, "\n")
}

func (f *fleet) connect(c *fleetClient) {
	connect := mqttwire.Connect{
		ClientID: c.id, CleanStart: c.role != keeper || f.oneIn(6), Properties: new(mqttwire.Properties),
		Version: anyOf(f, mqttwire.V31, mqttwire.V311, mqttwire.V5, mqttwire.V5),
	}
	if c.window > 0 || c.role == worker {
		connect.Version = mqttwire.V5
	}
	persistent := !connect.CleanStart
	if connect.Version == mqttwire.V5 {
		persistent = c.role == keeper && !f.oneIn(6)
		connect.Properties = f.connectProperties(c, persistent)
	}
	if c.role != worker && f.oneIn(2) {
		p := f.message(connect.Version, anyOf(f, fleetTopics...))
		if c.role == keeper {
			p.Topic = c.willTopic()
		}
		connect.Will = &mqttwire.Will{Topic: p.Topic, Payload: p.Payload, QoS: p.QoS, Retain: p.Retain, Properties: p.Properties}
		f.note(c, "will have the will %s", describePublish(p))
	}
	resumes := c.persistent && !connect.CleanStart
	if c.Client != nil && c.hasWill && resumes { // Mosquitto would drop the will in this takeover
		f.hangUp(c)
	}
	f.note(c, "connects with MQTT %v, clean %t, persistent %t, properties %s", connect.Version, connect.CleanStart, persistent, describeProperties(connect.Properties))
	old := c.Client
	c.Client = mqtttest.Dial(f.t, f.address, connect)
	if old != nil {
		f.lines = append(f.lines, "taken over: "+describePacket(old.AwaitClose()))
	}
	f.lines = append(f.lines, c.id+": "+describePacket(c.Connack))
	c.hasWill, c.persistent, c.owed, c.ownAliases, c.aliases = connect.Will != nil, persistent, nil, map[uint16]string{}, map[uint16]string{}
	if !resumes {
		c.filters, c.sentAs = nil, map[uint16]string{}
	}
}

// willTopic keeps a keeper's will from its own session. Mosquitto would send it to the connection that is ending.
func (c *fleetClient) willTopic() string { return "$will/" + c.id }

func (f *fleet) connectProperties(c *fleetClient, persistent bool) *mqttwire.Properties {
	p := &mqttwire.Properties{SessionExpiry: 3600, ReceiveMaximum: c.window, TopicAliasMaximum: 3, MaxPacketSize: 400}
	for id, isSet := range map[mqttwire.Property]bool{
		mqttwire.PropSessionExpiry:     persistent,
		mqttwire.PropReceiveMaximum:    c.window > 0,
		mqttwire.PropTopicAliasMaximum: f.oneIn(2),
		// In Mosquitto a message that is too large keeps its place in the window.
		mqttwire.PropMaxPacketSize: c.role != worker && c.window == 0 && f.oneIn(3),
	} {
		if isSet {
			p.Set(id)
		}
	}
	return p
}

func (f *fleet) hangUp(c *fleetClient) {
	f.note(c, "hangs up")
	brokertest.Must(f.t, c.Conn.Conn.(*net.TCPConn).CloseWrite())
	c.AwaitClose()
	c.Client = nil
}

func (f *fleet) leave(c *fleetClient) {
	if f.oneIn(2) {
		f.hangUp(c)
		return
	}
	disconnect := &mqttwire.Disconnect{Reason: anyOf(f, mqttwire.Success, mqttwire.DisconnectWithWill)}
	if c.Version == mqttwire.V5 && f.oneIn(6) {
		disconnect.Properties, c.persistent = mqtttest.Expiry(0), false
	}
	f.note(c, "sends %s, persistent %t", describePacket(disconnect), c.persistent)
	c.Send(disconnect)
	f.lines = append(f.lines, c.id+": "+describePacket(c.AwaitClose()))
	c.Client = nil
}

func (f *fleet) subscribe(c *fleetClient) {
	// Retained messages come in any order. So none may be left in a backlog, where the order would show in later steps.
	withholds := c.withholds
	c.withholds = nil
	for _, ack := range c.owed {
		c.Send(ack)
	}
	c.owed = nil
	f.settle()

	packet := &mqttwire.Subscribe{PacketID: 1}
	if f.oneIn(2) && c.role != worker {
		packet.Properties = &mqttwire.Properties{SubscriptionIDs: []uint32{anyOf[uint32](f, 1, 2, 200, mqttwire.MaxLength)}}
	}
	for range 1 + f.IntN(3) {
		if filter, ok := f.filterFor(c); ok {
			packet.Filters = append(packet.Filters, filter)
		}
	}
	if len(packet.Filters) > 0 {
		f.note(c, "subscribes to %+v %s", packet.Filters, describeProperties(packet.Properties))
		c.Send(packet)
		c.subscribed = true
		f.settle()
	}
	c.withholds = withholds
}

// filterFor chooses a filter, and adds it to the client's.
func (f *fleet) filterFor(c *fleetClient) (filter mqttwire.Filter, ok bool) {
	if c.role == worker {
		return anyOf(f, workerFilters...), true
	}
	filter = mqttwire.Filter{Filter: anyOf(f, fleetFilters...), QoS: byte(f.IntN(3))}
	if c.Version == mqttwire.V5 {
		filter.NoLocal, filter.RetainAsPublished, filter.RetainHandling = f.oneIn(3), f.oneIn(2), byte(f.IntN(3))
	}
	if filter.Filter == c.willTopic() {
		return filter, false
	}
	for _, old := range c.filters {
		if old.Filter == filter.Filter { // Mosquitto ignores a change of these two options
			return filter, old.NoLocal == filter.NoLocal && old.RetainAsPublished == filter.RetainAsPublished
		}
		if c.role == keeper && overlap(old.Filter, filter.Filter) {
			return filter, false
		}
	}
	c.filters = append(c.filters, filter)
	return filter, true
}

// workerFilters has no filter for the topics that start with $, since Mosquitto never matches a shared one.
var workerFilters = []mqttwire.Filter{
	{Filter: "$share/g/a/#", QoS: 1}, {Filter: "$share/g/+", QoS: 2}, {Filter: "$share/h/a/#"},
	{Filter: "$share/g.h/+/+", QoS: 1, RetainAsPublished: true}, {Filter: "$share/g//#", QoS: 2},
}

func overlap(a, b string) bool {
	return slices.ContainsFunc(fleetTopics, func(topic string) bool {
		key := route.KeyOf(topic)
		return route.FilterMatches(route.KeyOf(a), key) && route.FilterMatches(route.KeyOf(b), key)
	})
}

func (f *fleet) unsubscribe(c *fleetClient) {
	// Mosquitto reports success for a filter that starts with $, if nobody has ever used its first level.
	filters := []string{strings.TrimPrefix(anyOf(f, fleetFilters...), "$"), anyOf(f, workerFilters...).Filter}
	if len(c.filters) > 0 {
		filters = append(filters, anyOf(f, c.filters...).Filter)
	}
	c.filters = slices.DeleteFunc(c.filters, func(old mqttwire.Filter) bool { return slices.Contains(filters, old.Filter) })
	f.note(c, "unsubscribes from %q", filters)
	c.Send(&mqttwire.Unsubscribe{PacketID: 2, Filters: filters})
}

// message returns a message whose payload is new, or empty.
func (f *fleet) message(v mqttwire.Version, topic string) *mqttwire.Publish {
	f.payloads++
	p := &mqttwire.Publish{Topic: topic, Payload: []byte(strconv.Itoa(f.payloads)), QoS: byte(f.IntN(3))}
	p.Retain = f.oneIn(3) && topic != "$a" // Mosquitto's $a/# would miss it
	if n := f.IntN(10); n == 0 {
		p.Payload = nil
	} else if n == 1 {
		p.Payload = append(p.Payload, make([]byte, 500)...)
	}
	if v != mqttwire.V5 {
		return p
	}
	p.Properties = &mqttwire.Properties{
		PayloadFormat: byte(f.IntN(2)), MessageExpiry: anyOf[uint32](f, 1000, 90000), ContentType: anyOf(f, "text/plain", "é"),
		ResponseTopic: anyOf(f, fleetTopics...), CorrelationData: anyOf(f, []byte("id"), []byte{0, 255}),
	}
	for _, id := range []mqttwire.Property{
		mqttwire.PropPayloadFormat, mqttwire.PropMessageExpiry, mqttwire.PropContentType, mqttwire.PropResponseTopic, mqttwire.PropCorrelationData,
	} {
		if f.oneIn(4) {
			p.Properties.Set(id)
		}
	}
	for range max(f.IntN(7)-3, 0) {
		name := anyOf(f, "k", "k", "a", "CC", "x-delay", "x-mqtt-qos", "x-death", "x-delivery-count")
		p.Properties.User = append(p.Properties.User, mqttwire.UserProperty{Name: name, Value: anyOf(f, "1", "b", `"`)})
	}
	return p
}

// publish sends a few messages to one topic in one write. A QoS 2 exchange ends within the step, since coney routes the
// message at the PUBLISH and Mosquitto at the PUBREL.
func (f *fleet) publish(c *fleetClient) {
	first := f.message(c.Version, anyOf(f, fleetTopics...))
	var packets []mqtttest.Packet
	for i := range uint16(anyOf(f, 1, 1, 1, 3)) {
		p := first
		if i > 0 {
			p = f.message(c.Version, first.Topic)
			p.Payload = fmt.Append(nil, f.payloads)
		}
		p.PacketID = 10 + i
		f.note(c, "publishes %s", describePublish(p))
		sent := f.withAlias(c, *p)
		packets = append(packets, &sent)
		if p.QoS == 2 && f.oneIn(3) {
			again := *p
			again.Dup = true
			packets = append(packets, &again)
		}
		if p.QoS == 2 {
			packets = append(packets, &mqttwire.Ack{Type: mqttwire.TypePubrel, PacketID: p.PacketID})
		}
	}
	c.Send(packets...)
}

func (f *fleet) withAlias(c *fleetClient, p mqttwire.Publish) mqttwire.Publish {
	if c.Version != mqttwire.V5 || f.oneIn(2) {
		return p
	}
	p.Properties = new(*p.Properties)
	p.Properties.TopicAlias = anyOf[uint16](f, 1, 32)
	p.Properties.Set(mqttwire.PropTopicAlias)
	if alias := p.Properties.TopicAlias; c.ownAliases[alias] == p.Topic {
		p.Topic = ""
	} else {
		c.ownAliases[alias] = p.Topic
	}
	return p
}

// settle pings all clients until a round brings nothing. The first round does not count, since it may overtake what the
// step has caused.
func (f *fleet) settle() {
	for round, busy := 0, true; busy; round++ {
		busy = round == 0
		for _, c := range f.clients {
			if c.Client == nil {
				continue
			}
			for _, packet := range c.Drain() {
				busy = true
				f.take(c, packet)
			}
		}
	}
	var shared []string
	for _, c := range f.clients {
		var lines []string
		for _, p := range c.got {
			lines = append(lines, describePublish(p))
		}
		if c.subscribed {
			slices.Sort(lines)
		}
		for _, line := range lines {
			if c.role == worker {
				shared = append(shared, "workers: "+line)
			} else {
				f.lines = append(f.lines, c.id+" gets: "+line)
			}
		}
		c.got, c.subscribed = nil, false
	}
	slices.Sort(shared)
	f.lines = append(f.lines, shared...)
}

// take notes a packet from the broker, and answers it.
func (f *fleet) take(c *fleetClient, packet mqtttest.Packet) {
	switch p := packet.(type) {
	case *mqttwire.Publish:
		f.takePublish(c, p)
	case *mqttwire.Ack:
		if p.Type != mqttwire.TypePubrel {
			f.lines = append(f.lines, c.id+": "+describePacket(p))
			return
		}
		if c.role == keeper { // the other roles get different copies from the two brokers
			sequence := c.id + " release of " + c.sentAs[p.PacketID]
			f.lines = append(f.lines, sequence+": "+p.Reason.String())
		}
		c.answer(mqttwire.TypePubcomp, p.PacketID)
	default:
		f.lines = append(f.lines, c.id+": "+describePacket(p))
	}
}

func (f *fleet) takePublish(c *fleetClient, p *mqttwire.Publish) {
	if p.Properties == nil {
		p.Properties = new(mqttwire.Properties)
	}
	if p.Topic == "" {
		p.Topic = c.aliases[p.Properties.TopicAlias]
	} else if p.Properties.Has(mqttwire.PropTopicAlias) {
		c.aliases[p.Properties.TopicAlias] = p.Topic
	}
	p.Properties.Clear(mqttwire.PropTopicAlias)
	p.Properties.MessageExpiry = (p.Properties.MessageExpiry + 999) / 1000 * 1000 // some seconds may have passed

	name := fmt.Sprintf("%s=%.4q", p.Topic, p.Payload)
	if p.Dup && c.sentAs[p.PacketID] != name {
		f.t.Errorf("%s gets %s again under the packet id of %q", c.id, name, c.sentAs[p.PacketID])
	}
	if p.QoS > 0 {
		c.sentAs[p.PacketID] = name
		c.answer([]mqttwire.Type{1: mqttwire.TypePuback, 2: mqttwire.TypePubrec}[p.QoS], p.PacketID)
	}

	earlier := slices.IndexFunc(c.got, func(e *mqttwire.Publish) bool { return slices.Equal(e.Payload, p.Payload) })
	if earlier < 0 || !f.copiesPerSubscription || c.role != overlapper || c.subscribed {
		c.got = append(c.got, p)
		return
	}
	merged := c.got[earlier]
	merged.QoS, merged.Retain = max(merged.QoS, p.QoS), merged.Retain || p.Retain
	merged.Properties.SubscriptionIDs = append(merged.Properties.SubscriptionIDs, p.Properties.SubscriptionIDs...)
}

func (c *fleetClient) answer(kind mqttwire.Type, packetID uint16) {
	ack := &mqttwire.Ack{Type: kind, PacketID: packetID}
	if slices.Contains(c.withholds, kind) {
		c.owed = append(c.owed, ack)
	} else {
		c.Send(ack)
	}
}

// describePacket leaves out what is up to a server: the packet id of a PUBLISH, and the other packets' properties.
func describePacket(packet mqtttest.Packet) string {
	switch p := packet.(type) {
	case *mqttwire.Connack:
		if p.SessionPresent {
			return "CONNACK session present"
		}
		return "CONNACK " + p.Reason.String()
	case *mqttwire.Publish:
		return "PUBLISH " + describePublish(p)
	case *mqttwire.Ack:
		return fmt.Sprintf("%v %d %v", p.Type, p.PacketID, p.Reason)
	case *mqttwire.Results:
		return fmt.Sprintf("%v %d %v", p.Type, p.PacketID, p.Reasons)
	case *mqttwire.Disconnect:
		if p == nil {
			return "closed"
		}
		return "DISCONNECT " + p.Reason.String()
	}
	return "PINGRESP"
}

func describePublish(p *mqttwire.Publish) string {
	payload := strings.TrimRight(string(p.Payload), "\x00")
	return fmt.Sprintf("%s=%s (%d bytes) qos=%d retain=%t dup=%t %s", p.Topic, payload, len(p.Payload), p.QoS, p.Retain, p.Dup, describeProperties(p.Properties))
}

// describeProperties returns the properties' encoding, with the subscription identifiers sorted.
func describeProperties(p *mqttwire.Properties) string {
	if p != nil {
		slices.Sort(p.SubscriptionIDs)
	}
	const headBytes = 4 // of a short PUBLISH with no topic
	return fmt.Sprintf("%q", (&mqttwire.Publish{Properties: p}).Append(nil, mqttwire.V5)[headBytes:])
}
