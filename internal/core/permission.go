package core

import (
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Rights are patterns of names; broker.Rights explains them.
type Rights struct {
	Configure string `opt:"configure,always" help:"regular expression for the names that the user may declare and delete"`
	Write     string `opt:"write,always" help:"regular expression for the names that the user may publish to"`
	Read      string `opt:"read,always" help:"regular expression for the names that the user may consume from"`
}

// Permission is a user's rights in a vhost.
type Permission struct {
	User  string `opt:"user,always"`
	Vhost string `opt:"vhost,always"`
	Rights
}

var (
	selectGrants      = store.SQL("permission.load", `SELECT user_id AS user, vhost_id AS vhost, configure, write, read FROM permission`)
	saveGrant         = store.SQL("permission.save", `INSERT OR REPLACE INTO permission (user_id, vhost_id, configure, write, read) VALUES (?, ?, ?, ?, ?)`)
	deleteGrant       = store.SQL("permission.delete", `DELETE FROM permission WHERE user_id = ? AND vhost_id = ?`)
	deleteUserGrants  = store.SQL("permission.deleteUser", `DELETE FROM permission WHERE user_id = ?`)
	deleteVhostGrants = store.SQL("permission.deleteVhost", `DELETE FROM permission WHERE vhost_id = ?`)
)

// Check says which pattern cannot be used.
func (r Rights) Check() error {
	_, err := r.compile(nil)
	return err
}

func (r Rights) compile(ahead patterns) (_ *grant, err error) {
	g := &grant{Rights: r}
	for i, right := range []struct{ name, pattern string }{{"configure", r.Configure}, {"write", r.Write}, {"read", r.Read}} {
		if right.pattern == "" {
			continue
		}
		if g.patterns[i], err = ahead.compile(right.pattern); err != nil {
			return nil, fault.Invalid("the %s %v (.* matches every name)", right.name, err)
		}
	}
	return g, nil
}

func (all *users) loadGrants(tx *store.Tx, vhosts map[int64]*vhost) {
	type row struct {
		User, Vhost int64
		Rights
	}
	for _, r := range store.Select[row](tx, selectGrants) {
		// A damaged row gives no right.
		if g, err := r.compile(nil); err == nil && all.byID[r.User] != nil && vhosts[r.Vhost] != nil {
			all.byID[r.User].grants[vhosts[r.Vhost].name] = g
		}
	}
}

func (all *users) dropVhost(tx *store.Tx, v *vhost) {
	for _, u := range all.byID {
		delete(u.grants, v.name)
	}
	tx.Charge(len(all.byID)/8, 0)
	tx.Exec(deleteVhostGrants, v.id)
}

// Grant replaces a user's rights in a vhost. Consumers that they no longer cover are cancelled.
func (s *Session) Grant(tx *store.Tx, p Permission) error { return s.grant(tx, p, nil) }

func (s *Session) grant(tx *store.Tx, p Permission, ahead patterns) error {
	u, err := s.administered(p.User)
	if err != nil {
		return err
	}
	v := s.broker.vhosts[p.Vhost]
	if v == nil {
		return noVhost(p.Vhost)
	}
	g, err := p.compile(ahead)
	if err != nil {
		return err
	}
	old := u.grants[v.name]
	u.grants[v.name] = g
	tx.Exec(saveGrant, u.id, v.id, g.Configure, g.Write, g.Read)
	if old != nil && old.Read != g.Read {
		s.reviewUser(tx, u, func(*Session) bool { return true })
	}
	return nil
}

// Revoke takes away a user's access to a vhost, and ends its connections there.
func (s *Session) Revoke(tx *store.Tx, name, vhost string) error {
	u, err := s.administered(name)
	if err != nil {
		return err
	}
	if u.grants[vhost] == nil {
		return fault.New(message.ErrNotFound, "user %q has no permissions in vhost %.255q", name, vhost)
	}
	delete(u.grants, vhost)
	tx.Exec(deleteGrant, u.id, s.broker.vhosts[vhost].id)
	s.reviewUser(tx, u, func(other *Session) bool { return other.vhostName != vhost || other.isAdmin() })
	return nil
}
