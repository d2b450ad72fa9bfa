// Package search decides which messages match a routing key, an origin and a text. The broker and the tools that read
// a file both use it, so a filter selects the same messages everywhere.
package search

import (
	"bytes"
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/route"
)

// These limits bound the work of matching one message.
const (
	mostValues   = 1000
	longestValue = 255
)

// Filter selects the messages that match all of its fields. The zero value selects every message.
type Filter struct {
	Keys    []string `opt:"key" help:"only messages whose routing key matches this topic pattern, such as eu.*.temp; may be repeated"`
	Origins []string `opt:"origin" help:"only entries that came from this device or file; may be repeated"`
	Text    string   `opt:"text" help:"only messages whose body contains this text, in upper or lower case"`
}

// IsZero reports whether the filter selects every message.
func (f Filter) IsZero() bool { return len(f.Keys) == 0 && len(f.Origins) == 0 && f.Text == "" }

// Matcher applies a Filter. It is for one goroutine.
type Matcher struct {
	keys    route.Table[int] // nil accepts every routing key
	matched []int
	origins []string
	text    []byte // in lower case
}

// NewMatcher returns a Matcher, or refuses a filter that is too large.
func NewMatcher(f Filter) (*Matcher, error) {
	if len(f.Keys) > mostValues || len(f.Origins) > mostValues {
		return nil, fault.Invalid("a filter may have at most %d keys and %[1]d origins", mostValues)
	}
	if len(f.Text) > longestValue {
		return nil, fault.Invalid("the text to search for may have at most %d bytes", longestValue)
	}
	m := &Matcher{origins: f.Origins, text: bytes.ToLower([]byte(f.Text))}
	if len(f.Keys) > 0 {
		m.keys = route.New[int]("topic")
	}
	for i, pattern := range f.Keys {
		if len(pattern) > longestValue {
			return nil, fault.Invalid("a key's pattern may have at most %d bytes", longestValue)
		}
		if err := m.keys.Add(i, pattern, nil); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// Matches reports whether a message passes the whole filter. origin is empty for a message that has none.
func (m *Matcher) Matches(key, origin string, body []byte) bool {
	return m.MatchesKey(key) && m.MatchesOrigin(origin) && m.MatchesText(body)
}

// MatchesKey reports whether a routing key matches any of the filter's patterns.
func (m *Matcher) MatchesKey(key string) bool {
	if m.keys == nil {
		return true
	}
	m.matched = m.keys.Match(m.matched[:0], key, nil)
	return len(m.matched) > 0
}

// MatchesOrigin reports whether an origin is one of the filter's.
func (m *Matcher) MatchesOrigin(origin string) bool {
	return len(m.origins) == 0 || slices.Contains(m.origins, origin)
}

// MatchesText reports whether a body contains the filter's text.
func (m *Matcher) MatchesText(body []byte) bool {
	return len(m.text) == 0 || bytes.Contains(bytes.ToLower(body), m.text)
}
