package rabbit

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/message"
)

// Document is a definitions.json.
type Document struct {
	Version          string            `json:"rabbitmq_version"`
	Users            []User            `json:"users,omitzero"`
	Vhosts           []Vhost           `json:"vhosts,omitzero"`
	Permissions      []Permission      `json:"permissions,omitzero"`
	TopicPermissions []TopicPermission `json:"topic_permissions,omitzero"`
	Policies         []Policy          `json:"policies"`
	Queues           []Queue           `json:"queues"`
	Exchanges        []Exchange        `json:"exchanges"`
	Bindings         []Binding         `json:"bindings"`
	Forwards         []Forward         `json:"forwards,omitzero"`
}

// Vhost is a vhost in a document. Besides its name, only the default type of its queues has an effect in RabbitMQ.
type Vhost struct {
	Name string `json:"name"`
	queueDefault
	Metadata queueDefault `json:"metadata,omitzero"`
	Limits   Table        `json:"limits,omitempty"`
}

type queueDefault struct {
	QueueType string `json:"default_queue_type,omitempty"`
}

// Import is a document in coney's terms, and a sentence for each thing in it that was skipped.
type Import struct {
	core.Definitions
	Skipped []string

	into string
	// missing has the exchanges and queues that were skipped, so that their bindings are skipped too.
	missing map[end]bool
}

type end struct{ vhost, kind, name string }

var sections = []string{"users", "vhosts", "permissions", "topic_permissions", "policies", "queues", "exchanges", "bindings", "forwards"}

// Parse reads a document. If into names a vhost, everything is imported into that vhost, and the document's users and
// vhosts are skipped.
func Parse(text []byte, into string) (*Import, error) {
	parts, err := Decode[map[string]json.RawMessage](text)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(sections, func(name string) bool { return parts[name] != nil }) {
		return nil, fault.Invalid("these are not definitions: the JSON has none of %s", strings.Join(sections, ", "))
	}
	d, err := Decode[Document](text)
	if err != nil {
		return nil, err
	}
	in := &Import{into: into, missing: map[end]bool{}}
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		if !slices.Contains(sections, strings.ToLower(name)) || into != "" && slices.Contains(sections[:4], name) {
			in.skipSection(name, jsonx.Raw(parts[name]))
		}
	}
	if into == "" {
		err = in.addAccess(&d)
	}
	return in, cmp.Or(err, in.addPolicies(d.Policies), in.addExchanges(d.Exchanges), in.addQueues(d.Queues), in.addBindings(d.Bindings),
		in.addForwards(d.Forwards))
}

func (in *Import) skip(format string, args ...any) {
	in.Skipped = append(in.Skipped, fmt.Sprintf(format, args...))
}

// skipSection reports a section as skipped. It names the items but not their values, which may hold the passwords of
// shovels.
func (in *Import) skipSection(name string, items jsonx.Raw) {
	if !items.IsArray() {
		return // such as a version
	}
	for item := range items.Elements() {
		if what := strings.TrimSpace(item.Get("component").Text() + " " + cmp.Or(item.Get("name"), item.Get("user")).Text()); what != "" {
			in.skip("%.255q in %.64q", what, name)
		} else {
			in.skip("an item in %.64q", name)
		}
	}
}

func (in *Import) addAccess(d *Document) error {
	for _, v := range d.Vhosts {
		if kind := cmp.Or(v.QueueType, v.Metadata.QueueType); kind == quorumType || kind == streamType {
			in.skip("the default queue type of vhost %.255q: a queue that is declared without a type is classic", v.Name)
		}
		in.Vhosts = append(in.Vhosts, v.Name)
		if len(v.Limits) > 0 {
			in.skip("the limits of vhost %.255q", v.Name)
		}
	}
	for _, u := range d.Users {
		defined, err := u.Definition()
		if err != nil {
			return err
		}
		in.Users = append(in.Users, defined)
	}
	in.Permissions = Each(d.Permissions, Permission.Definition)
	for _, p := range d.TopicPermissions {
		if defined := p.Definition(); defined.IsOnDefaultExchange() {
			in.skip("the topic permission of %.255q on the default exchange, which has no effect in RabbitMQ either", p.User)
		} else {
			in.TopicPermissions = append(in.TopicPermissions, defined)
		}
	}
	return nil
}

