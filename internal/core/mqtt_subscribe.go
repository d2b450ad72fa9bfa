package core

import (
	"cmp"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// maxFilterLevels limits the levels of one session's filters together. Each level takes memory in the routing table.
const maxFilterLevels = 1 << 16

// MQTTFilter is a topic filter with its subscription options.
type MQTTFilter struct {
	// Filter is as the client wrote it, and may start with $share/GROUP/.
	Filter            string `opt:"filter"`
	QoS               byte   `opt:"qos,always"`
	NoLocal           bool   `opt:"no-local"`
	RetainAsPublished bool   `opt:"retain-as-published"`
	// ID is the Subscription Identifier, or 0.
	ID uint32 `opt:"subscription-id"`
}

// RetainHandling says when a subscription gets the retained messages. The values are MQTT's.
type RetainHandling byte

// The values of RetainHandling.
const (
	RetainedAlways RetainHandling = iota
	RetainedIfNew
	RetainedNever
)

// mqttSubscription is a subscription of a session. The routing table also has one without a session for each shared
// subscription, which stands for the whole group.
type mqttSubscription struct {
	MQTTFilter
	key     string // the filter as a routing key, without $share/GROUP/
	session *mqttSession
	binding *binding // nil while the subscription is only in memory

	group    *shareGroup // nil unless the subscription is shared
	consumer *Consumer   // of the group's queue
}

// These arguments of a binding make it a subscription. Its routing key is only for people to read.
const (
	filterArgument  = codec.MQTTPrefix + "filter"
	qosArgument     = codec.MQTTPrefix + "qos"
	noLocalArgument = codec.MQTTPrefix + "no-local"
	retainArgument  = codec.MQTTPrefix + "retain-as-published"
	idArgument      = codec.MQTTPrefix + "subscription-id"
)

func (f *MQTTFilter) arguments() message.Table {
	all := message.Table{{Name: filterArgument, Value: message.String(f.Filter)}, {Name: qosArgument, Value: message.Int(int64(f.QoS))}}
	if f.NoLocal {
		all = all.With(noLocalArgument, message.Bool(true))
	}
	if f.RetainAsPublished {
		all = all.With(retainArgument, message.Bool(true))
	}
	if f.ID != 0 {
		all = all.With(idArgument, message.Int(int64(f.ID)))
	}
	return all
}

func filterOf(arguments message.Table) (f MQTTFilter) {
	for _, a := range arguments {
		number, _ := a.Value.Int()
		switch a.Name {
		case filterArgument:
			f.Filter, _ = a.Value.Text()
		case qosArgument:
			f.QoS = byte(min(max(number, 0), 2))
		case noLocalArgument:
			f.NoLocal = true
		case retainArgument:
			f.RetainAsPublished = true
		case idArgument:
			f.ID = uint32(number)
		}
	}
	return f
}

// CheckMQTTFilter says why a filter is not valid, or returns nil. It needs no loop.
func CheckMQTTFilter(filter string) error {
	_, _, err := parseMQTTFilter(filter)
	return err
}

// parseMQTTFilter returns a filter as a routing key, without any $share/GROUP/.
func parseMQTTFilter(filter string) (key string, shared bool, err error) {
	rest, shared := strings.CutPrefix(filter, "$share/")
	if shared {
		var group string
		group, rest, _ = strings.Cut(rest, "/")
		if group == "" || rest == "" || strings.ContainsAny(group, "+#") {
			return "", true, fault.Invalid("the shared subscription %.64q is not $share/GROUP/FILTER, with no wildcard in GROUP", filter)
		}
	}
	key = route.KeyOf(rest)
	return key, shared, route.CheckFilter(key)
}

// asPattern returns a filter as the AMQP binding key that is most like it.
func asPattern(key string) string { return strings.ReplaceAll(key, "+", "*") }

func levelsOf(key string) int { return strings.Count(key, ".") + 1 }

func (m *mqttSession) search(filter string) (int, bool) {
	return slices.BinarySearchFunc(m.subscriptions, filter, func(sub *mqttSubscription, filter string) int {
		return strings.Compare(sub.Filter, filter)
	})
}

func (m *mqttSession) findSubscription(filter string) *mqttSubscription {
	if i, found := m.search(filter); found {
		return m.subscriptions[i]
	}
	return nil
}

// Subscribe adds a subscription, or replaces the options of the one that has the same filter. It returns the retained
// messages to send after the SUBACK, or nil.
func (c *MQTTClient) Subscribe(tx *store.Tx, f MQTTFilter, handling RetainHandling) (*RetainedScan, error) {
	m := c.state
	key, shared, err := parseMQTTFilter(f.Filter)
	if err != nil {
		return nil, err
	}
	sub := m.findSubscription(f.Filter)
	isNew := sub == nil
	if err := c.checkSubscription(key, isNew); err != nil {
		return nil, err
	}
	if isNew || sub.MQTTFilter != f {
		mustStore := m.outlivesConnection() || f.QoS > 0
		if mustStore {
			if err := c.session.roomToDeclare(tx, 2*len(f.Filter)); err != nil {
				return nil, err
			}
		}
		if isNew {
			sub = m.addSubscription(f, key, shared)
		}
		sub.change(tx, f, mustStore)
	}
	if shared {
		sub.group.adjustQueue(tx)
	}
	c.watchFigures(tx)
	if err := cmp.Or(c.consume(tx, m.queue, &c.consumer), sub.consumeShare(tx)); err != nil {
		return nil, err
	}
	if shared || handling == RetainedNever || handling == RetainedIfNew && !isNew {
		return nil, nil
	}
	return newRetainedScan(sub), nil
}

func (c *MQTTClient) checkSubscription(key string, isNew bool) error {
	s, m := c.session, c.state
	if err := cmp.Or(s.Permit(auth.MayRead, topicExchange), s.permitTopic(auth.MayRead, topicExchange, asPattern(key))); err != nil {
		return err
	}
	if isReservedTopic(key) {
		if err := s.RequireMonitor(); err != nil {
			return err
		}
	}
	limit := s.broker.config.Limits.MaxConsumers
	if isNew && (len(m.subscriptions) >= limit || m.levels+levelsOf(key) > maxFilterLevels) {
		return fault.New(message.ErrLimit, "a session has at most %d subscriptions, with %d levels in all", limit, maxFilterLevels)
	}
	return nil
}

// addSubscription adds a subscription in memory.
func (m *mqttSession) addSubscription(f MQTTFilter, key string, shared bool) *mqttSubscription {
	v, sub := m.vhost, &mqttSubscription{MQTTFilter: f, key: key, session: m}
	at, _ := m.search(f.Filter)
	m.subscriptions = slices.Insert(m.subscriptions, at, sub)
	m.levels += levelsOf(key)
	v.broker.mqtt.subscriptions++
	if shared {
		v.joinGroup(sub)
	} else {
		v.addFilter(sub)
	}
	return sub
}

func (v *vhost) addFilter(sub *mqttSubscription) {
	if v.mqtt.filters == nil {
		v.mqtt.filters = route.NewFilters[*mqttSubscription]()
	}
	_ = v.mqtt.filters.Add(sub, sub.key, nil) // only a headers table refuses anything
}

// change gives the subscription new options and, if mustStore is true, a binding that holds them.
func (sub *mqttSubscription) change(tx *store.Tx, f MQTTFilter, mustStore bool) {
	sub.unbind(tx)
	sub.MQTTFilter = f
	if !mustStore {
		return
	}
	m := sub.session
	m.ensureQueue(tx)
	sub.binding = newBinding(m.vhost.exchanges[topicExchange], m.queue, nil, asPattern(sub.key), f.arguments())
	tx.Fail(sub.binding.create(tx))
}

func (sub *mqttSubscription) unbind(tx *store.Tx) {
	if b := sub.binding; b != nil {
		sub.binding = nil
		b.remove(tx)
	}
}

// loadSubscription adds the subscription that a loaded binding holds.
func (m *mqttSession) loadSubscription(b *binding) error {
	f := filterOf(b.arguments)
	key, shared, err := parseMQTTFilter(f.Filter)
	if err == nil && m.findSubscription(f.Filter) == nil {
		m.addSubscription(f, key, shared).binding = b
	}
	return err
}

// bindingRemoved ends the subscription of a binding that an administrator has removed.
func (m *mqttSession) bindingRemoved(tx *store.Tx, b *binding) {
	if sub := m.findSubscription(filterOf(b.arguments).Filter); sub != nil && sub.binding == b {
		m.forget(tx, sub)
	}
}

// Unsubscribe removes a subscription, and reports whether the session had it. Messages that it has queued stay.
func (c *MQTTClient) Unsubscribe(tx *store.Tx, filter string) (existed bool) {
	sub := c.state.findSubscription(filter)
	if sub != nil {
		sub.unbind(tx)
		c.state.forget(tx, sub)
	}
	return sub != nil
}

// forget removes a subscription from memory.
func (m *mqttSession) forget(tx *store.Tx, sub *mqttSubscription) {
	at, _ := m.search(sub.Filter)
	m.subscriptions = slices.Delete(m.subscriptions, at, at+1)
	m.levels -= levelsOf(sub.key)
	m.vhost.broker.mqtt.subscriptions--
	if sub.group != nil {
		sub.group.leave(tx, sub)
	} else {
		m.vhost.mqtt.filters.Remove(sub, sub.key)
	}
}
