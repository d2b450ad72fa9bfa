package route

import (
	"math/rand/v2"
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
		{strings.Repeat("a*", 200) + "b", strings.Repeat("a", 1000), false}, // a recursive matcher would never finish
		{"*" + strings.Repeat("a", 500) + "b", strings.Repeat("a", 5000) + "b", true},
	} {
		if got := Glob(c.pattern, c.text); got != c.want {
			t.Errorf("Glob(%.20q, %.20q) = %t", c.pattern, c.text, got)
		}
	}
}

func TestBitParallelMatchingAgreesWithBacktracking(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	draw := func(most int, parts ...string) (text string) {
		for range random.IntN(most) {
			text += parts[random.IntN(len(parts))]
		}
		return text
	}
	for i := range 20_000 {
		start := strings.Repeat("a", i%2*60) // so that the rest spans two words of the state
		pattern := start + draw(8, "a", "b", "*", "*", "?", "[ab]", "[^a]", `\*`, "[", `\`)
		text := start + draw(8, "a", "a", "b", "*", `\`)
		if got, want := globBitParallel(pattern, text), Glob(pattern, text); got != want {
			t.Fatalf("globBitParallel(%q, %q) = %t", pattern, text, got)
		}
	}
}
