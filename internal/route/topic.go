package route

import (
	"iter"
	"strings"

	"github.com/coney/coney/message"
)

// topic is a trie of patterns that is walked like an automaton. Each word of a key moves a set of nodes forward, and a
// node is in the set at most once. So the cost depends only on the patterns that the key reaches, and a pattern with
// many # cannot make it exponential.
type topic[B comparable] struct {
	oneWord     string // the wildcard that matches one word
	hidesDollar bool   // as in MQTT, a pattern that starts with a wildcard does not match a key that starts with $

	root          node[B]
	step          uint64
	current, next []*node[B]
}

type node[B comparable] struct {
	parent   *node[B]
	word     string
	children map[string]*node[B]
	bindings set[B]
	entered  uint64 // the last step that reached this node
}

// words splits a key or pattern. The empty key has no words.
func words(key string) iter.Seq[string] {
	if key == "" {
		return func(func(string) bool) {}
	}
	return strings.SplitSeq(key, ".")
}

func (t *topic[B]) Add(b B, pattern string, _ message.Table) error {
	n := &t.root
	for word := range words(pattern) {
		if n.children == nil {
			n.children = map[string]*node[B]{}
		}
		if n.children[word] == nil {
			n.children[word] = &node[B]{parent: n, word: word}
		}
		n = n.children[word]
	}
	n.bindings.add(b)
	return nil
}

func (t *topic[B]) Remove(b B, pattern string) {
	n := &t.root
	for word := range words(pattern) {
		n = n.children[word]
		if n == nil {
			return
		}
	}
	n.bindings.remove(b)
	for ; n.parent != nil && len(n.bindings.all)+len(n.children) == 0; n = n.parent {
		delete(n.parent.children, n.word)
	}
}

func (t *topic[B]) Match(found []B, key string, _ message.Table) []B {
	t.advance()
	start := &t.root
	if t.hidesDollar && strings.HasPrefix(key, "$") {
		first, _, _ := strings.Cut(key, ".")
		start = &node[B]{children: map[string]*node[B]{first: t.root.children[first]}} // a root without wildcards
	}
	t.enter(start)
	for word := range words(key) {
		t.advance()
		for _, n := range t.current {
			if n.word == "#" {
				t.enter(n)
			}
			t.enter(n.children[word])
			t.enter(n.children[t.oneWord])
		}
	}
	for _, n := range t.next {
		found = append(found, n.bindings.all...)
	}
	return found
}

func (t *topic[B]) advance() {
	t.step++
	t.current, t.next = t.next, t.current[:0]
}

// enter adds n to the next set. It also adds the chain of # nodes below n, because # may match zero words.
func (t *topic[B]) enter(n *node[B]) {
	for ; n != nil && n.entered != t.step; n = n.children["#"] {
		n.entered = t.step
		t.next = append(t.next, n)
	}
}
