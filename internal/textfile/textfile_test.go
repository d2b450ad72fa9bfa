package textfile_test

import (
	"bufio"
	"encoding/binary"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf16"

	"github.com/coney/coney/internal/textfile"
)

func inUTF16(order binary.AppendByteOrder, text string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		b = order.AppendUint16(b, unit)
	}
	return string(b)
}

func TestFilesAndStreamsGiveTheSameText(t *testing.T) {
	text := strings.Repeat("{\"unit\": \"°C 🌡\"}\r\n", 1000)
	for name, c := range map[string]struct{ file, want string }{
		"empty":                   {"", ""},
		"one byte":                {"1", "1"},
		"only a mark":             {"\xff\xfe", ""},
		"UTF-8":                   {text, text},
		"UTF-8 with a mark":       {"\ufeff" + text, text},
		"UTF-16LE":                {inUTF16(binary.LittleEndian, text), text},
		"UTF-16LE with a mark":    {inUTF16(binary.LittleEndian, "\ufeff"+text), text},
		"UTF-16BE":                {inUTF16(binary.BigEndian, text), text},
		"UTF-16BE with a mark":    {inUTF16(binary.BigEndian, "\ufeff"+text), text},
		"an unpaired surrogate":   {"a\x00\x00\xd8b\x00", "a\ufffdb"},
		"Latin-1":                 {"\xb0C", "\xb0C"},
		"Latin-1 after UTF-8 BOM": {"\ufeff\xb0C", "\xb0C"},
	} {
		if got := textfile.Decode([]byte(c.file)); string(got) != c.want {
			t.Errorf("%s: Decode gave %.40q, want %.40q", name, got, c.want)
		}
		got, err := io.ReadAll(textfile.NewReader(bufio.NewReader(iotest.OneByteReader(strings.NewReader(c.file)))))
		if err != nil || string(got) != c.want {
			t.Errorf("%s: NewReader gave %.40q, %v, want %.40q", name, got, err, c.want)
		}
	}
}
