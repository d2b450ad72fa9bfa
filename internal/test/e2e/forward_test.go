package e2e

import (
	"strings"
	"testing"
	"time"
)

func (s shell) awaitForwarding() {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(s.run("forward list --json"), `"state":"up","lag":0`); {
		if time.Now().After(deadline) {
			s.Fatal(s.run("forward list"))
		}
	}
}

func TestServeForwards(t *testing.T) {
	s := newShell(t)
	s.run("stream create temps --db far.db")
	url := "coney://" + s.serve("--db far.db --line 127.0.0.1:0").addresses["line"]
	s.run("stream create temps")
	s.feed(numbers(0, 3), "publish", "temps")
	s.run("forward add temps " + url + " --origin pump-7")
	s.expect("forward list --json", `[{"name":"temps","source":"temps","url":"`+url+`","state":"stopped","lag":3,"direction":"push","bytes-sent":0,"bytes-received":0,"kind":"stream","origin":"pump-7"}]`+"\n")
	s.run("snapshot field.db")
	s.serve("--db field.db")
	if got := s.run("forward list --db field.db"); !strings.Contains(got, "frozen  3") {
		t.Error(got)
	}
	s.run("thaw field.db")
	s.expect("consume temps --from first --follow --count 3 --db far.db", numbers(0, 3))
	s.serve("")
	s.awaitForwarding()
	s.expectRows("far.db", "SELECT origin, origin_offset FROM stream_entries", "pump-7,0 pump-7,1 pump-7,2")
	s.expect("merge field.db --db far.db", "temps: added 0, 3 already there\n")
	s.run("forward delete temps")
	s.expect("forward list --json", "[]\n")
}

func TestARuleKeepsWhatIsLeftOutAndNamesWhatItMissed(t *testing.T) {
	s := newShell(t)
	s.feed("hush\n", "user", "add", "pump", "--admin", "--db", "hub.db")
	url := "coney://pump@" + s.serve("--db hub.db --line 127.0.0.1:0").addresses["line"]
	s.run("stream create s")
	s.run("forward add s coney://pump@127.0.0.1:1 --origin pump-7") // nothing runs it yet
	s.with("CONEY_TARGET_PASSWORD=hush").run("forward add s " + url)
	s.run("forward add s " + url + " --timeout 20s")
	s.refuses("forward add s "+url+" --as t", 1, "another source, as or exchange")
	s.feed("a\nb\n", "publish", "s")
	s.expect("stream purge s", "purged 2 messages\n")
	s.feed(numbers(0, 100), "publish", "s")
	s.run("stream create s --db hub.db")
	s.serve("")
	got := s.run("consume s --db hub.db --from first --follow --count 100 --json")
	if !strings.Contains(got, `"origin":"pump-7","origin-offset":2,"origin-time":"2`) || strings.Count(got, `"origin":"pump-7"`) != 100 {
		t.Errorf("the hub has %.400s", got)
	}
	s.expect("stream gaps s --db hub.db", "ORIGIN  FIRST  LAST\npump-7  0      1\n")
	if got := s.run("forward list") + s.run("status"); !strings.Contains(got, "offsets 0 to 1 were dropped here") || !strings.Contains(got, "1, of which 0 down") {
		t.Errorf("the device says %s", got)
	}
}

func TestAForwardedQueueUsesNoPositionTwice(t *testing.T) {
	s := newShell(t)
	s.run("queue create jobs")
	s.run("forward add jobs coney://" + s.serve("--db far.db --line 127.0.0.1:0").addresses["line"])
	server := s.serve("")
	for range 3 {
		s.run("publish jobs sent")
		s.awaitForwarding()
	}
	s.kill(server)
	s.run("publish jobs next")
	s.expectRows("coney.db", "SELECT position FROM queue_messages WHERE CAST(body AS TEXT) = 'next'", "3")
}
