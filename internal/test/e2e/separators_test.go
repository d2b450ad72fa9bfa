package e2e

import (
	"strings"
	"testing"
)

func TestJSONOutputHasNoUnicodeLineSeparators(t *testing.T) {
	s := newShell(t)
	const odd, escaped = "a\u2028b\u2029c", `a\u2028b\u2029c`
	s.feed("", "stream", "create", odd)
	s.feed("", "publish", odd, odd, "--header", odd+"="+odd)
	outputs := map[string]string{
		"a ref": s.try(`{"op":"ping","ref":"`+odd+`"}`+"\n", "serve", "--stdio").out,
		"sql":   s.feed("", "sql", "--json", "SELECT * FROM stream_entries"),
	}
	for _, args := range [][]string{
		{"consume", odd, "--from", "first", "--json"}, {"stream", "list", "--json"}, {"export"}, {"inspect", "--json"}, {"definitions", "export"},
	} {
		outputs[args[0]] = s.feed("", args...)
	}
	for name, out := range outputs {
		if strings.ContainsAny(out, "\u2028\u2029") || !strings.Contains(out, escaped) {
			t.Errorf("%s gave %q", name, out)
		}
	}
}
