package web

import (
	"cmp"
	"strconv"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/server/build"
	"github.com/coney/coney/internal/store"
)

var metricsRoutes = []endpoint{{"GET /metrics", (*request).metrics}}

// scrape is a Prometheus collector of the broker's totals, for one request.
type scrape struct {
	status   core.Status
	forwards map[string][]core.ForwardInfo
	nodes    []core.Node

	originsTruncated bool

	out   chan<- prometheus.Metric
	known map[string]*prometheus.Desc
}

func (r *request) metrics() error {
	var options struct {
		Totals bool `opt:"totals"`
	}
	if err := setOptionsOfBroker(r, &options); err != nil {
		return err
	}
	tally := new(core.Tally)
	found, err := fetch(r, func(tx *store.Tx, s *core.Session) (*scrape, error) {
		status, err := s.Status(tx, tally)
		if err != nil {
			return nil, err
		}
		forwards, refused := s.AllForwards(tx)
		nodes, denied := s.Nodes()
		return &scrape{status: status, forwards: forwards, nodes: nodes, known: map[string]*prometheus.Desc{}}, cmp.Or(refused, denied)
	})
	if err != nil {
		return err
	}
	var families []*family
	if !options.Totals {
		origins, truncated, err := r.readOrigins()
		if err != nil {
			return err
		}
		families, found.originsTruncated = familiesOf(&found.status, origins), truncated
	}
	return r.stream(string(expfmt.NewFormat(expfmt.TypeTextPlain)), func(a *answer) error { return found.write(a, families) })
}

// write writes the totals and the given families, merged in the order of their names.
func (s *scrape) write(a *answer, families []*family) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(s, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	totals, err := registry.Gather()
	for err == nil && len(totals)+len(families) > 0 {
		familyIsNext := len(totals) == 0 || len(families) > 0 && families[0].name < totals[0].GetName()
		if familyIsNext {
			err = families[0].write(a)
			families = families[1:]
		} else {
			_, err = expfmt.MetricFamilyToText(a, totals[0])
			totals = totals[1:]
		}
	}
	return err
}

// labelValue quotes a name that is not UTF-8, or that starts with a quote. A Redis key may be any bytes, and two keys
// must not get the same label.
func labelValue(text string) string {
	if !utf8.ValidString(text) || text != "" && text[0] == '"' {
		return strconv.Quote(text)
	}
	return text
}

// Describe sends nothing, which tells the registry that the set of series is not fixed.
func (*scrape) Describe(chan<- *prometheus.Desc) {}

// add sends one series. labels holds alternating names and values.
func (s *scrape) add(kind prometheus.ValueType, name, help string, value int64, labels ...string) {
	var names, values []string
	for i := 0; i < len(labels); i += 2 {
		names, values = append(names, labels[i]), append(values, labelValue(labels[i+1]))
	}
	if s.known[name] == nil {
		s.known[name] = prometheus.NewDesc("coney_"+name, help, names, nil)
	}
	s.out <- prometheus.MustNewConstMetric(s.known[name], kind, float64(value), values...)
}

func (s *scrape) gauge(name, help string, value int64, labels ...string) {
	s.add(prometheus.GaugeValue, name, help, value, labels...)
}

func (s *scrape) counter(name, help string, value int64, labels ...string) {
	s.add(prometheus.CounterValue, name+"_total", help, value, labels...)
}

func (s *scrape) boolGauge(name, help string, on bool, labels ...string) {
	s.gauge(name, help, map[bool]int64{true: 1}[on], labels...)
}

func (s *scrape) latency(name, help string, l store.Latency) {
	buckets := map[float64]uint64{}
	for i, bound := range store.LatencyBounds {
		buckets[bound.Seconds()] = uint64(l.Within[i])
	}
	s.out <- prometheus.MustNewConstHistogram(prometheus.NewDesc("coney_"+name+"_seconds", help, nil, nil), uint64(l.Count), l.Sum.Seconds(), buckets)
}

const droppedHelp = "Dead letters that were dropped, because their target was missing or full."

// trafficCounters are given for the whole broker, and for each queue, stream and list.
var trafficCounters = []struct {
	name, help string
	value      func(core.Traffic) int64
}{
	{"stored", "Messages that joined a queue, a stream or a list.", func(t core.Traffic) int64 { return t.Stored }},
	{"delivered", "Deliveries, repeated ones included.", func(t core.Traffic) int64 { return t.Delivered }},
	{"redelivered", "Deliveries of a message that had been delivered before.", func(t core.Traffic) int64 { return t.Redelivered }},
	{"acked", "Messages that were acknowledged.", func(t core.Traffic) int64 { return t.Acked }},
	{"dead", "Messages that expired, overflowed or were rejected.", func(t core.Traffic) int64 { return t.Dead }},
}

