package core

import (
	"slices"
	"strings"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/message"
)

// This file keeps one broker's rule that pushes and its rule that pulls from passing a message around for ever, whatever
// the remote broker is. Between two coneys' streams, origins do that. On other ways a rule adds its mark to the header
// viaHeader, but only if another rule could bring the message back:
//
//   - A message is not pushed to the queue or stream from which it was pulled, nor to an exchange or topic of that broker.
//   - A pulled message is dropped if it would reach the queue or stream from which it was pushed.
//
// Both drop only copies. Two rules that would move a message between the same two queues are refused instead.

const viaHeader = codec.ViaHeader

// mark returns the rule's word in viaHeader, or "" if the rule has never had a link.
func (f *forward) mark() string {
	const length = 12
	return f.identity[max(len(f.identity)-length, 0):]
}

func (f *forward) hasMarked(m *message.Message) bool {
	via, found := m.Headers.Get(viaHeader)
	return found && f.identity != "" && strings.Contains(via.String(), f.mark())
}

// addMark changes m, but not the headers that m may share with other messages.
func (f *forward) addMark(m *message.Message) {
	if f.hasMarked(m) {
		return
	}
	marks := f.mark()
	if via, found := m.Headers.Get(viaHeader); found {
		marks = via.String() + " " + marks
	}
	m.Headers = m.Headers.With(viaHeader, message.String(marks))
}

func (r *ruleSettings) hasSameBroker(other *ruleSettings) bool {
	samePath := strings.TrimPrefix(r.url.Path, "/") == strings.TrimPrefix(other.url.Path, "/")
	return r.protocol() == other.protocol() && strings.EqualFold(r.url.Host, other.url.Host) && samePath
}

// isRouted reports whether the remote broker routes what a rule pushes, so that it may get anywhere.
func (r *ruleSettings) isRouted() bool {
	return r.protocol() == mqttProtocol || r.options.Exchange != ""
}

// hasSamePlace reports whether one rule pulls the very queue or stream that the other pushes to.
func hasSamePlace(push, pull *plannedRule) bool {
	return !push.isRouted() && push.hasSameBroker(&pull.ruleSettings) && push.farName(push.source) == pull.farName(pull.source)
}

func passesBackAndForth(push, pull *plannedRule) bool {
	sameQueue := push.kind == QueueKind && pull.kind == QueueKind && push.vhost == pull.vhost && push.source == pull.source
	return sameQueue && !push.options.Pull && pull.options.Pull && hasSamePlace(push, pull)
}

// rulePair is a rule that pushes, and a rule that pulls messages which may reach the first one's source.
type rulePair struct{ push, pull *forward }

// pairs returns the pairs that a rule is in.
func (f *forward) pairs() (all []rulePair) {
	for _, other := range f.source.vhost.broker.forwards.rules {
		p := rulePair{f, other}
		if f.options.Pull {
			p = rulePair{other, f}
		}
		if f.options.Pull == other.options.Pull || f.source.vhost != other.source.vhost {
			continue
		}
		// A queue that is pushed to a named queue loses each message, so what comes back is not a copy.
		sendsCopies := p.push.kind() == StreamKind || p.push.isRouted()
		if sendsCopies && (p.pull.destination == nil || p.pull.destination == p.push.destination) {
			all = append(all, p)
		}
	}
	return all
}

func (p rulePair) hasSamePlace() bool {
	return hasSamePlace(new(p.push.planned()), new(p.pull.planned()))
}

// mirrors reports whether the rules push to and pull from one queue or stream of a coney.
func (p rulePair) mirrors() bool { return p.push.protocol() == coneyProtocol && p.hasSamePlace() }

// leadsBack reports whether what one rule pulls could get from the other rule to where it came from. That includes every
// exchange and topic of the same broker, since other devices may pull from there and push back too.
func (p rulePair) leadsBack() bool {
	return p.hasSamePlace() || p.push.isRouted() && p.push.hasSameBroker(&p.pull.ruleSettings)
}

// pullMatches reports whether the filter that an MQTT rule pulls covers the topic under which a message is pushed.
func (p rulePair) pullMatches(m *message.Message) bool {
	return route.FilterMatches(route.KeyOf(p.pull.farName(p.pull.source.name)), p.push.pushedKey(m))
}

// wouldReturn reports whether pushing m could send it to where it was pulled from.
func (p rulePair) wouldReturn(m *message.Message) bool { return p.pull.hasMarked(m) && p.leadsBack() }

// mayComeBack reports whether m may be pulled after it is pushed, with no origin that shows it to be a repeat.
func (p rulePair) mayComeBack(m *message.Message) bool {
	switch {
	case p.push.protocol() == mqttProtocol && p.pull.protocol() == mqttProtocol:
		return p.pullMatches(m)
	case p.push.isRouted():
		return true
	}
	return !p.mirrors() && p.push.farName(p.push.source.name) == p.pull.farName(p.pull.source.name)
}

// isEcho reports whether m, which is being pulled, would reach the source from which it was pushed.
func (p rulePair) isEcho(m *message.Message) bool {
	if marked := p.push.hasMarked(m); !marked || p.pull.destination != nil {
		return marked
	}
	var reached routes
	v := p.pull.source.vhost
	v.route(&reached, v.exchanges[p.pull.source.name], m, nil)
	return slices.Contains(reached.destinations, p.push.destination)
}
