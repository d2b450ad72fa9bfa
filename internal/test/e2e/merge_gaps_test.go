package e2e

import (
	"strings"
	"testing"
)

func TestImportedEntriesAmongAStreamsOwnAreNoGapInAMerge(t *testing.T) {
	s := newShell(t)
	s.run("stream create log --db other.db")
	s.feed("x\ny\n", "publish", "log", "--db", "other.db")
	s.run("stream create log")
	s.run("publish log first")
	s.run("merge other.db")
	s.run("publish log last")
	if out := s.run("merge coney.db --db hub.db"); strings.Contains(out, "gap") {
		t.Errorf("the merge says %q", out)
	}
	s.expect("consume log --from first --db hub.db", "first\nx\ny\nlast\n")
	s.expect("stream gaps log --json --db hub.db", "[]\n")

	s.run("publish log lost")
	s.run("publish log found")
	s.run("stream trim log --max-length 1")
	s.try("", "merge", "coney.db", "--db", "hub.db")
	s.expect("stream gaps log --json --db hub.db", `[{"origin":"coney","first":4,"last":4}]`+"\n")
}
