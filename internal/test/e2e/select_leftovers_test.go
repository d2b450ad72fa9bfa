package e2e

import (
	"strings"
	"testing"

	"github.com/coney/coney/internal/format"
)

func TestASnapshotKeepsNothingThatDependsOnWhatItLeavesOut(t *testing.T) {
	s := newShell(t)
	s.write("coney.db", s.read(formatFile(format.Version, ".db")))
	s.try("", "snapshot", "filtered.db", "--key", "eu.#")
	s.expectRows("filtered.db", "SELECT reason FROM outbox_failures", "(redacted)")
	s.try("", "snapshot", "early.db", "--until", "2001-01-01T00:00:00Z")
	if rules := s.run("forward list --db early.db"); strings.Contains(rules, "pulled") || !strings.Contains(rules, "alarms") {
		t.Errorf("the rules are\n%s", rules)
	}
}
