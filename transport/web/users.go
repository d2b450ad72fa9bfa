package web

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

var accessRoutes = []endpoint{
	{"GET /api/whoami", oneOf((*request).whoami)},
	{"GET /api/users", listOf((*request).users)},
	{"GET /api/users/{user}", oneOf((*request).users)},
	{"PUT /api/users/{user}", (*request).setUser},
	{"DELETE /api/users/{user}", func(r *request) error {
		return r.remove(func(tx *store.Tx, s *core.Session) error { return s.DeleteUser(tx, r.path["user"]) })
	}},
	{"GET /api/permissions", listOf((*request).permissions)},
	{"GET /api/users/{user}/permissions", listOf((*request).permissions)},
	{"GET /api/vhosts/{vhost}/permissions", listOf((*request).permissions)},
	{"GET /api/permissions/{vhost}/{user}", oneOf((*request).permissions)},
	{"PUT /api/permissions/{vhost}/{user}", (*request).grant},
	{"DELETE /api/permissions/{vhost}/{user}", func(r *request) error {
		return r.remove(func(tx *store.Tx, s *core.Session) error { return s.Revoke(tx, r.path["user"], r.vhost()) })
	}},
}

type identity struct {
	named
	Tags []string `json:"tags"`
}

func (r *request) whoami() ([]identity, error) {
	who, err := ask(r, func(_ *store.Tx, s *core.Session) (core.Identity, error) { return s.WhoAmI() })
	tags := append([]string{}, who.Tags...)
	if who.Admin {
		tags = append(tags, core.AdminTag)
	}
	return []identity{{named{who.User}, tags}}, err
}

func (r *request) chosenAccounts(_ *store.Tx, s *core.Session) ([]core.Account, error) {
	all, err := s.Accounts()
	return slices.DeleteFunc(all, func(a core.Account) bool { return cmp.Or(r.path["user"], a.Name) != a.Name }), err
}

func (r *request) users() ([]rabbit.User, error) {
	found, err := ask(r, r.chosenAccounts)
	return rabbit.Each(found, rabbit.UserOf), err
}

// setUser keeps the password and the tags of a user that exists, where the body leaves them out.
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
		old, err := r.chosenAccounts(tx, s)
		switch created = len(old) == 0; {
		case err != nil:
		case defined.Password != nil:
			defined.Hash, err = s.Hash(defined.Password)
		case u.PasswordHash == nil && !created:
			defined.Hash = old[0].Hash
		}
		if err != nil {
			return false, err
		} else if u.Tags == nil && !created {
			defined.Tags = old[0].Tags
		}
		return created, s.SetAccount(tx, defined.Account)
	})
}

func (r *request) chosenPermissions(tx *store.Tx, s *core.Session) ([]core.Permission, error) {
	all, err := s.Permissions()
	if users, refused := r.chosenAccounts(tx, s); refused == nil && r.path["user"] != "" && len(users) == 0 {
		return nil, fault.New(message.ErrNotFound, "no user named %.255q", r.path["user"])
	}
	return slices.DeleteFunc(all, func(p core.Permission) bool {
		return cmp.Or(r.path["user"], p.User) != p.User || cmp.Or(r.path["vhost"], p.Vhost) != p.Vhost
	}), err
}

func (r *request) permissions() ([]rabbit.Permission, error) {
	found, err := ask(r, r.chosenPermissions)
	return rabbit.Each(found, rabbit.PermissionOf), err
}

func (r *request) grant() error {
	p, err := decode[rabbit.Permission](r)
	if err != nil {
		return err
	}
	p.User, p.Vhost = r.path["user"], r.vhost()
	return r.change(func(tx *store.Tx, s *core.Session) (bool, error) {
		old, _ := r.chosenPermissions(tx, s) // Grant refuses whom this would
		return len(old) == 0, s.Grant(tx, p.Definition())
	})
}
