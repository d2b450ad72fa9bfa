// Package jsonx reads and writes JSON where encoding/json would lose something: the order and
// repeats of an object's members, 64-bit integers, and strings that are not UTF-8.
//
// A byte that is not part of valid UTF-8 is written as a lone surrogate, \udc80 to \udcff, and is
// read back as that byte. Python calls this "surrogateescape".
package jsonx

import (
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	hexDigits          = "0123456789abcdef"
	lineSeparator      = '\u2028'
	paragraphSeparator = '\u2029'
)

// EscapeSeparators escapes Unicode's line and paragraph separators, as AppendString does, in JSON that was written
// elsewhere.
func EscapeSeparators(json string) string {
	json = strings.ReplaceAll(json, string(lineSeparator), `\u2028`)
	return strings.ReplaceAll(json, string(paragraphSeparator), `\u2029`)
}

// AppendString appends s as a JSON string. It escapes every control character, so that the result is safe to show in a
// terminal. It also escapes Unicode's line and paragraph separators, which some readers take as line ends.
func AppendString[T string | []byte](b []byte, s T) []byte {
	b = append(b, '"')
	plain := 0
	for i := 0; i < len(s); {
		c := s[i]
		if c >= ' ' && c < 0x7f && c != '"' && c != '\\' {
			i++
			continue
		}
		r, size := rune(c), 1
		if c >= utf8.RuneSelf {
			r, size = utf8.DecodeRuneInString(string(s[i:min(i+utf8.UTFMax, len(s))]))
			if size == 1 {
				r = 0xdc00 | rune(c)
			} else if r >= 0xa0 && r != lineSeparator && r != paragraphSeparator {
				i += size
				continue
			}
		}
		b = appendEscape(append(b, s[plain:i]...), r)
		i += size
		plain = i
	}
	return append(append(b, s[plain:]...), '"')
}

// AppendName appends a member's name and a colon to an object that is being written. It writes a comma first, unless
// this is the first member.
func AppendName(b []byte, name string) []byte {
	if b[len(b)-1] != '{' {
		b = append(b, ',')
	}
	return append(AppendString(b, name), ':')
}

func appendEscape(b []byte, r rune) []byte {
	switch r {
	case '"', '\\':
		return append(b, '\\', byte(r))
	case '\n':
		return append(b, `\n`...)
	case '\r':
		return append(b, `\r`...)
	case '\t':
		return append(b, `\t`...)
	}
	return append(b, '\\', 'u', hexDigits[r>>12], hexDigits[r>>8&15], hexDigits[r>>4&15], hexDigits[r&15])
}

// CutString reads the JSON string that text starts with, and returns its value and what follows it.
func CutString(text string) (value, rest string, ok bool) {
	if text == "" || text[0] != '"' {
		return "", text, false
	}
	var unescaped []byte
	plain := 1
	for i := 1; i < len(text); {
		switch text[i] {
		case '"':
			if plain == 1 {
				return text[1:i], text[i+1:], true
			}
			return string(append(unescaped, text[plain:i]...)), text[i+1:], true
		case '\\':
			var size int
			unescaped, size = appendUnescaped(append(unescaped, text[plain:i]...), text[i:])
			if size == 0 {
				return "", text, false
			}
			i += size
			plain = i
		default:
			i++
		}
	}
	return "", text, false
}

var shortEscapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// appendUnescaped decodes the escape that text starts with, and appends the result to b. It also returns the length of
// the escape, or 0 if the escape is malformed.
func appendUnescaped(b []byte, text string) ([]byte, int) {
	if len(text) >= 2 && shortEscapes[text[1]] != 0 {
		return append(b, shortEscapes[text[1]]), 2
	}
	r, ok := codeUnit(text)
	if !ok {
		return b, 0
	}
	if r >= 0xdc80 && r <= 0xdcff {
		return append(b, byte(r)), 6
	}
	if low, ok := codeUnit(text[6:]); ok {
		if pair := utf16.DecodeRune(r, low); pair != utf8.RuneError {
			return utf8.AppendRune(b, pair), 12
		}
	}
	return utf8.AppendRune(b, r), 6
}

func codeUnit(text string) (rune, bool) {
	if len(text) < 6 || text[:2] != `\u` {
		return 0, false
	}
	n, err := strconv.ParseUint(text[2:6], 16, 16)
	return rune(n), err == nil
}
