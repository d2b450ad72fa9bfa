package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
)

// A released format has files in testdata/formats, which never change: N.db holds every kind of row, N-member.db is the
// same as a cluster's member, and N.txt has a query of each view and its answer. From format 2 on, N-excerpt.db.zst is a
// snapshot of N.db that has left out messages and parts of messages.
func formatFile(version int, suffix string) string {
	return fmt.Sprintf("../../../testdata/formats/%d%s", version, suffix)
}

func (s shell) read(path string) string {
	s.Helper()
	text, err := os.ReadFile(path)
	brokertest.Must(s, err)
	return string(text)
}

// converse sends commands to a server, and checks that the answer has these parts, in order.
func (s shell) converse(address, commands string, parts ...string) {
	s.Helper()
	conn, in := s.dial("tcp", address)
	s.send(conn, commands+"\r\nQUIT\r\n")
	answer, _ := io.ReadAll(in)
	rest := string(answer)
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			s.Fatalf("%s gave\n%s\nwhich lacks %s", commands, answer, part)
		}
	}
}

func (s shell) checkViews(version int, name string, apartFrom ...string) {
	s.Helper()
	for step := range strings.SplitSeq(strings.TrimPrefix(s.read(formatFile(version, ".txt")), "> "), "\n> ") {
		query, want, _ := strings.Cut(step, "\n")
		if slices.ContainsFunc(apartFrom, func(view string) bool { return strings.Contains(query, "FROM "+view) }) {
			continue
		}
		if got := s.feed("", "sql", name, query, "--csv"); !slices.Equal(strings.Fields(got), strings.Fields(want)) {
			s.Errorf("%s gave\n%s\nwant\n%s", query, got, want)
		}
	}
}

