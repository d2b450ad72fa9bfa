package core

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/store"
)

// This file has the one listing of each kind of object, which all protocols use. A [Scope] chooses what is listed.

// Vhosts lists the names of the vhosts that the session may enter or monitor.
func Vhosts(sc Scope) Listing[string] {
	return newListing(func(w *walk, add func(Item[string])) error {
		return w.eachVhost(sc, func(v *vhost) { add(described(w, v.name, v.name)) })
	})
}

// Destinations lists the queues, streams and lists that chosen accepts, by vhost and name. describe runs
// on the loop. A scope that names a missing destination gives an error.
func Destinations[T any](sc Scope, chosen func(*Destination) bool, describe func(*Destination) T) Listing[T] {
	return orMissing(newListing(func(w *walk, add func(Item[T])) error {
		return w.eachVhost(sc, func(v *vhost) {
			w.destinationsIn(v, sc, func(d *Destination) {
				if chosen(d) {
					add(Item[T]{d.name, func() T { return describe(d) }})
				}
			})
		})
	}), sc.Name, noDestination(AnyKind, sc.Name))
}

// Includes reports whether a destination is of this kind.
func (k Kind) Includes(d *Destination) bool { return d.Kind == k }

// Exchanges lists exchanges, by vhost and name. describe runs on the loop. A scope that names a missing
// exchange gives an error.
func Exchanges[T any](sc Scope, describe func(*Exchange) T) Listing[T] {
	return orMissing(newListing(func(w *walk, add func(Item[T])) error {
		return w.eachVhost(sc, func(v *vhost) {
			visit := func(x *Exchange) {
				if !sc.declared || checkUnreservedName("", x.name) == nil {
					add(Item[T]{x.name, func() T { return describe(x) }})
				}
			}
			w.inTurn(func() {
				if sc.showsDefaultExchange(sc.Name) {
					visit(&Exchange{target: target{vhost: v}, options: ExchangeOptions{Type: "direct"}})
				}
			}, func() { w.exchangesIn(v, sc, visit) })
		})
	}), sc.Name, noExchange(sc.Name))
}

// Bindings lists bindings, by vhost, exchange and age.
func Bindings(sc Scope, filter BindingFilter) Listing[BindingDefinition] {
	return newListing(func(w *walk, add func(Item[BindingDefinition])) error {
		return w.eachVhost(sc, func(v *vhost) {
			w.inTurn(func() {
				if !sc.showsDefaultExchange(filter.Source) {
					return
				}
				w.destinationsIn(v, Scope{Name: filter.Destination}, func(d *Destination) {
					if d.IsQueueOrStream() {
						add(Item[BindingDefinition]{Describe: d.defaultBinding})
					}
				})
			}, func() {
				w.bindingsIn(v, sc, filter, func(b *binding) {
					if !sc.declared || b.destination == nil || b.destination.canBeDeclared() {
						add(Item[BindingDefinition]{Describe: b.definition})
					}
				})
			})
		})
	})
}

func (d *Destination) defaultBinding() BindingDefinition {
	return BindingDefinition{d.vhost.name, Binding{Destination: d.name, Key: d.name}}
}

func (b *binding) definition() BindingDefinition {
	return BindingDefinition{b.source.vhost.name, b.describe()}
}

// Consumers lists consumers, by vhost and age. The scope's name, if set, is that of their queue, stream or exchange.
func Consumers(sc Scope) Listing[ConsumerInfo] {
	return newListing(func(w *walk, add func(Item[ConsumerInfo])) error {
		return w.eachVhost(sc, func(v *vhost) {
			walkIndex(w, v.consumersFrom(sc.Name), "", func(c *Consumer) {
				source := c.source()
				isAsked := sc.Name == "" || sc.Name == source.name
				if isAsked && sc.shows(w.session, source) && w.session.seesConsumersOf(c.channel.session) {
					add(described(w, "", c.describe(w.tx)))
				}
			})
		})
	})
}

// PolicyDefinitions lists policies, by vhost and name, for a session that may set or monitor them. A name that no
// policy has gives an error.
func PolicyDefinitions(sc Scope, name string) Listing[PolicyDefinition] {
	return orMissing(newListing(func(w *walk, add func(Item[PolicyDefinition])) error {
		if err := w.session.RequireMonitor(); err != nil && !w.session.hasTag(auth.PolicymakerTag) {
			return err
		}
		return w.eachVhost(sc, func(v *vhost) {
			walkIndex(w, &v.policies.byName, name, func(p *policy) { add(described(w, p.Name, PolicyDefinition{v.name, p.Policy})) })
		})
	}), name, noPolicy(name))
}

