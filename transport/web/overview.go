package web

import (
	"cmp"
	"net/http"
	"os"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/build"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

var overviewRoutes = []endpoint{
	{"GET /api/overview", (*request).overview},
	{"GET /api/status", verb("STATUS")},
	{"GET /api/cluster", verb("CLUSTER")},
	{"GET /api/cluster-name", func(r *request) error {
		return show(r, named{node()}, r.do(func(*store.Tx, *core.Session) error { return nil }))
	}},
	{"GET /api/nodes", nodes.list},
	{"GET /api/nodes/{name}", nodes.showOne},
	{"GET /api/health/checks/alarms", (*request).checkAlarms},
	{"GET /api/health/checks/local-alarms", (*request).checkAlarms},
	{"GET /api/health/checks/virtual-hosts", (*request).checkServing},
	{"GET /api/health/checks/is-in-service", (*request).checkServing},
	{"GET /api/health/checks/ready-to-serve-clients", (*request).checkAlarms},
	{"GET /api/aliveness-test/{vhost}", (*request).checkServing},
}

type named struct {
	Name string `json:"name"`
}

var node = sync.OnceValue(func() string {
	host, _ := os.Hostname()
	return "coney@" + cmp.Or(host, "localhost")
})

type exchangeType struct {
	named
	Enabled bool `json:"enabled"`
}

type objectTotals struct {
	Channels    int `json:"channels"`
	Connections int `json:"connections"`
	Consumers   int `json:"consumers"`
	Exchanges   int `json:"exchanges"`
	Queues      int `json:"queues"`
}

type overview struct {
	ManagementVersion string         `json:"management_version"`
	RabbitMQVersion   string         `json:"rabbitmq_version"`
	ProductName       string         `json:"product_name"`
	ProductVersion    string         `json:"product_version"`
	ClusterName       string         `json:"cluster_name"`
	Node              string         `json:"node"`
	RatesMode         string         `json:"rates_mode"`
	ExchangeTypes     []exchangeType `json:"exchange_types"`
	MessageStats      messageStats   `json:"message_stats"`
	QueueTotals       depth          `json:"queue_totals"`
	ObjectTotals      objectTotals   `json:"object_totals"`
}

// overview responds with the totals of the vhosts that the caller may see.
func (r *request) overview() error {
	tally := new(core.Tally)
	o, err := fetch(r, func(tx *store.Tx, s *core.Session) (o overview, _ error) {
		status, err := s.Totals(tx, tally)
		if err != nil {
			return o, err
		}
		o.ObjectTotals = objectTotals{status.Channels, status.Connections, status.Consumers, status.Exchanges + status.Vhosts, status.Queues + status.Streams}
		o.MessageStats, o.QueueTotals = r.rates.measure(sampleKey{name: s.User()}, status.Published, status.Traffic, status.Ready+status.Entries, status.Unacked)
		return o, nil
	})
	o.ManagementVersion, o.RabbitMQVersion, o.ProductName, o.ProductVersion = rabbit.Version, rabbit.Version, "coney", build.Version()
	o.ClusterName, o.Node, o.RatesMode = node(), node(), "basic"
	for _, kind := range strings.Fields("direct fanout headers topic x-delayed-message") {
		o.ExchangeTypes = append(o.ExchangeTypes, exchangeType{named{kind}, true})
	}
	return show(r, o, err)
}

type nodeInfo struct {
	named
	Type       string   `json:"type"`
	Running    bool     `json:"running"`
	Pid        string   `json:"os_pid"`
	Uptime     int64    `json:"uptime"`
	Processors int      `json:"processors"`
	MemUsed    uint64   `json:"mem_used"`
	MemAlarm   bool     `json:"mem_alarm"`
	DiskFree   *int64   `json:"disk_free,omitempty"`
	DiskAlarm  bool     `json:"disk_free_alarm"`
	Partitions []string `json:"partitions"`
}

var nodes = resource[core.Status, nodeInfo]{(*request).findNode, withoutRequest(describeNode)}

func (r *request) findNode() core.Listing[core.Status] {
	tally, chosen := new(core.Tally), cmp.Or(r.path["name"], node()) == node()
	return func(tx *store.Tx, s *core.Session) ([]core.Item[core.Status], bool, error) {
		status, err := s.Status(tx, tally)
		if err != nil || !chosen {
			return nil, false, err
		}
		return []core.Item[core.Status]{{Name: node(), Describe: func() core.Status { return status }}}, false, nil
	}
}

func describeNode(status core.Status) nodeInfo {
	memory := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(memory)
	info := nodeInfo{
		named: named{node()}, Type: "disc", Running: true, Pid: strconv.Itoa(os.Getpid()), Uptime: status.Time.Sub(status.Started).Milliseconds(),
		Processors: runtime.NumCPU(), MemUsed: memory[0].Value.Uint64() - memory[1].Value.Uint64(), DiskFree: status.DiskFree, Partitions: []string{},
	}
	_, info.MemAlarm = status.Alarms.Get("memory")
	_, info.DiskAlarm = status.Alarms.Get("disk")
	return info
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

// probe serves /healthz and /readyz, and fails if one of the fatal alarms is raised. These routes need no login, so
// they reveal only the alarm's name.
func probe(coreBroker *core.Broker, fatal ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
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
