package e2e

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/transport/line"
)

func (s shell) content(name string) string {
	s.Helper()
	data, err := os.ReadFile(s.path(name))
	brokertest.Must(s, err)
	return string(data)
}

func (s shell) expectRows(file, query, want string) {
	s.Helper()
	_, rows, _ := strings.Cut(s.feed("", "sql", file, query, "--csv"), "\n")
	if got := strings.Join(strings.Fields(rows), " "); got != want {
		s.Errorf("%s: got %q, want %q", query, got, want)
	}
}

// importSensors fills the stream blackbox with the sample: 102 entries in an hour.
func (s shell) importSensors() {
	s.Helper()
	sample, err := os.ReadFile("../../../testdata/sensors.jsonl")
	brokertest.Must(s, err)
	s.feed(string(sample), "import", "--stream", "blackbox")
}

func TestARecorderKeepsWhatQueuesHaveConsumed(t *testing.T) {
	s := newShell(t)
	s.run("stream create box --record")
	s.run("stream create short --record --max-length 2")
	s.run("stream create temps")
	s.run("queue create jobs")
	s.run("bind amq.topic jobs --key job.#")
	s.run("bind amq.topic box --key job.#")
	s.run("vhost create other")
	s.run("queue create jobs --vhost other")
	s.run("publish jobs elsewhere --vhost other")
	s.run("publish job.a one --exchange amq.topic --header n=1 --dedup d")
	s.run("publish job.a one --exchange amq.topic --dedup d")
	s.run("publish jobs two")
	s.run("publish nobody three --exchange amq.topic --json")
	s.refuses("publish nowhere four", 1, "no queue or stream")
	if got := s.run("publish temps five --json"); !strings.Contains(got, `"offset":0`) {
		t.Errorf("the receipt is %s", got)
	}
	s.expect("consume jobs", "one\ntwo\n")
	s.expectRows("coney.db", "SELECT exchange, routing_key, headers ->> 'n', body FROM stream_entries WHERE stream = 'box'",
		"amq.topic,job.a,1,one ,jobs,,two amq.topic,nobody,,three ,temps,,five")
	s.expect("replay --stream short", "three\nfive\n")
	s.run("stream delete short")

	s.run("snapshot field.db")
	if r := s.try("", strings.Fields("replay field.db --stream box --original --to coney.db")...); r.code != 0 || !strings.Contains(r.err, "dropped 1 message") {
		t.Errorf("%+v", r)
	}
	s.expect("consume jobs", "one\ntwo\n")
	s.expect("replay --stream temps", "five\nfive\n")
}

func TestReadingALiveAndThenCrashedFile(t *testing.T) {
	s := newShell(t)
	server := s.serve("")
	s.run("stream create s")
	s.feed(numbers(0, 3000), "publish", "s")
	elsewhere := t.TempDir()
	read := func(state string, unchanged ...string) {
		files, before := s.files(), map[string]string{}
		for _, name := range unchanged {
			before[name] = s.content(name)
		}
		s.expect("replay coney.db --stream s", numbers(0, 3000))
		s.expectRows("coney.db", "SELECT length FROM streams", "3000")
		s.expect("merge coney.db --db "+elsewhere+"/merged-"+state, "s: added 3,000, 0 already there\n")
		s.run("snapshot " + elsewhere + "/" + state)
		s.expect("replay --stream s "+elsewhere+"/"+state, numbers(0, 3000))
		if got := s.run("inspect coney.db"); !strings.Contains(got, "3,000") {
			t.Error(got)
		}
		if s.files() != files {
			t.Errorf("%s: the folder had %s, and has %s", state, files, s.files())
		}
		for _, name := range unchanged {
			if s.content(name) != before[name] {
				t.Errorf("%s: %s changed", state, name)
			}
		}
	}
	// A live server's own upkeep moves its read mark in the -shm, at a moment of its choosing.
	read("live", "coney.db", "coney.db-wal", "coney.db.lock")
	s.kill(server)
	read("crashed", "coney.db", "coney.db-wal", "coney.db.lock", "coney.db-shm")
}

