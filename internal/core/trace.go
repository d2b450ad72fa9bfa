package core

import (
	"cmp"
	"slices"

	"github.com/coney/coney/message"
)

// Hop is one step of a message, from an exchange to a queue, a stream or another exchange.
type Hop struct {
	Binding
	// Via is "binding", "alternate", "name" for the default exchange, or "record" for a recording stream's copy.
	Via string `opt:"via,always"`
}

// Trace returns the steps that a message would take if it were published to an exchange now. It
// leaves out live subscriptions, and the steps from or to what the session may not see.
func (s *Session) Trace(exchangeName, key string, headers message.Table) (hops []Hop, err error) {
	v, err := s.vhost()
	if err == nil {
		err = checkRouting(key, headers)
	}
	var from *Exchange
	if err == nil && exchangeName != "" {
		from, err = s.exchange(MaySee, exchangeName)
	}
	if err != nil {
		return nil, err
	}
	m := &message.Message{Exchange: exchangeName, Key: key, Headers: headers}
	var reached routes
	v.route(&reached, from, m, nil)
	if from != nil {
		hops = v.explain(from, m)
	} else if len(reached.destinations) > 0 && reached.destinations[0].List == nil {
		hops = []Hop{{Binding{Destination: key, Key: key}, "name"}}
	}
	for _, r := range v.recorders {
		if !slices.Contains(reached.destinations, r) {
			hops = append(hops, Hop{Binding{Exchange: exchangeName, Destination: r.name}, "record"})
		}
	}
	return slices.DeleteFunc(hops, func(h Hop) bool {
		return h.Exchange != "" && !s.May(MaySee, h.Exchange) || !s.May(MaySee, h.Destination)
	}), nil
}

// explain names the steps of route's walk, nearest first.
func (v *vhost) explain(from *Exchange, m *message.Message) (hops []Hop) {
	seen := map[*Exchange]bool{nil: true, from: true}
	for pending := []*Exchange{from}; len(pending) > 0; pending = pending[1:] {
		x := pending[0]
		step := func(hop Hop, next *Exchange) {
			if hops = append(hops, hop); !seen[next] {
				seen[next], pending = true, append(pending, next)
			}
		}
		matched := slices.DeleteFunc(x.table.Match(nil, m.Key, m.Headers), func(b *binding) bool { return b.subscriber != nil || b.key.target.deleted })
		slices.SortFunc(matched, func(a, b *binding) int { return cmp.Compare(a.id, b.id) })
		for _, b := range slices.Compact(matched) {
			step(Hop{Binding{x.name, b.key.target.name, b.exchange != nil, b.key.key, slices.Clone(b.arguments)}, "binding"}, b.exchange)
		}
		if alternate := v.exchanges[x.options.Alternate]; len(matched) == 0 && alternate != nil {
			step(Hop{Binding{Exchange: x.name, Destination: alternate.name, ToExchange: true}, "alternate"}, alternate)
		}
	}
	return hops
}
