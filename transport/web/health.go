package web

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

var healthRoutes = []endpoint{
	{"GET /api/health/checks/alarms", (*request).checkAlarms},
	{"GET /api/health/checks/local-alarms", (*request).checkAlarms},
	{"GET /api/health/checks/virtual-hosts", (*request).checkServing},
	{"GET /api/health/checks/is-in-service", (*request).checkServing},
	{"GET /api/health/checks/ready-to-serve-clients", (*request).checkAlarms},
	{"GET /api/health/checks/below-node-connection-limit", (*request).checkConnectionLimit},
	{"GET /api/health/checks/node-is-quorum-critical", (*request).checkQuorum},
	{"GET /api/health/checks/port-listener/{port}", (*request).checkPort},
	{"GET /api/health/checks/protocol-listener/{protocols}", (*request).checkProtocols},
	{"GET /api/aliveness-test/{vhost}", (*request).checkServing},
}

type alarm struct {
	Node     string `json:"node"`
	Resource string `json:"resource"`
}

type health struct {
	Status string  `json:"status"`
	Reason string  `json:"reason,omitempty"`
	Alarms []alarm `json:"alarms,omitempty"`
}

func (r *request) checkServing() error {
	err := r.do(func(_ *store.Tx, s *core.Session) error {
		if vhost := r.path["vhost"]; vhost != "" {
			return s.UseVhost(vhost)
		}
		return nil
	})
	return show(r, health{Status: "ok"}, err)
}

func (r *request) checkAlarms() error {
	raised, err := fetch(r, func(tx *store.Tx, _ *core.Session) (message.Table, error) { return r.coreBroker.Alarms(tx), nil })
	if err != nil || len(raised) == 0 {
		return show(r, health{Status: "ok"}, err)
	}
	failed := health{Status: "failed", Reason: raised[0].Value.String()}
	for _, f := range raised {
		failed.Alarms = append(failed.Alarms, alarm{node(), f.Name})
	}
	return reply(r, http.StatusServiceUnavailable, failed)
}

func (r *request) checkConnectionLimit() error {
	raised, err := fetch(r, func(tx *store.Tx, _ *core.Session) (message.Table, error) { return r.coreBroker.Alarms(tx), nil })
	if cause, full := raised.Get("connections"); full {
		return reply(r, http.StatusServiceUnavailable, health{Status: "failed", Reason: cause.String()})
	}
	return show(r, health{Status: "ok"}, err)
}

// checkQuorum fails if a cluster would lose its majority with one more node down. The leader answers for every
// node, so the check is about the whole cluster.
func (r *request) checkQuorum() error {
	members, err := fetch(r, func(_ *store.Tx, s *core.Session) ([]core.Node, error) { return s.Nodes() })
	reason := whyQuorumIsCritical(members)
	if reason == "" {
		return show(r, health{Status: "ok"}, err)
	}
	return reply(r, http.StatusServiceUnavailable, struct {
		health
		Queues []queueName `json:"queues"` // rabbitmqadmin requires the list, although the reason covers every queue
	}{health{Status: "failed", Reason: reason}, []queueName{}})
}

// whyQuorumIsCritical returns "" if the cluster can lose a node. A single node passes too, as it does in RabbitMQ.
func whyQuorumIsCritical(members []core.Node) string {
	q := core.QuorumOf(members)
	if q.Voters <= 1 || q.Spare() > 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d nodes are reachable, so every queue would stop with one more node down", q.Reachable, q.Voters)
}

// knownListeners returns the process's listeners, or an error if the broker does not know them.
func (r *request) knownListeners() ([]listenerInfo, error) {
	return fetch(r, func(*store.Tx, *core.Session) ([]listenerInfo, error) {
		if all := r.listeners(); len(all) > 0 {
			return all, nil
		}
		return nil, fault.Invalid("the broker knows of no TCP listener, as in an app or a cluster; connect to the port to check it")
	})
}

var noListener = health{Status: "failed", Reason: "No active listener"}

func (r *request) checkPort() error {
	all, err := r.knownListeners()
	if err != nil {
		return err
	}
	wanted, err := strconv.ParseUint(r.path["port"], 10, 16)
	if err != nil {
		return fault.Invalid("%.64q is not a port", r.path["port"])
	}
	ports := rabbit.Each(all, func(l listenerInfo) int { return l.Port })
	if slices.Contains(ports, int(wanted)) {
		return reply(r, http.StatusOK, struct {
			health
			Port uint64 `json:"port"`
		}{health{Status: "ok"}, wanted})
	}
	return reply(r, http.StatusServiceUnavailable, struct {
		health
		Missing uint64 `json:"missing"`
		Ports   []int  `json:"ports"`
	}{noListener, wanted, ports})
}

type protocolHealth struct {
	health
	Missing   []string `json:"missing,omitempty"`
	Protocols []string `json:"protocols"`
}

func (r *request) checkProtocols() error {
	all, err := r.knownListeners()
	if err != nil {
		return err
	}
	active := rabbit.Each(all, func(l listenerInfo) string { return l.Protocol })
	lacking := slices.DeleteFunc(strings.Split(r.path["protocols"], ","), func(name string) bool { return slices.Contains(active, protocolName(name)) })
	if len(lacking) > 0 {
		return reply(r, http.StatusServiceUnavailable, protocolHealth{noListener, lacking, active})
	}
	return reply(r, http.StatusOK, protocolHealth{health{Status: "ok"}, nil, active})
}

// probe serves /healthz and /readyz, and fails if one of the fatal alarms is raised. These routes need no login, so
// they reveal only the alarm's name.
func probe(coreBroker *core.Broker, fatal ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery != "" {
			http.Error(w, "this route takes no options", http.StatusBadRequest)
			return
		}
		raised := make(chan message.Table, 1)
		err := coreBroker.Do(r.Context(), func(tx *store.Tx) error {
			raised <- coreBroker.Alarms(tx)
			return nil
		})
		if err != nil {
			http.Error(w, "the broker is not taking work", http.StatusServiceUnavailable)
			return
		}
		for _, f := range <-raised {
			if slices.Contains(fatal, f.Name) {
				http.Error(w, "the "+f.Name+" alarm is raised", http.StatusServiceUnavailable)
				return
			}
		}
		w.Header().Set("Cache-Control", "no-store")
		_, _ = w.Write([]byte("ok\n"))
	}
}