func TestEveryReaderRefusesABadFile(t *testing.T) {
	s := newShell(t)
	s.importSensors()
	s.run("snapshot cut.db")
	brokertest.Must(t, os.Truncate(s.path("cut.db"), 40_960))
	before := s.files()
	for _, command := range []string{
		"inspect %s", "sql %s SELECT", "export %s", "replay %s --stream s --to out.db", "merge %s --db out.db", "snapshot out.db --db %s", "serve --stdio --fork --db %s",
	} {
		s.refuses(fmt.Sprintf(command, "cut.db"), 1, "cut.db is damaged: it is cut short")
		s.refuses(fmt.Sprintf(command, "none.db"), 1, "none.db does not exist")
	}
	s.refuses("snapshot cut.db", 1, "exists already")
	s.refuses("snapshot out.db --stream nothing", 1, `no stream named "nothing"`)
	s.refuses("replay --queue blackbox", 1, "is a stream, not a queue")
	s.refuses("replay --stream blackbox --to 127.0.0.1:5672", 2, "as a URL")
	s.refuses("replay --stream blackbox --speed 0", 2, "above 0")
	s.refuses("replay --stream blackbox --from 2026-01-01", 2, "--since")
	if s.files() != before {
		t.Errorf("the folder has %s", s.files())
	}
}

func TestInspectAndQueryTheSample(t *testing.T) {
	s := newShell(t)
	s.importSensors()
	s.run("consume blackbox --consumer dashboard --from first --count 60")
	s.run("snapshot field.db")
	want := `
NAME      KIND    MESSAGES  BYTES    FIRST (UTC)          LAST (UTC)           OVER TIME
blackbox  stream  102       1.3 KiB  2026-03-14 08:00:00  2026-03-14 08:59:20  ▇▅▇▅▇▅▆▆▆▆▆▇▆▆▃···▃█▅▇▅▇

STREAM    READER     KIND      LAG
blackbox  dashboard  consumer  42
`
	if head, got, _ := strings.Cut(s.run("inspect field.db"), "\n"); got != want || !strings.Contains(head, "frozen at") {
		t.Errorf("got %s\n%s", head, got)
	}
	var summary struct {
		Destinations []struct{ Histogram []int }
	}
	if err := json.Unmarshal([]byte(s.run("inspect field.db --json")), &summary); err != nil || len(summary.Destinations[0].Histogram) != 24 {
		t.Errorf("%+v, %v", summary, err)
	}
	const query = "SELECT offset, json ->> 'open' AS open, x'ff' AS raw, 1.5 AS f, NULL AS n, char(27) AS e FROM stream_entries WHERE routing_key = 'freezer.door' LIMIT 1"
	for flag, want := range map[string]string{
		"--json":       `{"offset":56,"open":1,"raw_base64":"/w==","f":1.5,"n":null,"e":"\u001b"}` + "\n",
		"--json=false": "offset  open  raw          f    n  e\n56      1     base64:/w==  1.5     \\x1b\n",
	} {
		if got := s.feed("", "sql", "field.db", query, flag); got != want {
			t.Errorf("got %q", got)
		}
	}
	s.expect("thaw field.db", "thawed field.db\n")
	s.expect("thaw field.db", "field.db is not frozen\n")
}

func TestReplayChoosesAndMergesByTime(t *testing.T) {
	s := newShell(t)
	var lines string
	for n, place := range strings.Fields("a b b a q a") {
		kind := map[bool]string{true: "queue", false: "stream"}[place == "q"]
		lines += fmt.Sprintf(`{%q:%q,"time":"2020-01-01T00:0%d:00Z","key":"k.%d","body":%d}`+"\n", kind, place, n, n%2, n)
	}
	s.feed(lines, "import")
	for flags, want := range map[string]string{
		"--stream b --stream a": "0 1 2 3 5", "--stream a --from 1": "3 5", "--stream a --through 1": "0 3", "--queue q": "4",
		"--stream a --stream b --from a=2 --through b=0": "1 5", "--stream a --stream b --key *.1": "1 3 5",
		"--stream a --stream b --since 2020-01-01T00:01 --until 2020-01-01T00:03": "1 2", "--stream a --speed 1 --max-pause 1ms": "0 3 5",
	} {
		s.expect("replay "+flags, strings.ReplaceAll(want, " ", "\n")+"\n")
	}
	s.expect("replay --stream a --stream b --as both --to other.db", "replayed 5 messages\n")
	s.expect("replay --queue q --to other.db", "replayed 1 message\n")
	s.expectRows("other.db", "SELECT stream, routing_key, body FROM stream_entries LIMIT 2", "both,k.0,0 both,k.1,1")
	s.expect("consume q --db other.db", "4\n")
	s.expect("consume q", "4\n")
}

