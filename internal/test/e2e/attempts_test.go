package e2e

import (
	"strings"
	"testing"
)

func TestKillingConsumeUsesUpNoAttempts(t *testing.T) {
	s := newShell(t)
	s.run("queue create jobs --delivery-limit 0")
	s.feed(strings.Repeat(strings.Repeat("x", 1000)+"\n", 500), "publish", "jobs")
	blocked := s.start("consume jobs") // its pipe takes only the first 64 KiB or so
	s.readLine(blocked.out)
	s.kill(blocked)
	if left := strings.Count(s.run("consume jobs"), "\n"); left < 400 {
		t.Errorf("only %d of the messages that it had not written are left", left)
	}
}
