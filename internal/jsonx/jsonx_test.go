package jsonx

import (
	"bytes"
	"encoding/json"
	"testing"
	"unicode/utf8"
)

func FuzzStrings(f *testing.F) {
	for _, seed := range []string{"", "plain", "\"\\\n\x00\x7f\u0085", "é😀", "\xff\xed\xb2\x80", "\ufffd", "a\u2028b\u2029"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		quoted := AppendString(nil, text)
		if got, rest, ok := CutString(string(quoted) + "!"); !ok || got != text || rest != "!" {
			t.Fatalf("%q came back from %s as %q", text, quoted, got)
		}
		if bytes.ContainsAny(quoted, "\n\r\u0085\u2028\u2029") {
			t.Fatalf("%q is not one line to every reader", quoted)
		}
		var standard string
		if err := json.Unmarshal(quoted, &standard); err != nil || !utf8.Valid(quoted) || utf8.ValidString(text) && standard != text {
			t.Fatalf("encoding/json reads %s as %q, %v", quoted, standard, err)
		}
	})
}

func TestMembersKeepOrderAndRepeats(t *testing.T) {
	got := ""
	for name, value := range Raw(`{ "b" : [1, "]\\"] ,"a":{"x":"}"},"b":-1e3,"c":null }`).Members() {
		got += name + "=" + string(value) + " "
	}
	if want := `b=[1, "]\\"] a={"x":"}"} b=-1e3 c=null `; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