// checkFormat reads a released file without changing it, and then uses all that is in it.
func (s shell) checkFormat(version int) {
	s.Helper()
	for name, suffix := range map[string]string{"coney.db": ".db", "member.db": "-member.db"} {
		released := s.read(formatFile(version, suffix))
		s.write(name, released)
		s.checkViews(version, name)
		if summary := s.run("inspect --json --db " + name); !strings.Contains(summary, fmt.Sprintf(`"bytes":%d,`, len(released))) {
			s.Errorf("%s has %d bytes, and inspect says %.100s", name, len(released), summary)
		}
		if s.run("check --db " + name); s.read(s.path(name)) != released {
			s.Errorf("reading changed %s", name)
		}
	}
	s.refuses("queue list --db member.db", 1, "cluster")
	s.try("", "cluster", "detach", "--db", "member.db")
	s.run("queue create token --db member.db") // the queue exists, so this only opens the file for writing
	s.run("queue create token")
	s.checkViews(version, "coney.db", "queue_messages", "pending") // a start returns what was held

	server := s.serve("--line 127.0.0.1:0 --resp 127.0.0.1:0 --mqtt 127.0.0.1:0 " + withRabbitStream)
	line, redis := server.addresses["line"], server.addresses["resp"]
	const admin = "AUTH ada first\n"
	s.converse(line, "QUEUES", "ERR denied")
	s.converse(line, "AUTH till test12\nVHOST shop\nGET orders\nPURGE other", "OK\nOK\nOK", "header.unit=°C :sold", "ERR denied")
	s.converse(line, "AUTH - "+strings.TrimSpace(s.run("consume token"))+"\nWHOAMI", "user=till")
	s.converse(line, admin+"GET jobs\nGET jobs\nGET jobs\nGET jobs\nGET jobs\nGET jobs",
		"redelivered=true", "priority=2 :held", "redelivered=true", ":returned", "content-type=a/b", "timestamp=7", "header.n=5", "header-types=sx", "{3}\n\xff\n\x00\n",
		"transient=true :transient", ":once", "empty=true")
	s.converse(line, admin+"PUBLISH jobs dedup=d1 :again\nDELAYED jobs\nSHOW-QUEUE dead\nFORWARDS\nPUBLISH eu.x exchange=events :new\nGET dead\nGET dead",
		"duplicate=true", ":later", "policy=short", "max-length=9", "url=coney://pump@hub.example:5680", "x-death", ":rejected", ":new")
	s.converse(line, admin+"PUT log origin=pump-7 origin-stream=7f origin-offset=3 origin-time=1000 :again\nOFFSETS log\nPUBLISH log :next\nCONSUME log consumer=archive count=1",
		"duplicate=true", "consumer=archive offset=1", "offset=3", ":two")
	s.converse(redis, admin+"LRANGE l 0 -1\r\nXRANGE keyed - +\r\nXREADGROUP GROUP g c STREAMS keyed 0\r\nXREADGROUP GROUP g c STREAMS keyed >\r\nXADD keyed 9-9 a b",
		"left", "middle", "right", "*2\r\n*2\r\n$3\r\n1-1", "a\r\n$1\r\n1\r\n$1\r\na\r\n$1\r\n\xff", "18446744073709551615-1", "*1\r\n*2\r\n$3\r\n1-1", "18446744073709551615-1", "-ERR")
	if version >= 2 {
		s.converse(line, admin+"SHOW-QUEUE kept\nQUEUE missing", "delayed=1 dead-letters=1")
		s.converse(line, "AUTH till test12\nVHOST shop\nPUBLISH us.order exchange=events :x", "ERR denied", "topic")
		s.converse(line, admin+"PUBLISH chores unique=u1 :again\nJOB chores u2\nSCHEDULES", "duplicate=true", ":dated", "yearly")
		s.converse(line, admin+"VHOSTS\nDEFINITIONS", "name=shop default-queue-type=quorum", `"definition":{"message-ttl":60000}`)
		s.converse(line, admin+"GET spread\nGET spread\nGET spread", ":sorted", ":unsorted", "empty=true")
		s.converse(line, admin+"SHOW-QUEUE tried\nGET doubted\nBROWSE invoices-0\nRETAINED filter=meter/#\nFORWARDS", "ready=0", "delayed=1",
			"redelivered=true", ":perhaps", ":short", ":long", "ttl=", ":9", "direction=pull prefix=far. max-rate=1000", "key=eu.# batch=1s")
		s.expectMQTT(server, "ada", "first")
		s.expectSections(server, "ada", "first")
		s.converse(line, admin+"LATEST log\nUSERS", "origin=pump-7", ":three", ":next", "origin=pump-7")
	}
	s.converse(line, admin+"ORIGINS log", "origin=pump-7", "last-offset=3", "gaps=1 missing=3")
	s.converse(line, admin+"DELETE-FORWARD log\nTHAW", "OK\nOK\n", "thawed=true") // once thawed, the rule would dial its host
	s.stop(server, os.Interrupt)
	if version >= 2 {
		s.makeOutbox()
		s.run("stream create unknown")
		s.try("", "serve", "--stdio", "--outbox", "app.db")
		s.expect("consume boxed --from first", "moved\n")
		s.expect("consume unknown --from first", "held\n")
		s.write("excerpt.db.zst", s.read(formatFile(version, "-excerpt.db.zst")))
		s.expect("replay excerpt.db.zst --stream log", "{}\n")
		s.expectRows("excerpt.db.zst", "SELECT group_concat(kind || name, ' ') FROM (SELECT * FROM redactions ORDER BY 1)", "headerbadge path$.n unparsed")
	}
	s.run("check")
}

func TestEveryReleasedFormatOpensWhole(t *testing.T) {
	for version := 1; version <= format.Version; version++ {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			s := newShell(t)
			if _, err := os.Stat(formatFile(version, ".db")); err != nil && version == format.Version && os.Getenv("FREEZE_FORMAT") != "" {
				shell{T: t, folder: t.TempDir()}.freezeFormat()
			}
			s.checkFormat(version)
		})
	}
}

// Format 1 kept the argument without acting on it.
func TestAQueueOfFormat1GetsTheStrategyThatItWasDeclaredWith(t *testing.T) {
	s := newShell(t)
	s.write("coney.db", s.read(formatFile(1, ".db")))
	s.alter("coney.db", `UPDATE destination SET arguments = '{"x-dead-letter-strategy":"at-least-once"}' WHERE name = 'jobs'`)
	s.run("queue create jobs --max-priority 2 --dead-letter-key dead --dead-letter-strategy at-least-once")
	if shown := s.run("queue show jobs --json"); !strings.Contains(shown, `"delayed":1`) {
		t.Errorf("its delayed message is not counted: %s", shown)
	}
}

