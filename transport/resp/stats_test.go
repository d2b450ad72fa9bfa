package resp_test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/resp"
)

// info returns the fields of INFO ALL.
func (c *client) info() map[string]string {
	c.tb.Helper()
	fields := map[string]string{}
	for line := range strings.FieldsSeq(c.do("INFO ALL").text) {
		if name, value, found := strings.Cut(line, ":"); found {
			fields[name] = value
		}
	}
	return fields
}

// checkInfo takes fields as INFO writes them, with spaces between them.
func (c *client) checkInfo(want string) {
	c.tb.Helper()
	fields := c.info()
	for field := range strings.FieldsSeq(want) {
		if name, value, _ := strings.Cut(field, ":"); fields[name] != value {
			c.tb.Errorf("%s is %q, want %q", name, fields[name], value)
		}
	}
}

var commandLine = regexp.MustCompile(`(?m)^cmdstat_(\S+):calls=(\d+),usec=\d+,usec_per_call=\d+\.\d\d,rejected_calls=(\d+),failed_calls=(\d+)\r$`)

// checkCounts takes "command:calls/rejected/failed" for every command but CONFIG RESETSTAT, and then "code=count" for
// every error. It resets the statistics.
func (c *client) checkCounts(want string) {
	c.tb.Helper()
	text := c.do("INFO commandstats errorstats").text
	var got []string
	for _, m := range commandLine.FindAllStringSubmatch(text, -1) {
		if m[1] != "config|resetstat" {
			got = append(got, fmt.Sprintf("%s:%s/%s/%s", m[1], m[2], m[3], m[4]))
		}
	}
	for _, m := range regexp.MustCompile(`errorstat_(.*):count(=\d+)`).FindAllStringSubmatch(text, -1) {
		got = append(got, m[1]+m[2])
	}
	if all := strings.Join(got, " "); all != want {
		c.tb.Errorf("got %s, want %s", all, want)
	}
	c.check("CONFIG RESETSTAT", "+OK")
}

func TestCommandsAndErrorsAreCounted(t *testing.T) {
	s := start(t)
	c := s.dial()
	c.check("RPUSH l a", ":1", "XGROUP CREATE s g 0 MKSTREAM", "+OK", "CONFIG RESETSTAT", "+OK")
	for commands, want := range map[string]string{
		"XLEN s; XLEN l; XLEN":                             "xlen:2/1/1 ERR=1 WRONGTYPE=1",
		"XINFO GROUPS s; XINFO HELP; XINFO NO; XINFO":      "xinfo:0/1/0 xinfo|groups:1/0/0 xinfo|help:1/0/0 ERR=2",
		"MULTI; LLEN l; LLEN s; EXEC":                      "exec:1/0/0 llen:2/0/1 multi:1/0/0 WRONGTYPE=1",
		"MULTI; LLEN l; NO; LLEN; EXEC":                    "exec:1/0/1 llen:0/1/0 multi:1/0/0 ERR=2 EXECABORT=1",
		"MULTI; LLEN l; EXEC now":                          "exec:0/1/0 multi:1/0/0 EXECABORT=1",
		"MULTI; LLEN l; CONFIG RESETSTAT; XLEN s; EXEC":    "exec:1/0/0 xlen:1/0/0",
		"SUBSCRIBE a; LLEN l; UNSUBSCRIBE":                 "llen:0/1/0 subscribe:1/0/0 unsubscribe:1/0/0 ERR=1",
		"AUTH a b; HELLO 4":                                "auth:1/0/1 hello:1/0/1 NOPROTO=1 WRONGPASS=1",
		"CHOSEN1; CHOSEN2 x; CONFIG CHOSEN3; XACK s g C-4": "xack:1/0/1 ERR=4", // clients cannot add names
	} {
		for command := range strings.SplitSeq(commands, "; ") {
			c.do(command)
		}
		c.checkCounts(want)
	}

	c.send("CLIENT REPLY OFF", "LLEN s", "CLIENT REPLY ON")
	c.expect("+OK")
	c.checkCounts("client|reply:2/0/0 llen:1/0/1 WRONGTYPE=1")

	// A command that runs in many steps is one call.
	c.check("XACK s g"+strings.Repeat(" 1-1", 100_000), ":0", "RPUSH long"+strings.Repeat(" x", 50_000), ":50000", "LPOS long y", "_$")
	if timed := c.info()["cmdstat_lpos"]; strings.Contains(timed, "usec=0,") {
		t.Errorf("a long search took no time: %s", timed)
	}
	c.checkCounts("info:1/0/0 lpos:1/0/0 rpush:1/0/0 xack:1/0/0")
}

