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
		``:                           "amq.gen jobs jobs.tmp jobs.eu tmp",
		`tmp`:                        "jobs.tmp tmp",
		`^(?!amq\.).*`:               "jobs jobs.tmp jobs.eu tmp",
		`^(?!(amq\.)|[t)]).+`:        "jobs jobs.tmp jobs.eu",
		`^(?!amq\.)(?!.*tmp$)`:       "jobs jobs.eu",
		`^jobs\.(?!tmp)`:             "jobs.eu",
		`^((?!tmp).)*$`:              "amq.gen jobs jobs.eu",
		`^(?!jobs|amq)\w+$|^jobs\.e`: "jobs.eu tmp",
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
	for _, text := range []string{`*`, `(`, `(?!a)`, `^a*(?!b)`, `^(?!a`, `^a(?!b)*`, `^(?!a)b(?!c)`, `(?<!a)b`, `(a)\1`, strings.Repeat("a", 4097)} {
		if _, err := route.CompilePattern(text); err == nil {
			t.Errorf("%.32s was accepted", text)
		}
	}
}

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
