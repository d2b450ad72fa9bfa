package route

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

func mustCompileKeyPattern(tb testing.TB, text string) *Pattern {
	tb.Helper()
	p, err := CompileKeyPattern(text)
	if err != nil {
		tb.Fatal(err)
	}
	return p
}

func TestAVariableMatchesItsValueAsText(t *testing.T) {
	const own = `^devices\.{username}\.`
	for _, c := range []struct {
		pattern, user, key string
		want               bool
	}{
		{own, "a", "devices.a.temp", true},
		{own, "a", "devices.ab.temp", false},
		{own, "gw.1", "devices.gw/1.temp", true},
		{own, "gw.1", "devices.gw.1.temp", false},
		{own, ".*", "devices.a.temp", false},
		{own, "a|b", "devices.a.temp", false},
		{own, "a|b", "devices.a|b.temp", true},
		{own, "{vhost}", "devices.v.temp", false},
		{own, "", "devices..temp", false},
		{`(?i)^d\.{username}$`, "a", "D.a", true},
		{`(?i)^d\.{username}$`, "a", "D.A", false},
		{`^{vhost}-{username}-.*`, "a", "v-a-x", true},
		{`{client_id}|^all`, "a", "{client_id}", false},
		{`{client_id}|^all`, "a", "all", true},
		{`^\{username}$`, "a", "{username}", true},
		{`^\p{Greek}{2}{username}`, "a", "αβa", true},
		{own + `(?!secret)`, "a", "devices.a.temp", true},
		{own + `(?!secret)`, "a", "devices.a.secret", false},
		{`^((?!{username}).)*$`, "a", "xyz", true},
		{`^((?!{username}).)*$`, "a", "xaz", false},
		{`(?<!{username})\.in$`, "ab", "ab.in", false},
		{`(?<!{username})\.in$`, "ab", "ba.in", true},
	} {
		if got := mustCompileKeyPattern(t, c.pattern).MatchesWith(c.key, &Values{Username: c.user, Vhost: "v"}); got != c.want {
			t.Errorf("%s for user %q and key %q: got %t", c.pattern, c.user, c.key, got)
		}
	}
}

func TestABadKeyPatternIsRefusedWithItsCause(t *testing.T) {
	for text, cause := range map[string]string{
		`^{clientid}`: "{clientid}, which is not", `[{username}]`: "inside [ ]", `\Q{username}\E`: `after \Q`, `({username}`: `"({username}" is not a regular expression`,
	} {
		if _, err := CompileKeyPattern(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", text, err, cause)
		}
	}
}

func TestAKeyPatternAgreesWithItsExpansion(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	join := func(most int, parts ...string) (text string) {
		for range random.IntN(most + 1) {
			text += parts[random.IntN(len(parts))]
		}
		return text
	}
	for range 5000 {
		text := join(1, "^") + join(8, "a", "é", `\.`, ".", "[^a]", "*", "+", "?", "|", "(", ")", "^", "$", `\b`, "{username}", "{username}", "{client_id}")
		values := Values{Username: "a" + join(2, "a", "é", "."), ClientID: "é" + join(1, "a", "*")}
		quote := func(value string) string { return "(?:" + regexp.QuoteMeta(strings.ReplaceAll(value, ".", "/")) + ")" }
		expanded, err := regexp.Compile(strings.NewReplacer("{username}", quote(values.Username), "{client_id}", quote(values.ClientID)).Replace(text))
		if err != nil {
			continue
		}
		p := mustCompileKeyPattern(t, text)
		for range 20 {
			key := join(6, "a", "a", "é", ".", "/", "*", "\n", "\xc3")
			if got := p.MatchesWith(key, &values); got != expanded.MatchString(key) {
				t.Fatalf("%s with %+v on %q: got %t", text, values, key, got)
			}
		}
	}
}

func BenchmarkKeyPattern(b *testing.B) {
	for name, text := range map[string]string{"prefix": `^devices\.{username}\.`, "choice": `^(devices|status)\.{username}\..*$`} {
		b.Run(name, func(b *testing.B) {
			p, values := mustCompileKeyPattern(b, text), &Values{Username: "gw-1234"}
			b.ReportAllocs()
			for b.Loop() {
				p.MatchesWith("devices.gw-1234.temp", values)
			}
		})
	}
}
