package resp_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coney/coney/internal/test/brokertest"
)

var (
	seeds     = flag.Int("seeds", 4, "how many random sequences to compare with Redis; -short compares one")
	firstSeed = flag.Int("first-seed", 1, "the first of them")
)

// startRedis runs the real Redis on a private socket, and returns its path.
func startRedis(t *testing.T) string {
	t.Helper()
	program := brokertest.Program(t, "redis-server")
	version, err := exec.Command(program, "--version").Output()
	brokertest.Must(t, err)
	if !strings.Contains(string(version), " v=8.8.") {
		t.Skipf("the reference is Redis 8.8, and this is %s", version)
	}
	dir, err := os.MkdirTemp("", "redis") //nolint:usetesting // A socket's path must be short.
	brokertest.Must(t, err)
	socket := filepath.Join(dir, "socket")
	redis := exec.Command(program, "--port", "0", "--unixsocket", socket, "--dir", dir, "--save", "", "--hz", "500")
	brokertest.Must(t, redis.Start())
	t.Cleanup(func() { _, _, _ = redis.Process.Kill(), redis.Wait(), os.RemoveAll(dir) })
	for deadline := time.Now().Add(timeout); ; time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("unix", socket); err == nil {
			_ = conn.Close()
			return socket
		} else if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func TestRandomCommandsGetTheRepliesOfRedis(t *testing.T) {
	redis := startRedis(t)
	count := *seeds
	if testing.Short() {
		count = 1
	}
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			d := &comparison{t: t, redis: redis, coney: start(t), generator: newGenerator(uint64(seed))}
			dial(t, "unix", redis).check("FLUSHALL", "+OK")
			for range 4 {
				d.connect()
				for range 60 {
					d.compare(d.IntN(len(d.pairs)), d.batch())
				}
				d.coney.restart()
			}
			d.connect()
		})
	}
}

// comparison sends the same commands to both servers, over a RESP2 and a RESP3 connection to each.
type comparison struct {
	*generator
	t     *testing.T
	redis string
	coney *server
	pairs [2]struct{ redis, coney *client }
	log   []string
}

// connect opens new connections, and compares all the data in the two servers.
func (d *comparison) connect() {
	for i := range d.pairs {
		d.pairs[i].redis, d.pairs[i].coney = dial(d.t, "unix", d.redis), d.coney.dial()
	}
	d.pairs[1].redis.do("HELLO 3")
	d.pairs[1].coney.do("HELLO 3")
	d.log = append(d.log, "(new connections)")
	for _, key := range []string{"s1", "s2", "idem", "l1", "l2"} {
		d.compare(0, [][]string{{"XINFO", "STREAM", key, "FULL", "COUNT", "0"}, {"LRANGE", key, "0", "-1"}, {"TTL", key}})
	}
}

func (d *comparison) compare(pair int, commands [][]string) {
	p := d.pairs[pair]
	p.redis.write(encode(commands...))
	p.coney.write(encode(commands...))
	var queued [][]string
	for _, args := range commands {
		want, got := p.redis.read(), p.coney.read()
		if want.text == "QUEUED" {
			queued = append(queued, args)
		}
		for _, v := range []*value{&want, &got} {
			normalise(v, args)
			if args[0] == "EXEC" {
				for i := range min(len(v.items), len(queued)) {
					normalise(&v.items[i], queued[i])
				}
			}
		}
		if want.text != "QUEUED" && (args[0] == "EXEC" || args[0] == "DISCARD") {
			queued = nil
		}
		d.log = append(d.log, fmt.Sprintf("%d> %q %.100q", pair, args, want))
		if want.String() != got.String() {
			d.t.Fatalf("after\n%s\nRedis %q\nconey %q", strings.Join(d.log[max(len(d.log)-40, 0):], "\n"), want, got)
		}
	}
}

// band is the unit of every idle time and TTL that the generator sets. It is so long that the test's own running time
// disappears in rounding.
const band = 1_000_000

