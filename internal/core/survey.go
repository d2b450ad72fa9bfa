package core

import (
	"cmp"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/stream"
)

// A survey lists things across vhosts, for the HTTP API and the metrics. It shows what the session
// has any right on, and to a monitoring user everything. An empty vhost or name chooses all.

// orMissing makes it an error that a listing of one name is empty.
func orMissing[T any](listing Listing[T], name string, missing error) Listing[T] {
	found := name == ""
	return func(tx *store.Tx, s *Session) ([]Item[T], bool, error) {
		items, more, err := listing(tx, s)
		if found = found || len(items) > 0; err == nil && !more && !found {
			err = missing
		}
		return items, more, err
	}
}

// SurveyVhosts lists the names of the vhosts that the session may enter or watch.
func SurveyVhosts(vhostName string) Listing[string] { return listVhosts(scope{vhost: vhostName}) }

func listVhosts(sc scope) Listing[string] {
	return newListing(func(w *walk, add func(Item[string])) error {
		return w.eachVhost(sc, func(v *vhost) { add(described(w, v.name, v.name)) })
	})
}

// DestinationCounts are the figures of a queue, a stream or a list.
type DestinationCounts struct {
	Vhost, Name string
	// Ready is a queue's ready messages, a stream's entries or a list's items.
	Ready, Unacked, Bytes int64
	// Delayed and DeadLetters are as in [queue.Info].
	Delayed, DeadLetters int64
	Consumers            int
	Traffic
}

func (d *Destination) counts() DestinationCounts {
	counts := DestinationCounts{Vhost: d.vhost.name, Name: d.name, Ready: d.Ready(), Delayed: d.Delayed(), Consumers: len(d.consumers), Traffic: describeTraffic(d.traffic())}
	if d.Queue != nil {
		counts.Unacked, counts.Bytes, counts.DeadLetters = d.Queue.Unacked(), d.Queue.Bytes(), d.Queue.Letters()
	} else if d.Stream != nil {
		counts.Bytes = d.Stream.Info().Bytes
	}
	return counts
}

// Scan is a [Listing] that gives each thing to a function, on the loop, and so makes no garbage.
type Scan func(tx *store.Tx, s *Session) (more bool, err error)

func scanDestinations(sc scope, visit func(*walk, *Destination)) Scan {
	w := new(walk)
	return func(tx *store.Tx, s *Session) (bool, error) {
		return w.slice(tx, s, func() error {
			return w.eachVhost(sc, func(v *vhost) { w.destinationsIn(v, sc, func(d *Destination) { visit(w, d) }) })
		})
	}
}

// ScanCounts visits the figures of the queues, streams and lists, by vhost and name.
func ScanCounts(vhostName string, visit func(Kind, DestinationCounts)) Scan {
	return scanDestinations(scope{vhost: vhostName}, func(_ *walk, d *Destination) { visit(d.Kind, d.counts()) })
}

func isQueueOrStream(d *Destination) bool { return d.Kind != ListKind }

// QueueSurvey describes a queue or a stream.
type QueueSurvey struct {
	Definition QueueDefinition
	Policy     Policy
	DestinationCounts
}

// SurveyQueues describes queues and streams, by vhost and name.
func SurveyQueues(vhostName, name string) Listing[QueueSurvey] {
	return orMissing(listDestinations(scope{vhost: vhostName, name: name}, isQueueOrStream, func(d *Destination) QueueSurvey {
		return QueueSurvey{d.Definition(), cmp.Or(d.policy, noSettings).Policy, d.counts()}
	}), name, noDestination(AnyKind, name))
}

// ReaderLag says how far a group or a named consumer is behind its stream.
type ReaderLag struct {
	Vhost, Stream, Reader string
	Lag, Pending          int64
}

// ScanGroups visits the lag of every group, by vhost, stream and name.
func ScanGroups(visit func(ReaderLag)) Scan {
	return scanDestinations(scope{}, func(w *walk, d *Destination) {
		w.groupsIn(d, func(g stream.GroupInfo) { visit(ReaderLag{d.vhost.name, d.name, g.Name, g.Lag, g.Pending}) })
	})
}

