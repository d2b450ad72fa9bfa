package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
)

// importPumps fills the stream blackbox with the sample of a pump's fault: 520 entries in twenty minutes.
func (s shell) importPumps(origin string) {
	s.Helper()
	s.feed(s.read("../../../testdata/pump.jsonl"), "import", "--stream", "blackbox", "--origin", origin)
}

// exportedOffsets returns the offsets in the lines of an export.
func (s shell) exportedOffsets(lines string) string {
	s.Helper()
	var offsets []string
	for line := range strings.Lines(lines) {
		var entry struct{ Offset json.Number }
		brokertest.Must(s, json.Unmarshal([]byte(line), &entry))
		offsets = append(offsets, entry.Offset.String())
	}
	return strings.Join(offsets, " ")
}

// warns runs a command that must succeed with a warning, and returns its output.
func (s shell) warns(warning string, args ...string) string {
	s.Helper()
	r := s.try("", args...)
	if r.code != 0 || !strings.Contains(r.err, warning) {
		s.Errorf("coney %q: exit %d with %q, want the warning %q", args, r.code, r.err, warning)
	}
	return r.out
}

func TestEveryCommandSelectsAlike(t *testing.T) {
	s := newShell(t)
	s.importPumps("gw-7")
	s.importPumps("gw-8")
	s.feed("", "publish", "blackbox", `{"bar":9}`, "--key", "pump.3")
	for i, c := range []struct {
		flags []string
		want  string
	}{
		{[]string{"--where", "json ->> 'bar' > 4"}, "374 376 378 894 896 898 1040"},
		{[]string{"--where", "json ->> 'bar' > 4 -- high", "--key", "*.2", "--origin", "gw-8"}, "894 896 898"},
		{[]string{"--text", "fault", "--where", "time_ms > '1000'"}, "376 896"},
		{[]string{"--origin", ""}, "1040"},
		{[]string{"--key", "cab.#", "--key", "pump.3", "--where", "origin IS NULL OR origin_time < '2026-03-14 08:00:10'"}, "2 522 1040"},
	} {
		with := func(line string) []string { return append(strings.Fields(line), c.flags...) }
		for _, line := range []string{"export", "replay --stream blackbox --json"} {
			if got := s.exportedOffsets(s.feed("", with(line)...)); got != c.want {
				t.Errorf("%s %q gave %s, want %s", line, c.flags, got, c.want)
			}
		}
		part, hub := fmt.Sprintf("part%d.db.zst", i), fmt.Sprintf("hub%d.db", i)
		s.feed("", with("snapshot "+part)...)
		s.run("check " + part)
		s.expectRows(part, "SELECT offset FROM stream_entries", c.want)
		merge := with("merge coney.db --db " + hub)
		if at := slices.Index(merge, "--origin"); at >= 0 {
			merge[at] = "--only-origin"
		}
		if out := s.feed("", merge...); strings.Contains(out, "gap") {
			t.Errorf("a filtered merge reported gaps: %s", out)
		}
		bodies := "SELECT routing_key, text FROM stream_entries ORDER BY 1, 2"
		if got, want := s.feed("", "sql", hub, bodies), s.feed("", "sql", part, bodies); got != want {
			t.Errorf("merge %q gave\n%s\nwant\n%s", c.flags, got, want)
		}
	}
	s.shows("merge coney.db --db hub0.db", "blackbox: added 1,034, 7 already there")
	s.refuses("export --where 1 --where 0", 2, "--where is given twice")
	s.refuses("merge coney.db --db new.db.zst", 2, "would not be compressed")
	s.run("snapshot part.db --key cab.door")
	s.warns("merge into a new file", "merge", "coney.db", "--db", "part.db")
	// In merge, --origin gives a name.
	s.warns("--only-origin selects", "merge", "coney.db", "--db", "named.db", "--origin", "gw-7")
	s.expectRows("named.db", "SELECT origin, count(*) FROM stream_entries GROUP BY 1", "gw-7,521 gw-8,520")
}

