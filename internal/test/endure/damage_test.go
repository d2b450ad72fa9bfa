package endure

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/repair"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

const sampleMessages = 200

func sampleBody(name string, n int) string {
	return fmt.Sprintf("<%s %d>%s", name, n, strings.Repeat(".", 100+n%50/49*12000))
}

// sample returns a file with a queue q, a stream s, a list l, and some of everything else.
func sample(t *testing.T) []byte {
	t.Helper()
	path := brokertest.Path(t)
	s := serve(t, path, core.Config{})
	c, redis := s.dial(s.line).ask("QUEUE q", "OK").ask("STREAM s segment-bytes=4000", "OK").ask("BIND amq.fanout q", "OK"), s.dial(s.resp)
	for n := range sampleMessages {
		c.send("PUBLISH q :" + sampleBody("q", n) + "\nPUBLISH s :" + sampleBody("s", n) + "\n")
		redis.send(fmt.Sprintf("LPUSH l %q\r\n", sampleBody("l", sampleMessages-1-n)))
	}
	for range sampleMessages {
		c.expect("OK", "OK")
		redis.expect(":")
	}
	c.ask("PUBLISH q delay=1h :<later>", "OK").ask("GET q", "<q 0>").ask("CONSUME s from=first group=g consumer=c count=3", "OK").expect("MSG", "MSG", "MSG")
	s.hangUp()
	must(t, s.Close())
	file, err := os.ReadFile(path)
	must(t, err)
	return file
}

func findings(t *testing.T, path string) string {
	t.Helper()
	report, err := repair.Check(t.Context(), path)
	must(t, err)
	return strings.Trim(fmt.Sprint(report.Findings), "[]")
}

// recovered recovers a file, checks that the copy is undamaged and usable, and returns the copy's bodies by
// destination.
func recovered(t *testing.T, path string) (repair.Report, map[string][]string) {
	t.Helper()
	out := brokertest.Path(t)
	report, err := repair.Recover(t.Context(), path, out)
	must(t, err)
	if found := findings(t, out); found != "" {
		t.Fatalf("the recovered file has: %s", found)
	}
	s, bodies := open(t, out, core.Config{}), map[string][]string{}
	queues, err := s.Queues(t.Context())
	must(t, err)
	streams, err := s.Streams(t.Context())
	must(t, err)
	lists, err := s.Lists(t.Context())
	must(t, err)
	var names []string
	for _, q := range queues {
		names = append(names, q.Name)
	}
	for _, one := range streams {
		names = append(names, one.Name)
	}
	for _, l := range lists {
		names = append(names, l.Name)
	}
	for _, name := range names {
		for m, err := range s.Browse(t.Context(), name, stream.First()) {
			must(t, err)
			bodies[string(m.Body[1:2])] = append(bodies[string(m.Body[1:2])], string(m.Body))
		}
	}
	for _, name := range names[:len(queues)+len(streams)] {
		_, err := s.Publish(t.Context(), name, message.Message{Body: []byte("new")})
		must(t, err)
		var last []byte
		for d, err := range s.Consume(t.Context(), name, broker.ConsumeOptions{From: stream.First(), Drain: true, AutoAck: true}) {
			must(t, err)
			last = d.Body
		}
		if string(last) != "new" {
			t.Errorf("%s ends with %.20q", name, last)
		}
	}
	must(t, s.Close())
	if findings(t, out) != "" {
		t.Errorf("after use, the recovered file has: %s", findings(t, out))
	}
	return report, bodies
}

func sampleBodies(name string, except ...int) (all []string) {
	for n := range sampleMessages {
		if !slices.Contains(except, n) {
			all = append(all, sampleBody(name, n))
		}
	}
	return all
}

func TestADamagedMessageIsSkippedReportedAndNotRecovered(t *testing.T) {
	t.Parallel()
	file := sample(t)
	if path := (image{"coney.db": file}).save(t); findings(t, path) != "" {
		t.Fatalf("a sound file has: %s", findings(t, path))
	}
	for _, text := range []string{"<q 0>", "<q 7>", "<s 5>", "<s 199>", "<l 9>", "<later>"} {
		file = bytes.ReplaceAll(file, []byte(text), []byte("!"+text[1:]))
	}
	path := image{"coney.db": file}.save(t)
	found := findings(t, path)
	for _, want := range []string{`queue "q": the checksum fails, at 0, 7`, `stream "s": the checksum fails, at 5, 199`, `list "l": the checksum fails`, `the delayed messages of queue "q"`} {
		if !strings.Contains(found, want) {
			t.Errorf("check does not say %s, but: %s", want, found)
		}
	}
	report, bodies := recovered(t, path)
	want := map[string][]string{"q": sampleBodies("q", 0, 7), "s": sampleBodies("s", 5, 199), "l": sampleBodies("l", 9)}
	if fmt.Sprint(bodies) != fmt.Sprint(want) || report.Messages != 3*sampleMessages-5 || len(report.Findings) != 4 {
		t.Errorf("recovered %d, %d and %d, with %+v", len(bodies["q"]), len(bodies["s"]), len(bodies["l"]), report)
	}

	s := serve(t, path, core.Config{})
	for _, name := range []string{"q", "s"} {
		c := s.dial(s.line).ask("CONSUME "+name+" from=first drain=true auto-ack=true", "OK")
		c.expect(want[name]...).expect("NOTICE done")
	}
	s.dial(s.resp).ask("LINDEX l 9", "$-1").ask("LINDEX l 10", "$").expect("<l 10>")
	s.awaitLog("a damaged message was skipped")
	s.hangUp()
}

