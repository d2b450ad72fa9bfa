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
	// Add makes b match this key and these arguments, or says why they are not valid.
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
		return &topic[B]{}
	case "headers":
		return &headers[B]{}
	}
	return nil
}

func without[B comparable](list []B, b B) []B {
	if i := slices.Index(list, b); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}

type direct[B comparable] map[string][]B

func (d direct[B]) Add(b B, key string, _ message.Table) error {
	d[key] = append(d[key], b)
	return nil
}

func (d direct[B]) Remove(b B, key string) {
	if d[key] = without(d[key], b); len(d[key]) == 0 {
		delete(d, key)
	}
}

func (d direct[B]) Match(found []B, key string, _ message.Table) []B { return append(found, d[key]...) }

type fanout[B comparable] struct{ all []B }

func (f *fanout[B]) Add(b B, _ string, _ message.Table) error {
	f.all = append(f.all, b)
	return nil
}

func (f *fanout[B]) Remove(b B, _ string) { f.all = without(f.all, b) }

func (f *fanout[B]) Match(found []B, _ string, _ message.Table) []B { return append(found, f.all...) }

type headers[B comparable] struct{ rules []headerRule[B] }

type headerRule[B comparable] struct {
	binding B
	wanted  message.Table
	anyOne  bool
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
	h.rules = append(h.rules, headerRule[B]{b, wanted, quantifier == "any"})
	return nil
}

func (h *headers[B]) Remove(b B, _ string) {
	h.rules = slices.DeleteFunc(h.rules, func(r headerRule[B]) bool { return r.binding == b })
}

func (h *headers[B]) Match(found []B, _ string, headers message.Table) []B {
	for _, r := range h.rules {
		if r.matches(headers) {
			found = append(found, r.binding)
		}
	}
	return found
}

func (r headerRule[B]) matches(headers message.Table) bool {
	for _, f := range r.wanted {
		v, present := headers.Get(f.Name)
		// A null argument asks only that the header be there.
		if ok := present && (f.Value.Kind() == message.KindNull || f.Value.Equal(v)); ok == r.anyOne {
			return ok
		}
	}
	return !r.anyOne
}

// CopyKeys returns the further routing keys in a message's CC or BCC header.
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