// A file that is too damaged to be migrated lacks the columns that came later, and some of those may not be NULL.
func TestRecoverKeepsTheUsersAndRulesOfFormat1(t *testing.T) {
	s := newShell(t)
	released := s.read(formatFile(1, ".db"))
	s.write("coney.db", released[:len(released)-100])
	s.try("", "recover", "new.db")
	if got := s.run("stream origins log --db new.db"); !strings.Contains(got, "pump-7") {
		t.Errorf("the recovered file has the origins\n%s", got)
	}
	if got := s.run("user list --db new.db") + s.run("forward list --db new.db"); !strings.Contains(got, "ada") || !strings.Contains(got, "hub.example") {
		t.Errorf("the recovered file has\n%s", got)
	}
}

func TestWhatAUserAddsToAFileIsToleratedAndLeftOutOfCopies(t *testing.T) {
	for version := 1; version <= format.Version; version++ {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			s := newShell(t)
			s.write("coney.db", s.read(formatFile(version, ".db")))
			commands := []string{"check", "export --queue dead --stream log --stream keyed", "replay --queue dead", "sql SELECT(count(*))FROM(stream_entries)", "merge coney.db --db hub.db"}
			s.run("merge coney.db --db hub.db")
			s.run("snapshot plain.db")
			plain := s.run("check --db plain.db")
			var before []string
			for _, line := range commands {
				before = append(before, s.run(line))
			}
			s.alter("coney.db", `CREATE TABLE "My notes" (id INTEGER PRIMARY KEY AUTOINCREMENT, text UNIQUE);
				INSERT INTO "My notes" (text) VALUES ('seen');
				CREATE TABLE dropped AS SELECT id FROM destination;
				CREATE INDEX by_time ON entry (time DESC);
				CREATE INDEX by_size ON message (length(body)) WHERE flags >= 0;
				CREATE VIEW bodies AS SELECT body FROM stream_entries;
				ANALYZE`)
			for i, line := range commands {
				if r := s.try("", strings.Fields(line)...); r.code != 0 || r.out != before[i] {
					t.Errorf("coney %s gave %+v, want %q", line, r, before[i])
				}
			}
			s.run("inspect")
			if got := s.feed("", "sql", `SELECT text FROM "My notes"`); got != "text\nseen\n" {
				t.Errorf("the user's table has %q", got)
			}
			for _, command := range []string{"snapshot", "recover"} {
				const warning = "left out of the copy: index by_size, index by_time, table My notes, table dropped, view bodies"
				if r := s.try("", command, command+".db"); r.code != 0 || !strings.Contains(r.err, warning) {
					t.Errorf("coney %s gave %+v", command, r)
				}
				s.expect("check --db "+command+".db", strings.Replace(plain, "plain", command, 1))
			}
			s.run("publish log more") // a broker opens the file too
		})
	}
}