// normalise removes what may differ between the servers: the words of an error after the first, times, and the order of
// keys.
func normalise(v *value, args []string) {
	if v.kind == '-' {
		v.text, _, _ = strings.Cut(v.text, " ")
	}
	switch args[0] {
	case "KEYS":
		slices.SortFunc(v.items, func(a, b value) int { return strings.Compare(a.text, b.text) })
	case "TTL":
		blur(v, band/1000)
	case "PTTL":
		blur(v, band)
	case "XPENDING", "XREADGROUP", "XINFO":
		blurTimes(v, args[0] == "XINFO")
	}
}

func blur(v *value, unit int64) {
	n, err := strconv.ParseInt(v.text, 10, 64)
	if now := time.Now().UnixMilli(); n > now/2 && n < 2*now {
		v.text = fmt.Sprint("ago ", (now-n+unit/2)/unit)
	} else if v.kind == ':' && n >= 0 && err == nil {
		v.text = fmt.Sprint((n + unit/2) / unit)
	}
}

func blurTimes(v *value, named bool) {
	// A pending entry starts with its id, and ends with a time and a count.
	if n := len(v.items); (n == 4 || n == 3 && named) && strings.Contains(v.items[0].text, "-") && v.items[n-1].kind == ':' {
		blur(&v.items[n-2], band)
	}
	for i := range v.items {
		blurTimes(&v.items[i], named)
		if named && i > 0 {
			switch v.items[i-1].text {
			case "idle", "inactive", "seen-time", "active-time":
				blur(&v.items[i], band)
			case "radix-tree-keys", "radix-tree-nodes":
				v.items[i].text = ""
			}
		}
	}
}

// generator makes commands from the patterns below: [a] is optional, a|b is a choice, + joins words into
// one choice, and <a> is filled in.
type generator struct {
	*rand.Rand
	patterns []string
	clock    int // generated ids are close to this time
}

