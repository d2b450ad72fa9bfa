package route_test

import (
	"testing"

	"github.com/coney/coney/internal/route"
)

func TestAnchoredPrefix(t *testing.T) {
	for pattern, want := range map[string]string{
		`^jobs\.\d+`: "jobs.", "^é$": "é", "^ab?": "a", "^ab{0}c": "a", "^a\ufffdb": "a",
		"": "", "^": "", "jobs": "", "^a*": "", "^a|b": "", "(?i)^a": "", "(?m)^a": "", "^a(?!b)": "",
	} {
		if got := route.AnchoredPrefix(pattern); got != want {
			t.Errorf("%q has the prefix %q, want %q", pattern, got, want)
		}
	}
}
