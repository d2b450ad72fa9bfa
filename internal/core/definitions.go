package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// These limit an import, since an import runs in one batch. Each forwarding rule is compared with all the others.
const (
	maxDefinitions   = 100_000
	maxImportedRules = 1000
)

// Definitions are a broker's vhosts, users, policies, topology and forwarding rules, without its messages. In an import, an empty Vhost
// means the session's vhost.
type Definitions struct {
	Vhosts           []VhostDefinition
	Users            []UserDefinition
	Permissions      []auth.Permission
	TopicPermissions []auth.TopicPermission
	Policies         []PolicyDefinition
	Exchanges        []ExchangeDefinition
	Queues           []QueueDefinition
	Bindings         []BindingDefinition
	Forwards         []ForwardDefinition
	// Skipped has a phrase for each thing that the import leaves out. Import may add to it.
	Skipped []string

	compiling       *NotYet
	compiled        patterns
	compiledForKeys patterns // those of the topic permissions
}

// UserDefinition is an account. It has a Password if the hash is yet to be made.
type UserDefinition struct {
	auth.Account
	Password *Secret
}

// PolicyDefinition is a policy in a vhost.
type PolicyDefinition struct {
	Vhost string
	Policy
}

// BindingDefinition is a binding in a vhost.
type BindingDefinition struct {
	Vhost string
	Binding
}

// Import adds all the definitions, or none. A user, a permission or a policy replaces one of the same name, and a
// vhost's options replace its old ones if any is given. A queue or an exchange that exists already must have the same
// options. Import may return a [NotYet].
func (s *Session) Import(tx *store.Tx, all *Definitions, dryRun bool) (err error) {
	if err := s.RequireAdmin(); err != nil {
		return err
	}
	count := len(all.Vhosts) + len(all.Users) + len(all.Permissions) + len(all.TopicPermissions) +
		len(all.Policies) + len(all.Exchanges) + len(all.Queues) + len(all.Bindings)
	count += len(all.Forwards)
	if count > maxDefinitions {
		return fault.New(message.ErrTooLarge, "an import has at most %d definitions", maxDefinitions)
	}
	if len(all.Forwards) > maxImportedRules {
		return fault.New(message.ErrTooLarge, "an import has at most %d forwarding rules", maxImportedRules)
	}
	if err := s.RequireFileAccess("import forwarding rules"); err != nil && len(all.Forwards) > 0 {
		return err
	}
	for i := range all.Users {
		if u := &all.Users[i]; u.Password != nil {
			if u.Hash, err = s.Hash(u.Password); err != nil {
				return fmt.Errorf("user %.255q: %w", u.Name, err)
			}
			u.Password = nil
		}
	}
	if err := all.compileAhead(s.broker); err != nil {
		return err
	}
	all.skipAbsentGuest(s.broker)
	if err := s.checkImport(all); err != nil || dryRun {
		return err
	}
	if !tx.HasOwners(len(all.Queues)) {
		return store.ErrNoOwner
	}
	if err := tx.Room(count, 128); err != nil {
		return err
	}
	return s.WithAllRights(tx, func(privileged *Session) error {
		// The same checks have passed already. If one fails even so, the batch must not commit part of the import.
		tx.Fail(privileged.define(tx, all))
		return nil
	})
}

// skipAbsentGuest leaves out the rights of a guest who does not exist. A new RabbitMQ has that user, so a file may give
// it rights without listing it.
func (all *Definitions) skipAbsentGuest(b *Broker) {
	if b.users.ByName(auth.Guest) != nil || slices.ContainsFunc(all.Users, func(u UserDefinition) bool { return u.Name == auth.Guest }) {
		return
	}
	why := "there is no such user here"
	if !b.users.LoginRequired() && len(all.Users) == 0 {
		why += ", and until there is a user, anyone on this machine has all rights"
	}
	skips := func(what, user, vhost string) bool {
		if user == auth.Guest {
			all.Skipped = append(all.Skipped, fmt.Sprintf("%s of %q in vhost %.255q: %s", what, user, vhost, why))
		}
		return user == auth.Guest
	}
	all.Permissions = slices.DeleteFunc(all.Permissions, func(p auth.Permission) bool { return skips("the permissions", p.User, p.Vhost) })
	all.TopicPermissions = slices.DeleteFunc(all.TopicPermissions, func(p auth.TopicPermission) bool { return skips("a topic permission", p.User, p.Vhost) })
}

