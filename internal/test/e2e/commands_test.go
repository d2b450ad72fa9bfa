package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

func TestAFileComesBackByteForByte(t *testing.T) {
	s := newShell(t)
	var file strings.Builder
	odd := []string{"", " ", "\r", "dos\r", "\xff\xfe\x00", ":colon", "{3}", `"quote`, "é\t\x1b[2J", "ERR x", strings.Repeat("long", 50_000)}
	file.WriteString("\ufeff")
	random := rand.New(rand.NewPCG(1, 2))
	for n := range 100_000 {
		if n%1000 == 1 {
			file.WriteString(odd[random.IntN(len(odd))] + "\n")
		}
		fmt.Fprintf(&file, "Dec 25 06:%02d host app[%d]: event %x\n", n%60, n, random.Uint64())
	}
	s.run("stream create logs")
	s.feed(file.String(), "publish", "logs")
	if got := s.run("consume logs --from first"); got != file.String() {
		t.Errorf("got %d bytes back that differ from the %d that were published", len(got), file.Len())
	}
	if got := s.files(); got != "coney.db coney.db.lock" {
		t.Errorf("the folder holds %s", got)
	}
}

func TestCommandsForPeopleAndPrograms(t *testing.T) {
	s := newShell(t)
	s.run("--db other.db queue create help --max-length 5")
	s.expect("queue --db other.db list", "NAME  READY  UNACKED  BYTES  CONSUMERS  OPTIONS\nhelp  0      0        0      0          max-length=5\n")
	s.run("queue create q")
	s.feed("", "queue", "create", "a\x1b[2J\nb")
	if got := s.run("queue list"); !strings.Contains(got, `a\x1b[2J\nb`) {
		t.Errorf("a name can control the terminal: %q", got)
	}
	s.run("publish q -5")
	s.run("publish q --header a=1,2 -- --count")
	s.feed("two\nlines", "publish", "q", "--whole")
	s.feed("no line end", "publish", "q")
	s.expect("queue show q --json", `{"name":"q","ready":4,"unacked":0,"bytes":29,"consumers":0}`+"\n")
	s.expect("consume q --count 1", "-5\n")
	if got := s.run("consume --json q --count=1"); !strings.HasSuffix(got, `"headers":{"a":"1,2"},"body":"--count"}`+"\n") || strings.Contains(got, "redelivered") {
		t.Errorf("got %s", got)
	}
	s.expect("consume q", "two\nlines\nno line end\n")
	s.expect("consume q", "")

	s.run("vhost create v")
	s.run("stream create s --vhost v")
	s.run("exchange create x --type topic --vhost v")
	s.run("bind x s --key a.# --vhost v")
	s.feed(numbers(0, 5), "publish", "a.b", "--exchange", "x", "--vhost", "v")
	s.expect("consume s --vhost v --consumer me --from 1 --count 2", "1\n2\n")
	s.expect("consume s --vhost v --consumer me", "3\n4\n")
	s.expect("offset list s --vhost v --json", `[{"consumer":"me","offset":5,"lag":0}]`+"\n")
	s.expect("stream delete s --vhost v", "deleted it with 5 messages\n")
}

func TestMistakesAreNamedAndChangeNothing(t *testing.T) {
	s := newShell(t)
	s.refuses("queue list", 1, "coney.db does not exist")
	s.refuses("consume q", 1, "coney.db does not exist")
	s.refuses("queue create q --max-length many", 2, `--max-length: "many"`)
	s.refuses("queue create q --colour red", 2, "unknown flag --colour")
	s.refuses("queue create", 2, "NAME is missing")
	s.refuses("publish q one two", 2, `unexpected argument "two"`)
	s.refuses("fly", 2, `unknown command "fly"`)
	s.refuses("serve --line 0.0.0.0:0", 1, "other machines")
	if got := s.files(); got != "" {
		t.Errorf("the folder holds %s", got)
	}
	s.run("queue create q --max-length 3 --overflow reject-publish")
	s.refuses("publish nowhere x", 1, `no queue or stream named "nowhere"`)
	s.refuses("queue list --vhost nowhere", 1, `no vhost named "nowhere"`)
	if r := s.try(numbers(0, 10), "publish", "q"); r.code != 1 || !strings.Contains(r.err, `line 4: queue "q" is full`) {
		t.Errorf("got %+v", r)
	}
	s.expect("consume q", numbers(0, 3))
	if r := s.try("a\n"+strings.Repeat("x", 16<<20+1)+"\nb\n", "publish", "q"); r.code != 1 || !strings.Contains(r.err, "line 2: the message is larger") {
		t.Errorf("got %+v", r)
	}
	s.expect("consume q", "a\n")
}

func TestConsumeAcknowledgesOnlyWhatItWrote(t *testing.T) {
	s := newShell(t)
	s.run("queue create q --delivery-limit 0")
	s.feed(numbers(0, 3), "publish", "q")
	reader, writer, err := os.Pipe()
	brokertest.Must(t, err)
	brokertest.Must(t, reader.Close())
	cmd := s.command("consume", "q")
	cmd.Stdout = writer
	if err := cmd.Run(); err == nil {
		t.Error("it wrote to a closed pipe without failing")
	}
	brokertest.Must(t, writer.Close())
	s.expect("consume q", numbers(0, 3))
}

