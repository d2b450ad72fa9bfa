package jsonx

import (
	"encoding/json"
	"iter"
	"strings"
)

// Raw is the text of one JSON value. Its methods split the text without checking all of JSON's grammar, and never
// panic. Check untrusted text with [encoding/json.Valid] first.
type Raw string

// IsString reports whether r is a string.
func (r Raw) IsString() bool { return r != "" && r[0] == '"' }

// IsObject reports whether r is an object.
func (r Raw) IsObject() bool { return r != "" && r[0] == '{' }

// IsArray reports whether r is an array.
func (r Raw) IsArray() bool { return r != "" && r[0] == '[' }

// Text returns a string's value, and any other value as it is written.
func (r Raw) Text() string {
	if value, _, ok := CutString(string(r)); ok {
		return value
	}
	return string(r)
}

// Get returns an object's first member with this name, or "" if it has none.
func (r Raw) Get(name string) Raw {
	for key, value := range r.Members() {
		if key == name {
			return value
		}
	}
	return ""
}

// Members yields an object's members in order.
func (r Raw) Members() iter.Seq2[string, Raw] {
	return func(yield func(string, Raw) bool) {
		if !r.IsObject() {
			return
		}
		for rest := string(r[1:]); ; {
			name, after, ok := CutString(skipSeparators(rest))
			if !ok {
				return
			}
			var value Raw
			value, rest = cutValue(after)
			if value == "" || !yield(name, value) {
				return
			}
		}
	}
}

// Elements yields an array's elements in order.
func (r Raw) Elements() iter.Seq[Raw] {
	return func(yield func(Raw) bool) {
		if !r.IsArray() {
			return
		}
		for value, rest := cutValue(string(r[1:])); value != "" && yield(value); {
			value, rest = cutValue(rest)
		}
	}
}

func skipSeparators(text string) string {
	for text != "" && (text[0] <= ' ' || text[0] == ',' || text[0] == ':') {
		text = text[1:]
	}
	return text
}

// cutValue returns the value that text starts with, and the text after it. The value is "" at the end of an object or
// array.
func cutValue(text string) (Raw, string) {
	text = skipSeparators(text)
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i = closingQuote(text, i)
			if depth == 0 && i < len(text) {
				return Raw(text[:i+1]), text[i+1:]
			}
		case '{', '[':
			depth++
		case '}', ']':
			depth--
			if depth == 0 {
				return Raw(text[:i+1]), text[i+1:]
			} else if depth < 0 {
				return Raw(text[:i]), text[i:]
			}
		case ',', ' ', '\t', '\r', '\n':
			if depth == 0 {
				return Raw(text[:i]), text[i:]
			}
		}
	}
	return "", ""
}

// closingQuote returns the index of the quote that ends the string at open, or len(text).
func closingQuote(text string, open int) int {
	for i := open + 1; ; i++ {
		n := strings.IndexByte(text[i:], '"')
		if n < 0 {
			return len(text)
		}
		i += n
		backslashes := 0
		for text[i-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return i
		}
	}
}

// IsValidObject reports whether text is a well-formed JSON object, with nothing before it.
func IsValidObject(text string) bool { return Raw(text).IsObject() && json.Valid([]byte(text)) }
