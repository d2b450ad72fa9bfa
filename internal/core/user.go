package core

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"unicode"

	"github.com/coney/coney/internal/core/auth/password"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// The tags that mean something here. Others are kept for RabbitMQ's tools.
const (
	AdminTag      = "administrator"
	MonitoringTag = "monitoring"
	// policymakerTag lets a user set the policies of the vhosts that it may enter.
	policymakerTag = "policymaker"
	// impersonatorTag lets a user publish with any user-id.
	impersonatorTag = "impersonator"
)

const (
	// guest is let in only from this machine.
	guest    = "guest"
	mostTags = 32
)

// Account is a user as the file keeps it.
type Account struct {
	Name string
	// Hash is in the form of package password. Without one, a user logs in by token or certificate.
	Hash string
	Tags []string
}

type user struct {
	Account
	id     int64
	hash   *password.Hash
	grants map[string]*grant // by vhost
	tokens map[string]*token // by name
}

// users is who may come in.
type users struct {
	// loginRequired says that there has been a user, so that no one is let in without logging in.
	loginRequired bool
	byID          map[int64]*user
	byName        map[string]*user
	ordered       index[*user]
	tokens        map[tokenDigest]*token
	guard         *password.Guard
	asking        *Session // during its AsOwner
	// changed has, for each user whose rights have changed, the tests that its connections must pass to stay.
	changed map[int64][]func(*Session) bool
	reviews *reviewQueue
}

var (
	selectDoor  = store.SQL("door.load", `SELECT shut FROM door`)
	insertDoor  = store.SQL("door.shut", `INSERT INTO door (shut) VALUES (?)`)
	selectUsers = store.SQL("user.load", `SELECT id, name, password_hash AS hash, tags FROM user`)
	saveUser    = store.SQL("user.save", `INSERT OR REPLACE INTO user (id, name, password_hash, tags) VALUES (?, ?, ?, ?)`)
	deleteUser  = store.SQL("user.delete", `DELETE FROM user WHERE id = ?`)
)

func (b *Broker) loadUsers(tx *store.Tx, vhosts map[int64]*vhost) {
	all := &b.users
	*all = users{
		byID: map[int64]*user{}, byName: map[string]*user{}, tokens: map[tokenDigest]*token{},
		guard: cmp.Or(all.guard, password.NewGuard()), reviews: cmp.Or(all.reviews, new(reviewQueue)),
	}
	all.reviews.resume(tx)
	all.loginRequired = tx.Get(selectDoor, []any{new(int64)})
	type row struct {
		ID               int64
		Name, Hash, Tags string
	}
	for _, r := range store.Select[row](tx, selectUsers) {
		hash, err := password.Parse(r.Hash)
		if err != nil {
			tx.Log.Error("a user's password is damaged, and must be set again", "user", r.Name)
		}
		u := all.add(r.ID, r.Name)
		u.Hash, u.hash, u.Tags = r.Hash, hash, strings.Fields(r.Tags)
		all.shutDoor(tx)
	}
	all.loadGrants(tx, vhosts)
	all.loadTokens(tx)
	for s := range b.sessions {
		s.armDeadline(tx)
	}
}

func (all *users) add(id int64, name string) *user {
	u := &user{Account: Account{Name: name}, id: id, grants: map[string]*grant{}, tokens: map[string]*token{}}
	all.byID[id], all.byName[name] = u, u
	all.ordered.add(u)
	return u
}

func (all *users) shutDoor(tx *store.Tx) {
	if !all.loginRequired {
		all.loginRequired = true
		tx.Exec(insertDoor, tx.Wall())
	}
}

// HasUsers reports whether anyone could log in from another machine.
func (b *Broker) HasUsers(ctx context.Context) (bool, error) {
	found := make(chan bool, 1)
	err := b.Do(ctx, func(*store.Tx) error {
		found <- len(b.users.byName) > 1 || len(b.users.byName) == 1 && b.users.byName[guest] == nil
		return nil
	})
	return err == nil && <-found, err
}

// Check says why no broker would take the account.
func (a Account) Check() error {
	if err := CheckName("user", a.Name); err != nil {
		return err
	}
	if strings.ContainsFunc(a.Name, unicode.IsControl) {
		return fault.Invalid("user name %q has a control character", a.Name)
	}
	if len(a.Tags) > mostTags {
		return fault.New(message.ErrTooLarge, "a user has at most %d tags", mostTags)
	}
	for _, tag := range a.Tags {
		if err := CheckName("tag", tag); err != nil {
			return err
		} else if strings.ContainsFunc(tag, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
			return fault.Invalid("tag %q has a space or a comma", tag)
		}
	}
	_, err := password.Parse(a.Hash)
	return err
}

// SetAccount creates a user or replaces its password and tags. The first user ends the connections that
// were let in without logging in.
func (s *Session) SetAccount(tx *store.Tx, a Account) error {
	if err := cmp.Or(s.RequireAdmin(), a.Check()); err != nil {
		return err
	}
	s.setAccount(tx, a)
	return nil
}