func TestReplaySaysWhereToResume(t *testing.T) {
	s := newShell(t)
	s.importSensors()
	all, resume := s.run("replay --stream blackbox"), regexp.MustCompile(`to resume, add (--from \d+)`)

	slow := s.start("replay --stream blackbox --speed 0.01")
	first := s.readLine(slow.out)
	s.readLine(slow.log) // it announces the pause
	brokertest.Must(t, slow.Process.Signal(os.Interrupt))
	s.expectLine(slow.log, "coney: interrupted after 1 message; to resume, add --from 1")
	s.expect("replay --stream blackbox --from 1", strings.TrimPrefix(all, first+"\n"))

	s.run("queue create blackbox --max-length 70 --overflow reject-publish --db far.db")
	url := "coney://" + s.serve("--db far.db --line 127.0.0.1:0").addresses["line"]
	r := s.try("", "replay", "--stream", "blackbox", "--to", url)
	if r.code != 1 || !strings.Contains(r.err, "is full after 70 messages") {
		t.Fatalf("%+v", r)
	}
	got := s.run("consume blackbox --db far.db")
	s.expect("replay --stream blackbox --to "+url+" "+resume.FindStringSubmatch(r.err)[1], "replayed 32 messages\n")
	got += s.run("consume blackbox --db far.db")
	if got != all {
		t.Errorf("got %.200q", got)
	}
}

func TestReplayIntoAFileWhoseHolderChanges(t *testing.T) {
	s := newShell(t)
	s.run("stream create s")
	s.feed(numbers(0, 60_000), "publish", "s")
	s.run("stream create s --db far.db")
	watcher := s.start("consume s --from first --follow --count 1 --db far.db")
	replay := s.start("replay --stream s --to far.db")
	s.expectLine(watcher.out, "0")
	s.kill(s.serve("--db far.db"))
	s.expectLine(replay.out, "replayed 60,000 messages")
	s.expect("replay far.db --stream s", numbers(0, 60_000))
}

func TestReplayOverAMQP(t *testing.T) {
	s := newShell(t)
	s.importSensors()
	url := "amqp://guest:guest@" + s.serve("--db far.db --amqp 127.0.0.1:0").addresses["amqp"]
	s.expect("replay --stream blackbox --to "+url, "replayed 102 messages\n")
	s.expectRows("far.db", "SELECT count(*), max(headers ->> 'unit') FROM stream_entries", "102,°C")
	s.refuses("replay --stream blackbox --original --to "+url, 1, "NOT_FOUND")
	s.run("exchange create sensors --type topic --db far.db")
	s.run("queue create doors --db far.db")
	s.run("bind sensors doors --key *.door --db far.db")
	if r := s.try("", "replay", "--stream", "blackbox", "--original", "--to", url); r.code != 0 || !strings.Contains(r.err, "dropped 100 messages") {
		t.Errorf("%+v", r)
	}
	s.expect("consume doors --db far.db", "{\"open\":true}\n{\"open\":false}\n")
	if r := s.try("", "replay", "--stream", "blackbox", "--to", strings.Replace(url, ":guest", ":hunter2", 1)); r.code != 1 || strings.Contains(r.err, "hunter2") {
		t.Errorf("%+v", r)
	}
}

