package e2e

import (
	"strings"
	"testing"
)

func TestJobsFromTheCommandLine(t *testing.T) {
	s := newShell(t)
	s.run("queue create jobs")
	s.run("publish jobs first --unique k --delay 1h")
	s.expect("publish jobs second --unique k --json", `{"published":1,"duplicates":1}`+"\n")
	s.feed(`{"unique":"k","body":"third"}`+"\n"+`{"unique":"other","at":"2020-01-01","body":"fourth"}`+"\n", "publish", "jobs", "--json-lines")
	s.refuses("publish jobs --unique k", 2, "names one job")
	s.refuses("publish jobs x --at tomorrow", 2, `--at: "tomorrow" is not a time`)
	if shown := s.run("job show jobs k --json"); !strings.Contains(shown, `"state":"delayed"`) || !strings.Contains(shown, `"body":"first"`) {
		t.Errorf("job show wrote %s", shown)
	}
	s.expect("job cancel jobs k", "state  delayed\n")
	s.refuses("job show jobs k", 1, `no job with the key "k"`)
	s.expect("consume jobs", "fourth\n")
}

func TestASnapshotKeepsKeysAndRunsNoScheduleUntilItIsThawed(t *testing.T) {
	s := newShell(t)
	s.run("queue create jobs")
	s.run("queue create private")
	s.run("publish jobs first --unique k")
	s.run("publish private x --unique hush")
	s.run("schedule add nightly @daily jobs tidy")
	s.run("snapshot part.db --queue jobs")
	if strings.Contains(s.read(s.path("part.db")), "hush") || strings.Contains(s.read(s.path("part.db")), "tidy") {
		t.Error("a snapshot of one queue has another queue's key, or a schedule")
	}
	s.run("snapshot all.db")
	s.alter("all.db", `UPDATE schedule SET next_run = next_run - 2 * 86400000`)
	s.run("publish jobs second --unique k --db all.db")
	s.expect("consume jobs --db all.db", "first\n")
	s.run("thaw --db all.db")
	s.expect("consume jobs --db all.db", "tidy\n")
	s.run("check --db all.db")
}

func TestAnUpdateReplacesTheArgumentsThatAnExportShows(t *testing.T) {
	s := newShell(t)
	s.feed(`{"queues":[{"name":"jobs","arguments":{"x-max-length":5,"x-message-ttl":1000,"x-owner":"ada"}}]}`, "definitions", "import")
	s.run("queue update jobs --max-length 7 --reset message-ttl")
	exported := strings.Join(strings.Fields(s.run("definitions export")), "")
	if !strings.Contains(exported, `"x-max-length":7`) || !strings.Contains(exported, `"x-owner":"ada"`) || strings.Contains(exported, "ttl") {
		t.Errorf("the export is %s", exported)
	}
	s.feed(exported, "definitions", "import")
}
