package rabbit

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"unicode/utf8"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/textfile"
)

var jsonTypes = map[reflect.Kind]string{
	reflect.String: "a text", reflect.Bool: "true or false", reflect.Slice: "a list", reflect.Struct: "an object", reflect.Map: "an object",
	reflect.Int: "a whole number", reflect.Int64: "a whole number", reflect.Uint8: "a number from 0 to 255",
}

// Bool is a boolean that may also be written as the string "true" or "false", as rabbitmqadmin writes it.
type Bool bool

// UnmarshalJSON implements json.Unmarshaler.
func (b *Bool) UnmarshalJSON(text []byte) error {
	switch string(text) {
	case `true`, `"true"`:
		*b = true
	case `false`, `"false"`:
		*b = false
	case `null`:
	default:
		return &json.UnmarshalTypeError{Type: reflect.TypeFor[Bool]()} // the decoder adds the field's name
	}
	return nil
}

// isFalse reports whether an optional boolean is given, and is false.
func (b *Bool) isFalse() bool { return b != nil && !bool(*b) }

// Decode reads one JSON value. Its errors give a line or a field, and never a value, which may be a password.
func Decode[T any](text []byte) (value T, err error) {
	text = textfile.Decode(text)
	if !utf8.Valid(text) {
		return value, fault.Invalid("the JSON is not in UTF-8")
	}
	line := func(offset int64) int { return 1 + bytes.Count(text[:min(offset, int64(len(text)))], []byte("\n")) }
	err = json.Unmarshal(text, &value)
	if wrong, ok := errors.AsType[*json.SyntaxError](err); ok {
		return value, fault.Invalid("this is not JSON: line %d: %v", line(wrong.Offset), err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field == "" {
		return value, fault.Invalid("the JSON must be %s", jsonTypes[wrong.Type.Kind()])
	} else if ok && wrong.Offset == 0 {
		return value, fault.Invalid("%s must be %s", wrong.Field, jsonTypes[wrong.Type.Kind()])
	} else if ok {
		return value, fault.Invalid("line %d: %s must be %s", line(wrong.Offset), wrong.Field, jsonTypes[wrong.Type.Kind()])
	}
	return value, err
}

// Each converts every element of a list. The result is never nil, so that JSON shows an empty list and not null.
func Each[From, To any](all []From, convert func(From) To) []To {
	converted := make([]To, len(all))
	for i, item := range all {
		converted[i] = convert(item)
	}
	return converted
}