var (
	streamPatterns = []string{
		"XADD <s> <new> f <v>", "XADD <s> <new> f <v>", "XADD <s> <new> body <v>", "XADD <s> <new> <v> <v> <v> <v>", "XADD <s> <new> f <v>",
		"XADD <s> [NOMKSTREAM] [<policy>] [MAXLEN+<big>|MAXLEN+=+<big>|MINID+<old>] <new>|<id> f <v>",
		"XTRIM <s> MAXLEN+<big>|MINID+<old>|MINID+<id> [<policy>]", "XDEL <s> <id> [<id>]", "XLEN <s>",
		"XDELEX <s> [<policy>] IDS 1+<id>|2+<id>+<id>", "XACKDEL <s> <g> [<policy>] IDS 1+<id>|2+<id>+<id>",
		"XRANGE <s> <bound> <bound>|<plus> [COUNT+<n>]", "XREVRANGE <s> <bound>|<plus> <bound> [COUNT+<n>]",
		"XREAD [COUNT+<n>] [BLOCK+1] STREAMS <s>+<from>|<s>+<s>+<from>+<from>",
		"XSETID <s> <id>|<new> [ENTRIESADDED+<big>] [MAXDELETEDID+<id>]",
		"XGROUP CREATE <s> <g> 0|$|<id> [MKSTREAM] [ENTRIESREAD+<n>]", "XGROUP SETID <s> <g> 0|$|<id> [ENTRIESREAD+<n>]",
		"XGROUP CREATECONSUMER+<s>+<g>+<c>|CREATECONSUMER+<s>+<g>+<c>|DELCONSUMER+<s>+<g>+<c>|DESTROY+<s>+<g>",
		"XREADGROUP GROUP <g> <c> [COUNT+<n>] STREAMS <s> >", "XREADGROUP GROUP <g> <c> COUNT 2 STREAMS <s> >",
		"XREADGROUP GROUP <g> <c> [COUNT+<n>] [BLOCK+1] [NOACK] [CLAIM+<idle>] STREAMS <s>+>|<s>+0|<s>+<id>|s1+s2+>+>|s1+s2+0+>",
		"XACK <s> <g> <id> [<id>] [<id>]", "XNACK <s> <g> SILENT|FAIL|FATAL IDS 1+<id>|2+<id>+<id> [RETRYCOUNT+<n>] [FORCE]",
		"XPENDING <s> <g>", "XPENDING <s> <g> [IDLE+<idle>] <bound> <bound>|<plus> <big> [<c>]",
		"XCLAIM <s> <g> <c> <idle> <id> [<id>] [IDLE+<bands>] [RETRYCOUNT+<n>] [FORCE] [JUSTID] [LASTID+<id>]",
		"XAUTOCLAIM <s> <g> <c> <idle> <bound> [COUNT+<n>] [JUSTID]",
		"XINFO STREAM <s> [FULL|FULL+COUNT+<n>]", "XINFO GROUPS <s>", "XINFO CONSUMERS <s> <g>",
	}
	ackedPatterns = []string{
		"XADD s1 ACKED MAXLEN <n> <new> f v", "XREADGROUP GROUP <g> <c> STREAMS s1 >", "XACK s1 <g> <id> <id> <old>",
		"XGROUP CREATE s1 <g> 0 MKSTREAM", "XRANGE s1 - <plus>",
	}
	idempotencePatterns = []string{
		"XADD idem IDMP+<c>+<v>|IDMPAUTO+<c> * f <v>", "XADD idem IDMP <c> <n> MAXLEN <big> * f v",
		"XCFGSET idem [IDMP-DURATION+500|IDMP-DURATION+600] [IDMP-MAXSIZE+<n>]",
		"XIDMPRECORD idem <c> <v> 99999999999999-<big>", "XINFO STREAM idem", "XDEL idem 99999999999999-<big>",
	}
	listPatterns = []string{
		"LPUSH|RPUSH <l> <v> [<v>] [<v>+<v>+<v>]", "LPUSH|RPUSH <l> <v> <v> <v> <v>", "LPUSHX|RPUSHX <l> <v>", "LPOP|RPOP <l> [<n>]",
		"BLPOP|BRPOP <l> [<l>] 0.001", "LMPOP 1+<l>|2+<l>+<l> <end> [COUNT+<n>]", "BLMPOP 0.001 2 <l> <l> <end> [COUNT+<n>]",
		"LMOVE <l> <l> <end> <end>", "BLMOVE <l> <l> <end> <end> 0.001", "RPOPLPUSH <l> <l>", "BRPOPLPUSH <l> <l> 0.001",
		"LLEN <l>", "LINDEX <l> <i>", "LRANGE <l> <i> <i>", "LRANGE <l> 0 -1", "LSET <l> <i> <v>", "LINSERT <l> BEFORE|AFTER <v> <v>",
		"LREM <l> <i> <v>", "LTRIM <l> <n>|<i> -<big>|-1|-2|<i>", "LPOS <l> <v> [RANK+<i>] [COUNT+<n>] [MAXLEN+<big>]",
	}
	keyPatterns = []string{
		"DEL|UNLINK <k> [<k>]", "EXISTS|TOUCH <k> <k>", "TYPE|TTL|PTTL|PERSIST <k>", "RENAME|RENAMENX s1+s2|s2+s1|l1+l2|<k>+<k>", "DBSIZE",
		"KEYS *|s*|?1|[^s]*|*[1-2]", "PEXPIRE <k> <bands> [NX|XX]", "EXPIREAT <k> 410244480<n> [GT|LT]",
		"SELECT 0|0|0|1", "WATCH <k> [<k>]", "UNWATCH", "PUBLISH <v> <v>",
	}
)

