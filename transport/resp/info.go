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
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/route"
)

// redisVersion is the Redis release whose behaviour coney follows. Clients use it to decide which commands to send.
const redisVersion = "8.8.0"

// infoSections are in the order that INFO prints them.
var infoSections = []struct {
	name  string
	lines func(*connection) string
}{
	{"Server", (*connection).serverSection},
	{"Clients", (*connection).clientsSection},
	{"Memory", (*connection).memorySection},
	{"Persistence", func(*connection) string { return "loading:0\nasync_loading:0\n" }},
	{"Stats", (*connection).statsSection},
	{"Replication", func(*connection) string { return "role:master\nconnected_slaves:0\n" }},
	{"Cluster", func(*connection) string { return "cluster_enabled:0\n" }},
	{"Keyspace", (*connection).keyspaceSection},
}

func (c *connection) info(asked []string) error {
	var sections []string
	for _, section := range infoSections {
		if len(asked) == 0 || slices.ContainsFunc(asked, func(name string) bool {
			return is(name, section.name) || is(name, "all") || is(name, "default") || is(name, "everything")
		}) {
			sections = append(sections, "# "+section.name+"\n"+section.lines(c))
		}
	}
	c.verbatim(strings.ReplaceAll(strings.Join(sections, "\n"), "\n", "\r\n"))
	return nil
}

func (s *server) port() int {
	if tcp, ok := s.address.(*net.TCPAddr); ok {
		return tcp.Port
	}
	return 0
}

func (c *connection) serverSection() string {
	uptime := int64(time.Since(c.server.started).Seconds())
	return fmt.Sprintf("redis_version:%s\nserver_name:coney\nredis_mode:standalone\nos:%s %s\narch_bits:%d\nprocess_id:%d\n"+
		"tcp_port:%d\nserver_time_usec:%d\nuptime_in_seconds:%d\nuptime_in_days:%d\n",
		redisVersion, runtime.GOOS, runtime.GOARCH, strconv.IntSize, os.Getpid(), c.server.port(), 1000*c.tx.Wall(), uptime, uptime/86400)
}

func (c *connection) clientsSection() string {
	var blocked, subscribed, watching int
	clients := c.server.clients()
	for _, other := range clients {
		if other.blocked != nil {
			blocked++
		}
		if other.subscribed() {
			subscribed++
		}
		watching += min(other.watch.Len(), 1)
	}
	return fmt.Sprintf("connected_clients:%d\nblocked_clients:%d\npubsub_clients:%d\nwatching_clients:%d\n", len(clients), blocked, subscribed, watching)
}

func (c *connection) memorySection() string {
	goHeap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(goHeap)
	used := goHeap[0].Value.Uint64()
	return fmt.Sprintf("used_memory:%d\nused_memory_human:%.2fM\nmaxmemory:0\nmaxmemory_policy:noeviction\n", used, float64(used)/(1<<20))
}

func (c *connection) statsSection() string {
	c.server.mu.Lock()
	accepted := c.server.accepted
	c.server.mu.Unlock()
	return fmt.Sprintf("total_connections_received:%d\ntotal_commands_processed:%d\nevicted_keys:0\n"+
		"pubsub_channels:%d\npubsub_patterns:%d\npubsubshard_channels:%d\n", accepted, c.server.commands,
		c.Session.CountTopics(core.ChannelTopic), c.Session.CountTopics(core.PatternTopic), c.Session.CountTopics(core.ShardTopic))
}

func (c *connection) keyspaceSection() string {
	var lines strings.Builder
	for database := range core.Databases {
		if keys, expiring := c.Session.CountKeys(database); keys > 0 {
			fmt.Fprintf(&lines, "db%d:keys=%d,expires=%d,avg_ttl=0\n", database, keys, expiring)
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
