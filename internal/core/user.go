package core

import (
	"cmp"
	"context"
	"slices"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/core/auth/password"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// This file has the operations that manage users, permissions and tokens. Package auth stores those. The code here
// decides who may make a change, and applies the change to open connections.

// users is the stored users, and what the broker keeps about them in memory only.
type users struct {
	*auth.Users
	ordered index[*listedUser]
	guard   *password.Guard
	reviews *reviewQueue
	// changedBy is the session that is inside WithAllRights, or nil.
	changedBy *Session
	// changed has, for each user whose rights have changed, the tests that the user's connections must pass to stay open.
	changed map[int64][]func(*Session) bool
}

// listedUser is a user in an index.
type listedUser auth.User

func (b *Broker) loadUsers(tx *store.Tx, vhosts map[int64]*vhost) {
	all := &b.users
	*all = users{guard: cmp.Or(all.guard, password.NewGuard()), reviews: cmp.Or(all.reviews, new(reviewQueue))}
	all.reviews.resume(tx)
	all.Users = auth.Load(tx, func(id int64) string {
		if v := vhosts[id]; v != nil {
			return v.name
		}
		return ""
	})
	all.Each(func(u *auth.User) { all.ordered.add((*listedUser)(u)) })
	for s := range b.sessions {
		s.armDeadline(tx)
	}
}

// HasUsers reports whether anyone could log in from another machine.
func (b *Broker) HasUsers(ctx context.Context) (bool, error) {
	found := make(chan bool, 1)
	err := b.Do(ctx, func(*store.Tx) error {
		found <- b.users.AnyBesidesGuest()
		return nil
	})
	return err == nil && <-found, err
}

// SetAccount creates a user, or replaces the user's password, tags and origin. Creating the first user ends the
// connections that were let in without logging in.
func (s *Session) SetAccount(tx *store.Tx, a auth.Account) error {
	if err := cmp.Or(s.RequireAdmin(), a.Check()); err != nil {
		return err
	}
	return s.setAccount(tx, a)
}

func (s *Session) setAccount(tx *store.Tx, a auth.Account) error {
	all := &s.broker.users
	if all.ByName(a.Name) == nil {
		if err := s.roomToDeclare(tx, len(a.Name)+len(a.Hash)); err != nil {
			return err
		}
	}
	isFirstUser, wasAdmin := !all.LoginRequired(), all.ByName(a.Name).HasTag(auth.AdminTag)
	old := all.ByName(a.Name)
	isRetied := old != nil && old.Origin != a.Origin
	if old != nil && old.Hash != a.Hash {
		ending := slices.DeleteFunc(old.Tokens(), func(t *auth.Token) bool { return !t.EndsWithPassword })
		s.revokeTokens(tx, "the user's password was changed", ending...)
	}
	u := all.Save(tx, a)
	all.ordered.add((*listedUser)(u))
	if isFirstUser {
		s.endSessions(tx, "the first user was created, so clients must log in", func(other *Session) bool {
			other.guest = false
			return !other.assigned
		})
	} else if wasAdmin && !u.HasTag(auth.AdminTag) {
		s.reviewUser(tx, u, func(other *Session) bool { return other.mayEnter(other.vhostName) })
	}
	if isRetied {
		s.endSessions(tx, "the user was tied to another origin", func(other *Session) bool { return other.userID == u.ID && !other.mayKeepLinks() })
	}
	return nil
}

// Identity says who a session is logged in as.
type Identity struct {
	User string `opt:"user,always"`
	auth.Role
	Origin string `opt:"origin"`
	// Token is the name of the token that the session logged in with.
	Token string `opt:"token"`
	// Open says that there has never been a user, so that anyone on this machine has all rights.
	Open bool `opt:"open"`
}

// WhoAmI describes the session's user.
func (s *Session) WhoAmI() (Identity, error) {
	who := Identity{User: s.User(), Origin: s.TiedOrigin(), Open: !s.broker.users.LoginRequired()}
	if u := s.account(); u != nil {
		who.Role = u.Info().Role
	}
	if s.token != nil {
		who.Token = s.broker.users.TokenByDigest(*s.token).Name()
	}
	who.Admin = s.isAdmin()
	return who, s.RequireLogin()
}

// AddUser creates a user. secret may be nil. It may return a [NotYet].
func (s *Session) AddUser(tx *store.Tx, name string, secret *Secret, role auth.Role) error {
	return s.AddTiedUser(tx, name, secret, role, "")
}

// AddTiedUser is AddUser for a user who is tied to an origin, unless that is empty.
func (s *Session) AddTiedUser(tx *store.Tx, name string, secret *Secret, role auth.Role, origin string) (err error) {
	a := auth.Account{Name: name, Tags: role.AllTags(), Origin: origin}
	if err := cmp.Or(s.RequireAdmin(), a.Check()); err != nil {
		return err
	}
	if s.broker.users.ByName(name) != nil {
		return fault.New(message.ErrConflict, "user %q exists", name)
	}
	a.Hash, err = s.Hash(secret)
	if err == nil {
		err = s.setAccount(tx, a)
	}
	return err
}

// findUserAsAdmin finds a user, and refuses a session that is not an administrator's.
func (s *Session) findUserAsAdmin(name string) (*auth.User, error) {
	if err := s.RequireAdmin(); err != nil {
		return nil, err
	}
	if u := s.broker.users.ByName(name); u != nil {
		return u, nil
	}
	return nil, noUser(name)
}

func noUser(name string) error { return fault.New(message.ErrNotFound, "no user named %.255q", name) }

// findSelfOrAsAdmin is findUserAsAdmin, but any session may find its own user. Set addsLogin for an operation that
// makes a new way to log in. A session that logged in with a token may not do that, since it would keep its access
// after the token is revoked. A session whose identity the app has assigned has no user of its own.
func (s *Session) findSelfOrAsAdmin(name string, addsLogin bool) (*auth.User, error) {
	u := s.account()
	switch {
	case u == nil || u.Name != name || s.isAdmin() || s.assigned:
		return s.findUserAsAdmin(name)
	case addsLogin && s.token != nil:
		return nil, s.refusal("logged in with a token, which cannot set a password or make another token")
	}
	return u, nil
}

// SetPassword changes a user's password or, if secret is nil, removes it. Open connections stay open, unless they
// logged in with a token that ends with the password. It may return a [NotYet].
func (s *Session) SetPassword(tx *store.Tx, name string, secret *Secret) error {
	u, err := s.findSelfOrAsAdmin(name, true)
	if err != nil {
		return err
	}
	hash, err := s.Hash(secret)
	if err == nil {
		err = s.setAccount(tx, auth.Account{Name: name, Hash: hash, Tags: u.Tags, Origin: u.Origin})
	}
	return err
}

// SetRole replaces a user's role.
func (s *Session) SetRole(tx *store.Tx, name string, role auth.Role) error {
	u, err := s.findUserAsAdmin(name)
	if err != nil {
		return err
	}
	return s.SetAccount(tx, auth.Account{Name: name, Hash: u.Hash, Tags: role.AllTags(), Origin: u.Origin})
}

// DeleteUser deletes a user with the user's permissions and tokens, and ends the user's connections.
func (s *Session) DeleteUser(tx *store.Tx, name string) error {
	u, err := s.findUserAsAdmin(name)
	if err != nil {
		return err
	}
	s.broker.users.Delete(tx, u)
	s.broker.users.ordered.remove((*listedUser)(u))
	s.endSessions(tx, "the user was deleted", func(other *Session) bool { return other.userID == u.ID })
	return nil
}

// Grant replaces a user's rights in a vhost. It cancels the consumers that the new rights do not allow.
func (s *Session) Grant(tx *store.Tx, p auth.Permission) error { return s.grant(tx, p, nil) }

func (s *Session) grant(tx *store.Tx, p auth.Permission, compiled patterns) error {
	u, err := s.findUserAsAdmin(p.User)
	if err != nil {
		return err
	}
	v := s.broker.vhosts[p.Vhost]
	if v == nil {
		return noVhost(p.Vhost)
	}
	g, err := p.Compile(compiled.or(s.broker.users.CompilePattern))
	if err != nil {
		return err
	}
	old := u.GrantIn(v.name)
	if old == nil {
		if err := s.roomToDeclare(tx, len(p.Configure)+len(p.Write)+len(p.Read)); err != nil {
			return err
		}
	}
	s.broker.users.Grant(tx, u, v.id, v.name, g)
	if old != nil && old.Read != g.Read {
		s.reviewUser(tx, u, func(*Session) bool { return true })
	}
	return nil
}

// Revoke takes away a user's access to a vhost, and ends the user's connections to that vhost.
func (s *Session) Revoke(tx *store.Tx, name, vhost string) error {
	u, err := s.findUserAsAdmin(name)
	if err != nil {
		return err
	}
	if u.GrantIn(vhost) == nil {
		return fault.New(message.ErrNotFound, "user %q has no permissions in vhost %.255q", name, vhost)
	}
	s.broker.users.Revoke(tx, u, s.broker.vhosts[vhost].id, vhost)
	s.reviewUser(tx, u, func(other *Session) bool { return other.vhostName != vhost || other.isAdmin() })
	return nil
}

// CreateToken makes a token that logs in as a user.
func (s *Session) CreateToken(tx *store.Tx, userName string, options auth.TokenOptions) (auth.TokenInfo, error) {
	u, err := s.findSelfOrAsAdmin(userName, true)
	if err == nil {
		err = s.roomToDeclare(tx, len(options.Name))
	}
	if err != nil {
		return auth.TokenInfo{}, err
	}
	return s.broker.users.CreateToken(tx, u, options)
}

// DeleteToken revokes a token, and ends the connections that logged in with it.
func (s *Session) DeleteToken(tx *store.Tx, userName, name string) error {
	u, err := s.findSelfOrAsAdmin(userName, false)
	if err != nil {
		return err
	}
	t := u.Token(name)
	if t == nil {
		return fault.New(message.ErrNotFound, "user %q has no token named %.255q", userName, name)
	}
	if !s.isAdmin() && s.token != nil && *s.token != t.Digest {
		return s.refusal("logged in with a token, which can revoke only itself")
	}
	s.revokeTokens(tx, "the token was revoked", t)
	return nil
}

func (s *Session) revokeTokens(tx *store.Tx, cause string, tokens ...*auth.Token) {
	if len(tokens) == 0 {
		return
	}
	revoked := map[auth.TokenDigest]bool{}
	for _, t := range tokens {
		s.broker.users.DeleteToken(tx, t)
		revoked[t.Digest] = true
	}
	s.endSessions(tx, cause, func(other *Session) bool {
		usedToken := other.token != nil && revoked[*other.token]
		if usedToken {
			other.identity = identity{}
		}
		return usedToken
	})
}
