package route

import (
	"strings"
	"testing"
)

func TestGlob(t *testing.T) {
	for _, c := range []struct {
		pattern, text string
		want          bool
	}{
		{"", "", true}, {"", "a", false}, {"*", "", true}, {"a*z", "a.z.z", true}, {"a*z", "aza", false},
		{"h?t", "hat", true}, {"h?t", "hät", false}, {"[ab]", "b", true}, {"[^ab]", "b", false}, {"[z-x]", "y", true},
		{"[!a]", "b", false}, {`\*`, "*", true}, {`\*`, "x", false}, {`a\`, `a\`, true}, {`[\]]`, "]", true},
		{"[ab", "a", true}, {"[]", "[]", false},
		{strings.Repeat("a*", 200) + "b", strings.Repeat("a", 1000), false}, // would never end with recursion
	} {
		if got := Glob(c.pattern, c.text); got != c.want {
			t.Errorf("Glob(%.20q, %.20q) = %t", c.pattern, c.text, got)
		}
	}
}
