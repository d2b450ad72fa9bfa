package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// tell sends commands of the line protocol to a broker on the file, and stops that broker.
func (s shell) tell(commands string) {
	s.Helper()
	if r := s.try(commands, "serve", "--stdio"); r.code != 0 || strings.Contains(r.out, "ERR") {
		s.Fatalf("the commands gave %+v", r)
	}
}

func TestInspectSummarisesAHub(t *testing.T) {
	s := newShell(t)
	commands := "STREAM fleet\nSTREAM idle\nQUEUE later\nPUBLISH later delay=1h :x\n"
	for i := range 24 { // gw-11 falls silent first
		commands += fmt.Sprintf("QUEUE q%02d\nPUT fleet origin=gw-%d origin-stream=%[2]d origin-offset=%[1]d origin-time=%[3]d :x\n", i, i%12, (24-i)*60_000)
	}
	s.tell(commands)
	want := `
NAME   KIND    MESSAGES  BYTES  DELAYED  FIRST (UTC)          LAST (UTC)           OVER TIME
fleet  stream  24        24 B            1970-01-01 00:01:00  1970-01-01 00:24:00  ████████████████████████
idle   stream  0
later  queue   0                1

24 empty queues: q00, q01, q02, q03, q04, …

fleet has entries from 12 origins, the longest silent first:
ORIGIN  ENTRIES  FIRST (UTC)          LAST (UTC)
gw-11   2        1970-01-01 00:01:00  1970-01-01 00:13:00
gw-10   2        1970-01-01 00:02:00  1970-01-01 00:14:00
`
	if _, got, _ := strings.Cut(s.run("inspect"), "\n"); !strings.HasPrefix(got, want) || !strings.HasSuffix(got, "00:22:00\nand 2 more\n") {
		t.Errorf("got %s", got)
	}
	s.shows("inspect --json", `"origins":{"count":12,"items":[{"origin":"gw-11","entries":2,"first":"1970-01-01T00:01:00Z","last":"1970-01-01T00:13:00Z"}`,
		`"origin":"gw-0"`, `"name":"q23"`)
}

func TestInspectSaysWhatASnapshotLeftOut(t *testing.T) {
	s := newShell(t)
	s.run("queue create q")
	if got := s.run("inspect") + s.run("inspect --json"); strings.Contains(got, "redact") || strings.Contains(got, "selection") {
		t.Errorf("a whole file gave %s", got)
	}
	s.sqlite("coney.db", `INSERT INTO omission VALUES ('path', '$.driver.name', 1200), ('header', 'badge' || char(27), 1), ('unparsed', '', 2),
		('filter', '', 0), ('time', '', 5)`)
	s.shows("inspect", "It holds only a selection", "It was redacted: $.driver.name was removed from 1,200 messages",
		`the header badge\x1b was removed from 1 message it leaves out 2 messages that could not be parsed NAME`)
	s.shows("inspect --json", `"redactions":[{"kind":"path","name":"$.driver.name","messages":1200},{"kind":"header","name":"badge\u001b","messages":1},`+
		`{"kind":"unparsed","messages":2}],"selection":true`)
}