func TestBlockedCommandsAreCountedWhenTheyEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePipes(t, brokertest.Path(t))
		c, first, second, member := p.dial(), p.dial(), p.dial(), p.dial()
		c.check("XGROUP CREATE s g 0 MKSTREAM", "+OK", "WATCH a a w", "+OK")
		first.check("WATCH w", "+OK")
		id := second.do("CLIENT ID").text
		c.check("CONFIG RESETSTAT", "+OK")
		first.send("BLPOP a b a 5")
		second.send("BRPOP b 0")
		member.send("XREADGROUP GROUP g m BLOCK 0 STREAMS s >")
		synctest.Wait()
		c.checkInfo("blocked_clients:3 clients_in_timeout_table:1 total_blocking_keys:3 total_blocking_keys_on_nokey:1 total_watched_keys:2")
		c.checkCounts("info:1/0/0")

		first.expect("_*")
		c.checkInfo("cmdstat_blpop:calls=1,usec=0,usec_per_call=0.00,rejected_calls=0,failed_calls=0 total_blocking_keys:2")
		c.check("CLIENT UNBLOCK "+id+" ERROR", ":1", "XADD s 1-1 a b", "1-1", "UNWATCH", "+OK")
		second.expect("-UNBLOCKED…")
		member.expect("[[s [[1-1 [a b]]]]]")
		c.checkCounts("blpop:1/0/0 brpop:1/0/1 client|unblock:1/0/0 info:1/0/0 unwatch:1/0/0 xadd:1/0/0 xreadgroup:1/0/0 UNBLOCKED=1")

		first.send("BLPOP a 0")
		synctest.Wait()
		brokertest.Must(t, first.Close())
		synctest.Wait()
		c.checkInfo("blocked_clients:0 total_blocking_keys:0 total_blocking_keys_on_nokey:0 total_watched_keys:0 cmdstat_blpop:")
	})
}

func TestKeyspaceAndTrafficFigures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := servePipes(t, brokertest.Path(t))
		c := p.dial()
		c.check("RPUSH a x", ":1", "RPUSH b x", ":1", "XGROUP CREATE s g 0 MKSTREAM", "+OK", "EXPIRE a 1", ":1", "EXPIRE b 4", ":1", "LPOP no", "_$")
		c.checkInfo("keyspace_hits:0 keyspace_misses:0 db0:keys=3,expires=2,avg_ttl=2500 total_commands_processed:6")
		c.check("EXISTS a b no", ":2", "XLEN a", "-WRONGTYPE…", "XACK s g 1-1", ":0", "XREAD STREAMS s no 0 0", "_*")
		time.Sleep(time.Second)
		synctest.Wait()
		c.checkInfo("keyspace_hits:5 keyspace_misses:2 total_error_replies:1 instantaneous_ops_per_sec:11 expired_keys:1 total_connections_received:1")
		time.Sleep(2 * time.Second)
		c.checkInfo("instantaneous_ops_per_sec:0")

		c.check("CONFIG RESETSTAT", "+OK")
		c.checkInfo("keyspace_hits:0 keyspace_misses:0 total_error_replies:0 expired_keys:0 total_connections_received:0 total_commands_processed:1 " +
			"uptime_in_seconds:3 total_net_output_bytes:5 total_net_input_bytes:" + strconv.Itoa(len(encode([]string{"INFO", "ALL"}))))
	})
}

func TestRefusedConnectionsAreCounted(t *testing.T) {
	s := startWith(t, broker.Options{Limits: broker.Limits{MaxConnections: 1}}, resp.Options{})
	c := s.dial()
	c.check("CONFIG GET maxclients", "[maxclients 1]")
	s.dial().expect("-ERR max number of clients reached")
	c.checkInfo("maxclients:1 rejected_connections:1 total_error_replies:0")
}

func TestInfoSections(t *testing.T) {
	const before, after = "Server Clients Memory Persistence Stats Replication CPU ", "Errorstats Cluster Keyspace"
	c := start(t).dial()
	for asked, want := range map[string]string{
		"": before + after, "default": before + after, "errorstats CPU no": "CPU Errorstats",
		"all": before + "Commandstats " + after, "EVERYTHING": before + "Commandstats " + after, "default commandstats": before + "Commandstats " + after,
	} {
		headings := regexp.MustCompile(`# \w+`).FindAllString(c.do("INFO "+asked).text, -1)
		equal(t, strings.ReplaceAll(strings.Join(headings, " "), "# ", ""), want)
	}
	c.check(
		"CONFIG GET slowlog-*", "[slowlog-log-slower-than -1 slowlog-max-len 0]",
		"SLOWLOG GET 128", "[]", "SLOWLOG GET -2", "-ERR count…", "SLOWLOG LEN", ":0", "LATENCY LATEST", "[]", "LATENCY HISTOGRAM", "[]",
	)
}
