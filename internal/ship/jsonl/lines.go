package jsonl

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/textfile"
)

// openText returns the input as UTF-8. It refuses the kinds of file that people mistake for JSON Lines,
// and says what to do with each.
func openText(input io.Reader) (io.Reader, error) {
	r := bufio.NewReaderSize(input, 64<<10)
	start, err := r.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	switch magic := string(start); {
	case magic == "\xff\xfe\x00\x00" || magic == "\x00\x00\xfe\xff":
		return nil, fault.Invalid("the text is UTF-32: save it as UTF-8")
	case strings.HasPrefix(magic, "\x1f\x8b") || magic == "PK\x03\x04" || magic == "\x28\xb5\x2f\xfd":
		return nil, fault.Invalid("the input is compressed: unpack it first")
	case magic == "SQLi":
		return nil, fault.Invalid("the input is a database, not JSON Lines: 'coney merge' and 'coney replay' read those")
	}
	return textfile.NewReader(r), nil
}

// splitLines ends a line at LF, CRLF or CR, and at the CRCRLF that comes of converting twice.
func splitLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	end := bytes.IndexAny(data, "\r\n")
	if end < 0 {
		if atEOF && len(data) > 0 {
			return len(data), data, nil
		}
		return 0, nil, nil
	}
	for _, ending := range [...]string{"\n", "\r\n", "\r\r\n"} {
		if rest := data[end:]; bytes.HasPrefix(rest, []byte(ending)) {
			return end + len(ending), data[:end], nil
		} else if !atEOF && bytes.HasPrefix([]byte(ending), rest) {
			return 0, nil, nil
		}
	}
	return end + 1, data[:end], nil
}