// A later release is this one's store, built with two more migrations.
func TestALaterReleaseMigratesAllOrNothing(t *testing.T) {
	s := newShell(t)
	const first, second = `CREATE TABLE note (text TEXT NOT NULL) STRICT;`, `CREATE UNIQUE INDEX by_name ON vhost (name); INSERT INTO note VALUES ('migrated');`
	sources, err := filepath.Abs("../../format")
	brokertest.Must(t, err)
	s.write("migrations.go", strings.TrimSuffix(s.read(sources+"/migrations.go"), "}\n")+fmt.Sprintf("\n%q,\n%q,\n}\n", first, second))
	s.write("schema.sql", s.read(sources+"/schema.sql")+first+second)
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {
		filepath.Join(sources, "migrations.go"): s.path("migrations.go"), filepath.Join(sources, "schema.sql"): s.path("schema.sql"),
	}})
	brokertest.Must(t, err)
	s.write("overlay.json", string(overlay))
	later := s
	later.program = s.path("later.exe")
	if out, err := exec.Command("go", "build", "-pgo=off", "-overlay", s.path("overlay.json"), "-o", later.program, "./testdata/open").CombinedOutput(); err != nil {
		t.Fatalf("build: %v\n%s", err, out)
	}

	for version := 1; version <= format.Version; version++ {
		s.write("coney.db", s.read(formatFile(version, ".db")))
		later.feed("", s.path("coney.db"))
		db := s.database("coney.db")
		var got string
		brokertest.Must(t, db.Get(&got, `SELECT concat_ws(' ', user_version, (SELECT text FROM note), (SELECT count(*) FROM stream_entries WHERE stream = 'log'))
			FROM pragma_user_version`))
		if brokertest.Must(t, db.Close()); got != fmt.Sprint(format.Version+2, " migrated 3") {
			t.Errorf("from format %d, the migrations left %q", version, got)
		}
	}
	migrated := s.read(s.path("coney.db"))
	s.refuses("queue list", 1, "use a newer coney")
	if s.refuses("inspect", 1, "use a newer coney"); s.read(s.path("coney.db")) != migrated {
		t.Error("an earlier release changed a later file")
	}

	s.write("stuck.db", s.read(formatFile(1, ".db")))
	s.alter("stuck.db", `INSERT INTO vhost (id, name) VALUES (0, 'shop')`) // so that the last migration fails
	before := s.read(s.path("stuck.db"))
	if r := later.try("", s.path("stuck.db")); !strings.Contains(r.err, "stays as it was") || s.read(s.path("stuck.db")) != before {
		t.Errorf("a migration that fails gave %+v, or changed the file", r)
	}
}

func (s shell) database(name string) *sqlx.DB {
	s.Helper()
	db, err := sqlx.Open("sqlite", "file:"+s.path(name))
	brokertest.Must(s, err)
	return db
}

func (s shell) alter(name, script string) {
	s.Helper()
	db := s.database(name)
	_, err := db.Exec(script)
	brokertest.Must(s, err)
	brokertest.Must(s, db.Close())
}