// The file of the newest format has every kind of row. A condition must see each column as the view shows it.
func TestAConditionSeesTheColumnsOfTheViews(t *testing.T) {
	s := newShell(t)
	s.write("coney.db", s.read(formatFile(format.Version, ".db")))
	db := s.database("coney.db?mode=ro&immutable=1")
	defer db.Close() //nolint:errcheck // It was only read.
	for view, columns := range map[string]string{
		"stream_entries": "*", "queue_messages": "*", "list_items": "*", "stream_latest": "vhost stream offset id origin routing_key body",
		"delayed_messages": "vhost due time routing_key properties headers body json text", "mqtt_retained_messages": "vhost routing_key time_ms headers text",
	} {
		names := strings.Fields(columns)
		if columns == "*" {
			names = nil
			brokertest.Must(t, db.Select(&names, `SELECT name FROM pragma_table_info(?)`, view))
		}
		row := `hex(quote("` + strings.Join(names, `") || quote("`) + `"))`
		var rows []string
		brokertest.Must(t, db.Select(&rows, `SELECT `+row+` FROM `+view))
		where := row + " IN ('" + strings.Join(rows, "', '") + "')"
		s.feed("", "snapshot", view+".db", "--where", where)
		s.run("check " + view + ".db")
		s.expectRows(view+".db", "SELECT count(*) FROM "+view, fmt.Sprint(len(rows)))
		if view == "queue_messages" {
			if got, want := s.try("", "export", "--queue", "kept", "--queue", "jobs", "--where", where).out, s.try("", "export", "--queue", "kept", "--queue", "jobs").out; got != want || got == "" {
				t.Errorf("the export has\n%s\nwant\n%s", got, want)
			}
		}
	}
}

func TestAConditionOnlyReadsItsMessageAndIsBounded(t *testing.T) {
	s := newShell(t)
	s.importPumps("gw-7")
	before := s.files()
	many := "json_each('[" + strings.Repeat("0,", 999) + "0]')"
	for where, cause := range map[string]string{
		"bar > 4":                          "no such column: bar; a field of the body is json ->> 'name'",
		"(SELECT count(*) FROM user) >= 0": "neither read a table nor recurse",
		"(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n)": "neither read a table nor recurse",
		"1); ATTACH 'x.db' AS x; SELECT (1":             "one statement",
		"length(hex(zeroblob(length(body) * 1000000)))": "too large a value",
		"body AND (SELECT count(*) FROM " + strings.Repeat(many+",", 4) + many + ") OR text NOT NULL AND (SELECT count(*) FROM " + strings.Repeat(many+",", 4) + many + ")": "more than 2s for one message",
		"json ->> ": "syntax error",
		"":          "--where is empty",
	} {
		if r := s.try("", "snapshot", "out.db", "--where", where); r.code == 0 || !strings.Contains(r.err, cause) || !strings.Contains(r.err, "--where") {
			t.Errorf("%.80s: exit %d with %q, want %q", where, r.code, r.err, cause)
		}
	}
	if s.files() != before {
		t.Errorf("the folder has %s", s.files())
	}
}

func TestAnEmptySelectionSaysWhy(t *testing.T) {
	s := newShell(t)
	s.importPumps("gw-7")
	for why, flags := range map[string][]string{
		"an age counts back from the present":              {"--since", "1m"},
		"add --until 2026-03-14T08:19:58Z":                 {"--since", "1m"},
		"from 2026-03-14 08:00:01 to 2026-03-14 08:19:57":  {"--until", "2020-01-01"},
		`of 520 messages, none has a key that matches "p"`: {"--key", "p"},
		`of 40 messages, none has the origin "a" or "b"`:   {"--key", "cab.door", "--origin", "a", "--origin", "b"},
		"search the column text instead":                   {"--where", "body LIKE '%FAULT%'"},
		"Others are outside the span":                      {"--until", "2026-03-14 08:01:00", "--text", "FAULT"},
	} {
		for _, line := range []string{"export", "replay --stream blackbox", "snapshot out.db --force"} {
			s.warns(why, append(strings.Fields(line), flags...)...)
		}
	}
	s.warns("none has a key", "merge", "coney.db", "--db", "hub.db", "--key", "p")
	s.warns("no message has one of those offsets", "export", "--from", "999")
	s.expect("replay --stream blackbox --since 2s --until 2026-03-14T08:19:58Z --key pump.2", `{"bar":2.07,"state":"ok","driver":{"id":17,"name":"Driver 17"}}`+"\n")
}