func (s *Session) define(tx *store.Tx, all *Definitions) (err error) {
	s.importing = true
	home := s.vhostName
	in := func(vhost string) *Session {
		s.vhostName = cmp.Or(vhost, home)
		return s
	}
	for _, v := range all.Vhosts {
		if v.IsZero() {
			err = cmp.Or(err, s.DeclareVhost(tx, v.Name))
		} else {
			err = cmp.Or(err, s.SetVhost(tx, v.Name, v.VhostOptions))
		}
	}
	for _, u := range all.Users {
		if old := s.broker.users.ByName(u.Name); old != nil {
			u.Origin = cmp.Or(u.Origin, old.Origin) // an import never unties a user
		}
		err = cmp.Or(err, s.SetAccount(tx, u.Account))
	}
	for _, p := range all.Permissions {
		p.Vhost = cmp.Or(p.Vhost, home)
		err = cmp.Or(err, s.grant(tx, p, all.compiled))
	}
	for _, p := range all.TopicPermissions {
		p.Vhost = cmp.Or(p.Vhost, home)
		err = cmp.Or(err, s.setTopicPermission(tx, p, all.compiledForKeys))
	}
	for _, p := range all.Policies {
		err = cmp.Or(err, in(p.Vhost).setPolicy(tx, p.Policy, all.compiled))
	}
	for _, x := range all.Exchanges {
		err = cmp.Or(err, in(x.Vhost).DeclareExchangeAs(tx, x))
	}
	for _, q := range all.Queues {
		_, failure := in(q.Vhost).DeclareQueueAs(tx, q)
		err = cmp.Or(err, failure)
	}
	for _, b := range all.Bindings {
		err = cmp.Or(err, in(b.Vhost).Bind(tx, b.Binding))
	}
	for _, f := range all.Forwards {
		err = cmp.Or(err, in(f.Vhost).setForward(tx, f.Source, f.URL, f.ForwardOptions))
	}
	return err
}

// plannedVhost is a vhost as it would be after some of an import's definitions.
type plannedVhost struct {
	current   *vhost // empty if the import creates the vhost
	exchanges map[string]ExchangeOptions
	queues    map[string]*QueueDefinition
	policies  map[string]bool // the policies that the import adds
	queueType string          // the default type, if the import sets it
}

func newPlannedVhost(name string, current *vhost) *plannedVhost {
	p := &plannedVhost{current, map[string]ExchangeOptions{}, map[string]*QueueDefinition{}, map[string]bool{}, ""}
	if current == nil {
		p.current = &vhost{name: name}
		for _, x := range standardExchanges {
			p.exchanges[x.name] = ExchangeOptions{Type: x.kind}
		}
	}
	return p
}

func (p *plannedVhost) findExchange(name string) (ExchangeOptions, bool) {
	if options, found := p.exchanges[name]; found {
		return options, true
	}
	return p.current.findExchange(name)
}

func (p *plannedVhost) findQueue(name string) (q QueueDefinition, exclusiveTo *Session, found bool) {
	if planned := p.queues[name]; planned != nil {
		return *planned, nil, true
	}
	return p.current.findQueue(name)
}

func (p *plannedVhost) defaultQueueType() string {
	return cmp.Or(p.queueType, p.current.defaultQueueType())
}

func (p *plannedVhost) addExchange(s *Session, x ExchangeDefinition) error {
	isNew, err := s.checkExchange(p, &x)
	if isNew {
		p.exchanges[x.Name] = x.Options
	}
	return err
}