// orMissing makes a listing of one name return the error missing if it finds nothing.
func orMissing[T any](listing Listing[T], name string, missing error) Listing[T] {
	found := name == ""
	return func(tx *store.Tx, s *Session) ([]Item[T], bool, error) {
		items, more, err := listing(tx, s)
		found = found || len(items) > 0
		if err == nil && !more && !found {
			err = missing
		}
		return items, more, err
	}
}

// eachUser visits the users of a scope, by name. A user who is not an administrator sees no other user.
func (w *walk) eachUser(sc Scope, visit func(*auth.User)) error {
	s := w.session
	if !s.isAdmin() {
		own := s.account()
		switch {
		case own == nil:
			return ErrNotLoggedIn
		case cmp.Or(sc.Name, own.Name) != own.Name:
			return nil
		case s.unstored != nil:
			visit(own)
			return nil
		}
		sc.Name = own.Name
	}
	walkIndex(w, &s.broker.users.ordered, sc.Name, func(u *listedUser) {
		if sc.covers(u.ID) {
			visit((*auth.User)(u))
		}
	})
	return nil
}

// eachKnownUser is eachUser, but tells an administrator if the scope names a missing user.
func (w *walk) eachKnownUser(sc Scope, visit func(*auth.User)) error {
	if sc.Name != "" && w.session.isAdmin() {
		if _, err := w.session.findUserAsAdmin(sc.Name); err != nil {
			return err
		}
	}
	return w.eachUser(sc, visit)
}

// Users describes the users, by name.
func Users() Listing[auth.UserInfo] {
	return forAdmin(newListing(func(w *walk, add func(Item[auth.UserInfo])) error {
		return w.eachUser(Scope{}, func(u *auth.User) { add(Item[auth.UserInfo]{u.Name, u.Info}) })
	}))
}

// Accounts lists the named user, or all users if the name is empty. It includes the password hashes.
func Accounts(name string) Listing[auth.Account] { return listAccounts(Scope{Name: name}) }

func listAccounts(sc Scope) Listing[auth.Account] {
	return forAdmin(newListing(func(w *walk, add func(Item[auth.Account])) error {
		return w.eachUser(sc, func(u *auth.User) {
			add(Item[auth.Account]{u.Name, func() auth.Account {
				return auth.Account{Name: u.Name, Hash: u.Hash, Tags: slices.Clone(u.Tags), Origin: u.Origin}
			}})
		})
	}))
}

// Permissions lists the permissions that the session may see, by user and vhost. An empty name chooses all.
func Permissions(userName, vhostName string) Listing[auth.Permission] {
	return listPermissions(Scope{Vhost: vhostName, Name: userName})
}

func listPermissions(sc Scope) Listing[auth.Permission] {
	return newListing(func(w *walk, add func(Item[auth.Permission])) error {
		return w.eachKnownUser(sc, func(u *auth.User) {
			vhosts := []string{sc.Vhost}
			if sc.Vhost == "" {
				vhosts = u.Vhosts()
			}
			for _, name := range vhosts {
				if g, v := u.GrantIn(name), w.session.broker.vhosts[name]; g != nil && v != nil && sc.covers(v.id) {
					add(described(w, "", auth.Permission{User: u.Name, Vhost: name, Rights: g.Rights}))
				}
			}
		})
	})
}

// TopicPermissions lists the topic permissions that the session may see, by user, vhost and exchange. An empty name
// chooses all.
func TopicPermissions(userName, vhostName, exchange string) Listing[auth.TopicPermission] {
	return listTopicPermissions(Scope{Vhost: vhostName, Name: userName}, exchange)
}

func listTopicPermissions(sc Scope, exchange string) Listing[auth.TopicPermission] {
	return newListing(func(w *walk, add func(Item[auth.TopicPermission])) error {
		return w.eachKnownUser(sc, func(u *auth.User) {
			for _, g := range u.TopicGrants(sc.Vhost) {
				w.work++
				if v := w.session.broker.vhosts[g.Vhost]; v != nil && sc.covers(v.id) && (exchange == "" || exchange == g.Exchange) {
					add(described(w, "", g.TopicPermission))
				}
			}
		})
	})
}

// Tokens lists the tokens that the session may see, by user and name.
func Tokens() Listing[auth.TokenInfo] {
	return newListing(func(w *walk, add func(Item[auth.TokenInfo])) error {
		return w.eachUser(Scope{}, func(u *auth.User) {
			for _, t := range u.Tokens() {
				w.work++
				if !t.HasExpired(w.tx) {
					info := t.Info(w.tx)
					add(described(w, info.Name, info))
				}
			}
		})
	})
}