func TestReplayToRedis(t *testing.T) {
	s := newShell(t)
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	brokertest.Must(t, err)
	address := socket.Addr().String()
	_, port, _ := net.SplitHostPort(address)
	redis := exec.CommandContext(t.Context(), brokertest.Program(t, "redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", s.folder, "--requirepass", "pw")
	log, err := redis.StdoutPipe()
	brokertest.Must(t, err)
	brokertest.Must(t, socket.Close())
	brokertest.Must(t, redis.Start())
	t.Cleanup(func() { _ = redis.Wait() }) // the test's context has killed it
	for r, line := bufio.NewReader(log), ""; !strings.Contains(line, "Ready to accept"); {
		line = s.readLine(r)
	}
	s.feed(`{"stream":"s","key":"k","headers":{"a":1},"body":"x"}
		{"stream":"s","fields":true,"body":{"t":"1","h":"2"}}
		{"queue":"q","body":"y"}`, "import")
	s.refuses("replay --stream s --to redis://"+address, 1, "NOAUTH")
	s.expect("replay --stream s --queue q --to redis://:pw@"+address+"/2", "replayed 3 messages\n")
	conn, replies := s.dial("tcp", address)
	s.send(conn, "AUTH pw\r\nSELECT 2\r\nXRANGE s - +\r\nLPOP q\r\nQUIT\r\n")
	all, err := io.ReadAll(replies)
	got := strings.Join(strings.Fields(regexp.MustCompile(`(?m)^([+*$].*|\d+-\d+)`).ReplaceAllString(string(all), "")), " ")
	if got != `body x routing_key k headers {"a":1} t 1 h 2 y` {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAForkLeavesTheFileAlone(t *testing.T) {
	s := newShell(t)
	s.run("queue create jobs")
	s.run("publish jobs evidence")
	s.run("snapshot field.db")
	before := s.files() + s.content("field.db")
	for range 2 {
		fork := s.serve("--db field.db --fork")
		s.send(fork.in, "GET jobs auto-ack=true\nGET jobs\n")
		s.expectLine(fork.out, "OK tag=1 key=jobs :evidence")
		s.expectLine(fork.out, "OK empty=true")
		s.stop(fork, os.Interrupt)
	}
	if s.files()+s.content("field.db") != before {
		t.Errorf("the file or its folder changed: %s", s.files())
	}
}

func TestMergeInAnyOrderAddsNothingTwice(t *testing.T) {
	s := newShell(t)
	s.run("stream create s --max-length 16 --db a.db")
	for day := range 3 {
		s.feed(numbers(10*day, 10*day+10), "publish", "s", "--db", "a.db")
		s.run(fmt.Sprintf("snapshot day%d.db --db a.db", day))
	}
	s.run("stream create s --db b.db")
	s.run("publish s other --db b.db")
	s.expect("merge day0.db day2.db --origin a", "s: added 26, 0 already there\ns: gap in a: offsets 10 to 13 are missing\n")
	s.expect("merge day1.db day2.db a.db --origin a", "s: added 4, 44 already there\n")
	s.expect("merge b.db coney.db --json", `[{"vhost":"/","stream":"s","added":1,"repeats":0,"damaged":0,"gaps":[]}]`+"\n")
	s.expectRows("coney.db", "SELECT origin, count(*), sum(origin_offset = json) FROM stream_entries GROUP BY 1", "a,30,30 b,1,")
	s.expectRows("coney.db", "SELECT origin_time_ms FROM stream_entries WHERE origin = 'b'",
		strings.Fields(s.feed("", "sql", "b.db", "SELECT time_ms FROM stream_entries"))[1])

	// An entry keeps its first origin, however it travels.
	s.expect("merge coney.db day1.db --db region.db", "s: added 31, 16 already there\n")
	s.expect("merge region.db --stream s --db b.db", "s: added 30, 1 already there\n")

	// A file that is restored from a snapshot gives old offsets to new entries.
	s.run("thaw day0.db")
	s.run("publish s new --db day0.db")
	s.expect("merge day0.db", "s: added 1, 10 already there\n")

	s.run("stream delete s")
	s.expect("merge b.db", "s: added 31, 0 already there\n")
	s.run("queue create s --db clash.db")
	s.refuses("merge b.db --db clash.db", 1, "is a queue, not a stream")
}

func TestDevicesMadeFromOneFileAreToldApart(t *testing.T) {
	for _, shared := range []int{0, 3} {
		t.Run(fmt.Sprint(shared, " shared entries"), func(t *testing.T) {
			s := newShell(t)
			s.run("stream create s --db image.db")
			if shared > 0 {
				s.feed(numbers(0, shared), "publish", "s", "--db", "image.db")
			}
			for _, device := range []string{"a.db", "b.db"} {
				brokertest.Must(t, os.WriteFile(s.path(device), []byte(s.content("image.db")), 0o600))
				s.run("publish s x --db " + device)
			}
			s.run("merge b.db")
			s.expect("merge a.db", fmt.Sprintf("s: added 1, %d already there\n", shared))
			s.run("snapshot only.db --stream s --db a.db")
			s.expect("merge only.db", fmt.Sprintf("s: added 0, %d already there\n", shared+1))
			s.expect("merge coney.db --db a.db", fmt.Sprintf("s: added 1, %d already there\n", shared+1))
		})
	}
}

func TestGapsAreFoundAcrossCopiesOfAFile(t *testing.T) {
	s := newShell(t)
	s.run("stream create s --max-length 2 --segment-bytes 1 --db old.db")
	s.feed(numbers(0, 2), "publish", "s", "--db", "old.db")
	s.write("moved.db", s.content("old.db"))
	s.run("publish s 2 --db moved.db")
	s.run("merge old.db")
	s.expect("merge moved.db", "s: added 1, 1 already there\n")
	s.write("last.db", s.content("moved.db"))
	s.feed(numbers(3, 7), "publish", "s", "--db", "last.db")
	s.expect("merge last.db", "s: added 2, 0 already there\ns: gap in last: offsets 3 to 4 are missing\n")
}

func TestExportAndImportLoseNothing(t *testing.T) {
	s := newShell(t)
	const lines = `{"stream":"s","time":"2020-01-01T00:00:00.007Z","origin":"dev","exchange":"x","key":"k\udcff","transient":true,` +
		`"properties":{"content-type":"","timestamp":5,"ttl":0,"priority":9,"transient":true,"header-types":"bxAfV"},` +
		`"headers":{"a":-1,"a":"/w==","c d":[1.5,null]},"body_base64":"AP8K"}
{"stream":"s","time":"1969-12-31T23:59:59.999Z","origin":"dev","key":"","fields":true,"headers":{},"body":"{\"a\":\"1\"}"}
{"stream":"s","time":"2020-01-01T00:00:01.000Z","origin":"dev","key":"s","body":""}
`
	s.feed(lines, "import")
	if got := regexp.MustCompile(`"offset":\d+,"id":"[^"]*",`).ReplaceAllString(s.run("export"), ""); got != lines {
		t.Errorf("got\n%s", got)
	}
	s.feed(s.run("export"), "import", "--stream", "t", "--vhost", "v", "--db", "other.db")
	s.expectRows("other.db", "SELECT vhost, hex(body) FROM stream_entries", "v,00FF0A v,7B2261223A2231227D v,")
	s.feed(`{"queue":"q","transient":true,"body":"outlasts the command"}`, "import")
	s.expect("consume q", "outlasts the command\n")
}

func TestImportIsAllOrNothing(t *testing.T) {
	s := newShell(t)
	r := s.try(numbers(0, 50_000)+"{oops}\n", "import", "--bodies", "--stream", "s")
	if r.code != 1 || !strings.Contains(r.err, "line 50001: it is not JSON") || s.files() != "" {
		t.Errorf("%+v, with the files %q", r, s.files())
	}
	s.run("queue create q --max-length 5 --overflow reject-publish")
	r = s.try(numbers(0, 6), "import", "--bodies", "--queue", "q")
	if r.code != 1 || !strings.Contains(r.err, "is full; nothing was imported") {
		t.Errorf("%+v", r)
	}
	s.expect("consume q", "")
	s.feed(numbers(0, 25_000), "import", "--bodies", "--stream", "s", "--skip", "10")
	s.expect("replay --stream s", numbers(10, 25_000))
}

func TestMergeOfManyFiles(t *testing.T) {
	s := newShell(t)
	s.run("stream create s --db image.db")
	command := "merge"
	for n := range 35 {
		name := fmt.Sprintf("%d.db", n)
		brokertest.Must(t, os.WriteFile(s.path(name), []byte(s.content("image.db")), 0o600))
		s.run("publish s x --db " + name)
		command += " " + name
	}
	s.expect(command, "s: added 35, 0 already there\n")
	s.expectRows("coney.db", "SELECT count(DISTINCT origin) FROM stream_entries", "35")
}

func TestRedisClientsAreRecordedAndTheirKeysFreeze(t *testing.T) {
	s := newShell(t)
	s.run("stream create box --record")
	conn, replies := s.dial("tcp", s.serve("--resp 127.0.0.1:0").addresses["resp"])
	s.send(conn, "XADD s 1-1 t 21\r\nRPUSH l a b\r\nPUBLISH news c\r\nXADD box * body d\r\nEXPIRE l 3600\r\nQUIT\r\n")
	_, err := io.ReadAll(replies)
	brokertest.Must(t, err)
	s.expectRows("coney.db", "SELECT exchange, routing_key, coalesce(json ->> 't', body) FROM stream_entries WHERE stream = 'box'",
		",s,21 ,l,a ,l,b amq.topic,news,c ,box,d")
	s.run("snapshot part.db --stream s")
	s.expectRows("part.db", "SELECT count(*) FROM list_item", "0")

	s.run("snapshot field.db")
	old, err := reader.Connect(t.Context(), store.URI(s.path("field.db"), ""))
	brokertest.Must(t, err)
	_, err = old.ExecContext(t.Context(), "UPDATE destination SET expires = 1 WHERE name = 'l'") // as if years had passed
	brokertest.Must(t, errors.Join(err, old.Close()))
	conn, replies = s.dial("tcp", s.serve("--db field.db --resp 127.0.0.1:0").addresses["resp"])
	s.send(conn, "LLEN l\r\n")
	s.expectLine(replies, ":2\r")
	s.run("thaw field.db")
	s.send(conn, "LLEN l\r\n")
	s.expectLine(replies, ":0\r")
}

func TestReadersWhileCommandsComeAndGo(t *testing.T) {
	s := newShell(t)
	s.run("stream create s")
	s.feed(numbers(0, 5000), "publish", "s")
	done := make(chan struct{})
	go func() {
		defer close(done)
		for n := 5000; n < 5040; n++ {
			s.run(fmt.Sprint("publish s ", n))
		}
	}()
	for finished := false; !finished; {
		select {
		case <-done:
			finished = true
		default:
		}
		s.run("snapshot copy.db --force")
		for _, file := range []string{"coney.db", "copy.db"} {
			if got := s.run("replay --stream s " + file); !strings.HasPrefix(numbers(0, 5040), got) || len(got) < len(numbers(0, 5000)) {
				t.Errorf("%s gave %d bytes", file, len(got))
			}
		}
	}
	if got := s.files(); got != "coney.db coney.db.lock copy.db" {
		t.Errorf("the folder has %s", got)
	}
}

func TestReplayOverTLS(t *testing.T) {
	s := newShell(t)
	if runtime.GOOS != "linux" {
		t.Skip("only on Linux can a test choose the trusted certificates")
	}
	site := httptest.NewTLSServer(nil) // for its certificate, which is valid for loopback
	site.Close()
	brokertest.Must(t, os.WriteFile(s.path("ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: site.Certificate().Raw}), 0o600))
	far := brokertest.Open(t)
	url := "coneys://" + brokertest.Serve(t, func(l net.Listener) error {
		return line.Serve(far, tls.NewListener(l, &tls.Config{Certificates: site.TLS.Certificates}))
	})
	s.importSensors()
	s.refuses("replay --stream blackbox --to "+url, 1, "unknown authority")
	trusting := s.command("replay", "--stream", "blackbox", "--to", url)
	trusting.Env = append(trusting.Env, "SSL_CERT_FILE=ca.pem")
	if out, err := trusting.CombinedOutput(); string(out) != "replayed 102 messages\n" {
		t.Errorf("%s: %v", out, err)
	}
}

func TestADamagedEntryIsPassedOverAndReported(t *testing.T) {
	s := newShell(t)
	s.run("stream create s")
	s.feed("first\nsecond-one\nthird\n", "publish", "s")
	s.run("snapshot field.db")
	brokertest.Must(t, os.WriteFile(s.path("field.db"), []byte(strings.Replace(s.content("field.db"), "second-one", "second-two", 1)), 0o600))
	for command, want := range map[string]string{
		"replay field.db --stream s": "first\nthird\n",
		"merge field.db --db all.db": "s: added 2, 0 already there\ns: gap in field: offsets 1 to 1 are missing\n",
	} {
		if r := s.try("", strings.Fields(command)...); r.code != 1 || r.out != want || !strings.Contains(r.err, "1 message that failed the checksum") {
			t.Errorf("%s: %+v", command, r)
		}
	}
}

func TestMergingAndRecordingKeepToTheSizeLimit(t *testing.T) {
	s := newShell(t)
	lines := strings.Repeat(strings.Repeat("x", 100_000)+"\n", 120)
	s.run("stream create s --db big.db")
	s.feed(lines, "publish", "s", "--db", "big.db")
	s.serve("--max-size 8MiB")
	s.refuses("merge big.db", 1, "at its size limit")

	s.serve("--max-size 8MiB --db recorded.db")
	s.run("stream create box --record --db recorded.db")
	if r := s.try(lines, "publish", "nobody", "--exchange", "amq.topic", "--db", "recorded.db"); r.code != 1 || !strings.Contains(r.err, "at its size limit") {
		t.Errorf("%+v", r)
	}
}
