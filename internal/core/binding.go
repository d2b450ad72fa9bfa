package core

import (
	"cmp"
	"slices"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Binding names a binding; broker.Binding explains it.
type Binding struct {
	Exchange    string        `opt:"exchange,always"`
	Destination string        `opt:"destination,always"`
	ToExchange  bool          `opt:"to-exchange" help:"the destination is another exchange"`
	Key         string        `opt:"key,always" help:"routing key, or for a topic exchange a pattern such as eu.*.sensor.#"`
	Headers     message.Table `opt:"headers" help:"for a headers exchange, a header to match, as NAME=VALUE; x-match=any asks for one of them"`
}

// target is something that a message can be routed to. Exchange and Destination both embed it.
type target struct {
	vhost     *vhost
	id        int64
	name      string
	inbound   bindingList
	visited   uint64 // the router's stamp when a message last reached the target
	deleted   bool
	forwarded bool // it has been the source of a forwarding rule

	policyChoice
	arguments string // JSON, or empty
}

// Policy returns the policy in force, or the zero Policy.
func (t *target) Policy() Policy { return cmp.Or(t.policy, noSettings).Policy }

// unlink is the part of a deletion that is the same for exchanges and destinations.
func (t *target) unlink(tx *store.Tx) {
	t.deleted = true
	if t.forwarded {
		t.vhost.broker.dropForwards(tx, t.id)
	}
	t.vhost.routesChanged(tx)
}

// binding leads from an exchange to a destination, another exchange or a subscriber. Exactly one of those is set.
type binding struct {
	id        int64
	key       bindingKey
	arguments message.Table
	source    *Exchange
	links     [2]neighbours // its place in the target's inbound list and in the source's outbound list

	destination *Destination
	exchange    *Exchange
	subscriber  *Consumer
}

// bindingKey identifies a binding within its exchange, so that adding a binding again changes nothing.
type bindingKey struct {
	target          *target
	key, argumentID string
}

func newBinding(source *Exchange, destination *Destination, next *Exchange, key string, arguments message.Table) *binding {
	b := &binding{source: source, destination: destination, exchange: next, key: bindingKey{key: key}}
	if destination != nil {
		b.key.target = &destination.target
	} else {
		b.key.target = &next.target
	}
	if len(arguments) > 0 {
		b.arguments = slices.SortedStableFunc(slices.Values(arguments), func(a, b message.Field) int { return strings.Compare(a.Name, b.Name) })
		b.key.argumentID, _ = codec.EncodeTable(b.arguments)
	}
	return b
}

// isSubscription reports whether the binding holds an MQTT subscription. That matches by MQTT's rules, so it is not in
// the exchange's routing table.
func (b *binding) isSubscription() bool { return b.destination != nil && b.destination.isMQTTQueue() }

// subscriberSession returns the MQTT session whose subscription the binding holds, or nil.
func (b *binding) subscriberSession() *mqttSession {
	if b.destination == nil {
		return nil
	}
	m, _ := b.destination.usedBy.(*mqttSession)
	return m
}

func (b *binding) add() error {
	if !b.isSubscription() {
		if err := b.source.table.Add(b, b.key.key, b.arguments); err != nil {
			return err
		}
	}
	b.source.bindings[b.key], b.source.sortedPartitions = b, nil
	b.source.vhost.ordered.bindings.add(b)
	b.source.outbound.add(outbound, b)
	b.key.target.inbound.add(inbound, b)
	return nil
}

var (
	insertBinding = store.NewInsert("binding.add", `INSERT INTO binding (id, exchange_id, target_id, routing_key, arguments, argument_types)`)
	deleteBinding = store.SQL("binding.delete", `DELETE FROM binding WHERE id = ?`)
)

func (b *binding) remove(tx *store.Tx) {
	x := b.source
	x.table.Remove(b, b.key.key)
	if m := b.subscriberSession(); m != nil {
		m.bindingRemoved(tx, b)
	}
	delete(x.bindings, b.key)
	x.sortedPartitions = nil
	x.vhost.ordered.bindings.remove(b)
	x.outbound.remove(outbound, b)
	b.key.target.inbound.remove(inbound, b)
	tx.Exec(deleteBinding, b.id)
	x.vhost.routesChanged(tx)
	if x.options.AutoDelete && len(x.bindings) == 0 {
		x.delete(tx)
	}
}

// resolveBinding builds a binding whose two ends are known to exist. The caller adds it to the exchange.
func (v *vhost) resolveBinding(named Binding) *binding {
	source := v.exchanges[named.Exchange]
	if named.ToExchange {
		return newBinding(source, nil, v.exchanges[named.Destination], named.Key, named.Headers)
	}
	return newBinding(source, v.destinations[named.Destination], nil, named.Key, named.Headers)
}

// Bind adds a binding unless it exists.
func (s *Session) Bind(tx *store.Tx, named Binding) error { return s.bind(tx, named, nil) }

// BindNew adds a binding, and refuses one that exists.
func (s *Session) BindNew(tx *store.Tx, named Binding) error {
	return s.bind(tx, named, fault.New(message.ErrConflict, "this binding from %q to %q exists already", named.Exchange, named.Destination))
}

func (s *Session) bind(tx *store.Tx, named Binding, ifExists error) error {
	v, err := s.vhost()
	if err == nil {
		err = s.checkBinding(v, named)
	}
	if err != nil {
		return err
	}
	b := v.resolveBinding(named)
	if b.source.bindings[b.key] != nil {
		return ifExists
	}
	if err := s.roomToDeclare(tx, len(b.key.key)+len(b.key.argumentID)); err != nil {
		return err
	}
	return b.create(tx)
}

// create adds a new binding, and writes its row.
func (b *binding) create(tx *store.Tx) error {
	b.id = tx.NewID()
	if err := b.add(); err != nil {
		return err
	}
	arguments, kinds := codec.EncodeTable(b.arguments)
	tx.Insert(insertBinding, b.id, b.source.id, b.key.target.id, b.key.key, arguments, kinds)
	b.source.vhost.routesChanged(tx)
	return nil
}

// Unbind removes a binding.
func (s *Session) Unbind(tx *store.Tx, named Binding) error {
	v, err := s.vhost()
	if err == nil {
		_, err = s.checkBindingEnds(v, named)
	}
	if err != nil {
		return err
	}
	asked := v.resolveBinding(named)
	b := asked.source.bindings[asked.key]
	if b == nil && asked.destination != nil && asked.destination.isMQTTQueue() {
		return fault.New(message.ErrNotFound, "no such binding to %q: an MQTT subscription's binding has a key and headers, which the list of bindings shows", named.Destination)
	} else if b == nil {
		return fault.New(message.ErrNotFound, "no such binding from %q to %q with key %q", named.Exchange, named.Destination, named.Key)
	}
	b.remove(tx)
	return nil
}

// DestinationKind says whether a listed binding leads to a queue, a stream or an exchange. It returns AnyKind if the
// destination has been deleted since.
func (s *Session) DestinationKind(b Binding) Kind {
	if b.ToExchange {
		return exchangeKind
	}
	if v := s.broker.vhosts[s.vhostName]; v != nil && v.destinations[b.Destination] != nil {
		return v.destinations[b.Destination].Kind
	}
	return AnyKind
}

func (b *binding) describe() Binding {
	return Binding{b.source.name, b.key.target.name, b.exchange != nil, b.key.key, slices.Clone(b.arguments)}
}
