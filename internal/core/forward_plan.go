package core

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// plannedRule is a rule that is being declared, or that the one being declared is compared with.
type plannedRule struct {
	vhost, source string
	kind          Kind
	ruleSettings
}

func (f *forward) planned() plannedRule {
	return plannedRule{f.source.vhost.name, f.source.name, f.kind(), f.ruleSettings}
}

func (f *forwards) planned() []plannedRule {
	all := make([]plannedRule, len(f.rules))
	for i, rule := range f.rules {
		all[i] = rule.planned()
	}
	return all
}

// check says why the rule cannot be declared beside the others. If it replaces one of them, check fills in what it keeps.
func (p *plannedRule) check(others []plannedRule) error {
	for i := range others {
		if old := &others[i]; p.replaces(old) {
			if err := p.keepFrom(old); err != nil {
				return err
			}
		}
	}
	if err := p.ruleSettings.check(p.source, p.kind); err != nil {
		return err
	}
	for i := range others {
		if other := &others[i]; !p.replaces(other) && (passesBackAndForth(p, other) || passesBackAndForth(other, p)) {
			return fault.New(message.ErrConflict, "this rule and the rule %q would pass each message of queue %q back and forth for ever: "+
				"pull another queue than the one that is pushed to", other.options.Name, p.source)
		}
	}
	if !p.options.Pull {
		p.options.From = stream.Position{} // the stream stores the position
	}
	return nil
}

func (p *plannedRule) replaces(old *plannedRule) bool {
	return p.vhost == old.vhost && p.options.Name == old.options.Name
}

// keepFrom takes over what a rule keeps when it is declared again. The old password is kept only if the user and the
// host stay the same, so that a typing mistake cannot send it to another host.
func (p *plannedRule) keepFrom(old *plannedRule) error {
	was, o := &old.options, &p.options
	isMQTTPull := o.Pull && p.protocol() == mqttProtocol // its filter may change, and may be given as a key
	if o.As+o.Exchange == "" && (!isMQTTPull || o.Key == "") {
		o.As, o.Exchange = was.As, was.Exchange
	}
	if was.Pull != o.Pull {
		return fault.New(message.ErrConflict, "rule %q exists for the other direction: give this one another name, or to change a rule that pulls, repeat pull", was.Name)
	}
	if old.source != p.source || old.kind != p.kind || was.As != o.As && !isMQTTPull || was.Exchange != o.Exchange {
		return fault.New(message.ErrConflict, "rule %q exists with another source, as or exchange: delete it, or give this one another name", was.Name)
	}
	_, hasPassword := p.url.User.Password()
	if !hasPassword && p.url.User.Username() == old.url.User.Username() && p.url.Scheme == old.url.Scheme && p.url.Host == old.url.Host {
		p.url.User = old.url.User
	}
	return nil
}

// ForwardDefinition is a forwarding rule in a vhost.
type ForwardDefinition struct {
	Vhost, Source, URL string
	ForwardOptions
}

// planForward checks a rule of an import, and adds it to the rules that would then exist.
func (p *plannedVhost) planForward(d ForwardDefinition, rules *[]plannedRule) error {
	u, err := parseForwardURL(d.URL)
	if err != nil {
		return err
	}
	d.Name = cmp.Or(d.Name, d.Source)
	rule := plannedRule{vhost: p.current.name, source: d.Source, ruleSettings: ruleSettings{*u, d.ForwardOptions}}
	q, exclusiveTo, isQueue := p.findQueue(d.Source)
	x, isExchange := p.findExchange(d.Source)
	switch {
	case isQueue && (exclusiveTo != nil || q.Queue.Exclusive):
		err = errExclusiveSource(d.Source)
	case isQueue && q.Kind != ListKind:
		rule.kind = q.Kind
	case isExchange:
		rule.kind, err = exchangeKind, checkExchangeSource(d.Source, x, d.Pull)
	default:
		err = noDestination(AnyKind, d.Source)
	}
	if err := cmp.Or(err, rule.check(*rules)); err != nil {
		return err
	}
	isNew := !slices.ContainsFunc(*rules, func(old plannedRule) bool { return rule.replaces(&old) })
	if s := p.current.destinations[d.Source]; isNew && !d.Pull && s != nil && s.Stream != nil {
		if err := s.Stream.CheckIdle(rule.consumer()); err != nil {
			return err
		}
	}
	*rules = append(slices.DeleteFunc(*rules, func(old plannedRule) bool { return rule.replaces(&old) }), rule)
	return nil
}

// ForwardDefinitions lists the present rules of one vhost or, if its name is empty, of all, without their passwords. It
// returns nil if there are none, or if the session could not import them.
func (s *Session) ForwardDefinitions(tx *store.Tx, vhost string) Listing[ForwardDefinition] {
	var all []ForwardDefinition
	for _, f := range s.broker.forwards.rules {
		if in := f.source.vhost.name; vhost == "" || vhost == in {
			all = append(all, ForwardDefinition{in, f.source.name, f.publicURL(), f.options})
		}
	}
	tx.Charge(len(all), 0)
	if len(all) == 0 || s.RequireFileAccess("export them") != nil {
		return nil
	}
	return forAdmin(ListOf(func(*store.Tx, *Session) ([]ForwardDefinition, error) { return all, nil }))
}
