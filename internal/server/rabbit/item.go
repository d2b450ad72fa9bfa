package rabbit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
)

// item is one object of a document. Its methods read the members, treat null as absent, and keep the first error. No
// error quotes a member's value, which may be a password.
type item struct {
	members []member
	// label names the item in errors and in the list of what is skipped.
	label string
	err   error
}

type member struct {
	name  string
	value jsonx.Raw
}

func newItem(object jsonx.Raw) *item {
	it := &item{}
	for name, value := range object.Members() {
		it.members = append(it.members, member{name, value})
	}
	return it
}

// get returns the first member of this name, which is the one that RabbitMQ reads. A name in another case counts only
// if there is none.
func (it *item) get(name string) jsonx.Raw {
	i := slices.IndexFunc(it.members, func(m member) bool { return m.name == name })
	if i < 0 {
		i = slices.IndexFunc(it.members, func(m member) bool { return strings.EqualFold(m.name, name) })
	}
	if i < 0 || it.members[i].value == "null" {
		return ""
	}
	return it.members[i].value
}

func (it *item) fail(err error) { it.err = cmp.Or(it.err, err) }

func (it *item) text(name string) string {
	raw := it.get(name)
	if raw != "" && !raw.IsString() {
		it.fail(fault.Invalid("%s must be a text", name))
		return ""
	}
	return strings.Clone(raw.Text()) // so that a name does not keep the whole document in memory
}

func (it *item) table(name string) (t Table) {
	if raw := it.get(name); raw != "" {
		if err := t.UnmarshalJSON([]byte(raw)); err != nil {
			it.fail(fmt.Errorf("%s: %w", name, err))
		}
	}
	return t
}

func (it *item) tags() Tags {
	tags, ok := readTags(jsonx.Raw(strings.Clone(string(cmp.Or(it.get("tags"), "[]")))))
	if !ok {
		it.fail(fault.Invalid("tags must be a list of texts"))
	}
	return tags
}

// flag reads a boolean, which RabbitMQ lets have any value in an exchange.
func (in *Import) flag(it *item, name string, unlessGiven bool) Bool {
	raw := it.get(name)
	if raw == "" {
		return Bool(unlessGiven)
	}
	yes, err := option.PairOf(name, raw).Bool()
	if err != nil {
		in.skip("the member %s of %s, which is neither true nor false", name, it.label)
		return Bool(unlessGiven)
	}
	return Bool(yes)
}

// isEmpty reports whether a value is absent, or is an empty list or object.
func isEmpty(raw jsonx.Raw) bool {
	isNested := raw.IsArray() || raw.IsObject()
	return raw == "" || isNested && strings.TrimSpace(string(raw[1:len(raw)-1])) == ""
}
