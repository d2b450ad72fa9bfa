package route_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/coney/coney/internal/route"
)

func TestPatternsExcludeNamesAsInRabbitMQ(t *testing.T) {
	names := strings.Fields("amq.gen jobs jobs.tmp jobs.eu tmp")
	for text, want := range map[string]string{
		``:                               "amq.gen jobs jobs.tmp jobs.eu tmp",
		`tmp`:                            "jobs.tmp tmp",
		`^(?!amq\.).*`:                   "jobs jobs.tmp jobs.eu tmp",
		`^(?!(amq\.)|[t)]).+`:            "jobs jobs.tmp jobs.eu",
		`^(?!amq\.)(?!.*tmp$)`:           "jobs jobs.eu",
		`^jobs\.(?!tmp)`:                 "jobs.eu",
		`^((?!tmp).)*$`:                  "amq.gen jobs jobs.eu",
		`^(?!jobs|amq)\w+$|^jobs\.e`:     "jobs.eu tmp",
		`^(?!.*\.tmp).*`:                 "amq.gen jobs jobs.eu tmp",
		`.*(?<!\.tmp)$`:                  "amq.gen jobs jobs.eu tmp",
		`(?<=\.)(?!gen)`:                 "jobs.tmp jobs.eu",
		`(?<!jobs\.)tmp`:                 "tmp",
		`(?i)^(?=.*S)(?=.*\.)`:           "jobs.tmp jobs.eu",
		`^(?:(?!\.(?!eu)).)+$`:           "jobs jobs.eu tmp",
		`(?<=^(?!amq)\w{4})\Z`:           "jobs",
		`^(?'n'\jobs)(?#or so)[\Q.\E\h]`: "jobs.tmp jobs.eu",
		`[(?!]|[]a][[:alpha:](]q`:        "amq.gen",
	} {
		p, err := route.CompilePattern(text)
		if err != nil {
			t.Fatal(err)
		}
		got := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !p.Matches(name) })
		if strings.Join(got, " ") != want {
			t.Errorf("%s matches %v, want %s", text, got, want)
		}
	}
}

func TestABadPatternIsRefusedWithItsCause(t *testing.T) {
	for text, cause := range map[string]string{
		`*`: "missing argument", `(`: "missing closing )", `^(?!a`: "missing closing )", `a)`: "unexpected )", `[a`: "missing closing ]", `a\`: "trailing backslash",
		`(?`: "not supported", `(*)`: "missing argument",
		`(a)\1`: "a back-reference", `(?<n>a)\k<n>`: "a back-reference", `(?P<n>a)(?P=n)`: "a back-reference", `(?>a+)b`: "an atomic group",
		`a++`: "possessive quantifier ++", `(a(?1)?)`: "recursion", `a(?R)?`: "recursion", `(a)?(?(1)b|c)`: "a conditional group",
		`(*UTF8)a`: "a verb", `(?x) a`: "a flag other than", `\R`: `the escape \R`, `a{1001}`: "at most 1000",
		`(?<\Ea>x)(?=y)`: "in the middle of other syntax", `[\E](?=a)]`: "in the middle of other syntax",
		strings.Repeat("(a?){1000}", 6): "more than 10000 parts", strings.Repeat("a", 4097): "longer than 4096 bytes",
	} {
		if _, err := route.CompilePattern(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.32s: got %v, want %q", text, err, cause)
		}
	}
	if _, err := route.CompileStoredPattern(strings.Repeat("(a?){1000}", 6)); err != nil {
		t.Errorf("a pattern that a release has stored: %v", err)
	}
}

// A backtracking matcher would never finish these, and one that tried each look-ahead at each position would take hours.
func TestLookAroundTakesLinearTime(t *testing.T) {
	name := strings.Repeat("a", 1<<16)
	for _, text := range []string{`^(?=(a+)+b)`, `(?=(?=(?=.*b).*).*)`, `(?<=(a|aa)*b)`, `^((?!.*b).)*c`} {
		if p, err := route.CompilePattern(text); err != nil || p.Matches(name) {
			t.Errorf("%s matches, or is refused: %v", text, err)
		}
	}
}

func TestAnchoredPrefix(t *testing.T) {
	for pattern, want := range map[string]string{
		`^jobs\.\d+`: "jobs.", "^é$": "é", "^ab?": "a", "^ab{0}c": "a", "^a\ufffdb": "a",
		"": "", "^": "", "jobs": "", "^a*": "", "^a|b": "", "(?i)^a": "", "(?m)^a": "", "^a(?!b)": "a", "^(?!a)b": "",
	} {
		if got := route.AnchoredPrefix(pattern); got != want {
			t.Errorf("%q has the prefix %q, want %q", pattern, got, want)
		}
	}
}