func TestASeriesOfSnapshotsMergesToTheWhole(t *testing.T) {
	s := newShell(t)
	s.importPumps("gw-7")
	s.run("queue create jobs")
	s.run("publish jobs old")
	s.run("snapshot 1.db.zst --until 2026-03-14T08:10:00Z")
	s.run("snapshot 2.db.zst --after 1.db.zst")
	s.warns("nothing is newer", "snapshot", "3.db", "--after", "2.db.zst")
	s.run("stream create late")
	s.feed("a\nb\n", "publish", "late")
	s.feed(`{"time":"1970-01-01T00:00:09Z","body":"before the clock was set"}`, "import", "--stream", "blackbox")
	s.run("publish jobs new")
	s.run("snapshot 4.db --after 3.db")
	const counts = "SELECT stream, min(offset), count(*) FROM stream_entries GROUP BY 1 UNION ALL SELECT queue, text, 1 FROM queue_messages"
	s.expectRows("1.db.zst", counts, "blackbox,0,260")
	s.expectRows("2.db.zst", counts, "blackbox,260,260 jobs,old,1")
	s.expectRows("4.db", counts, "blackbox,520,1 late,0,2 jobs,new,1")
	s.expect("replay --stream blackbox --queue jobs --after 3.db", "before the clock was set\nnew\n")
	s.expect("merge 4.db 2.db.zst 3.db 1.db.zst --db whole.db", "blackbox: added 521, 0 already there\nlate: added 2, 0 already there\n")
	s.run("snapshot streams.db --stream late")
	s.expect("replay --queue jobs --after streams.db", "old\nnew\n")
	s.run("snapshot thawed.db --db 1.db.zst")
	s.run("thaw thawed.db")
	s.run("publish blackbox more --db thawed.db")
	s.run("snapshot a.db --db thawed.db")
	s.warns("nothing is newer", "snapshot", "b.db", "--db", "thawed.db", "--after", "a.db")
	s.refuses("snapshot 5.db --after coney.db", 1, "coney.db is not a snapshot")
	s.refuses("snapshot 5.db --after 4.db --db whole.db", 1, "taken of another file")
}

// A message gets its time before it is committed, so a snapshot can begin after that time and still lack the message.
func TestAfterTakesAMessageThatWasCommittedLate(t *testing.T) {
	s := newShell(t)
	s.run("queue create jobs")
	s.run("publish jobs one")
	s.run("publish jobs two")
	s.write("before.db", s.content("coney.db"))
	s.alter("before.db", `DELETE FROM message WHERE body = CAST('two' AS BLOB)`)
	s.run("snapshot 1.db --db before.db")
	s.expect("replay --queue jobs --after 1.db", "two\n")
}

func TestASpanCutsListsOnlyTogetherWithAFilter(t *testing.T) {
	s := newShell(t)
	s.feed(`{"list":"chores","body":"old"}`, "import")
	s.warns("kept 1 list whole", "snapshot", "span.db", "--since", "2999-01-01")
	s.warns("nothing was selected", "snapshot", "filtered.db", "--since", "2999-01-01", "--text", "old")
	s.expectRows("span.db", "SELECT text FROM list_items", "old")
	s.expectRows("filtered.db", "SELECT count(*) FROM lists", "0")
}

