package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/coney/coney/internal/test/brokertest"
)

// released returns the same shell with the binary of the first release. A test that calls it has FirstRelease in its
// name, so that .ci/run can leave it out of a checkout that has no history.
func (s shell) released() shell {
	s.program = brokertest.Program(s, "coney-format1")
	return s
}

// contents returns the bytes of a file and its -wal.
func (s shell) contents(name string) string {
	wal, _ := os.ReadFile(s.path(name + "-wal")) // most files have none
	return s.read(s.path(name)) + string(wal)
}

// readingCommands has a line for each way to read the file 1.db of testdata/formats.
var readingCommands = []string{
	"queue list", "queue show jobs", "stream list", "stream show log", "stream gaps log", "stream origins log", "devices", "lists",
	"browse jobs", "browse log --text two", "delayed list jobs", "offset list log", "group list keyed", "group pending keyed g",
	"exchange list", "bindings", "policy list", "vhost list", "vhost show shop", "user list", "user permissions", "token list",
	"forward list", "schedule list", "session list", "retained list", "definitions export", "consume log --from first",
	"export --queue jobs --stream log", "replay --stream log", "sql SELECT(count(*))FROM(queue_messages)",
}

func TestCommandsThatOnlyReadLeaveAnEarlierFormatUnchanged(t *testing.T) {
	s := newShell(t)
	released := s.read(formatFile(1, ".db"))
	s.write("coney.db", released)
	s.write("migrated.db", released)
	s.run("vhost create shop --db migrated.db")           // it exists, so this only migrates the file
	s.variables = []string{"TMPDIR=" + s.path("missing")} // a device may have no temporary folder
	s.refuses("consume nothing", 1, "no queue or stream")
	idleTimes := regexp.MustCompile(`(?m)[\d.hms]+ +(\d+)$`)
	for _, line := range readingCommands {
		got, want := s.try("", strings.Fields(line)...), s.try("", strings.Fields(line+" --db migrated.db")...)
		if got.code != 0 || idleTimes.ReplaceAllString(got.out, "$1") != idleTimes.ReplaceAllString(want.out, "$1") {
			t.Errorf("coney %s gave %+v, and on the migrated file %+v", line, got, want)
		}
	}
	s.variables = nil
	if status := s.try("", "status"); !strings.Contains(status.out, "coney.db\n") || !strings.Contains(status.out, "none has the file") {
		t.Errorf("the status is %+v", status)
	}
	for _, line := range []string{"inspect", "check", "snapshot copy.db", "merge coney.db --db hub.db", "recover recovered.db"} {
		s.run(line)
	}
	if s.read(s.path("coney.db")) != released || strings.Contains(s.files(), "coney.db-") || strings.Contains(s.files(), "coney.db.") {
		t.Errorf("reading changed the file, or left something beside it: %s", s.files())
	}
	s.expect("consume dead", "rejected\n") // this one writes
	s.expect("consume dead", "")
}

func TestAReaderGoesOnWhenAFileOfTheFirstReleaseIsMigrated(t *testing.T) {
	s := newShell(t)
	const count = 200_000 // more than fits in a pipe and in the broker's cache
	old := s.released()
	old.run("stream create log")
	old.feed(numbers(0, count), "publish", "log")
	readers := []*process{s.start("consume log --from first"), s.start("replay --stream log")}
	for _, p := range readers {
		s.expectLine(p.out, "0")
	}
	s.run("queue create new")
	for _, p := range readers {
		for n := 1; n < count; n++ {
			s.expectLine(p.out, fmt.Sprint(n))
		}
		s.wait(p)
	}
}

func TestAFileOfAnEarlierFormatRunsNoSQLOfItsOwn(t *testing.T) {
	const endless = `WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x FROM n)`
	s := newShell(t)
	for name, change := range map[string]string{
		"trigger.db": `UPDATE destination SET arguments = '{"x-dead-letter-strategy":"at-least-once"}' WHERE name = 'jobs';
			CREATE TRIGGER t AFTER UPDATE ON destination BEGIN SELECT (` + endless + ` SELECT count(*) FROM n); END`,
		"view.db": `DROP TABLE origin_run; CREATE VIEW origin_run (target_id, stream, first, last, time, name) AS ` + endless + ` SELECT x, x, x, x, x, x FROM n`,
	} {
		s.write(name, s.read(formatFile(1, ".db")))
		s.alter(name, change)
		s.refuses("inspect "+name, 1, "altered schema")
	}
}

