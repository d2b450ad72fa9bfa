// Package textfile turns the bytes of a file that a person has saved into UTF-8 text. Imports, definitions
// and settings all use it, so they accept the same encodings:
//
//   - UTF-8, with or without a byte order mark. Bytes that are not UTF-8 pass unchanged, so that the
//     caller can refuse them and name their line.
//   - UTF-16 in either byte order, with or without a byte order mark. An unpaired surrogate becomes U+FFFD.
package textfile

import (
	"bufio"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decoder returns the decoder for a file that starts with these bytes. UTF-16 that has no byte order mark is
// recognised by the zero byte in its first character, since JSON and TOML start with an ASCII character.
func decoder(start []byte) transform.Transformer {
	var unmarked transform.Transformer = transform.Nop
	switch {
	case len(start) < 2:
	case start[0] != 0 && start[1] == 0:
		unmarked = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	case start[0] == 0 && start[1] != 0:
		unmarked = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	}
	return unicode.BOMOverride(unmarked)
}

// NewReader returns a reader of the file's text.
func NewReader(file *bufio.Reader) io.Reader {
	start, _ := file.Peek(2) // after an error, the first Read tries again and reports it
	return transform.NewReader(file, decoder(start))
}

// Decode returns the text of a whole file. The result may share the file's memory.
func Decode(file []byte) []byte {
	if len(file) >= 2 && isASCII(file[0]) && isASCII(file[1]) {
		return file // it is UTF-8 with no mark, and need not be copied
	}
	text, _, _ := transform.Bytes(decoder(file), file) // these decoders never fail
	return text
}

func isASCII(b byte) bool { return b > 0 && b < utf8.RuneSelf }
