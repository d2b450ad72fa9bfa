package web

import (
	"cmp"
	"strconv"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/common/expfmt"

	"github.com/coney/coney/internal/build"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

var metricsRoutes = []endpoint{{"GET /metrics", (*request).metrics}}

// scrape is the broker at one moment, as a collector.
type scrape struct {
	status       core.Status
	destinations []core.DestinationSurvey
	forwards     map[string][]core.ForwardInfo
	nodes        []core.Node

	out   chan<- prometheus.Metric
	known map[string]*prometheus.Desc
}

func (r *request) metrics() error {
	found, err := ask(r, func(tx *store.Tx, s *core.Session) (*scrape, error) {
		status, err := s.Status(tx)
		if err != nil {
			return nil, err
		}
		found := &scrape{status: status, known: map[string]*prometheus.Desc{}}
		if !r.flag("totals") {
			found.destinations, err = s.SurveyDestinations(tx, "", "")
		}
		forwards, refused := s.SurveyForwards(tx)
		nodes, denied := s.Nodes()
		found.forwards, found.nodes = forwards, nodes
		return found, cmp.Or(err, refused, denied)
	})
	if err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(found, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	families, err := registry.Gather()
	if err != nil {
		return err
	}
	r.w.Header().Set("Content-Type", string(expfmt.NewFormat(expfmt.TypeTextPlain)))
	for i := 0; i < len(families) && err == nil; i++ {
		_, err = expfmt.MetricFamilyToText(r, families[i])
	}
	return nil // an error can only be a client that has gone
}

// Describe sends nothing, which tells the registry that the series come and go.
func (*scrape) Describe(chan<- *prometheus.Desc) {}

// add takes labels as a name, its value, the next name, and so on.
func (s *scrape) add(kind prometheus.ValueType, name, help string, value int64, labels ...string) {
	var names, values []string
	for i := 0; i < len(labels); i += 2 {
		text := labels[i+1]
		// A Redis key may be any bytes, and must not come to look like another.
		if !utf8.ValidString(text) || text != "" && text[0] == '"' {
			text = strconv.Quote(text)
		}
		names, values = append(names, labels[i]), append(values, text)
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

func (s *scrape) switched(name, help string, on bool, labels ...string) {
	s.gauge(name, help, map[bool]int64{true: 1}[on], labels...)
}

func (s *scrape) latency(name, help string, l store.Latency) {
	buckets := map[float64]uint64{}
	for i, bound := range store.LatencyBounds {
		buckets[bound.Seconds()] = uint64(l.Within[i])
	}
	s.out <- prometheus.MustNewConstHistogram(prometheus.NewDesc("coney_"+name+"_seconds", help, nil, nil), uint64(l.Count), l.Sum.Seconds(), buckets)
}

func (s *scrape) traffic(prefix string, t core.Traffic, labels ...string) {
	s.counter(prefix+"stored", "Messages that joined a queue, a stream or a list.", t.Stored, labels...)
	s.counter(prefix+"delivered", "Deliveries, repeated ones included.", t.Delivered, labels...)
	s.counter(prefix+"redelivered", "Deliveries of a message that had been delivered before.", t.Redelivered, labels...)
	s.counter(prefix+"acked", "Messages that were acknowledged.", t.Acked, labels...)
	s.counter(prefix+"dead", "Messages that expired, overflowed or were rejected.", t.Dead, labels...)
}

func (s *scrape) Collect(out chan<- prometheus.Metric) {
	s.out = out
	s.collectTotals(&s.status)
	s.collectCluster()
	for i := range s.destinations {
		s.collectDestination(&s.destinations[i])
	}
	for vhost, rules := range s.forwards {
		for _, f := range rules {
			s.gauge("forward_lag", "Messages that the far side has yet to confirm.", f.Lag, "vhost", vhost, "rule", f.Name)
			s.switched("forward_up", "1 while the rule's link is up.", f.State == "up", "vhost", vhost, "rule", f.Name)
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
	s.gauge("greatest_lag", "The furthest that any group or named consumer is behind its stream.", t.Lag)
	s.counter("messages_published", "Messages from clients, however many copies came of each.", t.Published)
	s.counter("messages_unroutable", "Published messages that went nowhere.", t.Unroutable)
	s.traffic("messages_", t.Traffic)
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
		s.switched("alarm", "1 while the alarm is raised.", raised, "alarm", name)
	}
}

func (s *scrape) collectDestination(d *core.DestinationSurvey) {
	kind := string(d.Kind)
	labels := []string{"vhost", d.Vhost, kind, d.Name}
	s.traffic(kind+"_", d.Traffic, labels...)
	if d.Kind == core.QueueKind {
		s.gauge("queue_ready", "Messages that wait for a consumer.", d.Ready, labels...)
		s.gauge("queue_unacked", "Messages that are with consumers.", d.Unacked, labels...)
	} else {
		s.gauge(kind+"_length", "The entries or items that it holds.", d.Ready, labels...)
	}
	if d.Kind != core.ListKind {
		s.gauge(kind+"_bytes", "The size of the bodies that wait or are kept.", d.Bytes, labels...)
		s.gauge(kind+"_consumers", "Consumers that are subscribed.", int64(d.Consumers), labels...)
	}
	for _, g := range d.Groups {
		s.gauge("group_lag", "Offsets that the group has yet to hand out.", g.Lag, append(labels, "group", g.Name)...)
		s.gauge("group_pending", "Entries that are handed out and not acknowledged.", g.Pending, append(labels, "group", g.Name)...)
	}
	for _, o := range d.Offsets {
		s.gauge("consumer_lag", "Offsets that the named consumer has yet to get.", o.Lag, append(labels, "consumer", o.Consumer)...)
	}
}
