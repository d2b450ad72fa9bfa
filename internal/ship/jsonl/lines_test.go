package jsonl

import (
	"bufio"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestLinesAreTheSameHoweverTheInputIsCut(t *testing.T) {
	const text = "a\nb\r\nc\r\r\nd\re\r\rf\r\n\r\ng"
	want := []string{"a", "b", "c", "d", "e", "", "f", "", "g"}
	for _, input := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
		lines := bufio.NewScanner(input)
		lines.Split(new(lineSplitter).split)
		var got []string
		for lines.Scan() {
			got = append(got, lines.Text())
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
