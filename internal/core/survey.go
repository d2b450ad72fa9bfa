package core

import (
	"cmp"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/stream"
)

// A survey describes things across vhosts, for the HTTP API and the metrics. It shows what the session
// has any right on, and to a monitoring user everything. An empty vhost or name chooses all.

func (s *Session) maySurvey(v *vhost, name string) bool {
	return s.hasTag(MonitoringTag) || s.mayIn(v.name, MaySee, name)
}

func (s *Session) surveyed(vhostName, name string) (all []*vhost, err error) {
	if vhostName == "" {
		for _, name := range s.Vhosts() {
			all = append(all, s.broker.vhosts[name])
		}
		return all, s.Admitted()
	}
	if err = s.permitVhost(vhostName); name != "" {
		err = s.permitIn(vhostName, MaySee, name)
	}
	if v := s.broker.vhosts[vhostName]; err != nil && !s.hasTag(MonitoringTag) {
		return nil, err
	} else if v != nil {
		return []*vhost{v}, nil
	}
	return nil, noVhost(vhostName)
}

func chosen[T any](named map[string]*T, name string) []*T {
	if name != "" {
		named = only(named, name)
	}
	return byName(named)
}

// DestinationSurvey describes a queue, a stream or a list.
type DestinationSurvey struct {
	QueueDefinition
	Policy Policy
	// Ready is a queue's ready messages, a stream's entries or a list's items.
	Ready, Unacked, Bytes int64
	Consumers             int
	Traffic
	Groups  []stream.GroupInfo
	Offsets []stream.OffsetInfo
}

// SurveyDestinations describes queues, streams and lists, by vhost and name.
func (s *Session) SurveyDestinations(tx *store.Tx, vhostName, name string) (all []DestinationSurvey, err error) {
	vhosts, err := s.surveyed(vhostName, name)
	for _, v := range vhosts {
		for _, d := range chosen(v.destinations, name) {
			if s.maySurvey(v, d.name) {
				all = append(all, d.survey(tx))
			}
		}
	}
	if err == nil && name != "" && len(all) == 0 {
		err = noDestination(AnyKind, name)
	}
	return all, err
}

func (d *Destination) survey(tx *store.Tx) DestinationSurvey {
	found := DestinationSurvey{
		QueueDefinition: d.Definition(), Policy: cmp.Or(d.policy, noSettings).Policy,
		Ready: d.Ready(), Consumers: len(d.consumers), Traffic: describeTraffic(d.traffic()),
	}
	if d.Queue != nil {
		found.Unacked, found.Bytes = d.Queue.Unacked(), d.Queue.Bytes()
	} else if d.Stream != nil {
		found.Bytes, found.Offsets = d.Stream.Info().Bytes, d.Stream.Offsets()
		for _, g := range d.Stream.Groups() {
			found.Groups = append(found.Groups, g.Info(tx))
		}
	}
	return found
}

// ExchangeSurvey describes an exchange.
type ExchangeSurvey struct {
	ExchangeDefinition
	Policy string
}

// SurveyExchanges describes exchanges, by vhost and name, the default one first.
func (s *Session) SurveyExchanges(vhostName, name string) (all []ExchangeSurvey, err error) {
	vhosts, err := s.surveyed(vhostName, name)
	for _, v := range vhosts {
		if name == "" || name == defaultExchangeName {
			all = append(all, ExchangeSurvey{ExchangeDefinition: ExchangeDefinition{Vhost: v.name, Options: ExchangeOptions{Type: "direct"}}})
		}
		for _, x := range chosen(v.exchanges, name) {
			if s.maySurvey(v, x.name) {
				all = append(all, ExchangeSurvey{x.definition(), cmp.Or(x.policy, noSettings).Name})
			}
		}
	}
	if err == nil && name != "" && len(all) == 0 {
		err = noExchange(name)
	}
	return all, err
}

// SurveyBindings lists bindings, with those that every queue has from the default exchange.
func (s *Session) SurveyBindings(vhostName string) (all []BindingDefinition, err error) {
	vhosts, err := s.surveyed(vhostName, "")
	for _, v := range vhosts {
		for _, d := range byName(v.destinations) {
			if d.List == nil && s.maySurvey(v, d.name) {
				all = append(all, BindingDefinition{v.name, Binding{Destination: d.name, Key: d.name}})
			}
		}
		for _, x := range byName(v.exchanges) {
			for _, b := range x.bindingsInOrder() {
				if s.maySurvey(v, x.name) && s.maySurvey(v, b.key.target.name) {
					all = append(all, BindingDefinition{v.name, b.describe()})
				}
			}
		}
	}
	return all, err
}

// SurveyConsumers describes the consumers of a queue, a stream or an exchange.
func (s *Session) SurveyConsumers(tx *store.Tx, vhostName, name string) (all []ConsumerInfo, err error) {
	vhosts, err := s.surveyed(vhostName, name)
	for _, v := range vhosts {
		for _, c := range v.consumersOf(name) {
			if info := c.describe(tx); s.maySurvey(v, info.Source) {
				all = append(all, info)
			}
		}
	}
	return all, err
}

// SurveyPolicies lists policies, by vhost and name, for those who may set or watch them.
func (s *Session) SurveyPolicies(vhostName, name string) (all []PolicyDefinition, err error) {
	if err := s.RequireMonitor(); err != nil && !s.hasTag(policymakerTag) {
		return nil, err
	}
	vhosts, err := s.surveyed(vhostName, "")
	for _, v := range vhosts {
		for _, p := range chosen(v.policies.named, name) {
			all = append(all, PolicyDefinition{v.name, p.Policy})
		}
	}
	if err == nil && name != "" && len(all) == 0 {
		err = noPolicy(name)
	}
	return all, err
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
	return all, nil
}