func TestACommandGivesFreedSpaceBack(t *testing.T) {
	s := newShell(t)
	s.run("queue create q")
	empty := len(s.read(s.path("coney.db")))
	s.feed(strings.Repeat(strings.Repeat("x", 500)+"\n", 10_000), "publish", "q")
	s.expect("queue purge q", "purged 10,000 messages\n")
	if size := len(s.read(s.path("coney.db"))); size > empty+64<<10 {
		t.Errorf("the file takes %d bytes, and took %d without messages", size, empty)
	}
}

func (s shell) sqlite(file, query string) string {
	s.Helper()
	out, err := exec.Command(brokertest.Program(s, "sqlite3"), "-bail", s.path(file), query).CombinedOutput()
	if err != nil {
		s.Fatalf("%s: %v: %s", query, err, out)
	}
	return strings.TrimSpace(string(out))
}

func TestOtherFilesAreRefusedAndUntouched(t *testing.T) {
	s := newShell(t)
	brokertest.Must(t, os.WriteFile(s.path("text.db"), []byte(numbers(0, 1000)), 0o600))
	s.sqlite("foreign.db", "PRAGMA journal_mode = WAL; CREATE TABLE t (x)")
	s.run("queue create q --db newer.db")
	s.sqlite("newer.db", "PRAGMA user_version = 99")
	files := s.files()
	for name, cause := range map[string]string{"text.db": "not a SQLite database", "foreign.db": "another program's", "newer.db": "has format 99"} {
		before, err := os.ReadFile(s.path(name))
		brokertest.Must(t, err)
		s.refuses("serve --stdio --db "+name, 1, name)
		s.refuses("queue create q --db "+name, 1, cause)
		if after, _ := os.ReadFile(s.path(name)); string(after) != string(before) {
			t.Errorf("%s was changed", name)
		}
	}
	if got := s.files(); got != files {
		t.Errorf("the folder went from %s to %s", files, got)
	}
}

func TestTheViewsAreReadableWhileServing(t *testing.T) {
	s := newShell(t)
	server := s.serve("")
	s.send(server.in, `QUEUE q
STREAM other
STREAM s
BIND amq.topic s key=eu.#
PUBLISH q :purged
PURGE q
PUBLISH q :acked
PUBLISH q :held
PUBLISH q header.x=1 :ready
PUBLISH q delay=1h :later
PUBLISH other :elsewhere
PUBLISH eu.fr exchange=amq.topic header.x=y :{"temp": 21.5}
PUBLISH s :not JSON
GET q
GET q
ACK 1
OFFSET s me from=1
CONSUME s group=g consumer=ann from=first count=1
`)
	for line := ""; !strings.HasPrefix(line, "NOTICE done"); {
		line = s.readLine(server.out)
	}
	for query, want := range map[string]string{
		"SELECT name, type FROM exchanges WHERE name = 'amq.topic'":                                                           "amq.topic|topic",
		"SELECT exchange, destination, destination_type, routing_key FROM bindings":                                           "amq.topic|s|stream|eu.#",
		"SELECT vhost, name, messages, bytes FROM queues":                                                                     "/|q|2|9",
		"SELECT state, routing_key, headers ->> 'x', body FROM queue_messages WHERE queue = 'q'":                              "unacked|q||held\nready|q|1|ready",
		"SELECT destination, body FROM delayed_messages":                                                                      "q|later",
		"SELECT first_offset, next_offset, length FROM streams WHERE name = 's'":                                              "0|2|2",
		"SELECT offset, exchange, headers ->> 'x', json ->> 'temp' FROM stream_entries WHERE stream='s'":                      "0|amq.topic|y|21.5\n1|||",
		"SELECT count(*) FROM stream_entries WHERE time > datetime('now', '-1 hour') AND id LIKE '%-_'":                       "3",
		"SELECT stream, consumer, offset, lag FROM consumer_offsets":                                                          "s|me|1|1",
		"SELECT kind, name, consumer_group, consumer, deliveries FROM pending":                                                "queue|q||get|1\nstream|s|g|ann|1",
		"SELECT body FROM stream_entries WHERE stream = 's' AND seek >= (SELECT seek_base + 1 FROM streams WHERE name = 's')": "not JSON",
		"PRAGMA integrity_check": "ok",
	} {
		if got := s.sqlite("coney.db", query); got != want {
			t.Errorf("%s gave %q, want %q", query, got, want)
		}
	}
	if plan := s.sqlite("coney.db", "EXPLAIN QUERY PLAN SELECT * FROM stream_entries WHERE stream = 's'"); strings.Contains(plan, "SCAN e") {
		t.Errorf("selecting one stream reads them all:\n%s", plan)
	}
}

func TestBenchLeavesNothingBehind(t *testing.T) {
	s := newShell(t)
	if got := s.run("bench --duration 20ms"); strings.Count(got, "\n") != 7 || !strings.Contains(got, "P99-US") || s.files() != "" {
		t.Errorf("it wrote %q, and left %q", got, s.files())
	}
}