func (s *scrape) Collect(out chan<- prometheus.Metric) {
	s.out = out
	s.collectTotals(&s.status)
	s.collectCluster()
	if s.originsTruncated {
		s.gauge("origins_truncated", "1 if there are too many origins to give each its series.", 1)
	}
	for vhost, rules := range s.forwards {
		for _, f := range rules {
			s.gauge("forward_lag", "Messages that the remote broker has yet to confirm.", f.Lag, "vhost", vhost, "rule", f.Name)
			s.counter("forward_sent_bytes", "Bytes that the rule's connections have sent.", f.BytesSent, "vhost", vhost, "rule", f.Name)
			s.counter("forward_received_bytes", "Bytes that the rule's connections have received.", f.BytesReceived, "vhost", vhost, "rule", f.Name)
			s.boolGauge("forward_up", "1 while the rule's link is up.", f.State == "up", "vhost", vhost, "rule", f.Name)
		}
	}
}

func (s *scrape) collectTotals(t *core.Status) {
	s.gauge("build_info", "Always 1.", 1, "version", build.Version(), "commit", build.Commit())
	s.gauge("connections", "Open connections.", int64(t.Connections))
	s.gauge("channels", "Open channels.", int64(t.Channels))
	s.gauge("consumers", "Consumers and live subscriptions.", int64(t.Consumers))
	s.gauge("queues", "Queues.", int64(t.Queues))
	s.gauge("streams", "Streams.", int64(t.Streams))
	s.gauge("lists", "Lists.", int64(t.Lists))
	s.gauge("messages_ready", "Messages that wait in all queues.", t.Ready)
	s.gauge("messages_unacked", "Messages of all queues that are with consumers.", t.Unacked)
	s.gauge("messages_delayed", "Messages that wait for a delay or a retry in all queues and streams.", t.Delayed)
	s.gauge("dead_letters_waiting", "Dead letters that wait in the queues that they died in.", t.DeadLetters)
	s.counter("dead_letters_dropped", droppedHelp, t.Dropped)
	s.gauge("greatest_lag", "The furthest that any group or named consumer is behind its stream.", t.Lag)
	s.gauge("mqtt_sessions", "MQTT sessions, whether or not their clients are connected.", int64(t.MQTTSessions))
	s.gauge("mqtt_connected", "MQTT sessions whose clients are connected.", int64(t.MQTTConnected))
	s.gauge("mqtt_subscriptions", "Subscriptions of all MQTT sessions.", int64(t.MQTTSubscriptions))
	s.gauge("mqtt_retained", "Retained messages.", t.MQTTRetained)
	s.counter("mqtt_dropped", "Messages that were refused from MQTT clients, not stored for them, or not sent to them.", t.MQTTDropped)
	s.counter("dropped_when_full", "Stream entries that were dropped to make room in a full file.", t.DroppedWhenFull)
	s.counter("messages_published", "Messages from clients, however many copies came of each.", t.Published)
	s.counter("messages_unroutable", "Published messages that went nowhere.", t.Unroutable)
	for _, c := range trafficCounters {
		s.counter("messages_"+c.name, c.help, c.value(t.Traffic))
	}
	s.latency("commit", "From the start of a batch until it is on disk.", t.Meters.Commit)
	s.latency("sync", "The last part of a commit, in which the WAL is written and synced.", t.Meters.Sync)
	s.latency("checkpoint", "Copying the WAL into the file.", t.Meters.Checkpoint)
	s.gauge("file_bytes", "The size of the file.", t.FileBytes)
	s.gauge("file_unused_bytes", "The part of the file that holds nothing.", t.UnusedBytes)
	s.gauge("wal_bytes", "The size of the WAL.", t.WALBytes)
	if t.MaxBytes > 0 {
		s.gauge("file_limit_bytes", "The limit on the file and its WAL.", t.MaxBytes)
	}
	if t.DiskFree != nil {
		s.gauge("disk_free_bytes", "Free space on the file's disk.", *t.DiskFree)
	}
	for _, name := range core.AlarmNames {
		_, raised := t.Alarms.Get(name)
		s.boolGauge("alarm", "1 while the alarm is raised.", raised, "alarm", name)
	}
}

// collectCluster adds the metrics of a cluster's nodes. It adds nothing if the broker is not in a cluster.
func (s *scrape) collectCluster() {
	for _, n := range s.nodes {
		s.boolGauge("cluster_node_leader", "1 for the leader.", n.Role == core.Leader, "node", n.Name)
		s.boolGauge("cluster_node_voter", "1 once the node has caught up and has a vote.", n.Votes(), "node", n.Name)
		s.boolGauge("cluster_node_up", "1 while the leader reaches the node.", n.Reachable, "node", n.Name)
		if n.Lag != nil {
			s.gauge("cluster_node_lag", "Committed entries of the log that the node is not known to have.", *n.Lag, "node", n.Name)
		}
	}
	if q := core.QuorumOf(s.nodes); q.Voters > 0 {
		s.gauge("cluster_spare_nodes", "How many more nodes may fail before the majority is lost.", q.Spare())
	}
}