// A device that is restored from a backup gives old offsets to new entries.
func TestAfterTakesAStreamWholeOnceItsHistoryDiffers(t *testing.T) {
	s := newShell(t)
	s.run("stream create log")
	s.feed("a\nb\nc\n", "publish", "log")
	s.run("snapshot 1.db")
	s.alter("coney.db", `UPDATE era SET name = 'other'`)
	s.run("snapshot 2.db --after 1.db")
	s.expectRows("2.db", "SELECT text FROM stream_entries", "a b c")
}

func TestRedactionLeavesNoTrace(t *testing.T) {
	s := newShell(t)
	server := s.serve("--line 127.0.0.1:0 --resp 127.0.0.1:0 --mqtt 127.0.0.1:0")
	const body = `{"bar":1,"driver":{"name":"SECRET"}}`
	large := `{"driver":{"name":"` + strings.Repeat("SECRET", 5000) + `"},"note":"` + strings.Repeat("x", 20_000) + `"}`
	const content = " header.Badge=SECRET header.unit=bar :" + body
	s.converse(server.addresses["line"], strings.Join([]string{
		"STREAM all record=true latest=true", "QUEUE dead", "QUEUE jobs dead-letter-key=dead retry-delay=1h", "EXCHANGE by-badge type=headers", "EXCHANGE slow delayed=true",
		"BIND by-badge jobs header.badge=SECRET", "BIND by-badge jobs header.unit=bar",
		"PUBLISH jobs" + content, "GET jobs", "REJECT 1 error=SECRET", "PUBLISH jobs" + content, "GET jobs", "NACK 2 error=SECRET",
		"PUBLISH jobs dedup=SECRET unique=SECRET1" + content, "PUBLISH jobs delay=1h unique=SECRET2" + content, "PUBLISH k exchange=slow delay=1h" + content,
		"PUBLISH jobs :" + large, "PUBLISH jobs :name=SECRET", "PUBLISH jobs :" + body[:len(body)-1], "PUBLISH jobs :",
		"PUBLISH a.b exchange=amq.topic header.x-mqtt-retain=true" + content, "SCHEDULE nightly @daily jobs" + content, "PING",
	}, "\n"), "OK")
	s.converse(server.addresses["resp"], `RPUSH mixed 1 SECRET '`+body+"'\r\nLPUSH mixed 2 3\r\nRPUSH private SECRET\r\n"+`XADD fields IDMP p SECRET * driver '{"name":"SECRET"}'`, ":5")
	device := mqtttest.Dial(t, server.addresses["mqtt"], mqttwire.Connect{
		ClientID: "device", Properties: mqtttest.Expiry(86400), Will: &mqttwire.Will{Topic: "gone", Payload: []byte(body), QoS: 1},
	})
	device.Subscribe("a/#", 1)
	device.Drain()
	s.run("snapshot whole.db")
	flags := []string{"--redact", "$.driver.name", "--drop-header", "badge", "--drop-header", "x-coney-unique", "--redact", "$.typo"}
	s.warns("no body has a value at $.typo", append([]string{"snapshot", "private.db"}, flags...)...)
	s.warns("left out 9 messages that could not be redacted", append([]string{"snapshot", "fetched.db", "--url", "coney://" + server.addresses["line"]}, flags...)...)
	s.warns("left out 1 binding", "snapshot", "headers.db", "--drop-header", "badge")
	exported := s.warns("could not be redacted", append([]string{"export"}, flags...)...)
	for name, text := range map[string]string{"the snapshot": s.content("private.db"), "the download": s.content("fetched.db"), "the export": exported} {
		if at := strings.Index(text, "SECRET"); at >= 0 {
			t.Errorf("%s has %q", name, text[max(at-100, 0):at+6])
		}
	}
	for view, want := range map[string]string{
		"queue_messages": "3", "delayed_messages": "3", "stream_latest": "2", "stream_entries": "7", "list_items": "1", "schedules": "1", "mqtt_wills": "1", "mqtt_retained_messages": "1",
	} {
		s.expectRows("whole.db", "SELECT count(*) FROM "+view+" WHERE text = '"+body+"'", want)
		s.expectRows("private.db", "SELECT count(*) FROM "+view+` WHERE text = '{"bar":1,"driver":{}}'`, want)
	}
	s.expectRows("private.db", "SELECT list, position, json ->> '$' FROM list_items WHERE length(body) = 1", "mixed,0,3 mixed,1,2 mixed,2,1")
	s.expectRows("private.db", "SELECT count(*) FROM bindings WHERE exchange = 'by-badge' UNION ALL SELECT count(*) FROM lists", "1 1")
	s.run("check private.db")

	// The record outlives a thaw and another snapshot, and the file works.
	s.run("thaw private.db")
	s.run("snapshot again.db --db private.db")
	s.expectRows("again.db", "SELECT kind, name, messages > 0 FROM redactions", "header,badge,1 header,x-coney-unique,1 path,$.driver.name,1 path,$.typo,0 unparsed,,1")
	s.shows("inspect again.db", "redacted", "$.driver.name")
	s.expect("consume dead --db private.db", `{"bar":1,"driver":{}}`+"\n")
	s.refuses("snapshot out.db --redact $.a[?(@.x)]", 2, "--redact: ")
}

