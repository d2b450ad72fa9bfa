package web

import (
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// absentRoutes are for the features of RabbitMQ that coney does not have. Tools read these lists even when their user
// has not asked for the feature. So each list is empty, and a request to add to one is refused with the reason.
var absentRoutes = []endpoint{
	{"GET /api/vhost-limits", (*request).listNothing},
	{"GET /api/vhost-limits/{vhost}", (*request).listNothing},
	{"PUT /api/vhost-limits/{vhost}/{name}", refuse("coney has no limits for one vhost; --max-connections limits the whole broker")},
	{"DELETE /api/vhost-limits/{vhost}/{name}", (*request).clearNothing},
	{"GET /api/user-limits", (*request).listNothing},
	{"GET /api/user-limits/{user}", (*request).listNothing},
	{"PUT /api/user-limits/{user}/{name}", refuse("coney has no limits for one user; --max-connections limits the whole broker")},
	{"DELETE /api/user-limits/{user}/{name}", (*request).clearNothing},

	{"GET /api/operator-policies", (*request).listNothing},
	{"GET /api/operator-policies/{vhost}", (*request).listNothing},
	{"GET /api/operator-policies/{vhost}/{name}", missing(noOperatorPolicies)},
	{"PUT /api/operator-policies/{vhost}/{name}", refuse(noOperatorPolicies)},
	{"DELETE /api/operator-policies/{vhost}/{name}", missing(noOperatorPolicies)},

	{"GET /api/parameters", (*request).listNothing},
	{"GET /api/parameters/{component}", (*request).listNothing},
	{"GET /api/parameters/{component}/{vhost}", (*request).listNothing},
	{"GET /api/parameters/{component}/{vhost}/{name}", missing(noParameters)},
	{"PUT /api/parameters/{component}/{vhost}/{name}", refuse(noParameters)},
	{"DELETE /api/parameters/{component}/{vhost}/{name}", missing(noParameters)},
	{"GET /api/shovels", (*request).listNothing},
	{"GET /api/shovels/{vhost}", (*request).listNothing},
	{"GET /api/federation-links", (*request).listNothing},
	{"GET /api/federation-links/{vhost}", (*request).listNothing},

	{"GET /api/global-parameters", (*request).listNothing},
	{"GET /api/global-parameters/{name}", missing(noGlobalParameters)},
	{"PUT /api/global-parameters/{name}", refuse(noGlobalParameters)},
	{"DELETE /api/global-parameters/{name}", missing(noGlobalParameters)},
	{"PUT /api/cluster-name", refuse("coney takes the cluster's name from the host's name, and cannot set another")},

	{"GET /api/feature-flags", (*request).listNothing},
	{"PUT /api/feature-flags/{name}/enable", refuse("coney has no feature flags")},
	{"GET /api/deprecated-features", (*request).listNothing},
	{"GET /api/deprecated-features/used", (*request).listNothing},

	{"POST /api/vhosts/{vhost}/deletion/protection", refuse("coney cannot protect a vhost from deletion")},
	{"DELETE /api/vhosts/{vhost}/deletion/protection", (*request).clearNothing},
	{"POST /api/rebalance/queues", refuse("coney has nothing to rebalance, since one node serves all the queues")},
	{"GET /api/auth/attempts/{name}", refuse("coney does not count logins")},
}

const (
	noOperatorPolicies = "coney has no operator policies; an ordinary policy can set the same keys"
	noParameters       = "coney has no runtime parameters, and so no shovels or federation; 'coney forward' sends messages to another broker"
	noGlobalParameters = "coney has no global parameters"
)

// listNothing responds with an empty list, unless the path names a vhost or a user that the caller cannot find.
func (r *request) listNothing() error {
	return r.list(func(tx *store.Tx, s *core.Session) ([]listItem, bool, error) { return nil, false, r.checkOwners(tx, s) })
}

// clearNothing succeeds for an administrator, since the setting that it should clear is never set.
func (r *request) clearNothing() error {
	return r.remove(func(tx *store.Tx, s *core.Session) error {
		if err := s.RequireAdmin(); err != nil {
			return err
		}
		return r.checkOwners(tx, s)
	})
}

// checkOwners refuses a path that names a vhost or a user which the caller cannot find.
func (r *request) checkOwners(tx *store.Tx, s *core.Session) (err error) {
	if vhost := r.path["vhost"]; vhost != "" {
		_, _, err = lookUp(tx, s, core.Vhosts(core.Scope{Vhost: vhost}))
	} else if user := r.path["user"]; user != "" {
		_, _, err = lookUp(tx, s, core.Permissions(user, core.DefaultVhost))
	}
	return err
}

func refuse(reason string) func(*request) error { return failWith(fault.Invalid("%s", reason)) }

func missing(reason string) func(*request) error {
	return failWith(fault.New(message.ErrNotFound, "%s", reason))
}

// failWith makes a route that checks the caller's login, and then fails.
func failWith(err error) func(*request) error {
	return func(r *request) error { return r.do(func(*store.Tx, *core.Session) error { return err }) }
}