func (in *Import) addPolicies(all []Policy) error {
	for _, p := range all {
		p.Vhost = cmp.Or(in.into, p.Vhost)
		defined, unknown, err := p.Definition()
		if err != nil {
			return err
		}
		for _, key := range unknown {
			in.skip("the key %.64q of policy %.255q", key, p.Name)
		}
		in.Policies = append(in.Policies, defined)
	}
	return nil
}

func (in *Import) addExchanges(all []Exchange) error {
	for _, x := range all {
		x.Vhost = cmp.Or(in.into, x.Vhost)
		defined, err := x.Definition()
		switch kind := defined.Options.Type; {
		case err != nil:
			return err
		case x.Name == "":
		case strings.HasPrefix(x.Name, "amq.rabbitmq.") || strings.HasPrefix(kind, "x-") && !core.KnowsExchangeType(kind):
			in.missing[end{x.Vhost, "exchange", x.Name}] = true
			in.skip("exchange %.255q, of type %.64q, which only RabbitMQ has", x.Name, kind)
		default:
			in.Exchanges = append(in.Exchanges, defined)
		}
	}
	return nil
}

func (in *Import) addQueues(all []Queue) error {
	for _, q := range all {
		q.Vhost = cmp.Or(in.into, q.Vhost)
		kind, _ := message.Table(q.Arguments).Get("x-queue-type")
		if strings.HasPrefix(q.Name, "amq.") || strings.Contains(q.Type+kind.String(), "mqtt") {
			in.missing[end{q.Vhost, "queue", q.Name}] = true
			in.skip("queue %.255q, which the server made for a client", q.Name)
			continue
		}
		defined, err := q.Definition()
		if err != nil {
			return err
		}
		in.Queues = append(in.Queues, defined)
	}
	return nil
}

func (in *Import) addBindings(all []Binding) error {
	for _, b := range all {
		b.Vhost = cmp.Or(in.into, b.Vhost)
		switch {
		case b.DestinationType != "queue" && b.DestinationType != "exchange":
			return fault.Invalid("a binding to %.255q: destination_type must be queue or exchange", b.Destination)
		case b.Source == "": // every queue has a binding from the default exchange already
		case strings.HasPrefix(b.Source, "amq.rabbitmq.") || in.missing[end{b.Vhost, "exchange", b.Source}] || in.missing[end{b.Vhost, b.DestinationType, b.Destination}]:
			in.skip("a binding from %.255q to %.255q, one of which is missing here", b.Source, b.Destination)
		default:
			in.Bindings = append(in.Bindings, b.Definition())
		}
	}
	return nil
}

// Summary counts what an import holds.
type Summary struct {
	Vhosts           int      `opt:"vhosts,always"`
	Users            int      `opt:"users,always"`
	Permissions      int      `opt:"permissions,always"`
	Policies         int      `opt:"policies,always"`
	Exchanges        int      `opt:"exchanges,always"`
	Queues           int      `opt:"queues,always"`
	Bindings         int      `opt:"bindings,always"`
	TopicPermissions int      `opt:"topic-permissions"`
	Forwards         int      `opt:"forwards"`
	Skipped          []string `opt:"skipped,always"`
}

// Summary counts what the import holds.
func (in *Import) Summary() Summary {
	return Summary{
		len(in.Vhosts), len(in.Users), len(in.Permissions), len(in.Policies), len(in.Exchanges), len(in.Queues), len(in.Bindings),
		len(in.TopicPermissions), len(in.Forwards), in.Skipped,
	}
}
