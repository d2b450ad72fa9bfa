package resp

import (
	"fmt"
	"maps"
	"net"
	"os"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/portable"
	"github.com/coney/coney/internal/route"
)

// redisVersion is the Redis release whose behaviour coney follows. Clients use it to decide which commands to send.
const redisVersion = "8.8.0"

// infoSection is a part of INFO's reply.
type infoSection struct {
	name        string
	lines       func(*connection) string
	notDefault  bool // INFO prints it only if asked for it by name, or for all sections
	forMonitors bool
}

// infoSections are in the order that INFO prints them.
var infoSections = []infoSection{
	{name: "Server", lines: (*connection).serverSection},
	{name: "Clients", lines: (*connection).clientsSection},
	{name: "Memory", lines: (*connection).memorySection},
	{name: "Persistence", lines: func(*connection) string { return "loading:0\nasync_loading:0\n" }},
	{name: "Stats", lines: (*connection).statsSection},
	{name: "Replication", lines: func(*connection) string { return "role:master\nconnected_slaves:0\n" }},
	{name: "CPU", lines: (*connection).cpuSection, forMonitors: true},
	{name: "Commandstats", lines: (*connection).commandsSection, forMonitors: true, notDefault: true},
	{name: "Errorstats", lines: (*connection).errorsSection, forMonitors: true},
	{name: "Cluster", lines: func(*connection) string { return "cluster_enabled:0\n" }},
	{name: "Keyspace", lines: (*connection).keyspaceSection},
}

// isMeantBy reports whether an argument of INFO asks for the section.
func (s infoSection) isMeantBy(arg string) bool {
	return is(arg, s.name) || is(arg, "all") || is(arg, "everything") || is(arg, "default") && !s.notDefault
}

// isMonitor reports whether the client may see the figures that tell what other users do.
func (c *connection) isMonitor() bool { return c.Session.RequireMonitor() == nil }

func (c *connection) info(asked []string) error {
	if len(asked) == 0 {
		asked = []string{"default"}
	}
	var sections []string
	for _, section := range infoSections {
		if slices.ContainsFunc(asked, section.isMeantBy) && (!section.forMonitors || c.isMonitor()) {
			sections = append(sections, "# "+section.name+"\n"+section.lines(c))
		}
	}
	c.verbatim(strings.ReplaceAll(strings.Join(sections, "\n"), "\n", "\r\n"))
	return nil
}

func (s *server) maxClients() int { return s.broker.Config().Limits.MaxConnections }

func (s *server) port() int {
	if tcp, ok := s.address.(*net.TCPAddr); ok {
		return tcp.Port
	}
	return 0
}

func (c *connection) serverSection() string {
	uptime := int64(c.server.uptime().Seconds())
	return fmt.Sprintf("redis_version:%s\nserver_name:coney\nredis_mode:standalone\nos:%s %s\narch_bits:%d\nprocess_id:%d\n"+
		"run_id:%x\ntcp_port:%d\nserver_time_usec:%d\nuptime_in_seconds:%d\nuptime_in_days:%d\n",
		redisVersion, runtime.GOOS, runtime.GOARCH, strconv.IntSize, os.Getpid(),
		c.server.runID, c.server.port(), 1000*c.tx.Wall(), uptime, uptime/86400)
}

func (c *connection) clientsSection() string {
	var blocked, withTimeout, subscribed, watching int
	clients := c.server.clients()
	for _, other := range clients {
		if other.blocked != nil {
			blocked++
			if other.blocked.deadline != 0 {
				withTimeout++
			}
		}
		if other.subscribed() {
			subscribed++
		}
		watching += min(other.watch.Len(), 1)
	}
	lines := fmt.Sprintf("connected_clients:%d\nmaxclients:%d\nblocked_clients:%d\npubsub_clients:%d\nwatching_clients:%d\n",
		len(clients), c.server.maxClients(), blocked, subscribed, watching)
	if !c.isMonitor() {
		return lines
	}
	keys := c.server.broker.KeyFigures()
	return lines + fmt.Sprintf("clients_in_timeout_table:%d\ntotal_watched_keys:%d\ntotal_blocking_keys:%d\ntotal_blocking_keys_on_nokey:%d\n",
		withTimeout, keys.Watched, keys.Blocking, keys.BlockingOnDelete)
}

func (c *connection) memorySection() string {
	goHeap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(goHeap)
	used := goHeap[0].Value.Uint64()
	return fmt.Sprintf("used_memory:%d\nused_memory_human:%.2fM\nmaxmemory:0\nmaxmemory_policy:noeviction\n", used, float64(used)/(1<<20))
}

