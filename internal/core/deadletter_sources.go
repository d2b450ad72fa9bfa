package core

import "github.com/coney/coney/internal/core/auth"

// DeadLetterSource is a queue that sends its dead letters somewhere, with the settings in force that say where.
type DeadLetterSource struct {
	Name     string  `opt:"name,always"`
	Exchange string  `opt:"dead-letter-exchange,always"`
	Key      *string `opt:"dead-letter-key"`
}

// DeadLetterSources lists the queues whose dead letters can reach a queue, a stream or an exchange. Where the route
// depends on a letter's own key or headers, the queue is listed if any letter could take it.
func DeadLetterSources(name string, ofExchange bool) Listing[DeadLetterSource] {
	paths := pathsTo{feeders: map[*target][]*Exchange{}, answers: map[letterRoute]bool{}}
	return newListing(func(w *walk, add func(Item[DeadLetterSource])) error {
		goal, err := w.session.namedTarget(auth.MaySee, name, ofExchange)
		if err != nil {
			return err
		}
		v := goal.vhost
		paths.goal = goal
		w.inTurn(
			func() { walkIndex(w, &v.ordered.exchanges, "", paths.noteAlternate) },
			func() { walkIndex(w, &v.ordered.bindings, "", paths.noteBinding) },
			func() { paths.findUpstream(w) },
			func() {
				w.destinationsIn(v, OwnVhost, func(d *Destination) {
					if source, sends := d.deadLetterSource(); sends && paths.leadsToGoal(w, source) {
						add(described(w, d.name, source))
					}
				})
			})
		return nil
	})
}

func (d *Destination) deadLetterSource() (source DeadLetterSource, sends bool) {
	if d.Queue == nil || d.Queue.Options().DeadLetterExchange == nil {
		return source, false
	}
	o := d.Queue.Options()
	return DeadLetterSource{d.name, *o.DeadLetterExchange, o.DeadLetterKey}, true
}

// pathsTo works out which exchanges and keys lead to a goal.
type pathsTo struct {
	goal *target
	// feeders has the exchanges that lead straight to the goal, and to each exchange.
	feeders map[*target][]*Exchange
	// upstream has the goal, and the exchanges that lead to it by any key.
	upstream map[*target]bool
	answers  map[letterRoute]bool
}

type letterRoute struct {
	exchange *Exchange
	key      string
}

func (p *pathsTo) noteAlternate(x *Exchange) {
	if alternate := x.vhost.exchanges[x.alternate]; alternate != nil {
		p.feeders[&alternate.target] = append(p.feeders[&alternate.target], x)
	}
}

func (p *pathsTo) noteBinding(b *binding) {
	to := b.key.target
	known := p.feeders[to]
	isRepeat := len(known) > 0 && known[len(known)-1] == b.source // the bindings come in the order of their exchanges
	if (to == p.goal || b.exchange != nil) && !isRepeat {
		p.feeders[to] = append(known, b.source)
	}
}

func (p *pathsTo) findUpstream(w *walk) {
	p.upstream = map[*target]bool{p.goal: true}
	for toVisit := []*target{p.goal}; len(toVisit) > 0; toVisit = toVisit[1:] {
		for _, x := range p.feeders[toVisit[0]] {
			w.work++
			if !p.upstream[&x.target] {
				p.upstream[&x.target] = true
				toVisit = append(toVisit, &x.target)
			}
		}
	}
}

func (p *pathsTo) leadsToGoal(w *walk, source DeadLetterSource) bool {
	v := p.goal.vhost
	if source.Exchange == "" {
		return source.Key != nil && *source.Key == p.goal.name && v.broker.destinations[p.goal.id] != nil
	}
	x := v.exchanges[source.Exchange]
	if x == nil || !p.upstream[&x.target] {
		return false
	}
	if source.Key == nil {
		return true
	}
	asked := letterRoute{x, *source.Key}
	if _, known := p.answers[asked]; !known {
		p.answers[asked] = p.follow(w, x, asked.key, map[*Exchange]bool{})
	}
	return p.answers[asked]
}

// follow reports whether a message with this key, and any headers, can get from an exchange to the goal.
func (p *pathsTo) follow(w *walk, x *Exchange, key string, visited map[*Exchange]bool) bool {
	if x == nil || visited[x] || !p.upstream[&x.target] {
		return false
	}
	visited[x] = true
	if &x.target == p.goal || x.options.Type == "headers" {
		return true
	}
	matched, isBound := x.table.Match(nil, key, nil), false
	w.work += 1 + len(matched)
	for _, b := range matched {
		isBound = isBound || b.subscriber == nil
		if b.key.target == p.goal || p.follow(w, b.exchange, key, visited) {
			return true
		}
	}
	return !isBound && p.follow(w, x.vhost.exchanges[x.alternate], key, visited)
}
