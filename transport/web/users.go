package web

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
)

var accessRoutes = []endpoint{
	{"GET /api/whoami", (*request).whoami},
	{"GET /api/users", users.list},
	{"GET /api/users/{user}", users.showOne},
	{"PUT /api/users/{user}", (*request).setUser},
	{"DELETE /api/users/{user}", func(r *request) error {
		return r.remove(func(tx *store.Tx, s *core.Session) error { return s.DeleteUser(tx, r.path["user"]) })
	}},
	{"GET /api/permissions", permissions.list},
	{"GET /api/users/{user}/permissions", permissions.list},
	{"GET /api/vhosts/{vhost}/permissions", permissions.list},
	{"GET /api/permissions/{vhost}/{user}", permissions.showOne},
	{"PUT /api/permissions/{vhost}/{user}", (*request).grant},
	{"DELETE /api/permissions/{vhost}/{user}", func(r *request) error {
		return r.remove(func(tx *store.Tx, s *core.Session) error { return s.Revoke(tx, r.path["user"], r.vhost()) })
	}},
}

type identity struct {
	named
	Tags []string `json:"tags"`
}

func (r *request) whoami() error {
	who, err := fetch(r, func(_ *store.Tx, s *core.Session) (core.Identity, error) { return s.WhoAmI() })
	tags := append([]string{}, who.Tags...)
	if who.Admin {
		tags = append(tags, auth.AdminTag)
	}
	return show(r, identity{named{who.User}, tags}, err)
}

var users = resource[auth.Account, rabbit.User]{
	func(r *request) core.Listing[auth.Account] { return core.Accounts(r.path["user"]) },
	withoutRequest(rabbit.UserOf),
}

// setUser creates or updates a user. An existing user keeps its password, tags and origin if the body leaves them out.
func (r *request) setUser() error {
	u, err := decode[rabbit.User](r)
	if err != nil {
		return err
	}
	u.Name = r.path["user"]
	defined, err := u.Definition()
	if err != nil {
		return err
	}
	return r.change(func(tx *store.Tx, s *core.Session) (created bool, err error) {
		old, existed, err := lookUp(tx, s, users.find(r))
		created = !existed
		switch {
		case err != nil:
		case defined.Password != nil:
			defined.Hash, err = s.Hash(defined.Password)
		case u.PasswordHash == nil && !created:
			defined.Hash = old.Hash
		}
		if err != nil {
			return false, err
		} else if u.Tags == nil && !created {
			defined.Tags = old.Tags
		}
		if u.Origin == nil {
			defined.Origin = old.Origin
		}
		return created, s.SetAccount(tx, defined.Account)
	})
}

var permissions = resource[auth.Permission, rabbit.Permission]{
	func(r *request) core.Listing[auth.Permission] {
		return core.Permissions(r.path["user"], r.path["vhost"])
	},
	withoutRequest(rabbit.PermissionOf),
}

func (r *request) grant() error {
	p, err := decode[rabbit.Permission](r)
	if err != nil {
		return err
	}
	p.User, p.Vhost = r.path["user"], r.vhost()
	return r.change(func(tx *store.Tx, s *core.Session) (bool, error) {
		_, existed, _ := lookUp(tx, s, permissions.find(r)) // if the look-up is denied, Grant is denied too
		return !existed, s.Grant(tx, p.Definition())
	})
}