// freezeFormat makes the files of the present format, from a server that is killed while it works.
func (s shell) freezeFormat() {
	s.storeOutbox()
	server := s.serve("--line 127.0.0.1:0 --resp 127.0.0.1:0 --mqtt 127.0.0.1:0 --dedup-window 36500d " + withRabbitStream)
	s.storeMQTT(server)
	s.storeSections(server)
	for i, section := range []string{"\x00\x53\x75\xa0\x05short", "\x00\x53\x75\xb0\x00\x00\x00\x04long"} { // the two encodings of a lone body
		s.publishNamed(s.dialStream(server), "invoices-0", uint64(i), []byte(section))
	}
	expiring := &mqttwire.Properties{MessageExpiry: 300_000_000}
	expiring.Set(mqttwire.PropMessageExpiry)
	s.resume(server, "meter").PublishWith(mqttwire.Publish{Topic: "meter/level", Payload: []byte("9"), QoS: 1, Retain: true, Properties: expiring})
	line, redis := server.addresses["line"], server.addresses["resp"]
	s.converse(redis, `RPUSH l right
		LPUSH l left
		LINSERT l BEFORE right middle
		EXPIRE l 3000000000
		XADD keyed 1-1 a 1 a "\xff"
		XADD keyed 2-1 deleted 1
		XADD keyed 18446744073709551615-1 b 2
		XDEL keyed 2-1
		XGROUP CREATE keyed g 0
		XREADGROUP GROUP g c COUNT 1 STREAMS keyed >
		XADD tokens IDMP p 1 * body plain`)
	holder, in := s.dial("tcp", line)
	s.send(holder, `QUEUE dead
		QUEUE token
		QUEUE jobs max-priority=2 dead-letter-key=dead
		STREAM log max-age=36500d latest=true
		EXCHANGE events type=topic alternate=amq.fanout
		EXCHANGE inner type=headers internal=true
		BIND events dead key=eu.#
		BIND events inner to-exchange=true key=#
		BIND inner log header.kind=audit
		POLICY short ^dead$ max-length=9
		PUBLISH jobs :rejected
		GET jobs
		REJECT 1
		PUBLISH jobs priority=2 :held
		PUBLISH jobs :returned
		GET jobs
		GET jobs
		NACK 3
		PUBLISH jobs content-type=a/b timestamp=7 header.n=5 header.b=/w== header-types=sx {3}`+"\n\xff\n\x00\n"+`
		PUBLISH jobs transient=true :transient
		PUBLISH jobs dedup=d1 producer=p seq=1 :once
		PUBLISH jobs delay=3000d :later
		PUBLISH log :{"n": 1}
		PUBLISH log :two
		PUT log key=eu.temp origin=pump-7 origin-stream=7f origin-offset=3 origin-time=1000 :three
		OFFSET log archive from=1
		QUEUE kept retry-delay=3000d dead-letter-key=missing dead-letter-strategy=at-least-once
		PUBLISH kept :retried
		PUBLISH kept :stranded
		GET kept
		GET kept
		NACK 4
		REJECT 5 error=broken
		QUEUE chores
		PUBLISH chores unique=u1 :waiting
		PUBLISH chores unique=u2 at=2035-01-01T00:00:00Z :dated
		SCHEDULE yearly "0 3 1 1 *" chores zone=UTC :scheduled
		QUEUE tried retry-delay=3000d
		QUEUE doubted
		PUBLISH tried :failed
		PUBLISH doubted :perhaps
		GET tried
		GET doubted
		PING`+"\n")
	for range 44 {
		s.readLine(in)
	}
	s.kill(server)
	crashed := s.database("coney.db")
	var unacked []struct{ Key, Last, Time, Deliveries int64 }
	brokertest.Must(s, crashed.Select(&unacked, `SELECT key, last_key AS last, time, deliveries FROM delivery WHERE consumer NOT NULL`))
	brokertest.Must(s, crashed.Close())
	// A command's start would drop the transient message, and return the held one.
	s.alter("coney.db", `INSERT INTO paused VALUES (1, unixepoch() * 1000); INSERT INTO frozen SELECT 1, clock, next_id FROM meta`)
	s.try(s.sampleDefinitions(), "definitions", "import")
	s.feed("first\n", "user", "add", "ada", "--admin")
	s.run("user add pump --no-password --origin pump-7 --write ^log$")
	s.run("publish token " + strings.TrimSpace(s.run("token create till --name field --ends-with-password")))
	s.run("publish eu.order sold --exchange events --vhost shop --header unit=°C")
	s.run("forward add log coney://pump:hush@hub.example:5680")
	excerptEnd := time.Now().UTC().Format(time.RFC3339Nano)
	s.run("stream create pulled")
	s.run("publish pulled late")
	s.run("forward add pulled amqp://127.0.0.1:1 --pull --as far --prefix far. --max-rate 1kB")
	s.run("forward add log mqtt://127.0.0.1:1 --name alarms --key eu.# --batch 1s --client-id gateway")
	s.run("queue create spread")
	s.feed("sorted\nunsorted\n", "publish", "spread")
	for _, d := range unacked {
		s.alter("coney.db", fmt.Sprintf(`REPLACE INTO delivery VALUES (%d, %d, 'get', %d, %d, NULL, NULL)`, d.Key, d.Last, d.Time, d.Deliveries))
	}
	// These states last only for a moment, or need a full disk or another broker.
	const deliveryOf = `key >> 45 IN (SELECT owner FROM lane JOIN destination d ON d.id = queue_id WHERE name = '%s')`
	s.alter("coney.db", `UPDATE delivery SET consumer = NULL, state = 'retry', error = 'busy' WHERE `+fmt.Sprintf(deliveryOf, "tried"))
	s.alter("coney.db", `UPDATE delivery SET consumer = NULL, state = 'doubted' WHERE `+fmt.Sprintf(deliveryOf, "doubted"))
	s.alter("coney.db", `UPDATE forward SET position = 'amqp 42 far' WHERE url LIKE 'amqp:%';
		INSERT INTO mqtt_packet SELECT id, 1, 7, 'released', 0 FROM mqtt_session WHERE client_id = 'meter'`)
	// Of the two messages in the queue spread, the first has been sorted and the second has not.
	s.alter("coney.db", `CREATE TEMP TABLE spread AS SELECT owner FROM lane JOIN destination d ON d.id = queue_id WHERE name = 'spread';
		INSERT INTO unsorted SELECT * FROM message WHERE key >> 45 IN spread;
		DELETE FROM message WHERE key = (SELECT max(key) FROM unsorted);
		UPDATE lane SET tail = 1, count = 1, bytes = 6 WHERE owner IN spread`)
	// A broker clears its garbage too quickly to be caught with any.
	s.alter("coney.db", `INSERT INTO message SELECT 99 << 45, time, checksum, skew, deliveries, flags, exchange, routing_key, properties, headers, body FROM message LIMIT 1;
		INSERT INTO garbage SELECT next_id, 'message', 99 << 45, (100 << 45) - 1 FROM meta; UPDATE meta SET next_id = next_id + 1; VACUUM`)
	s.alter("coney.db", `INSERT INTO destination (id, vhost_id, name, kind, options) SELECT next_id, 1, 'jobs', 'queue', '{}' FROM meta;
		INSERT INTO deleted SELECT next_id, next_id FROM meta; INSERT INTO deleted_vhost SELECT next_id + 1 FROM meta; UPDATE meta SET next_id = next_id + 2`)
	s.alter("coney.db", `INSERT INTO origin_lease SELECT next_id, 1 FROM meta; UPDATE meta SET next_id = next_id + 1`)
	s.alter("coney.db", `INSERT INTO omission VALUES ('header', 'badge', 3)`)
	s.try("", "snapshot", "excerpt.db.zst", "--stream", "log", "--stream", "pulled", "--where", "offset <> 2", "--redact", "$.n", "--until", excerptEnd)
	s.write("member.db", s.read(s.path("coney.db")))
	s.alter("member.db", `INSERT INTO replica VALUES (1, 7, 'a', 12, 2)`)
	for suffix, text := range map[string]string{
		".txt": s.describeViews("member.db"), ".db": s.read(s.path("coney.db")), "-member.db": s.read(s.path("member.db")),
		"-excerpt.db.zst": s.read(s.path("excerpt.db.zst")),
	} {
		brokertest.Must(s, os.WriteFile(formatFile(format.Version, suffix), []byte(text), 0o644))
	}
}