func newGenerator(seed uint64) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	switch seed % 4 {
	case 0:
		g.patterns = slices.Concat(listPatterns, listPatterns, keyPatterns)
	case 1:
		g.patterns = streamPatterns
	case 2:
		g.patterns = slices.Concat(streamPatterns, slices.Repeat(ackedPatterns, 12))
	default:
		g.patterns = slices.Concat(streamPatterns, streamPatterns, streamPatterns, idempotencePatterns, listPatterns, keyPatterns)
	}
	return g
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

// batch returns commands to send at once, which are sometimes a transaction.
func (g *generator) batch() (commands [][]string) {
	for range 1 + g.IntN(24) {
		pattern := g.pick(g.patterns...)
		if strings.HasPrefix(pattern, "XADD idem") { // keeps * from depending on the clock
			commands = append(commands, strings.Fields("XADD idem 99999999999999-* f v"))
		}
		commands = append(commands, g.command(pattern))
	}
	if g.IntN(5) == 0 {
		commands = slices.Insert(commands, max(len(commands)-g.IntN(5), 0), []string{"MULTI"})
		commands = append(commands, []string{g.pick("EXEC", "EXEC", "EXEC", "DISCARD")})
	}
	return commands
}

func (g *generator) command(pattern string) (args []string) {
	for part := range strings.FieldsSeq(pattern) {
		if part[0] == '[' {
			part = part[1 : len(part)-1]
			if g.IntN(3) > 0 {
				continue
			}
		}
		for word := range strings.SplitSeq(g.pick(strings.Split(part, "|")...), "+") {
			if before, name, found := strings.Cut(word, "<"); found {
				word = before + g.fill(strings.TrimSuffix(name, ">"))
			}
			args = append(args, word)
		}
	}
	// Sometimes make the command invalid, unless that could make it block forever or depend on the clock.
	timed := strings.Contains(pattern, "BLOCK") || strings.Contains(pattern, "0.001") || strings.Contains(pattern, "EXPIRE") ||
		strings.Contains(pattern, "<idle>") || strings.HasPrefix(pattern, "XADD idem")
	if len(args) > 1 && !timed && g.IntN(12) == 0 {
		at := 1 + g.IntN(len(args)-1)
		junk := []string{g.pick("", "x", "-1", "0", "01", "+1", "1.5", "-", "+", "$", "(0", "COUNT", "9223372036854775808", "-2147483647")}
		args = slices.Replace(args, at, at+g.IntN(2), junk[:g.IntN(2)]...)
	}
	return args
}

func (g *generator) fill(name string) string {
	switch name {
	case "s", "l":
		if g.IntN(50) == 0 {
			return g.fill("k")
		}
		return name + g.pick("1", "1", "2")
	case "k":
		return g.pick("s1", "s2", "l1", "l2", "none")
	case "g", "c":
		return name + g.pick("1", "1", "2")
	case "v":
		return g.pick("a", "b", "c", "d", "", "\x00\xff", `"\`, "é\r\n")
	case "n":
		return strconv.Itoa(g.IntN(5))
	case "big":
		return strconv.Itoa(g.IntN(30))
	case "i":
		return strconv.Itoa(g.IntN(17) - 8)
	case "new":
		g.clock++
		return strconv.Itoa(g.clock) + g.pick("-0", "-0", "", "-*", "-1")
	case "id":
		return strconv.Itoa(max(g.clock+1-g.IntN(14), 0)) + g.pick("-0", "-0", "-0", "", "-1")
	case "old":
		return strconv.Itoa(max(g.clock-g.IntN(40), 0))
	case "bound":
		return g.pick("-", "-", g.fill("old"), g.fill("id"), "("+g.fill("id"))
	case "from":
		return g.pick("0", "$", "+", g.fill("id"))
	case "plus":
		return "+"
	case "policy":
		return g.pick("KEEPREF", "DELREF", "ACKED")
	case "end":
		return g.pick("LEFT", "RIGHT")
	case "bands":
		return strconv.Itoa((1 + g.IntN(3)) * band)
	case "idle":
		return strconv.Itoa(max(g.IntN(4)*band-3*band/2, 0))
	}
	panic("no such word: " + name)
}
