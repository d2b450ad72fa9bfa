package web

import (
	"cmp"
	"math"
	"os"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/internal/server/rabbit"
	"github.com/coney/coney/internal/store"
)

var nodeRoutes = []endpoint{
	{"GET /api/nodes", nodes.list},
	{"GET /api/nodes/{name}", nodes.showOne},
	{"GET /api/nodes/{name}/memory", (*request).showMemory},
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
	Version    string   `json:"rabbitmq_version"`
	RatesMode  string   `json:"rates_mode"`
	Plugins    []string `json:"enabled_plugins"`
	Drained    bool     `json:"being_drained"`
	// MemLimit is the Go runtime's soft limit, which GOMEMLIMIT sets. Without one it is math.MaxInt64.
	MemLimit  uint64 `json:"mem_limit"`
	DiskLimit int64  `json:"disk_free_limit"`
	FileLimit int    `json:"fd_total"`
	// Goroutines take the place of Erlang's processes. They have no limit.
	Goroutines     int    `json:"proc_used"`
	GoroutineLimit int    `json:"proc_total"`
	Runnable       uint64 `json:"run_queue"`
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
	samples := []metrics.Sample{
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
		{Name: "/gc/gomemlimit:bytes"}, {Name: "/sched/goroutines/runnable:goroutines"},
	}
	metrics.Read(samples)
	mapped, released, memoryLimit, runnable := samples[0].Value.Uint64(), samples[1].Value.Uint64(), samples[2].Value.Uint64(), samples[3].Value.Uint64()
	info := nodeInfo{
		named: named{node()}, Type: "disc", Running: true, Pid: strconv.Itoa(os.Getpid()), Uptime: status.Time.Sub(status.Started).Milliseconds(),
		Processors: runtime.NumCPU(), MemUsed: mapped - released, MemLimit: memoryLimit, DiskFree: status.DiskFree, DiskLimit: status.DiskReserve,
		Partitions: []string{}, Version: rabbit.Version, RatesMode: "basic", Plugins: []string{},
		FileLimit: portable.OpenFileLimit(), Goroutines: runtime.NumGoroutine(), GoroutineLimit: math.MaxInt32, Runnable: runnable,
	}
	_, info.MemAlarm = status.Alarms.Get("memory")
	_, info.DiskAlarm = status.Alarms.Get("disk")
	return info
}

// showMemory gives RabbitMQ's answer for a node that cannot break its memory down by Erlang's categories.
func (r *request) showMemory() error {
	_, err := r.encodeFirst(nodes.start(r))
	return show(r, map[string]string{"memory": "not_available"}, err)
}

type listenerInfo struct {
	Node     string `json:"node"`
	Protocol string `json:"protocol"`
	Address  string `json:"ip_address"`
	Port     int    `json:"port"`
	Secure   bool   `json:"tls"`
}

// listeners returns the process's TCP listeners, with RabbitMQ's names for their protocols.
func (r *request) listeners() []listenerInfo {
	return rabbit.Each(r.coreBroker.Listeners(), func(l core.ListenAddress) listenerInfo {
		return listenerInfo{node(), protocolName(l.Protocol), l.Address.Addr().String(), int(l.Address.Port()), strings.HasSuffix(l.Protocol, "-tls")}
	})
}

// protocolNames maps coney's flags, and the aliases that RabbitMQ's health check takes, to RabbitMQ's names.
var protocolNames = map[string]string{
	"amqp091": "amqp", "amqp0.9.1": "amqp", "amqp0-9-1": "amqp", "amqp-tls": "amqp/ssl", "amqps": "amqp/ssl",
	"mqtt3.1": "mqtt", "mqtt3.1.1": "mqtt", "mqtt-tls": "mqtt/ssl", "mqtts": "mqtt/ssl",
	"management": "http", "http-tls": "https",
	"rabbit-stream": "stream", "streams": "stream", "rabbit-stream-tls": "stream/ssl",
}

func protocolName(alias string) string {
	return cmp.Or(protocolNames[strings.ToLower(alias)], strings.ToLower(alias))
}
