package codec

import (
	"encoding/json"
	"slices"
	"testing"
)

func FuzzFields(f *testing.F) {
	f.Add("name", "value", "\xff\x00")
	f.Add("\xed\xb2\x80\"", `{"base64":"AA=="}`, "")
	f.Fuzz(func(t *testing.T, name, first, second string) {
		want := []string{name, first, name, second}
		object := EncodeFields(want)
		var got []string
		for name, value := range Fields(string(object)) {
			got = append(got, name, value)
		}
		if !json.Valid(object) || !slices.Equal(got, want) {
			t.Fatalf("%q became %s and then %q", want, object, got)
		}
	})
}
