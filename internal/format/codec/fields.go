package codec

import (
	"encoding/base64"
	"iter"
	"unicode/utf8"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/message"
)

// EncodeFields writes names and values, which alternate, as a JSON object that keeps their order and
// repeats. A value that is not UTF-8 becomes {"base64":"…"}.
func EncodeFields(pairs []string) []byte {
	size := 2
	for _, text := range pairs {
		size += len(text) + 3
	}
	b := append(make([]byte, 0, size), '{')
	for i := 0; i+1 < len(pairs); i += 2 {
		if b = jsonx.AppendName(b, pairs[i]); utf8.ValidString(pairs[i+1]) {
			b = jsonx.AppendString(b, pairs[i+1])
		} else {
			b = append(base64.StdEncoding.AppendEncode(append(b, `{"base64":"`...), []byte(pairs[i+1])), `"}`...)
		}
	}
	return append(b, '}')
}

// Fields is the reverse of EncodeFields. Any other JSON value is given as it is written.
func Fields(object string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for name, value := range jsonx.Raw(object).Members() {
			if !yield(name, fieldValue(value)) {
				return
			}
		}
	}
}

// CheckFields refuses a message that is marked as a list of fields, unless its body is a JSON object.
func CheckFields(m *message.Message) error {
	if m.Fields && !jsonx.IsValidObject(string(m.Body)) {
		return fault.Invalid("the message is marked as a list of fields, and its body is not a JSON object")
	}
	return nil
}

// EachEntryField calls field for each field that Redis clients see in an entry of the named stream. body is m's body,
// which the caller converts so that it can avoid a copy.
func EachEntryField(m *message.Message, body, stream string, field func(name, value string)) {
	hasFields := false
	if m.Fields {
		for name, value := range Fields(body) {
			hasFields = true
			field(name, value)
		}
	}
	if hasFields {
		return
	}
	field("body", body)
	keyIsImplied := m.Exchange == "" && m.Key == stream
	if m.Key != "" && !keyIsImplied {
		field("routing_key", m.Key)
	}
	if len(m.Headers) > 0 {
		headers, _ := EncodeTable(m.Headers)
		field("headers", headers)
	}
}

func fieldValue(value jsonx.Raw) string {
	if value.IsObject() {
		if encoded := value.Get("base64"); encoded.IsString() {
			if decoded, err := base64.StdEncoding.DecodeString(encoded.Text()); err == nil {
				return string(decoded)
			}
		}
	}
	return value.Text()
}
