// Package route matches a message against an exchange's bindings. It knows nothing of queues,
// files or time.
package route

import (
	"slices"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// Table holds the bindings of one exchange. B identifies a binding.
type Table[B comparable] interface {
	// Add adds the binding b with its key and arguments. It returns an error if they are not valid.
	Add(b B, key string, arguments message.Table) error
	// Remove undoes Add.
	Remove(b B, key string)
	// Match appends the bindings that match to found, each at most once.
	Match(found []B, key string, headers message.Table) []B
}

// New returns an empty table for an exchange type, or nil if there is no such type.
func New[B comparable](exchangeType string) Table[B] {
	switch exchangeType {
	case "direct":
		return direct[B]{}
	case "fanout":
		return &fanout[B]{}
	case "topic":
		return &topic[B]{oneWord: "*"}
	case "headers":
		return &headers[B]{}
	}
	return nil
}

type direct[B comparable] map[string]set[B]

func (d direct[B]) Add(b B, key string, _ message.Table) error {
	bound := d[key]
	bound.add(b)
	d[key] = bound
	return nil
}

func (d direct[B]) Remove(b B, key string) {
	bound := d[key]
	bound.remove(b)
	if len(bound.all) == 0 {
		delete(d, key)
	} else {
		d[key] = bound
	}
}

func (d direct[B]) Match(found []B, key string, _ message.Table) []B {
	return append(found, d[key].all...)
}

type fanout[B comparable] struct{ set[B] }

func (f *fanout[B]) Add(b B, _ string, _ message.Table) error {
	f.add(b)
	return nil
}

func (f *fanout[B]) Remove(b B, _ string) { f.remove(b) }

func (f *fanout[B]) Match(found []B, _ string, _ message.Table) []B { return append(found, f.all...) }

type headers[B comparable] struct {
	bindings set[B]
	rules    []headerRule // rules[i] belongs to bindings.all[i]
}

type headerRule struct {
	wanted   message.Table
	matchAny bool
}

func (h *headers[B]) Add(b B, _ string, arguments message.Table) error {
	mode := "all"
	if v, ok := arguments.Get("x-match"); ok {
		mode = v.String()
	}
	quantifier, withX := strings.CutSuffix(mode, "-with-x")
	if quantifier != "all" && quantifier != "any" {
		return fault.Invalid("x-match is %.64q: it must be all, any, all-with-x or any-with-x", mode)
	}
	wanted := slices.DeleteFunc(arguments.Without("x-match"), func(f message.Field) bool {
		return !withX && strings.HasPrefix(f.Name, "x-")
	})
	h.bindings.add(b)
	h.rules = append(h.rules, headerRule{wanted, quantifier == "any"})
	return nil
}

func (h *headers[B]) Remove(b B, _ string) {
	if i := h.bindings.remove(b); i >= 0 {
		h.rules = removeAt(h.rules, i)
	}
}

func (h *headers[B]) Match(found []B, _ string, headers message.Table) []B {
	for i, r := range h.rules {
		if r.matches(headers) {
			found = append(found, h.bindings.all[i])
		}
	}
	return found
}

func (r headerRule) matches(headers message.Table) bool {
	for _, f := range r.wanted {
		v, present := headers.Get(f.Name)
		// A null argument matches any value, as long as the header is present.
		matched := present && (f.Value.Kind() == message.KindNull || f.Value.Equal(v))
		if matched == r.matchAny { // one match decides "any", and one mismatch decides "all"
			return matched
		}
	}
	return !r.matchAny
}

// CopyKeys returns the additional routing keys in a message's CC or BCC header.
func CopyKeys(m *message.Message, header string) (keys []string) {
	list, _ := m.Headers.Get(header)
	values, _ := list.Array()
	for _, v := range values {
		if key, ok := v.Text(); ok {
			keys = append(keys, key)
		}
	}
	return keys
}
