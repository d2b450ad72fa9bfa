package e2e

import (
	"strings"
	"testing"
	"time"
)

func TestServeForwards(t *testing.T) {
	s := newShell(t)
	s.run("stream create temps --db far.db")
	url := "coney://" + s.serve("--db far.db --line 127.0.0.1:0").addresses["line"]
	s.run("stream create temps")
	s.feed(numbers(0, 3), "publish", "temps")
	s.run("forward add temps " + url + " --origin pump-7")
	s.expect("forward list --json", `[{"name":"temps","source":"temps","url":"`+url+`","state":"stopped","lag":3}]`+"\n")
	s.run("snapshot field.db")
	s.serve("--db field.db")
	if got := s.run("forward list --db field.db"); !strings.Contains(got, "frozen  3") {
		t.Error(got)
	}
	s.run("thaw field.db")
	s.expect("consume temps --from first --follow --count 3 --db far.db", numbers(0, 3))
	s.serve("")
	for deadline := time.Now().Add(time.Minute); !strings.Contains(s.run("forward list --json"), `"state":"up","lag":0`); {
		if time.Now().After(deadline) {
			t.Fatal(s.run("forward list"))
		}
	}
	s.expectRows("far.db", "SELECT origin, origin_offset FROM stream_entries", "pump-7,0 pump-7,1 pump-7,2")
	s.expect("merge field.db --db far.db", "temps: added 0, 3 already there\n")
	s.run("forward delete temps")
	s.expect("forward list --json", "[]\n")
}
