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
	parent *node[B]
	word   string
	// Most nodes have one child, which needs no map. A node with several has them all in children.
	onlyChild *node[B]
	children  map[string]*node[B]
	bindings  set[B]
	entered   uint64 // the last step that reached this node
}

func (n *node[B]) child(word string) *node[B] {
	if n.onlyChild != nil && n.onlyChild.word == word {
		return n.onlyChild
	}
	return n.children[word]
}

func (n *node[B]) addChild(child *node[B]) {
	switch {
	case n.children != nil:
		n.children[child.word] = child
	case n.onlyChild == nil:
		n.onlyChild = child
	default:
		n.children, n.onlyChild = map[string]*node[B]{n.onlyChild.word: n.onlyChild, child.word: child}, nil
	}
}

func (n *node[B]) isUnused() bool {
	return len(n.bindings.all)+len(n.children) == 0 && n.onlyChild == nil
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
		if n.child(word) == nil {
			n.addChild(&node[B]{parent: n, word: word})
		}
		n = n.child(word)
	}
	n.bindings.add(b)
	return nil
}

func (t *topic[B]) Remove(b B, pattern string) {
	n := &t.root
	for word := range words(pattern) {
		n = n.child(word)
		if n == nil {
			return
		}
	}
	n.bindings.remove(b)
	for ; n.parent != nil && n.isUnused(); n = n.parent {
		n.parent.onlyChild = nil
		delete(n.parent.children, n.word)
	}
}

func (t *topic[B]) Match(found []B, key string, _ message.Table) []B {
	t.advance()
	start := &t.root
	if t.hidesDollar && strings.HasPrefix(key, "$") {
		first, _, _ := strings.Cut(key, ".")
		start = &node[B]{onlyChild: t.root.child(first)} // a root without wildcards
	}
	t.enter(start)
	for word := range words(key) {
		if len(t.next) == 0 {
			break // no pattern starts like the key
		}
		t.advance()
		for _, n := range t.current {
			if n.word == "#" {
				t.enter(n)
			}
			t.enter(n.child(word))
			t.enter(n.child(t.oneWord))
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
	for ; n != nil && n.entered != t.step; n = n.child("#") {
		n.entered = t.step
		t.next = append(t.next, n)
	}
}
