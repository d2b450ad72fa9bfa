package web

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/rabbit"
	"github.com/coney/coney/internal/store"
)

// defaultExchange is what a path calls the exchange whose name is empty.
const defaultExchange = "amq.default"

var topologyRoutes = []endpoint{
	{"GET /api/vhosts", listOf((*request).vhosts)},
	{"GET /api/vhosts/{vhost}", oneOf((*request).vhosts)},
	{"PUT /api/vhosts/{vhost}", func(r *request) error {
		return r.change(func(tx *store.Tx, s *core.Session) (bool, error) {
			return !slices.Contains(s.Vhosts(), r.vhost()), s.DeclareVhost(tx, r.vhost())
		})
	}},
	{"DELETE /api/vhosts/{vhost}", func(r *request) error {
		return r.remove(func(tx *store.Tx, s *core.Session) error { return s.DeleteVhost(tx, r.vhost()) })
	}},

	{"GET /api/exchanges", listOf((*request).exchanges)},
	{"GET /api/exchanges/{vhost}", listOf((*request).exchanges)},
	{"GET /api/exchanges/{vhost}/{name}", oneOf((*request).exchanges)},
	{"PUT /api/exchanges/{vhost}/{name}", (*request).declareExchange},
	{"DELETE /api/exchanges/{vhost}/{name}", func(r *request) error {
		return r.remove(func(tx *store.Tx, s *core.Session) error {
			return s.DeleteExchange(tx, r.path["name"], r.flag("if-unused"))
		})
	}},

	{"GET /api/policies", listOf((*request).policies)},
	{"GET /api/policies/{vhost}", listOf((*request).policies)},
	{"GET /api/policies/{vhost}/{name}", oneOf((*request).policies)},
	{"PUT /api/policies/{vhost}/{name}", (*request).setPolicy},
	{"DELETE /api/policies/{vhost}/{name}", func(r *request) error {
		return r.done(false, r.spread(r.do(func(tx *store.Tx, s *core.Session) error { return s.DeletePolicy(tx, r.path["name"]) })))
	}},

	{"GET /api/definitions", (*request).exportDefinitions},
	{"GET /api/definitions/{vhost}", (*request).exportDefinitions},
	{"POST /api/definitions", (*request).importDefinitions},
	{"POST /api/definitions/{vhost}", (*request).importDefinitions},
}

type vhostInfo struct {
	named
	Description string            `json:"description"`
	Tags        []string          `json:"tags"`
	QueueType   string            `json:"default_queue_type"`
	Tracing     bool              `json:"tracing"`
	State       map[string]string `json:"cluster_state"`
	depth
	Stats messageStats `json:"message_stats"`
}

func (r *request) vhosts() ([]vhostInfo, error) {
	found, err := r.destinations("")
	if err != nil {
		return nil, err
	}
	totals := map[string]core.DestinationSurvey{}
	for _, d := range found {
		sum := totals[d.Vhost]
		sum.Ready, sum.Unacked = sum.Ready+d.Ready, sum.Unacked+d.Unacked
		sum.Add(d.Traffic)
		totals[d.Vhost] = sum
	}
	return ask(r, func(_ *store.Tx, s *core.Session) (all []vhostInfo, _ error) {
		for _, name := range s.Vhosts() {
			if sum := totals[name]; cmp.Or(r.path["vhost"], name) == name {
				v := vhostInfo{named: named{name}, Tags: []string{}, QueueType: "classic", State: map[string]string{node(): "running"}}
				v.Stats, v.depth = r.rates.measure(sampleKey{name, "\x00" + s.User()}, sum.Stored, sum.Traffic, sum.Ready, sum.Unacked)
				all = append(all, v)
			}
		}
		return all, nil
	})
}

type exchangeInfo struct {
	rabbit.Exchange
	Policy string `json:"policy,omitempty"`
}

func (r *request) exchanges() ([]exchangeInfo, error) {
	found, err := ask(r, func(_ *store.Tx, s *core.Session) ([]core.ExchangeSurvey, error) {
		return s.SurveyExchanges(r.path["vhost"], r.path["name"])
	})
	return rabbit.Each(found, func(x core.ExchangeSurvey) exchangeInfo {
		return exchangeInfo{rabbit.ExchangeOf(x.ExchangeDefinition), x.Policy}
	}), err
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

func (r *request) policies() ([]rabbit.Policy, error) {
	found, err := ask(r, func(_ *store.Tx, s *core.Session) ([]core.PolicyDefinition, error) {
		return s.SurveyPolicies(r.path["vhost"], r.path["name"])
	})
	return rabbit.Each(found, rabbit.PolicyOf), err
}

func (r *request) setPolicy() error {
	p, err := decode[rabbit.Policy](r)
	if err != nil {
		return err
	}
	p.Name = r.path["name"]
	defined, unknown, err := p.Definition()
	if unknown = slices.DeleteFunc(unknown, rabbit.IsMoot); err != nil {
		return err
	} else if len(unknown) > 0 {
		return fault.Invalid("a policy here cannot set %.64q", unknown[0])
	}
	created, err := ask(r, func(tx *store.Tx, s *core.Session) (bool, error) {
		return isMissing(s.SurveyPolicies(r.vhost(), p.Name)), s.SetPolicy(tx, defined.Policy)
	})
	return r.done(created, r.spread(err))
}

// spread waits, after a change that has succeeded, until its policies have reached every queue.
func (r *request) spread(err error) error {
	if err != nil {
		return err
	}
	// The caller may have just given up its own rights.
	return r.engine.Call(r.Context(), r.peer, r.vhost(), func(_ *store.Tx, s *core.Session) error { return s.AwaitPolicies() })
}

func (r *request) exportDefinitions() error {
	all, err := ask(r, func(_ *store.Tx, s *core.Session) (core.Definitions, error) {
		all, err := s.Definitions()
		return all, cmp.Or(err, s.UseVhost(r.vhost()))
	})
	return show(r, []rabbit.Document{rabbit.Export(all, r.path["vhost"])}, err)
}

// importDefinitions answers as RabbitMQ does, unless it has skipped something.
func (r *request) importDefinitions() error {
	if err := r.do(func(_ *store.Tx, s *core.Session) error { return s.RequireAdmin() }); err != nil {
		return err
	}
	return r.withBody(r.engine.Config().MaxMessageBytes, func(body []byte) error {
		in, err := rabbit.Parse(formFile(r.Request, body), r.path["vhost"])
		if err == nil {
			err = r.spread(r.do(func(tx *store.Tx, s *core.Session) error { return s.Import(tx, &in.Definitions, r.flag("dry-run")) }))
		}
		if err != nil || len(in.Skipped) == 0 {
			return r.done(false, err)
		}
		return reply(r, http.StatusOK, map[string][]string{"skipped": in.Skipped})
	})
}