// The sections that a client of RabbitMQ's stream protocol has sent are kept in base64, where a search does not find them.
func TestRedactionDropsTheSectionsOfAStreamClient(t *testing.T) {
	s := newShell(t)
	s.write("coney.db", s.read(formatFile(format.Version, ".db")))
	const withSections = `SELECT count(*) > 0 FROM stream_entries WHERE properties LIKE '%"amqp-1.0":%'`
	s.expectRows("coney.db", withSections, "1")
	s.run("snapshot private.db --drop-header unit")
	s.expectRows("private.db", withSections, "0")
	s.run("check private.db")
}

func TestAnExportOfTheWholeVhostHasDelayedMessagesAndLists(t *testing.T) {
	s := newShell(t)
	server := s.serve("--line 127.0.0.1:0 --resp 127.0.0.1:0")
	s.converse(server.addresses["line"], "QUEUE mail\nEXCHANGE slow type=fanout delayed=true\nBIND slow mail\nPUBLISH mail :now\n"+
		"PUBLISH mail at=2035-01-01T00:00:00Z header.to=ada :later\nPUBLISH k exchange=slow at=2035-01-02T00:00:00Z :routed", "OK")
	s.converse(server.addresses["resp"], "RPUSH chores c d\r\nLPUSH chores b a\r\nLINSERT chores AFTER b \"\\xff\"", ":5")
	s.stop(server, os.Interrupt)
	lines := s.run("export")
	s.warns(`left out 1 delayed message of "mail"`, "export", "--queue", "mail")
	s.shows("export --csv", "body_base64,kind,due", "later,,queue,2035-01-01T00:00:00.000Z", "chores,4,", "d,,list,")
	if r := s.try(lines, "import", "--db", "other.db"); r.out != "imported 7 messages\n" || !strings.Contains(r.err, `left out 1 delayed message for the exchange "slow"`) {
		t.Errorf("an import without the exchange gave %+v", r)
	}
	s.run("exchange create slow --type fanout --delayed --db copy.db")
	s.feed(lines, "import", "--db", "copy.db")
	for _, query := range []string{
		"SELECT destination, due, exchange, routing_key, headers, body FROM delayed_messages ORDER BY due",
		"SELECT list, position, hex(body) FROM list_items ORDER BY position", "SELECT queue, body FROM queue_messages",
	} {
		if got, want := s.feed("", "sql", "copy.db", query), s.feed("", "sql", query); got != want {
			t.Errorf("the copy has\n%s\nwant\n%s", got, want)
		}
	}
	if r := s.try(`{"list":"l","body":"x","headers":{"a":1}}`, "import"); r.code != 1 || !strings.Contains(r.err, "only a body") {
		t.Errorf("an item with headers gave %+v", r)
	}
}

