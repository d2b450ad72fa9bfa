package rabbit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/core/auth/password"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Export writes the definitions as RabbitMQ's definitions.json, one piece in each batch.
type Export struct {
	// Vhost, if set, limits the export to that vhost and leaves its name out, so that the document can be imported into
	// another vhost.
	Vhost string
	// Wants, if it is set, chooses the members of the document by their names.
	Wants func(member string) bool

	started   bool
	lockedOut int       // the users whose passwords RabbitMQ cannot check
	sections  []section // the sections that are left to write
	open      bool      // the first of those sections has been started
	// These are the separators to write before the next member and the next item.
	beforeMember, beforeItem string
	piece                    bytes.Buffer
}

// section is one list of the document. write adds a few more of its items to the piece.
type section struct {
	name  string
	write func(*store.Tx, *core.Session) (more bool, err error)
}

func sectionOf[From, To any](e *Export, name string, listing core.Listing[From], convert func(From) To) section {
	reader, encoder, item := listing.Reader(), json.NewEncoder(&e.piece), new(To)
	return section{name, func(tx *store.Tx, s *core.Session) (bool, error) {
		some, more, err := reader.Read(tx, s)
		for _, definition := range some {
			e.piece.WriteString(e.beforeItem)
			*item, e.beforeItem = convert(definition), ","
			if err := encoder.Encode(item); err != nil {
				return false, err
			}
			e.piece.Truncate(e.piece.Len() - len("\n"))
		}
		return more, err
	}}
}

func (e *Export) start(tx *store.Tx, s *core.Session, all *core.Export) {
	if e.Vhost == "" {
		e.sections = []section{
			sectionOf(e, "users", all.Users, e.user),
			sectionOf(e, "vhosts", all.Vhosts, VhostOf),
			sectionOf(e, "permissions", all.Permissions, PermissionOf),
			sectionOf(e, "topic_permissions", all.TopicPermissions, TopicPermissionOf),
		}
	}
	e.sections = append(e.sections,
		// coney has no parameters, but rabbitmqadmin refuses a document without the list.
		section{"parameters", func(*store.Tx, *core.Session) (bool, error) { return false, nil }},
		sectionOf(e, "policies", all.Policies, e.policy),
		sectionOf(e, "queues", all.Queues, func(q core.QueueDefinition) Queue { q.Vhost = e.written(q.Vhost); return QueueOf(q) }),
		sectionOf(e, "exchanges", all.Exchanges, func(x core.ExchangeDefinition) Exchange { x.Vhost = e.written(x.Vhost); return ExchangeOf(x) }),
		sectionOf(e, "bindings", all.Bindings, func(b core.BindingDefinition) Binding { b.Vhost = e.written(b.Vhost); return BindingOf(b) }),
	)
	if rules := s.ForwardDefinitions(tx, e.Vhost); rules != nil {
		e.sections = append(e.sections,
			sectionOf(e, "forwards", rules, func(f core.ForwardDefinition) Forward { f.Vhost = e.written(f.Vhost); return ForwardOf(f) }))
	}
	e.sections = slices.DeleteFunc(e.sections, func(s section) bool { return !e.wants(s.name) })
	e.started = true
}

func (e *Export) user(a auth.Account) User {
	if password.IsOwn(a.Hash) {
		e.lockedOut++
	}
	return UserOf(a)
}

// policy leaves out the keys for which RabbitMQ 4 would refuse the whole document.
func (e *Export) policy(d core.PolicyDefinition) Policy {
	d.Vhost = e.written(d.Vhost)
	p := PolicyOf(d)
	p.Settings = slices.DeleteFunc(p.Settings, func(f message.Field) bool { return isMirroringKey(f.Name) })
	return p
}

// WarningMember is the member of an exported document that has a warning for its reader, if there is one.
const WarningMember = "coney_warning"

// written returns a vhost's name as it is written in the document.
func (e *Export) written(vhost string) string {
	if e.Vhost != "" {
		return ""
	}
	return vhost
}

// Next returns the next piece of the document, which ends between two characters and may be empty. It is valid
// until the next call.
func (e *Export) Next(tx *store.Tx, s *core.Session) (piece []byte, more bool, err error) {
	e.piece.Reset()
	if !e.started {
		all, err := s.Export(tx, e.Vhost)
		if err != nil {
			return nil, false, err
		}
		e.start(tx, s, all)
		e.piece.WriteByte('{')
		if e.wants("rabbitmq_version") {
			e.piece.WriteString(`"rabbitmq_version":"` + Version + `"`)
			e.beforeMember = ","
		}
	}
	for ; len(e.sections) > 0; e.sections = e.sections[1:] {
		if !e.open {
			e.piece.WriteString(e.beforeMember + `"` + e.sections[0].name + `":[`)
			e.open, e.beforeMember, e.beforeItem = true, ",", ""
		}
		if more, err := e.sections[0].write(tx, s); more || err != nil {
			return e.piece.Bytes(), more, err
		}
		e.piece.WriteByte(']')
		e.open = false
	}
	if e.lockedOut > 0 && e.wants(WarningMember) {
		fmt.Fprintf(&e.piece, `,"%s":"RabbitMQ cannot check a password that was set in coney, so importing this into RabbitMQ `+
			`locks out each user whose hashing_algorithm is coney_argon2id (%d here) until it is given a new password"`, WarningMember, e.lockedOut)
	}
	e.piece.WriteByte('}')
	return e.piece.Bytes(), false, nil
}

func (e *Export) wants(member string) bool { return e.Wants == nil || e.Wants(member) }