// outboxRows is an app's file with two rows, as a script. The first is published, and the second is held.
const outboxRows = `INSERT INTO coney_outbox (id, token, created, name, body) VALUES (1, 11, 1000, 'boxed', 'moved'), (2, 22, 1000, 'unknown', 'held');
	UPDATE coney_outbox_identity SET identity = 'frozen'`

// makeOutbox writes app.db with the rows of outboxRows.
func (s shell) makeOutbox() {
	s.Helper()
	if r := s.try("", "serve", "--stdio", "--db", "scratch.db", "--outbox", "app.db"); r.code != 0 {
		s.Fatal(r.err)
	}
	s.alter("app.db", outboxRows)
}

func (s shell) storeOutbox() {
	s.makeOutbox()
	s.run("stream create boxed")
	s.try("", "serve", "--stdio", "--outbox", "app.db")
	s.alter("coney.db", `UPDATE outbox SET file = '/data/app.db'`)
}

// describeViews fails if any table or view is empty.
func (s shell) describeViews(name string) (text string) {
	db := s.database(name)
	defer db.Close() //nolint:errcheck // It was only read.
	var objects []struct{ Type, Name, Columns string }
	brokertest.Must(s, db.Select(&objects, `SELECT type, name, (SELECT group_concat('"' || name || '"', ', ') FROM pragma_table_info(s.name)) AS columns
		FROM sqlite_schema s WHERE type IN ('table', 'view')`))
	for _, o := range objects {
		var rows int
		if brokertest.Must(s, db.Get(&rows, `SELECT count(*) FROM `+o.Name)); rows == 0 {
			s.Fatalf("%s has no row", o.Name)
		}
		order := strings.Join([]string{"1", "2", "3", "4"}[:min(strings.Count(o.Columns, ",")+1, 4)], ", ")
		if query := "SELECT " + strings.Replace(o.Columns, `"body"`, "hex(body)", 1) + " FROM " + o.Name + " ORDER BY " + order; o.Type == "view" && !strings.HasPrefix(o.Name, "live_") {
			query = strings.ReplaceAll(query, `"`, "")
			text += "> " + query + "\n" + strings.ReplaceAll(s.feed("", "sql", name, query, "--csv"), "\r", "")
		}
	}
	return text
}