func TestRecoveryContinuesPastAnyOneDamagedPage(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector, and has no concurrency that other tests lack")
	}
	t.Parallel()
	const pageBytes, firstTablePage = 8192, 2
	file, random, whole := sample(t), rand.New(rand.NewPCG(5, 5)), 0
	for page := firstTablePage; page < len(file)/pageBytes; page += 1 + page/45*4 {
		ruined := slices.Clone(file)
		if bytes.Contains(ruined[page*pageBytes:][:pageBytes], []byte("CREATE ")) {
			continue // a file without its schema is no longer a SQLite database
		}
		for i := range pageBytes {
			ruined[page*pageBytes+i] = byte(random.IntN(256) * (page % 2))
		}
		t.Run(fmt.Sprint("page", page), func(t *testing.T) {
			path := image{"coney.db": ruined}.save(t)
			if findings(t, path) == "" {
				t.Error("check found nothing")
			}
			report, bodies := recovered(t, path)
			count := 0
			for name, all := range bodies {
				sound := sampleBodies(name)
				count += len(all)
				if !slices.Equal(all, slices.DeleteFunc(sound, func(body string) bool { return !slices.Contains(all, body) })) {
					t.Errorf("%s is spoiled or out of order", name)
				}
			}
			found := fmt.Sprint(report.Findings)
			if count < 2*sampleMessages || count < 3*sampleMessages && (found == "[]" || strings.Contains(found, "table delivery")) {
				t.Errorf("%d messages are left, and the report is %+v", count, report)
			} else if count < 3*sampleMessages-pageBytes/100 { // no row is smaller than 100 bytes
				whole++
			}
		})
	}
	if whole > 4 { // the root pages of the three tables of messages, and the order of the list
		t.Errorf("%d pages each cost more than their own rows", whole)
	}
}

func TestAFileThatIsCutShortIsRecoveredUpToTheCut(t *testing.T) {
	t.Parallel()
	file := sample(t)
	path := image{"coney.db": file[:len(file)-20_000]}.save(t)
	if found := findings(t, path); !strings.Contains(found, "cut short") {
		t.Errorf("check says: %s", found)
	}
	if report, _ := recovered(t, path); report.Messages < 2*sampleMessages || len(report.Findings) < 2 {
		t.Errorf("got %+v", report)
	}
}

// A truncated file cannot be migrated first, so recovery reads it in its old format.
func TestAFileOfAnEarlierFormatThatIsCutShortIsRecovered(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile("../../../testdata/formats/1.db")
	must(t, err)
	out := brokertest.Path(t)
	report, err := repair.Recover(t.Context(), image{"coney.db": file[:len(file)-100]}.save(t), out)
	must(t, err)
	const kept = `SELECT (SELECT sum(delayed) FROM queues) || ' ' || (SELECT count(*) FROM queue_messages WHERE deliveries > 0)`
	if got := answer(t, out, kept); got != "1 2" || strings.Contains(fmt.Sprint(report.Findings), "missing") {
		t.Errorf("it kept delayed and delivered messages: %s; and found %v", got, report.Findings)
	}
}

func TestCheckKnowsTheRulesOfTheFormat(t *testing.T) {
	if testing.Short() {
		t.Skip("it is slow under the race detector, and has no concurrency that other tests lack")
	}
	t.Parallel()
	file := sample(t)
	for change, want := range map[string]string{
		"DELETE FROM message WHERE key & 255 = 9":  `queue "q": its counters do not match`,
		"UPDATE stream SET length = length + 1":    `stream "s": its counters do not match`,
		"DELETE FROM segment WHERE key & 255 > 99": `stream "s": its segments do not match`,
		"DELETE FROM list_item WHERE key & 15 = 3": `list "l": items are missing`,
		"DELETE FROM lane":                         "messages belong to no queue",
		"DELETE FROM destination":                  "has lost its name",
		"DELETE FROM group_pending":                "do not match its pending entries",
		"UPDATE meta SET next_id = 2":              "would give out an id again",
		"UPDATE delivery SET state = 'odd'":        "deliveries cannot be read",
		"DROP TABLE binding":                       "table binding: it is missing",
	} {
		path := image{"coney.db": file}.save(t)
		c, err := reader.Connect(t.Context(), store.URI(path, ""))
		must(t, err)
		_, err = c.ExecContext(t.Context(), change)
		must(t, err)
		must(t, c.Close())
		if found := findings(t, path); !strings.Contains(found, want) {
			t.Errorf("after %s, check says: %s", change, found)
		}
		if report, _ := recovered(t, path); report.Messages < 3*sampleMessages-15 || len(report.Findings) == 0 {
			t.Errorf("after %s: %+v", change, report)
		}
	}
}