// ScanOffsets visits the lag of every named consumer, by vhost, stream and name.
func ScanOffsets(visit func(ReaderLag)) Scan {
	return scanDestinations(scope{}, func(w *walk, d *Destination) {
		if d.Stream == nil {
			return
		}
		for _, o := range d.Stream.Offsets() {
			w.work += 1 + (len(d.name)+len(o.Consumer))/bytesPerWork
			visit(ReaderLag{Vhost: d.vhost.name, Stream: d.name, Reader: o.Consumer, Lag: o.Lag})
		}
	})
}

// ExchangeSurvey describes an exchange.
type ExchangeSurvey struct {
	ExchangeDefinition
	Policy string
}

func (x *exchange) survey() ExchangeSurvey {
	return ExchangeSurvey{x.definition(), cmp.Or(x.policy, noSettings).Name}
}

// SurveyExchanges describes exchanges, by vhost and name, the default one first.
func SurveyExchanges(vhostName, name string) Listing[ExchangeSurvey] {
	sc := scope{vhost: vhostName, name: name}
	return orMissing(newListing(func(w *walk, add func(Item[ExchangeSurvey])) error {
		return w.eachVhost(sc, func(v *vhost) {
			w.inTurn(func() {
				if name == "" || name == defaultExchangeName {
					add(described(w, "", ExchangeSurvey{ExchangeDefinition: ExchangeDefinition{Vhost: v.name, Options: ExchangeOptions{Type: "direct"}}}))
				}
			}, func() {
				w.exchangesIn(v, sc, func(x *exchange) { add(Item[ExchangeSurvey]{x.name, x.survey}) })
			})
		})
	}), name, noExchange(name))
}

// SurveyBindings lists bindings, with those that every queue has from the default exchange, which the
// filter calls amq.default.
func SurveyBindings(vhostName string, filter BindingFilter) Listing[BindingDefinition] {
	sc := scope{vhost: vhostName}
	return newListing(func(w *walk, add func(Item[BindingDefinition])) error {
		return w.eachVhost(sc, func(v *vhost) {
			w.inTurn(func() {
				if filter.Source != "" && filter.Source != defaultExchangeName {
					return
				}
				w.destinationsIn(v, scope{name: filter.Destination}, func(d *Destination) {
					if isQueueOrStream(d) {
						add(Item[BindingDefinition]{Describe: d.defaultBinding})
					}
				})
			}, func() {
				w.bindingsIn(v, sc, filter, func(b *binding) { add(Item[BindingDefinition]{Describe: b.definition}) })
			})
		})
	})
}

func (d *Destination) defaultBinding() BindingDefinition {
	return BindingDefinition{d.vhost.name, Binding{Destination: d.name, Key: d.name}}
}

func (b *binding) definition() BindingDefinition {
	return BindingDefinition{b.source.vhost.name, b.describe()}
}

// SurveyConsumers describes the consumers of a queue, a stream or an exchange.
func SurveyConsumers(vhostName, name string) Listing[ConsumerInfo] {
	return listConsumers(scope{vhost: vhostName, name: name})
}

// SurveyPolicies lists policies, by vhost and name, for those who may set or watch them.
func SurveyPolicies(vhostName, name string) Listing[PolicyDefinition] {
	return orMissing(listPolicies(scope{vhost: vhostName}, name), name, noPolicy(name))
}

func listPolicies(sc scope, name string) Listing[PolicyDefinition] {
	return newListing(func(w *walk, add func(Item[PolicyDefinition])) error {
		if err := w.session.RequireMonitor(); err != nil && !w.session.hasTag(policymakerTag) {
			return err
		}
		return w.eachVhost(sc, func(v *vhost) {
			walkIndex(w, &v.policies.byName, name, func(p *policy) { add(described(w, p.Name, PolicyDefinition{v.name, p.Policy})) })
		})
	})
}

// SurveyForwards describes the forwarding rules of every vhost, by its name.
func (s *Session) SurveyForwards(tx *store.Tx) (map[string][]ForwardInfo, error) {
	if err := s.RequireMonitor(); err != nil {
		return nil, err
	}
	all := map[string][]ForwardInfo{}
	for _, f := range s.broker.forwards.rules {
		all[f.source.vhost.name] = append(all[f.source.vhost.name], f.describe(tx))
	}
	tx.Charge(len(s.broker.forwards.rules), 0)
	return all, nil
}
