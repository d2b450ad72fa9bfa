package web

import (
	"bytes"
	"cmp"
	"net/http"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
)

// defaultExchange is the name that paths use for the exchange whose name is empty.
const defaultExchange = "amq.default"

var topologyRoutes = []endpoint{
	{"GET /api/vhosts", vhostRoute(resource[core.VhostDefinition, vhostInfo].list)},
	{"GET /api/vhosts/{vhost}", vhostRoute(resource[core.VhostDefinition, vhostInfo].showOne)},
	{"PUT /api/vhosts/{vhost}", (*request).setVhost},
	{"DELETE /api/vhosts/{vhost}", func(r *request) error {
		return r.remove(func(tx *store.Tx, s *core.Session) error { return s.DeleteVhost(tx, r.vhost()) })
	}},

	{"GET /api/exchanges", exchanges.list},
	{"GET /api/exchanges/{vhost}", exchanges.list},
	{"GET /api/exchanges/{vhost}/{name}", exchanges.showOne},
	{"PUT /api/exchanges/{vhost}/{name}", (*request).declareExchange},
	{"DELETE /api/exchanges/{vhost}/{name}", func(r *request) error {
		return r.remove(func(tx *store.Tx, s *core.Session) error {
			ifUnused, err := r.flag("if-unused")
			if err != nil {
				return err
			}
			return s.DeleteExchange(tx, r.path["name"], ifUnused)
		})
	}},

	{"GET /api/policies", policies.list},
	{"GET /api/policies/{vhost}", policies.list},
	{"GET /api/policies/{vhost}/{name}", policies.showOne},
	{"PUT /api/policies/{vhost}/{name}", (*request).setPolicy},
	{"DELETE /api/policies/{vhost}/{name}", func(r *request) error {
		return r.done(false, r.awaitPolicies(r.do(func(tx *store.Tx, s *core.Session) error { return s.DeletePolicy(tx, r.path["name"]) })))
	}},

	{"GET /api/definitions", (*request).exportDefinitions},
	{"GET /api/definitions/{vhost}", (*request).exportDefinitions},
	{"POST /api/definitions", (*request).importDefinitions},
	{"POST /api/definitions/{vhost}", (*request).importDefinitions},
}

type vhostInfo struct {
	rabbit.Vhost
	Protected bool              `json:"protected_from_deletion"`
	Tracing   bool              `json:"tracing"`
	State     map[string]string `json:"cluster_state"`
	depth
	Stats messageStats `json:"message_stats"`
}

// vhostRoute adds up the queues and streams of each vhost, and then lists the vhosts or shows one.
func vhostRoute(serve func(resource[core.VhostDefinition, vhostInfo], *request) error) func(*request) error {
	return func(r *request) error {
		totals := map[string]core.DestinationCounts{}
		scan := core.ScanCounts(r.path["vhost"], func(kind core.Kind, d core.DestinationCounts) {
			if sum := totals[d.Vhost]; kind != core.ListKind {
				sum.Ready, sum.Unacked = sum.Ready+d.Ready, sum.Unacked+d.Unacked
				sum.Add(d.Traffic)
				totals[d.Vhost] = sum
			}
		})
		who, err := fetch(r, func(tx *store.Tx, s *core.Session) (string, error) {
			more, err := scan(tx, s)
			if more {
				return "", core.ErrNotYet
			}
			return s.User(), err
		})
		if err != nil {
			return err
		}
		return serve(resource[core.VhostDefinition, vhostInfo]{
			func(r *request) core.Listing[core.VhostDefinition] { return core.VhostDefinitions(r.scope("")) },
			func(r *request, defined core.VhostDefinition) vhostInfo {
				name := defined.Name
				sum := totals[name]
				v := vhostInfo{Vhost: rabbit.VhostOf(defined), State: map[string]string{node(): "running"}}
				v.Stats, v.depth = r.rates.measure(sampleKey{name, "\x00" + who}, sum.Stored, sum.Traffic, sum.Ready, sum.Unacked)
				return v
			},
		}, r)
	}
}

// setVhost creates or updates a vhost. As in RabbitMQ, an option that the body leaves out is reset.
// Tracing, and a body that is not a JSON object, get only a warning in the log, because programs rely on their being accepted.
func (r *request) setVhost() error {
	var given rabbit.VhostRequest
	var ignored string
	err := r.withBody(maxSettingsBytes, func(body []byte) (err error) {
		if bytes.ContainsRune(body, '{') {
			given, err = rabbit.Decode[rabbit.VhostRequest](body)
		} else if len(bytes.TrimSpace(body)) > 0 {
			ignored = "the body, which is not a JSON object"
		}
		return err
	})
	if err != nil {
		return err
	}
	if given.Tracing {
		ignored = "tracing; a stream with the option record gets every message of its vhost"
	}
	return r.change(func(tx *store.Tx, s *core.Session) (bool, error) {
		created := isMissing(s.DescribeVhost(r.vhost()))
		err := s.SetVhost(tx, r.vhost(), given.Options())
		if err == nil && ignored != "" {
			tx.Log.Warn("ignored a part of a request for a vhost", "vhost", r.vhost(), "part", ignored)
		}
		return created, err
	})
}

