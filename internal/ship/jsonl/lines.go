package jsonl

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/coney/coney/internal/fault"
)

// decodeText returns input as UTF-8, whether it is that or UTF-16. Without a byte order mark, UTF-16
// shows by a zero in its first character, which in JSON is ASCII.
func decodeText(input io.Reader) (io.Reader, error) {
	r := bufio.NewReaderSize(input, 64<<10)
	start, err := r.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	switch text := string(start); {
	case len(text) < 2:
	case text == "\xff\xfe\x00\x00" || text == "\x00\x00\xfe\xff":
		return nil, fault.Invalid("the text is UTF-32: save it as UTF-8")
	case text[:2] == "\x1f\x8b" || text == "PK\x03\x04" || text == "\x28\xb5\x2f\xfd":
		return nil, fault.Invalid("the input is compressed: unpack it first")
	case text == "SQLi":
		return nil, fault.Invalid("the input is a database, not JSON Lines: 'coney merge' and 'coney replay' read those")
	case text[:2] == "\xff\xfe" || text[0] != 0 && text[1] == 0:
		return &utf16Reader{source: r, order: binary.LittleEndian}, nil
	case text[:2] == "\xfe\xff" || text[0] == 0 && text[1] != 0:
		return &utf16Reader{source: r, order: binary.BigEndian}, nil
	}
	return r, nil
}

// utf16Reader turns half a character into a byte that is not UTF-8, so that its line is refused.
type utf16Reader struct {
	source  *bufio.Reader
	order   binary.ByteOrder
	decoded bytes.Buffer
}

func (u *utf16Reader) Read(b []byte) (int, error) {
	for u.decoded.Len() < len(b) {
		units, err := u.source.Peek(4)
		if len(units) == 0 && u.decoded.Len() == 0 {
			return 0, err
		} else if len(units) == 0 {
			break
		}
		r, size := u.decode(units)
		if _, _ = u.source.Discard(size); r < 0 { // they are buffered
			u.decoded.WriteByte(0xff)
		} else {
			u.decoded.WriteRune(r)
		}
	}
	return u.decoded.Read(b)
}

// decode returns -1 for half a character.
func (u *utf16Reader) decode(units []byte) (r rune, size int) {
	if len(units) < 2 {
		return -1, 1
	}
	if r = rune(u.order.Uint16(units)); !utf16.IsSurrogate(r) {
		return r, 2
	}
	if len(units) == 4 {
		if r = utf16.DecodeRune(r, rune(u.order.Uint16(units[2:]))); r != utf8.RuneError {
			return r, 4
		}
	}
	return -1, 2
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
