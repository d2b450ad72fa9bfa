package rabbit

import (
	"encoding/json"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

// Export writes the definitions as RabbitMQ's definitions.json, a piece in each batch.
type Export struct {
	// Vhost, if it is set, keeps only what is inside that vhost, and leaves its name out, so that it can be
	// imported into another.
	Vhost string
	// Wants, if it is set, chooses the members of the document by their names.
	Wants func(member string) bool

	started  bool
	sections []section // those that are left
	// These are what the next member and the next item start with.
	beforeMember, beforeItem string
	open                     bool // the first of the sections has been begun
}

// section is one list of the document. read returns a few more of its items as JSON.
type section struct {
	name string
	read func(*store.Tx, *core.Session) (items [][]byte, more bool, err error)
}

func sectionOf[From, To any](name string, listing core.Listing[From], convert func(From) To) section {
	reader := listing.Reader()
	return section{name, func(tx *store.Tx, s *core.Session) ([][]byte, bool, error) {
		some, more, err := reader.Read(tx, s)
		items := make([][]byte, len(some))
		for i := 0; i < len(some) && err == nil; i++ {
			items[i], err = json.Marshal(convert(some[i]))
		}
		return items, more, err
	}}
}

func (e *Export) start(all *core.Export) {
	if e.Vhost == "" {
		e.sections = []section{
			sectionOf("users", all.Users, UserOf),
			sectionOf("vhosts", all.Vhosts, func(name string) Vhost { return Vhost{Name: name} }),
			sectionOf("permissions", all.Permissions, PermissionOf),
		}
	}
	e.sections = append(e.sections,
		sectionOf("policies", all.Policies, func(p core.PolicyDefinition) Policy { p.Vhost = e.written(p.Vhost); return PolicyOf(p) }),
		sectionOf("queues", all.Queues, func(q core.QueueDefinition) Queue { q.Vhost = e.written(q.Vhost); return QueueOf(q) }),
		sectionOf("exchanges", all.Exchanges, func(x core.ExchangeDefinition) Exchange { x.Vhost = e.written(x.Vhost); return ExchangeOf(x) }),
		sectionOf("bindings", all.Bindings, func(b core.BindingDefinition) Binding { b.Vhost = e.written(b.Vhost); return BindingOf(b) }),
	)
	e.sections = slices.DeleteFunc(e.sections, func(s section) bool { return !e.wants(s.name) })
	e.started = true
}

// written returns a vhost's name as the document gives it.
func (e *Export) written(vhost string) string {
	if e.Vhost != "" {
		return ""
	}
	return vhost
}

// Next returns the next piece of the document, which ends between two characters and may be empty.
func (e *Export) Next(tx *store.Tx, s *core.Session) (piece []byte, more bool, err error) {
	if !e.started {
		all, err := s.Export(tx, e.Vhost)
		if err != nil {
			return nil, false, err
		}
		e.start(all)
		piece = append(piece, '{')
		if e.wants("rabbitmq_version") {
			piece, e.beforeMember = append(piece, `"rabbitmq_version":"`+Version+`"`...), ","
		}
	}
	for ; len(e.sections) > 0; e.sections = e.sections[1:] {
		if !e.open {
			piece = append(piece, e.beforeMember+`"`+e.sections[0].name+`":[`...)
			e.open, e.beforeMember, e.beforeItem = true, ",", ""
		}
		items, more, err := e.sections[0].read(tx, s)
		for _, item := range items {
			piece, e.beforeItem = append(append(piece, e.beforeItem...), item...), ","
		}
		if more || err != nil {
			return piece, more, err
		}
		piece, e.open = append(piece, ']'), false
	}
	return append(piece, '}'), false, nil
}

func (e *Export) wants(member string) bool { return e.Wants == nil || e.Wants(member) }
