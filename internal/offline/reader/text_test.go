package reader_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/test/brokertest"
)

// Many drivers fail on text that is not UTF-8, so a program that selects every column depends on this.
func TestTheColumnTextIsUTF8OrNull(t *testing.T) {
	for _, expression := range []string{format.BodyAsText("e.body") + " AS text", format.BodyAsJSON("e.body") + " AS json"} {
		if !strings.Contains(strings.ReplaceAll(format.Schema, "\r", ""), expression) {
			t.Fatalf("the schema lacks %s", expression)
		}
	}
	c, err := reader.Connect(t.Context(), ":memory:")
	brokertest.Must(t, err)
	defer c.Close() //nolint:errcheck // It holds nothing.
	statement, err := c.PreparexContext(t.Context(), "SELECT "+format.BodyAsText("?1")+" IS NOT NULL")
	brokertest.Must(t, err)
	defer statement.Close() //nolint:errcheck // As above.
	isText := func(body string) (is bool) {
		brokertest.Must(t, statement.Get(&is, append([]byte{}, body...)))
		return is
	}
	for body, want := range map[string]bool{
		"": true, "\x02FAULT\x03": true, "°": true, "21 °C\r\n\x1b[0m 日本 😀 \ufffd": true, "a\x00b": false, "21 \xb0C": false, "caf\xe9 au lait, and more": false,
		"a long line that was cut: \xe2\x82": false, "\x08\xe2\x82\x01\x12\x0fa field of text": false, "\xc3\xa9\xa9": false,
	} {
		if isText(body) != want {
			t.Errorf("%q is text: got %v", body, !want)
		}
	}
	random := rand.NewChaCha8([32]byte{})
	for n := range 10_000 {
		body := make([]byte, 2+n%14)
		if _, _ = random.Read(body); isText(string(body)) && !utf8.Valid(body) {
			t.Fatalf("%q passed as text", body)
		}
	}
}
