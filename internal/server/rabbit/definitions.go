package rabbit

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/message"
)

// Import is a definitions.json in coney's terms. What RabbitMQ would import and coney cannot is skipped, in a way that
// gives no one a right, and is named in Skipped. Only what is wrong in RabbitMQ too refuses the document.
type Import struct {
	core.Definitions

	into string
	// missing has the vhosts, users, exchanges and queues that were skipped, so that what refers to them is skipped too.
	missing map[named]bool
	// declared has the exchanges and queues so far, each with a text that is the same for an equal declaration.
	declared map[named]string
	// patterns has the result of checking each pattern.
	patterns map[patternUse]error
	// looseTypes has the default queue types that the document gives where RabbitMQ does not read them.
	looseTypes map[string]string
}

type named struct{ vhost, kind, name string }

// importer reads the items of one section.
type importer struct {
	section string
	add     func(*Import, *item)
	// isGlobal says that the section is skipped in an import into one vhost.
	isGlobal bool
}

// importers are in an order in which an item comes after those that it refers to.
var importers = []importer{
	{"vhosts", (*Import).addVhost, true},
	{"users", (*Import).addUser, true},
	{"permissions", (*Import).addPermission, true},
	{"topic_permissions", (*Import).addTopicPermission, true},
	{"policies", (*Import).addPolicy, false},
	{"exchanges", (*Import).addExchange, false},
	{"queues", (*Import).addQueue, false},
	{"bindings", (*Import).addBinding, false},
}

const (
	forwardsSection = "forwards"
	maxSkipped      = 100_000
)

// Parse reads a document. If into names a vhost, everything is imported into that vhost, and the document's users and
// vhosts are skipped.
func Parse(text []byte, into string) (*Import, error) {
	whole, err := Decode[json.RawMessage](text)
	if err != nil {
		return nil, err
	} else if !bytes.HasPrefix(whole, []byte("{")) {
		return nil, fault.Invalid("the JSON must be an object")
	}
	document := newItem(jsonx.Raw(whole))
	if err := checkIsDefinitions(document); err != nil {
		return nil, err
	}
	in := &Import{into: into, missing: map[named]bool{}, declared: map[named]string{}, patterns: map[patternUse]error{}, looseTypes: map[string]string{}}
	in.skipUnread(document)
	for _, each := range importers {
		if items := document.get(each.section); each.isGlobal && into != "" {
			in.skipSection(each.section, items)
		} else if err := in.addSection(each, items); err != nil {
			return nil, err
		}
	}
	in.noteAdministrators(document.get("rabbit_version") != "")
	if len(in.Skipped) > maxSkipped {
		return nil, fault.New(message.ErrTooLarge, "an import skips at most %d things", maxSkipped)
	}
	return in, in.addForwards(document.get(forwardsSection))
}

func sectionNames() []string {
	return append(Each(importers, func(i importer) string { return i.section }), forwardsSection)
}

// checkIsDefinitions refuses the JSON of something else, which would otherwise be imported as nothing.
func checkIsDefinitions(document *item) error {
	known := append(sectionNames(), "parameters", "global_parameters", "rabbit_version", "rabbitmq_version")
	if len(document.members) > 0 && !slices.ContainsFunc(known, func(name string) bool { return document.get(name) != "" }) {
		return fault.Invalid("these are not definitions: the JSON has none of %s", strings.Join(sectionNames(), ", "))
	}
	return nil
}

func (in *Import) addSection(each importer, items jsonx.Raw) error {
	if items != "" && !items.IsArray() {
		return fault.Invalid("%s must be a list", each.section)
	}
	number := 0
	for object := range items.Elements() {
		number++
		if !object.IsObject() {
			in.skip("item %d of %s, which is not an object", number, each.section)
			continue
		}
		it := newItem(object)
		each.add(in, it)
		if it.err != nil {
			return fmt.Errorf("item %d of %s, %s: %w", number, each.section, it.label, it.err)
		}
	}
	return nil
}

func (in *Import) skip(format string, args ...any) {
	if len(in.Skipped) <= maxSkipped {
		in.Skipped = append(in.Skipped, fmt.Sprintf(format, args...))
	}
}

// skipUnread reports the parts of a document that no importer reads.
func (in *Import) skipUnread(document *item) {
	read := map[string]jsonx.Raw{"limits": document.get("limits")}
	for _, name := range sectionNames() {
		read[name] = document.get(name)
	}
	for _, m := range document.members {
		if read[strings.ToLower(m.name)] != m.value {
			in.skipSection(m.name, m.value)
		}
	}
	// The export of a single vhost describes it with these members, which RabbitMQ does not import either.
	if limits := document.get("limits"); !isEmpty(limits) {
		in.skip("the limits of the exported vhost: %s", describeLimits(limits))
	}
	metadata := document.get("metadata")
	if kind := shortType(metadata.Get("default_queue_type").Text()); kind == quorumType || kind == streamType {
		in.skip("the default queue type of the exported vhost, %s: set it on the vhost that you import into", kind)
	}
	if description := metadata.Get("description"); description.IsString() && description != `""` || !isEmpty(metadata.Get("tags")) {
		in.skip("the description and the tags of the exported vhost")
	}
}

// skipSection reports a section as skipped. It names the items but not their values, which may hold the passwords of
// shovels. A member that is not a list, such as a version, has no items.
func (in *Import) skipSection(name string, items jsonx.Raw) {
	for object := range items.Elements() {
		component := object.Get("component").Text()
		what := "an item"
		if words := strings.TrimSpace(component + " " + cmp.Or(object.Get("name"), object.Get("user")).Text()); words != "" {
			what = fmt.Sprintf("%.255q", words)
		}
		what += fmt.Sprintf(" in %.64q", name) + ofVhost(object.Get("vhost").Text())
		switch value := object.Get("value"); component {
		case "vhost-limits":
			what += ": " + describeLimits(value)
		case "operator_policy":
			what += ": " + describeLimits(value.Get("definition"))
		}
		in.skip("%s", what)
	}
}

func ofVhost(vhost string) string {
	if vhost == "" {
		return ""
	}
	return fmt.Sprintf(" in vhost %.255q", vhost)
}

// describeLimits says which limits will not be enforced. RabbitMQ writes them as an object, or as a list of pairs.
func describeLimits(limits jsonx.Raw) string {
	var names []string
	for name := range limits.Members() {
		names = append(names, name)
	}
	for pair := range limits.Elements() {
		for first := range pair.Elements() {
			names = append(names, first.Text())
			break
		}
	}
	return fmt.Sprintf("nothing here enforces %.255q", cmp.Or(strings.Join(names, ", "), "limits"))
}

// place labels an item and returns its vhost. It skips an item whose vhost was skipped.
func (in *Import) place(it *item, label string) (vhost string, ok bool) {
	vhost = cmp.Or(in.into, it.text("vhost"))
	it.label = label + ofVhost(vhost)
	if in.missing[named{kind: "vhost", name: vhost}] && it.get("vhost") != "" {
		in.skip("%s, whose vhost was skipped", it.label)
		return vhost, false
	}
	return vhost, it.err == nil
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