func (p *plannedVhost) addQueue(s *Session, q QueueDefinition) error {
	isNew, err := s.checkQueue(p, &q, false)
	if isNew {
		p.queues[q.Name] = &q
	}
	return err
}

func (p *plannedVhost) addPolicy(given Policy, compiled patterns) error {
	current := p.current.policies.named
	if current[given.Name] == nil {
		p.policies[given.Name] = true
	}
	_, err := newPolicy(given, compiled.compile)
	return cmp.Or(err, checkPolicyCount(p.current.name, len(current)+len(p.policies)))
}

// checkImport runs the checks of every definition, in the order in which define adds them, and changes nothing.
func (s *Session) checkImport(all *Definitions) (err error) {
	b, privileged := s.broker, s.privileged()
	vhosts, newUsers := map[string]*plannedVhost{}, map[string]bool{}
	for _, v := range all.Vhosts {
		if vhosts[v.Name] == nil {
			vhosts[v.Name] = newPlannedVhost(v.Name, b.vhosts[v.Name])
		}
		if !v.IsZero() {
			vhosts[v.Name].queueType = v.normalized().DefaultQueueType
		}
		if refusal := cmp.Or(codec.CheckName("vhost", v.Name), v.Check()); err == nil && refusal != nil {
			err = fmt.Errorf("vhost %.255q: %w", v.Name, refusal)
		}
	}
	for _, u := range all.Users {
		newUsers[u.Name] = true
		if refusal := u.Check(); err == nil && refusal != nil {
			err = fmt.Errorf("user %.255q: %w", u.Name, refusal)
		}
	}
	try := func(what, vhostName, name string, check func(*plannedVhost) error) {
		if err != nil {
			return
		}
		vhostName = cmp.Or(vhostName, s.vhostName)
		if v := b.vhosts[vhostName]; v != nil && vhosts[vhostName] == nil {
			vhosts[vhostName] = newPlannedVhost(vhostName, v)
		}
		if planned := vhosts[vhostName]; planned != nil {
			err = check(planned)
		} else {
			err = noVhost(vhostName)
		}
		if err != nil {
			err = fmt.Errorf("%s %.255q in vhost %.255q: %w", what, name, vhostName, err)
		}
	}
	for _, p := range all.Permissions {
		try("the permissions of", p.Vhost, p.User, func(*plannedVhost) error {
			if !newUsers[p.User] && b.users.ByName(p.User) == nil {
				return noUser(p.User)
			}
			_, err := p.Compile(all.compiled.compile)
			return err
		})
	}
	for _, p := range all.TopicPermissions {
		try("a topic permission of", p.Vhost, p.User, func(*plannedVhost) error {
			if !newUsers[p.User] && b.users.ByName(p.User) == nil {
				return noUser(p.User)
			}
			_, err := p.Compile(all.compiledForKeys.or(route.CompileKeyPattern))
			return err
		})
	}
	for _, p := range all.Policies {
		try("policy", p.Vhost, p.Name, func(v *plannedVhost) error { return v.addPolicy(p.Policy, all.compiled) })
	}
	for _, x := range all.Exchanges {
		try("exchange", x.Vhost, x.Name, func(v *plannedVhost) error { return v.addExchange(privileged, x) })
	}
	for _, q := range all.Queues {
		try(string(q.Kind), q.Vhost, q.Name, func(v *plannedVhost) error { return v.addQueue(privileged, q) })
	}
	for _, d := range all.Bindings {
		try("a binding to", d.Vhost, d.Destination, func(v *plannedVhost) error { return privileged.checkBinding(v, d.Binding) })
	}
	rules := b.forwards.planned()
	for _, f := range all.Forwards {
		try("the forwarding rule", f.Vhost, cmp.Or(f.Name, f.Source), func(v *plannedVhost) error { return v.planForward(f, &rules) })
	}
	return err
}
