package cli

import (
	"strings"
	"testing"
)

func TestOnlySomeFlagsRefuseASecondValue(t *testing.T) {
	for command, names := range onlyOnce {
		for _, name := range names {
			line := command + " --" + name + " a --" + name + "=b"
			if _, err := splitArgs(newApp(), strings.Fields(line)); err == nil || !strings.Contains(err.Error(), "twice") {
				t.Errorf("%s: got %v", line, err)
			}
		}
	}
	if _, err := splitArgs(newApp(), strings.Fields("serve --line a --line b --outbox a")); err != nil {
		t.Errorf("a released flag no longer overrides an earlier one: %v", err)
	}
}
