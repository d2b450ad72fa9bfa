package core

import (
	"cmp"
	"maps"
	"slices"
)

// eachUser visits the users of a scope, by name. Anyone but an administrator sees only itself.
func (w *walk) eachUser(sc scope, visit func(*user)) error {
	s := w.session
	if !s.isAdmin() {
		own := s.account()
		if own == nil {
			return ErrStranger
		} else if cmp.Or(sc.name, own.Name) != own.Name {
			return nil
		}
		sc.name = own.Name
	}
	walkIndex(w, &s.broker.users.ordered, sc.name, func(u *user) {
		if sc.covers(u.id) {
			visit(u)
		}
	})
	return nil
}

// Users describes the users, by name.
func Users() Listing[UserInfo] {
	return forAdmin(newListing(func(w *walk, add func(Item[UserInfo])) error {
		return w.eachUser(scope{}, func(u *user) { add(Item[UserInfo]{u.Name, u.info}) })
	}))
}

// Accounts lists the user of a name with its hash or, if the name is empty, all users by name.
func Accounts(name string) Listing[Account] { return listAccounts(scope{name: name}) }

func listAccounts(sc scope) Listing[Account] {
	return forAdmin(newListing(func(w *walk, add func(Item[Account])) error {
		return w.eachUser(sc, func(u *user) {
			add(Item[Account]{u.Name, func() Account { return Account{u.Name, u.Hash, slices.Clone(u.Tags)} }})
		})
	}))
}

// Permissions lists the permissions that the session may see, by user and vhost. An empty name chooses all.
func Permissions(userName, vhostName string) Listing[Permission] {
	return listPermissions(scope{vhost: vhostName, name: userName})
}

func listPermissions(sc scope) Listing[Permission] {
	return newListing(func(w *walk, add func(Item[Permission])) error {
		if sc.name != "" && w.session.isAdmin() {
			if _, err := w.session.administered(sc.name); err != nil {
				return err
			}
		}
		return w.eachUser(sc, func(u *user) {
			vhosts := []string{sc.vhost}
			if sc.vhost == "" {
				vhosts = slices.Sorted(maps.Keys(u.grants))
			}
			for _, name := range vhosts {
				if g, v := u.grants[name], w.session.broker.vhosts[name]; g != nil && v != nil && sc.covers(v.id) {
					add(described(w, "", Permission{u.Name, name, g.Rights}))
				}
			}
		})
	})
}

// Tokens lists the tokens that the session may see, by user and name.
func Tokens() Listing[TokenInfo] {
	return newListing(func(w *walk, add func(Item[TokenInfo])) error {
		return w.eachUser(scope{}, func(u *user) {
			w.work += len(u.tokens)
			for _, t := range byName(u.tokens) {
				if !t.expired(w.tx) {
					add(described(w, t.name, t.info(w.tx)))
				}
			}
		})
	})
}
