package jsonpath

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/coney/coney/internal/jsonx"
)

func mustParse(t *testing.T, text string) Path {
	t.Helper()
	path, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func TestFind(t *testing.T) {
	const text = ` {"a": {"b": [1, {"c": 2.50}]}, "odd.name": true}` + "\n"
	for path, want := range map[string]jsonx.Raw{
		"$.a.b[1].c": "2.50", "a.b[0]": "1", `$."odd.name"`: "true", `$['odd.name']`: "true", `$["a"].b[2]`: "", "$.a[0]": "", "$.x.y": "",
	} {
		if got := mustParse(t, path).Find(text); got != want {
			t.Errorf("%s is %q, want %q", path, got, want)
		}
	}
	if got := mustParse(t, "$").Find("21.5\n"); got != "21.5" {
		t.Errorf("$ is %q", got)
	}
}

func TestParseRefusesWhatItWouldMisread(t *testing.T) {
	for _, text := range []string{"", "$.", "$a", "$.a[", "$.a[-1]", "$.a[0:2]", "$.a[?(@.x)]", "$['a','b']", "$.a,$.b", "$.a ", "'$.a'", "$...a", strings.Repeat(".a", 33)} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestRemove(t *testing.T) {
	for _, c := range [][3]jsonx.Raw{
		{"$.driver.name", `{"bar": 1.10, "driver": {"name": "x", "id": 12345678901234567890}}`, `{"bar":1.10,"driver":{"id":12345678901234567890}}`},
		{"$.name", `{"name":"x","a":1,"n\u0061me":"x"}`, `{"a":1}`},
		{"$.driver.name", `[{"driver":[{"name":"x"}]},7]`, `[{"driver":[{}]},7]`},
		{"$.data.name", `{"data":"{\"name\":\"x\",\"a\":1}"}`, `{"data":"{\"a\":1}"}`},
		{"$.name", `"{\"name\":\"x\"}"`, `"{}"`},
		{"$.name", `"\"{\\\"name\\\":1}\""`, `"\"{}\""`},
		{"$..name", `{"log":"[INFO] no name"}`, `{"log":"[INFO] no name"}`},
		{"$..name", `{"a":[{"b":{"name":"x"}}],"name":{"first":"x"}}`, `{"a":[{"b":{}}]}`},
		{"$.a[1]", `{"a":[1,"x",3]}`, `{"a":[1,null,3]}`},
		{"$.a[*].b", `{"a":[{"b":"x"},{"c":1}]}`, `{"a":[{},{"c":1}]}`},
		{"$.a.*", `{"a":{"x":1},"b":2}`, `{"a":{},"b":2}`},
		{"$.name", ` { "a" : { "name" : 1 } } `, ` { "a" : { "name" : 1 } } `},
		{"$.name", `21.5`, `21.5`},
	} {
		if got, removed, ok := mustParse(t, string(c[0])).Remove(c[1]); got != c[2] || removed != (c[1] != c[2]) || !ok {
			t.Errorf("%s without %s is %s, %v, %v; want %s", c[1], c[0], got, removed, ok, c[2])
		}
	}
	for _, text := range []string{
		strings.Repeat("[", 100) + `{"driver":{"name":"x"}}` + strings.Repeat("]", 100),
		`{"driver":"{\"name\":\"x\""}`, `{"driver":{"base64":"eyJuYW1lIjoi/yJ9"}}`,
	} {
		if _, _, ok := mustParse(t, "$.driver.name").Remove(jsonx.Raw(text)); ok {
			t.Errorf("%s passed as redacted", text)
		}
	}
}

func drawJSON(t *rapid.T, depth int) string {
	kind := rapid.IntRange(0, min(depth, 1)*3).Draw(t, "kind")
	if kind == 0 {
		return rapid.SampledFrom([]string{"1e3", "null", `"}{"`, `"\\"`}).Draw(t, "plain")
	}
	var parts []string
	for range rapid.IntRange(0, 3).Draw(t, "length") {
		if part := drawJSON(t, depth-1); kind == 1 {
			parts = append(parts, part)
		} else {
			parts = append(parts, rapid.SampledFrom([]string{`"a" : `, `"name":["secret"],"{":`, `"":`}).Draw(t, "name")+part)
		}
	}
	if kind == 1 {
		return "[ " + strings.Join(parts, " ,\n") + "]"
	}
	return "{" + strings.Join(parts, ",") + "\t}"
}

func TestRemoveLeavesValidJSONWithoutTheValue(t *testing.T) {
	path := mustParse(t, "$..name")
	rapid.Check(t, func(t *rapid.T) {
		text := drawJSON(t, 4)
		got, _, ok := path.Remove(jsonx.Raw(text))
		if !ok || !json.Valid([]byte(got)) || strings.Contains(string(got), "secret") || strings.Count(string(got), "1e3") != strings.Count(text, "1e3") {
			t.Fatalf("%s became %s", text, got)
		}
	})
}