func (c *connection) statsSection() string {
	s, stats := c.server, &c.server.stats
	var calls, errorReplies int64
	for _, counts := range stats.commands {
		calls += counts.calls
	}
	lines := fmt.Sprintf("total_connections_received:%d\ntotal_commands_processed:%d\nevicted_keys:0\n"+
		"pubsub_channels:%d\npubsub_patterns:%d\npubsubshard_channels:%d\n", s.accepted.Load(), calls,
		c.Session.CountTopics(core.ChannelTopic), c.Session.CountTopics(core.PatternTopic), c.Session.CountTopics(core.ShardTopic))
	if !c.isMonitor() {
		return lines
	}
	for _, count := range stats.errors {
		errorReplies += count
	}
	stats.rate.moveTo(c.tx.Now())
	return lines + fmt.Sprintf("instantaneous_ops_per_sec:%d\ntotal_net_input_bytes:%d\ntotal_net_output_bytes:%d\n"+
		"rejected_connections:%d\nexpired_keys:%d\nkeyspace_hits:%d\nkeyspace_misses:%d\ntotal_error_replies:%d\n",
		stats.rate.previous, s.meter.Received.Load(), s.meter.Sent.Load(),
		stats.rejectedConnections, s.broker.KeyFigures().Expired-stats.expiredAtReset, stats.lookups.Found, stats.lookups.Missing, errorReplies)
}

func (c *connection) cpuSection() string {
	user, system, err := portable.ProcessorTime()
	if err != nil {
		return ""
	}
	return fmt.Sprintf("used_cpu_sys:%.6f\nused_cpu_user:%.6f\n", system.Seconds(), user.Seconds())
}

func (c *connection) commandsSection() string {
	var lines strings.Builder
	for i, counts := range c.server.stats.commands {
		if counts.calls+counts.rejected == 0 {
			continue
		}
		usec, perCall := counts.time.Microseconds(), 0.0
		if counts.calls > 0 {
			perCall = float64(usec) / float64(counts.calls)
		}
		fmt.Fprintf(&lines, "cmdstat_%s:calls=%d,usec=%d,usec_per_call=%.2f,rejected_calls=%d,failed_calls=%d\n",
			allSpecs[i].name, counts.calls, usec, perCall, counts.rejected, counts.failed)
	}
	return lines.String()
}

func (c *connection) errorsSection() string {
	var lines strings.Builder
	counts := c.server.stats.errors
	for _, code := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&lines, "errorstat_%s:count=%d\n", code, counts[code])
	}
	return lines.String()
}

func (c *connection) keyspaceSection() string {
	var lines strings.Builder
	for database := range core.Databases {
		if keys, expiring := c.Session.CountKeys(database); keys > 0 {
			fmt.Fprintf(&lines, "db%d:keys=%d,expires=%d,avg_ttl=%d\n", database, keys, expiring, c.Session.MeanTimeToLive(c.tx, database))
		}
	}
	return lines.String()
}

// settings returns the parameters of CONFIG GET that have a real value in coney.
func (s *server) settings() map[string]string {
	return map[string]string{
		"appendonly": "yes", "appendfsync": "always", "save": "",
		"maxmemory": "0", "maxmemory-policy": "noeviction",
		"cluster-enabled": "no", "notify-keyspace-events": "", "timeout": "0",
		"stream-idmp-duration": "100", "stream-idmp-maxsize": "100",
		"slowlog-log-slower-than": "-1", "slowlog-max-len": "0", "latency-monitor-threshold": "0", "latency-tracking": "no",
		"maxclients":                strconv.Itoa(s.maxClients()),
		"databases":                 strconv.Itoa(core.Databases),
		"port":                      strconv.Itoa(s.port()),
		"proto-max-bulk-len":        strconv.Itoa(s.limits.argument),
		"client-query-buffer-limit": strconv.Itoa(s.limits.command),
	}
}

func (c *connection) configGet(patterns []string) error {
	for _, pattern := range patterns {
		if err := core.CheckPattern(pattern); err != nil {
			return err
		}
	}
	settings, chosen := c.server.settings(), map[string]string{}
	return c.forEach(len(patterns), func(i int) {
		pattern := strings.ToLower(patterns[i])
		for name, value := range settings {
			if route.Glob(pattern, name) {
				chosen[name] = value
			}
		}
	}, func() {
		c.pairs(len(chosen))
		for _, name := range slices.Sorted(maps.Keys(chosen)) {
			c.namedBulk(name, chosen[name])
		}
	})
}

func (c *connection) configSet([]string) error {
	return replyError("ERR CONFIG SET is not supported: coney takes its settings when it starts")
}

func (c *connection) role([]string) error {
	c.array(3)
	c.namedInt("master", 0)
	c.array(0)
	return nil
}