func TestReplayLoopsAndExplainsItsPauses(t *testing.T) {
	s := newShell(t)
	s.feed(`{"time":"1970-01-01T00:00:41Z","body":"booted"}
		{"time":"2026-05-04T07:00:00Z","body":"clock set"}
		{"time":"2026-05-04T09:00:00Z","body":"late"}`, "import", "--stream", "log")
	paced := s.start("replay --stream log --speed 1")
	s.expectLine(paced.out, "booted")
	s.expectLine(paced.out, "clock set")
	s.expectLine(paced.log, "coney: the time jumps from 1970-01-01 00:00:41 to 2026-05-04 07:00:00, as when a clock is set, so the replay goes on without a pause")
	if line := s.readLine(paced.log); !strings.Contains(line, "for the next message; --max-pause") {
		t.Errorf("the long pause gave %q", line)
	}
	looped := s.start("replay --stream log --loop --from 1")
	for range 3 {
		s.expectLine(looped.out, "clock set")
		s.expectLine(looped.out, "late")
	}
	alone := s.start("replay --stream log --loop --from 2 --speed 1000")
	for range 3 {
		s.expectLine(alone.out, "late")
	}
	s.warns("nothing was selected", "replay", "--stream", "log", "--loop", "--key", "none")
}

// The stream's segments know only when its entries arrived, and it is the exchange that remembers their origin.
func TestASpanFindsEntriesThatWereForwardedThroughAnExchange(t *testing.T) {
	s := newShell(t)
	server := s.serve("--line 127.0.0.1:0")
	commands := "STREAM log segment-bytes=1\nBIND amq.fanout log\n"
	for n := range 4 {
		commands += fmt.Sprintf("PUT amq.fanout route=true origin=gw origin-stream=7f origin-offset=%d origin-time=%[1]d000 :%[1]d\n", n)
	}
	s.converse(server.addresses["line"], commands+"SHOW-STREAM log", "length=4")
	const span = " --since 1970-01-01T00:00:01Z --until 1970-01-01T00:00:03Z"
	s.expect("replay --stream log"+span, "1\n2\n")
	s.run("snapshot part.db" + span)
	s.expect("replay part.db --stream log", "1\n2\n")
}

// Each entry of a filtered merge is a run of its own, and the search for gaps reads the runs over many batches.
func TestGapsAreFoundAmongManyRuns(t *testing.T) {
	s := newShell(t)
	s.run("stream create log")
	s.feed(numbers(0, 5000), "publish", "log")
	s.run("snapshot start.db")
	s.feed(numbers(5000, 5003), "publish", "log")
	s.run("snapshot missed.db")
	s.run("publish log last")
	s.run("snapshot end.db --after missed.db")
	s.run("merge start.db --db hub.db --origin gw --where offset%2=0")
	s.expect("merge start.db end.db --db hub.db --origin gw", "log: added 2,501, 2,500 already there\nlog: gap in gw: offsets 5000 to 5002 are missing\n")
}

func TestAFilteredOrRedactedSnapshotCannotForwardAsItsDevice(t *testing.T) {
	s := newShell(t)
	s.importPumps("gw-7")
	s.run("forward add blackbox coney://gw:hush@hub.example:5680")
	for flags, rules := range map[string]string{"--since 2020-01-01": "1,1", "--key pump.1": "0,0", "--redact driver": "0,0"} {
		s.run("snapshot part.db --force --credentials " + flags)
		s.run("check part.db")
		s.expectRows("part.db", "SELECT count(*), (SELECT count(*) FROM forward_login) FROM forward", rules)
	}
}
