package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// maxDefinitions bounds an import, which is one batch.
const maxDefinitions = 100_000

// Definitions are all that a broker has been told, without its messages. In an import, an empty Vhost is
// the session's.
type Definitions struct {
	Vhosts      []string
	Users       []UserDefinition
	Permissions []Permission
	Policies    []PolicyDefinition
	Exchanges   []ExchangeDefinition
	Queues      []QueueDefinition
	Bindings    []BindingDefinition

	compiling *NotYet
	compiled  patterns
}

// UserDefinition is an account and, if its hash is yet to be made, its password.
type UserDefinition struct {
	Account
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

// Import adds definitions, all or none. Users, permissions and policies replace those of the same name;
// a queue or an exchange that exists must be the same. It may return a [NotYet].
func (s *Session) Import(tx *store.Tx, all *Definitions, dryRun bool) (err error) {
	if err := s.RequireAdmin(); err != nil {
		return err
	}
	count := len(all.Vhosts) + len(all.Users) + len(all.Permissions) + len(all.Policies) + len(all.Exchanges) + len(all.Queues) + len(all.Bindings)
	if count > maxDefinitions {
		return fault.New(message.ErrTooLarge, "an import has at most %d definitions", maxDefinitions)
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
	if err := newRehearsal(s).run(all); err != nil || dryRun {
		return err
	}
	if !tx.HasOwners(len(all.Queues)) {
		return store.ErrNoOwner
	}
	if err := tx.Room(count, 128); err != nil {
		return err
	}
	return s.WithAllRights(tx, func(owner *Session) error {
		// The rehearsal has met every refusal. Should one be left, the batch must not commit a part.
		tx.Fail(owner.define(tx, all))
		return nil
	})
}

func (s *Session) define(tx *store.Tx, all *Definitions) (err error) {
	s.importing = true
	home := s.vhostName
	in := func(vhost string) *Session {
		s.vhostName = cmp.Or(vhost, home)
		return s
	}
	for _, name := range all.Vhosts {
		err = cmp.Or(err, s.DeclareVhost(tx, name))
	}
	for _, u := range all.Users {
		err = cmp.Or(err, s.SetAccount(tx, u.Account))
	}
	for _, p := range all.Permissions {
		p.Vhost = cmp.Or(p.Vhost, home)
		err = cmp.Or(err, s.grant(tx, p, all.compiled))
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
	return err
}

// rehearsal checks an import against the broker as it would be at each step, and changes nothing.
type rehearsal struct {
	*Broker
	home      string
	newVhosts map[string]bool
	newUsers  map[string]bool
	policies  map[string]int // how many each vhost gains
	exchanges map[placedName]ExchangeOptions
	queues    map[placedName]QueueDefinition
}

type placedName struct{ vhost, name string }

func newRehearsal(s *Session) *rehearsal {
	return &rehearsal{
		s.broker, s.vhostName, map[string]bool{}, map[string]bool{}, map[string]int{}, map[placedName]ExchangeOptions{}, map[placedName]QueueDefinition{},
	}
}

func (r *rehearsal) run(all *Definitions) (err error) {
	for _, name := range all.Vhosts {
		r.newVhosts[name], err = true, cmp.Or(err, CheckName("vhost", name))
	}
	for _, u := range all.Users {
		if r.newUsers[u.Name] = true; err == nil && u.Check() != nil {
			err = fmt.Errorf("user %.255q: %w", u.Name, u.Check())
		}
	}
	try := func(what, vhostName, name string, check func(*vhost) error) {
		if err != nil {
			return
		}
		vhostName = cmp.Or(vhostName, r.home)
		if v := r.vhosts[vhostName]; v != nil || r.newVhosts[vhostName] {
			err = check(cmp.Or(v, &vhost{name: vhostName}))
		} else {
			err = noVhost(vhostName)
		}
		if err != nil {
			err = fmt.Errorf("%s %.255q in vhost %.255q: %w", what, name, vhostName, err)
		}
	}
	for _, p := range all.Permissions {
		try("the permissions of", p.Vhost, p.User, func(*vhost) error { return r.permission(p, all.compiled) })
	}
	for _, p := range all.Policies {
		try("policy", p.Vhost, p.Name, func(v *vhost) error { return r.policy(v, p.Policy, all.compiled) })
	}
	for _, x := range all.Exchanges {
		try("exchange", x.Vhost, x.Name, func(v *vhost) error { return r.exchange(v, x) })
	}
	for _, q := range all.Queues {
		try(string(q.Kind), q.Vhost, q.Name, func(v *vhost) error { return r.queue(v, q) })
	}
	for _, b := range all.Bindings {
		try("a binding to", b.Vhost, b.Destination, func(v *vhost) error { return r.binding(v, b.Binding) })
	}
	return err
}

func (r *rehearsal) permission(p Permission, compiled patterns) error {
	if !r.newUsers[p.User] && r.users.byName[p.User] == nil {
		return fault.New(message.ErrNotFound, "there is no such user")
	}
	_, err := p.compile(compiled)
	return err
}

func (r *rehearsal) policy(v *vhost, p Policy, compiled patterns) error {
	if v.policies.named[p.Name] == nil {
		if r.policies[v.name]++; r.policies[v.name]+len(v.policies.named) > maxPolicies {
			return tooManyPolicies(v.name)
		}
	}
	_, err := newPolicy(p, compiled)
	return err
}

func (r *rehearsal) findExchange(v *vhost, name string) (ExchangeOptions, bool) {
	if x := v.exchanges[name]; x != nil {
		return x.options, true
	}
	if i := slices.IndexFunc(standardExchanges, func(x standardExchange) bool { return x.name == name }); i >= 0 {
		return ExchangeOptions{Type: standardExchanges[i].kind}, true
	}
	options, found := r.exchanges[placedName{v.name, name}]
	return options, found
}

func (r *rehearsal) exchange(v *vhost, x ExchangeDefinition) error {
	if err := cmp.Or(x.Options.check(), checkRouting("", x.Arguments)); err != nil {
		return err
	}
	if current, found := r.findExchange(v, x.Name); !found {
		r.exchanges[placedName{v.name, x.Name}] = x.Options
		return checkUnreservedName("exchange", x.Name)
	} else if difference := option.Difference(current, x.Options); difference != "" {
		return fault.New(message.ErrConflict, "it exists with %s", difference)
	}
	return nil
}

func (r *rehearsal) findQueue(v *vhost, name string) (QueueDefinition, bool) {
	if d := v.destinations[name]; d != nil {
		return d.Definition(), true
	}
	q, found := r.queues[placedName{v.name, name}]
	return q, found
}

func (r *rehearsal) queue(v *vhost, q QueueDefinition) error {
	current, found := r.findQueue(v, q.Name)
	if !found {
		r.queues[placedName{v.name, q.Name}], current = q, q
	}
	switch {
	case q.Queue.Exclusive:
		return fault.Invalid("an exclusive queue needs a connection to belong to")
	case current.Kind != q.Kind:
		return fault.New(message.ErrWrongType, "it exists as a %s", current.Kind)
	}
	if current.Queue != q.Queue || current.Stream != q.Stream { // equal ones may still differ in their pointers
		if difference := option.Difference(current.Queue, q.Queue) + option.Difference(current.Stream, q.Stream); difference != "" {
			return fault.New(message.ErrConflict, "it exists with %s", difference)
		}
	}
	return cmp.Or(checkUnreservedName(string(q.Kind), q.Name), checkRouting("", q.Arguments), q.Queue.Check(), q.Stream.Check())
}

func (r *rehearsal) binding(v *vhost, b Binding) error {
	source, found := r.findExchange(v, b.Exchange)
	if !found {
		return noExchange(b.Exchange)
	}
	if _, found := r.findExchange(v, b.Destination); b.ToExchange && !found {
		return noExchange(b.Destination)
	}
	if q, found := r.findQueue(v, b.Destination); !b.ToExchange && (!found || q.Kind == ListKind || q.Queue.Exclusive) {
		return noDestination(AnyKind, b.Destination)
	}
	return cmp.Or(checkRouting(b.Key, b.Headers), route.New[bool](source.Type).Add(true, b.Key, b.Headers))
}
