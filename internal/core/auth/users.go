// Package auth stores the users with their passwords, permissions and tokens, and says what a permission allows.
//
//   - It knows nothing of sessions. Package core decides who may call which method, and applies a change to the
//     connections that are open.
//   - Once a file has had a user, clients must log in, even after every user is deleted.
//   - A damaged row never gives a right.
//
// Everything here runs on the store's loop.
package auth

import (
	"slices"
	"strings"

	"github.com/coney/coney/internal/core/auth/password"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
)

// Users is all the users of a broker.
type Users struct {
	loginRequired bool
	byID          map[int64]*User
	byName        map[string]*User
	tokens        map[TokenDigest]*Token

	namePatterns, keyPatterns patternCache
}

var (
	// The table door has a row once there has been a user.
	selectLoginRequired = store.SQL("door.load", `SELECT shut FROM door`)
	insertLoginRequired = store.SQL("door.shut", `INSERT INTO door (shut) VALUES (?)`)

	selectUsers = store.SQL("user.load", `SELECT id, name, password_hash AS hash, tags, origin FROM user`)
	saveUser    = store.SQL("user.save", `INSERT OR REPLACE INTO user (id, name, password_hash, tags, origin) VALUES (?, ?, ?, ?, ?)`)
	deleteUser  = store.SQL("user.delete", `DELETE FROM user WHERE id = ?`)

	selectGrants      = store.SQL("permission.load", `SELECT user_id AS user, vhost_id AS vhost, configure, write, read FROM permission`)
	saveGrant         = store.SQL("permission.save", `INSERT OR REPLACE INTO permission (user_id, vhost_id, configure, write, read) VALUES (?, ?, ?, ?, ?)`)
	deleteGrant       = store.SQL("permission.delete", `DELETE FROM permission WHERE user_id = ? AND vhost_id = ?`)
	deleteUserGrants  = store.SQL("permission.deleteUser", `DELETE FROM permission WHERE user_id = ?`)
	deleteVhostGrants = store.SQL("permission.deleteVhost", `DELETE FROM permission WHERE vhost_id = ?`)
)

// Load reads the users from the file. vhostName returns the name of the vhost with an id, or "" if there is none.
func Load(tx *store.Tx, vhostName func(id int64) string) *Users {
	all := &Users{byID: map[int64]*User{}, byName: map[string]*User{}, tokens: map[TokenDigest]*Token{}}
	all.namePatterns, all.keyPatterns = patternCache{}, patternCache{}
	all.loginRequired = tx.Get(selectLoginRequired, []any{new(int64)})
	type row struct {
		ID                       int64
		Name, Hash, Tags, Origin string
	}
	for _, r := range store.Select[row](tx, selectUsers) {
		hash, err := password.Parse(r.Hash)
		if err != nil {
			tx.Log.Error("a user's password is damaged, and must be set again", "user", r.Name)
		}
		u := all.add(r.ID, r.Name)
		u.Hash, u.Password, u.Tags, u.Origin = r.Hash, hash, strings.Fields(r.Tags), r.Origin
		all.requireLogin(tx)
	}
	all.loadGrants(tx, vhostName)
	all.loadTopicGrants(tx, vhostName)
	all.loadTokens(tx)
	return all
}

func (all *Users) loadGrants(tx *store.Tx, vhostName func(id int64) string) {
	type row struct {
		User, Vhost int64
		Rights
	}
	cache := patternCache{}
	compile := func(text string) (*route.Pattern, error) { return cache.get(text, route.CompileStoredPattern) }
	for _, r := range store.Select[row](tx, selectGrants) {
		g, err := r.Compile(compile)
		u, vhost := all.byID[r.User], vhostName(r.Vhost)
		if err == nil && u != nil && vhost != "" { // else the row is damaged
			u.grants[vhost] = g
		}
	}
}

func (all *Users) add(id int64, name string) *User {
	u := &User{Account: Account{Name: name}, ID: id, grants: map[string]*Grant{}, tokens: map[string]*Token{}}
	all.byID[id], all.byName[name] = u, u
	return u
}

func (all *Users) requireLogin(tx *store.Tx) {
	if !all.loginRequired {
		all.loginRequired = true
		tx.Exec(insertLoginRequired, tx.Wall())
	}
}

// LoginRequired reports whether there has ever been a user.
func (all *Users) LoginRequired() bool { return all.loginRequired }

// ByID returns a user, or nil.
func (all *Users) ByID(id int64) *User { return all.byID[id] }

// ByName returns a user, or nil.
func (all *Users) ByName(name string) *User { return all.byName[name] }

// Each visits the users in no particular order.
func (all *Users) Each(visit func(*User)) {
	for _, u := range all.byID {
		visit(u)
	}
}

// AnyBesidesGuest reports whether there is a user who may log in from another machine.
func (all *Users) AnyBesidesGuest() bool {
	return len(all.byName) > 1 || len(all.byName) == 1 && all.byName[Guest] == nil
}

// Save creates a user, or replaces the user's password, tags and origin. The account has passed [Account.Check].
func (all *Users) Save(tx *store.Tx, a Account) *User {
	u := all.byName[a.Name]
	if u == nil {
		u = all.add(tx.NewID(), strings.Clone(a.Name))
	}
	if u.Hash != a.Hash {
		u.Hash = a.Hash
		u.Password, _ = password.Parse(a.Hash) // it has been checked
	}
	u.Tags = a.DistinctTags()
	u.Origin = strings.Clone(a.Origin)
	tx.Exec(saveUser, u.ID, u.Name, u.Hash, strings.Join(u.Tags, " "), u.Origin)
	all.requireLogin(tx)
	return u
}

// DistinctTags returns the tags without repeats. They keep their order, since Terraform takes another order for a change.
func (a Account) DistinctTags() (tags []string) {
	for _, tag := range a.Tags {
		if !slices.Contains(tags, tag) {
			tags = append(tags, tag)
		}
	}
	return tags
}

// Delete deletes a user with the user's permissions and tokens.
func (all *Users) Delete(tx *store.Tx, u *User) {
	for _, t := range u.Tokens() {
		all.DeleteToken(tx, t)
	}
	delete(all.byID, u.ID)
	delete(all.byName, u.Name)
	tx.Exec(deleteUserGrants, u.ID)
	tx.Exec(deleteUserTopicGrants, u.ID)
	tx.Exec(deleteUser, u.ID)
}

// Grant replaces a user's rights in a vhost.
func (*Users) Grant(tx *store.Tx, u *User, vhostID int64, vhost string, g *Grant) {
	u.grants[vhost] = g
	tx.Exec(saveGrant, u.ID, vhostID, g.Configure, g.Write, g.Read)
}

// Revoke deletes a user's rights in a vhost.
func (*Users) Revoke(tx *store.Tx, u *User, vhostID int64, vhost string) {
	delete(u.grants, vhost)
	tx.Exec(deleteGrant, u.ID, vhostID)
}

// RevokeAll deletes every user's rights and topic permissions in a vhost.
func (all *Users) RevokeAll(tx *store.Tx, vhostID int64, vhost string) {
	for _, u := range all.byID {
		delete(u.grants, vhost)
		u.forgetTopicGrants(vhost)
	}
	tx.Charge(len(all.byID)/8, 0)
	tx.Exec(deleteVhostGrants, vhostID)
	tx.Exec(deleteVhostTopicGrants, vhostID)
}
