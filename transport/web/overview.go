package web

import (
	"cmp"
	"os"
	"strings"
	"sync"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/build"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
)

var overviewRoutes = []endpoint{
	{"GET /api/overview", (*request).overview},
	{"GET /api/status", verb("STATUS")},
	{"GET /api/cluster", verb("CLUSTER")},
	{"GET /api/cluster-name", func(r *request) error {
		return show(r, named{node()}, r.do(func(*store.Tx, *core.Session) error { return nil }))
	}},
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
	Listeners         []listenerInfo `json:"listeners"`
}

// overview responds with the totals of the vhosts that the caller may see.
func (r *request) overview() error {
	tally := new(core.Tally)
	o, err := fetch(r, func(tx *store.Tx, s *core.Session) (o overview, _ error) {
		status, err := s.Totals(tx, tally)
		if err != nil {
			return o, err
		}
		o.Listeners = []listenerInfo{}
		if s.RequireMonitor() == nil {
			o.Listeners = r.listeners()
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