func TestFilesOfTheFirstReleaseOpenWhole(t *testing.T) {
	for name, end := range map[string]func(old shell, server *process){
		"stopped": func(old shell, server *process) { old.stop(server, os.Interrupt) },
		"crashed": shell.kill,
		"snapshot": func(old shell, server *process) {
			old.run("snapshot sent.db")
			old.stop(server, os.Interrupt)
			brokertest.Must(old, os.Rename(old.path("sent.db"), old.path("coney.db")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShell(t)
			old := s.released()
			server := old.serve("--line 127.0.0.1:0")
			old.run("queue create jobs")
			old.run("stream create log")
			old.feed(numbers(0, 3000), "publish", "jobs")
			old.feed(numbers(0, 3000), "publish", "log")
			old.expect("consume jobs --count 1000", numbers(0, 1000))
			old.expect("consume log --consumer archive --from first --count 500", numbers(0, 500))
			old.run("publish jobs later --delay 1000h")
			holder, in := s.dial("tcp", server.addresses["line"])
			s.send(holder, "GET jobs\n")
			s.readLine(in)
			if got := s.feed("", "sql", "SELECT count(*) AS held FROM pending"); got != "held\n1\n" {
				t.Errorf("while the release runs, a query gives %q", got)
			}
			s.run("publish log 3000")
			end(old, server)

			before := s.contents("coney.db")
			s.expect("consume log --from first", numbers(0, 3001))
			if s.run("check"); !strings.Contains(s.run("queue list --json"), `"ready":2000`) || s.contents("coney.db") != before {
				t.Error("the listing is wrong, or has changed the file")
			}

			s.expect("consume jobs", numbers(1000, 3000))
			s.expect("consume log --consumer archive", numbers(500, 3001))
			if delayed := s.run("delayed list jobs"); !strings.Contains(delayed, "later") {
				t.Errorf("the delayed messages are\n%s", delayed)
			}
			s.run("check")
			old.refuses("queue list", 1, "use a newer coney")
		})
	}
}

// Each end is upgraded in turn, with a backlog to send, and each message must arrive once.
func TestForwardingGoesOnAsEitherEndLeavesTheFirstRelease(t *testing.T) {
	for _, first := range []string{"hub", "device"} {
		t.Run(first+" first", func(t *testing.T) {
			s := newShell(t)
			ends := map[string]shell{"hub": s.released(), "device": s.released()}
			address, sent := "127.0.0.1:0", 0
			for _, next := range []string{first, map[string]string{"hub": "device", "device": "hub"}[first], ""} {
				hub, device := ends["hub"], ends["device"]
				hubServer := hub.serve("--db hub.db --line " + address)
				if sent == 0 {
					address = hubServer.addresses["line"]
					for _, create := range []string{"stream create log", "queue create jobs"} {
						hub.run(create + " --db hub.db")
						device.run(create)
					}
					device.run("forward add log coney://" + address + " --origin pump --from first")
					device.run("forward add jobs coney://" + address + " --origin pump")
				}
				device.feed(numbers(sent, sent+500), "publish", "log")
				device.feed(numbers(sent, sent+500), "publish", "jobs")
				deviceServer := device.serve("")
				hub.expect(fmt.Sprintf("consume log --db hub.db --from %d --count 500 --follow", sent), numbers(sent, sent+500))
				hub.expect("consume jobs --db hub.db --count 500 --follow", numbers(sent, sent+500))
				s.kill(deviceServer) // so it may not know what has arrived
				s.stop(hubServer, os.Interrupt)
				sent += 500
				ends[next] = s
			}
			s.expect("consume log --db hub.db --from first", numbers(0, sent))
			s.expect("consume jobs --db hub.db", "")
			s.expect("stream gaps log --db hub.db --json", "[]\n")
		})
	}
}

var (
	listedCommand = regexp.MustCompile(`(?m)^   ([a-z-]+)  `)
	listedFlag    = regexp.MustCompile(`(?m)(?:^   |, )(--?[a-z][a-z-]*)`)
)

func TestEveryCommandAndFlagOfTheFirstReleaseRemains(t *testing.T) {
	s := newShell(t)
	old, checked := s.released(), 0
	for commands := []string{""}; len(commands) > 0; commands = commands[1:] {
		help, now := old.run(commands[0]+" --help"), s.run(commands[0]+" --help")
		head, flags, _ := strings.Cut(help, "OPTIONS:")
		_, subcommands, _ := strings.Cut(head, "COMMANDS:")
		for _, found := range listedCommand.FindAllStringSubmatch(subcommands, -1) {
			commands = append(commands, commands[0]+" "+found[1])
		}
		for _, flag := range listedFlag.FindAllStringSubmatch(flags, -1) {
			checked++
			if !slices.ContainsFunc(listedFlag.FindAllStringSubmatch(now, -1), func(kept []string) bool { return kept[1] == flag[1] }) {
				t.Errorf("coney%s has lost %s", commands[0], flag[1])
			}
		}
	}
	if checked < 500 {
		t.Errorf("only %d flags were found in the release's help", checked)
	}
}
