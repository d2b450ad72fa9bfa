package core

import "iter"

// side says whether a list has the bindings that lead to a target, or those that lead from an exchange.
type side uint8

const (
	inbound side = iota
	outbound
)

// neighbours links a binding to the others that share one of its ends.
type neighbours struct{ older, newer *binding }

// bindingList holds the bindings that lead to a target, or from an exchange. It is linked through the bindings,
// so that a million of them can be removed in the order of their rows with no sorting first.
type bindingList struct {
	newest *binding
	count  int
}

func (l *bindingList) add(s side, b *binding) {
	b.links[s] = neighbours{older: l.newest}
	if l.newest != nil {
		l.newest.links[s].newer = b
	}
	l.newest = b
	l.count++
}

func (l *bindingList) remove(s side, b *binding) {
	older, newer := b.links[s].older, b.links[s].newer
	if older != nil {
		older.links[s].newer = newer
	}
	if newer != nil {
		newer.links[s].older = older
	} else {
		l.newest = older
	}
	b.links[s] = neighbours{}
	l.count--
}

// all yields the bindings, newest first.
func (l *bindingList) all(s side) iter.Seq[*binding] {
	return func(yield func(*binding) bool) {
		for b := l.newest; b != nil && yield(b); {
			b = b.links[s].older
		}
	}
}