type exchangeInfo struct {
	rabbit.Exchange
	Policy string `json:"policy,omitempty"`
}

// exchangeState is the description of an exchange that is read on the loop.
type exchangeState struct {
	core.ExchangeDefinition
	Policy string
}

func (r *request) exchangesNamed(name string) core.Listing[exchangeState] {
	return core.Exchanges(r.scope(name), func(x *core.Exchange) exchangeState { return exchangeState{x.Definition(), x.Policy().Name} })
}

var exchanges = resource[exchangeState, exchangeInfo]{
	func(r *request) core.Listing[exchangeState] {
		return r.exchangesNamed(r.path["name"])
	},
	func(_ *request, x exchangeState) exchangeInfo {
		return exchangeInfo{rabbit.ExchangeOf(x.ExchangeDefinition), x.Policy}
	},
}

func (r *request) declareExchange() error {
	x, err := decode[rabbit.Exchange](r)
	if err != nil {
		return err
	}
	x.Name, x.Type = r.path["name"], cmp.Or(x.Type, "direct")
	defined, err := x.Definition()
	if err != nil {
		return err
	}
	return r.change(func(tx *store.Tx, s *core.Session) (bool, error) {
		return isMissing(s.Exchange(x.Name)), s.DeclareExchangeAs(tx, defined)
	})
}

var policies = resource[core.PolicyDefinition, rabbit.Policy]{
	func(r *request) core.Listing[core.PolicyDefinition] {
		return core.PolicyDefinitions(r.scope(""), r.path["name"])
	},
	withoutRequest(rabbit.PolicyOf),
}

func (r *request) setPolicy() error {
	p, err := decode[rabbit.Policy](r)
	if err != nil {
		return err
	}
	p.Name = r.path["name"]
	defined, err := p.Definition()
	if err != nil {
		return err
	}
	created, err := fetch(r, func(tx *store.Tx, s *core.Session) (bool, error) {
		_, existed, _ := lookUp(tx, s, core.PolicyDefinitions(core.Scope{Vhost: r.vhost()}, p.Name)) // if the look-up is denied, SetPolicy is denied too
		return !existed, s.SetPolicy(tx, defined.Policy)
	})
	return r.done(created, r.awaitPolicies(err))
}

// awaitPolicies returns err if a change has failed. Otherwise it waits until the policies have reached every queue.
func (r *request) awaitPolicies(err error) error {
	if err != nil {
		return err
	}
	// This skips the login check of r.do, since the change may have removed the caller's own rights.
	return r.coreBroker.Call(r.Context(), r.peer, r.vhost(), func(_ *store.Tx, s *core.Session) error { return s.AwaitPolicies() })
}

func (r *request) exportDefinitions() error {
	export := &rabbit.Export{Vhost: r.path["vhost"]}
	if columns := r.columns(); columns != nil {
		export.Wants = func(member string) bool { return columns[member] }
	}
	return r.stream("application/json", func(a *answer) error {
		err := a.inPieces(func() (bool, error) {
			piece, more, err := fetchPart(r, export.Next)
			a.unsent = append(a.unsent, piece...)
			return more, err
		})
		a.unsent = append(a.unsent, '\n')
		return err
	})
}

// importDefinitions responds with no body, as RabbitMQ does. If it has skipped anything, it responds with a list of
// that instead.
func (r *request) importDefinitions() error {
	if err := r.do(func(_ *store.Tx, s *core.Session) error { return s.RequireAdmin() }); err != nil {
		return err
	}
	var options struct {
		DryRun bool `opt:"dry-run"`
	}
	if err := setOptionsOfBroker(r, &options); err != nil {
		return err
	}
	return r.withBody(r.coreBroker.Config().MaxMessageBytes, func(body []byte) error {
		in, err := rabbit.Parse(formFile(r.Request, body), r.path["vhost"])
		if err == nil {
			err = r.awaitPolicies(r.do(func(tx *store.Tx, s *core.Session) error { return s.Import(tx, &in.Definitions, options.DryRun) }))
		}
		if err != nil || len(in.Skipped) == 0 {
			return r.done(false, err)
		}
		return reply(r, http.StatusOK, map[string][]string{"skipped": in.Skipped})
	})
}