func (s *Session) setAccount(tx *store.Tx, a Account) {
	all := &s.broker.users
	u := all.byName[a.Name]
	if u == nil {
		u = all.add(tx.NewID(), strings.Clone(a.Name))
	}
	if u.Hash != a.Hash {
		u.Hash = a.Hash
		u.hash, _ = password.Parse(a.Hash) // it has been checked
	}
	wasAdmin := slices.Contains(u.Tags, AdminTag)
	u.Tags = slices.Compact(slices.Sorted(slices.Values(a.Tags)))
	tx.Exec(saveUser, u.id, u.Name, u.Hash, strings.Join(u.Tags, " "))
	if !all.loginRequired {
		all.shutDoor(tx)
		s.dismiss(tx, "the first user was created, so clients must log in", func(other *Session) bool {
			other.guest = false
			return true
		})
	} else if wasAdmin && !slices.Contains(u.Tags, AdminTag) {
		s.reviewUser(tx, u, func(other *Session) bool { return other.mayEnter(other.vhostName) })
	}
}

// Role is what a user may do beyond its permissions; broker.Role explains it.
type Role struct {
	Admin bool     `opt:"admin,always" help:"give all rights, in every vhost"`
	Tags  []string `opt:"tag" help:"a tag; monitoring may see the status, the metrics and all connections, and policymaker may set policies"`
}

func (r Role) tags() []string {
	if r.Admin {
		return append(slices.Clone(r.Tags), AdminTag)
	}
	return r.Tags
}

// UserInfo describes a user.
type UserInfo struct {
	Name string `opt:"name,always"`
	Role
	Password bool `opt:"password,always"`
	Tokens   int  `opt:"tokens,always"`
}

func (u *user) info() UserInfo {
	others := without(slices.Clone(u.Tags), AdminTag)
	return UserInfo{u.Name, Role{len(others) < len(u.Tags), others}, u.hash != nil, len(u.tokens)}
}

// Identity is who a session is.
type Identity struct {
	User string `opt:"user,always"`
	Role
	// Open says that there has never been a user, so that anyone on this machine has all rights.
	Open bool `opt:"open"`
}

// WhoAmI describes the session's user.
func (s *Session) WhoAmI() (Identity, error) {
	who := Identity{User: s.User(), Open: !s.broker.users.loginRequired}
	if u := s.account(); u != nil {
		who.Role = u.info().Role
	}
	who.Admin = s.isAdmin()
	return who, s.RequireLogin()
}

// AddUser creates a user. secret may be nil. It may return a [NotYet].
func (s *Session) AddUser(tx *store.Tx, name string, secret *Secret, role Role) (err error) {
	a := Account{Name: name, Tags: role.tags()}
	if err := cmp.Or(s.RequireAdmin(), a.Check()); err != nil {
		return err
	}
	if s.broker.users.byName[name] != nil {
		return fault.New(message.ErrConflict, "user %q exists", name)
	}
	if a.Hash, err = s.Hash(secret); err == nil {
		s.setAccount(tx, a)
	}
	return err
}

// administered finds a user for an administrator.
func (s *Session) administered(name string) (*user, error) {
	if err := s.RequireAdmin(); err != nil {
		return nil, err
	}
	if u := s.broker.users.byName[name]; u != nil {
		return u, nil
	}
	return nil, noUser(name)
}

func noUser(name string) error { return fault.New(message.ErrNotFound, "no user named %.255q", name) }

// selfOrAdministered is administered, and lets a user find itself. With toLogIn, which is for making a
// new way to log in, a token is not enough: whoever has one would outlast its revocation.
func (s *Session) selfOrAdministered(name string, toLogIn bool) (*user, error) {
	u := s.account()
	switch {
	case u == nil || u.Name != name || s.isAdmin():
		return s.administered(name)
	case toLogIn && s.token != nil:
		return nil, s.refusal("logged in with a token, which cannot set a password or make another token")
	}
	return u, nil
}

// SetPassword changes a user's password or, with nil, removes it. Open connections stay. It may return a
// [NotYet].
func (s *Session) SetPassword(tx *store.Tx, name string, secret *Secret) error {
	u, err := s.selfOrAdministered(name, true)
	if err != nil {
		return err
	}
	hash, err := s.Hash(secret)
	if err == nil {
		s.setAccount(tx, Account{name, hash, u.Tags})
	}
	return err
}

// SetRole replaces a user's role.
func (s *Session) SetRole(tx *store.Tx, name string, role Role) error {
	u, err := s.administered(name)
	if err != nil {
		return err
	}
	return s.SetAccount(tx, Account{name, u.Hash, role.tags()})
}

// DeleteUser deletes a user with its permissions and tokens, and ends its connections.
func (s *Session) DeleteUser(tx *store.Tx, name string) error {
	u, err := s.administered(name)
	if err != nil {
		return err
	}
	all := &s.broker.users
	for _, t := range byName(u.tokens) {
		all.removeToken(tx, t)
	}
	delete(all.byID, u.id)
	delete(all.byName, name)
	all.ordered.remove(u)
	tx.Exec(deleteUserGrants, u.id)
	tx.Exec(deleteUser, u.id)
	s.dismiss(tx, "the user was deleted", func(other *Session) bool { return other.userID == u.id })
	return nil
}
