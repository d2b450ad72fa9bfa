package core

import (
	"iter"

	"github.com/coney/coney/internal/route"
)

// prefixBytes is how much of a pattern's literal start is used to find it.
const prefixBytes = 64

// globIndex finds the glob patterns that match a channel. It tries only the patterns whose literal prefix the channel
// starts with.
type globIndex struct {
	byPrefix map[string]map[string]struct{}
	ofLength [prefixBytes + 1]int // how many of those prefixes have each length
}

func prefixOf(pattern string) string {
	prefix := route.GlobPrefix(pattern)
	return prefix[:min(len(prefix), prefixBytes)]
}

func (x *globIndex) add(pattern string) {
	prefix := prefixOf(pattern)
	if x.byPrefix == nil {
		x.byPrefix = map[string]map[string]struct{}{}
	}
	if x.byPrefix[prefix] == nil {
		x.byPrefix[prefix] = map[string]struct{}{}
		x.ofLength[len(prefix)]++
	}
	x.byPrefix[prefix][pattern] = struct{}{}
}

// remove removes a pattern that was added.
func (x *globIndex) remove(pattern string) {
	prefix := prefixOf(pattern)
	delete(x.byPrefix[prefix], pattern)
	if len(x.byPrefix[prefix]) == 0 {
		delete(x.byPrefix, prefix)
		x.ofLength[len(prefix)]--
	}
}

func (x *globIndex) matching(channel string) iter.Seq[string] {
	return func(yield func(string) bool) {
		if len(x.byPrefix) == 0 {
			return
		}
		for length, prefixes := range x.ofLength[:1+min(len(channel), prefixBytes)] {
			if prefixes == 0 {
				continue
			}
			for pattern := range x.byPrefix[channel[:length]] {
				if route.Glob(pattern, channel) && !yield(pattern) {
					return
				}
			}
		}
	}
}
