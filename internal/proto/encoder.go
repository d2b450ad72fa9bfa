package proto

import (
	"bytes"
	"encoding/base64"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/message"
)

// appendWord appends a space and a word of a line. It quotes the word if necessary.
func appendWord(b []byte, word string) []byte {
	ambiguous := word == "" || word[0] == ':' || word[0] == '{' || strings.Contains(word, "=")
	return appendQuoted(append(b, ' '), word, ambiguous)
}

// appendOption appends a space and name=value.
func appendOption(b []byte, name, value string) []byte {
	return appendQuoted(append(appendWord(b, name), '='), value, value == "")
}

// appendQuoted quotes the word if needed is true, or if one of its characters requires quotes.
func appendQuoted(b []byte, word string, needed bool) []byte {
	for _, r := range word {
		needed = needed || r <= ' ' || r == '"' || r >= 0x7f && r <= 0xa0 || r == utf8.RuneError || isSeparator(r)
	}
	if needed {
		return jsonx.AppendString(b, word)
	}
	return append(b, word...)
}

// isSeparator reports whether r is Unicode's line or paragraph separator, at which some readers end a line.
func isSeparator(r rune) bool { return r == '\u2028' || r == '\u2029' }

// AppendBodyMark appends what comes between a line's options and its body: " :" if the body is one line of UTF-8,
// and otherwise " {N}" and a line end. The caller appends the body and a line end.
func AppendBodyMark(b, body []byte) []byte {
	isOneLine := bytes.IndexByte(body, '\n') < 0 && bytes.IndexByte(body, '\r') < 0 && bytes.IndexByte(body, 0) < 0
	if isOneLine && utf8.Valid(body) {
		return append(b, " :"...)
	}
	return append(strconv.AppendInt(append(b, " {"...), int64(len(body)), 10), "}\n"...)
}

// Encoder appends frames to *Out, in either framing. A frame starts with OpenReply, OpenPush or OpenList,
// then gets its fields, and ends with EndFrame.
type Encoder struct {
	Out  *[]byte
	JSON bool
}

// Raw appends text as it is.
func (e Encoder) Raw(text string) { *e.Out = append(*e.Out, text...) }

// OpenReply starts the reply to a command. ref is the command's reference in JSON framing, or "".
func (e Encoder) OpenReply(ref string, ok bool) {
	switch {
	case e.JSON:
		e.Raw("{")
		if ref != "" {
			e.Literal("ref", ref)
		}
		e.Literal("ok", strconv.FormatBool(ok))
	case ok:
		e.Raw("OK")
	default:
		e.Raw("ERR")
	}
}

// OpenPush starts a frame that answers no command. A line starts with verb, and JSON has op.
func (e Encoder) OpenPush(verb, op string) {
	if e.JSON {
		e.Raw(`{"op":"`)
		e.Raw(op)
		e.Raw(`"`)
	} else {
		e.Raw(verb)
	}
}

// EndFrame ends the open frame.
func (e Encoder) EndFrame() {
	if e.JSON {
		e.Raw("}")
	}
	e.Raw("\n")
}

// Word appends a field that has a name in JSON, and only a position in a line.
func (e Encoder) Word(name, text string) {
	if e.JSON {
		e.Text(name, text)
	} else {
		*e.Out = appendWord(*e.Out, text)
	}
}

// NumberWord is Word for a whole number.
func (e Encoder) NumberWord(name string, n int64) {
	if e.JSON {
		e.Number(name, n)
	} else {
		*e.Out = strconv.AppendInt(append(*e.Out, ' '), n, 10)
	}
}

// name starts a field whose name needs no quotes in a line.
func (e Encoder) name(name string) {
	if e.JSON {
		*e.Out = jsonx.AppendName(*e.Out, name)
	} else {
		*e.Out = append(append(append(*e.Out, ' '), name...), '=')
	}
}

// Text appends a field whose value is a string.
func (e Encoder) Text(name, text string) {
	if e.JSON {
		*e.Out = jsonx.AppendString(jsonx.AppendName(*e.Out, name), text)
	} else {
		*e.Out = appendOption(*e.Out, name, text)
	}
}

// Literal appends a field whose value is JSON already, such as true or an array.
func (e Encoder) Literal(name, json string) {
	if e.JSON {
		e.name(name)
		e.Raw(json)
	} else {
		e.Text(name, json)
	}
}

// Number appends a field whose value is a whole number.
func (e Encoder) Number(name string, n int64) {
	e.name(name)
	*e.Out = strconv.AppendInt(*e.Out, n, 10)
}

// OffsetAndID appends the two fields that locate a stream entry.
func (e Encoder) OffsetAndID(offset int64, id message.ID) {
	e.Number("offset", offset)
	e.name("id")
	if e.JSON {
		e.Raw(`"`)
		defer e.Raw(`"`)
	}
	*e.Out, _ = id.AppendText(*e.Out)
}

// Pairs appends a field for each pair.
func (e Encoder) Pairs(pairs []option.Pair) {
	for _, p := range pairs {
		if p.Literal {
			e.Literal(p.Name, p.Text)
		} else {
			e.Text(p.Name, p.Text)
		}
	}
}

// ErrorReply appends a whole error reply. A line has the error's text last and without quotes, with spaces
// in place of control characters.
func (e Encoder) ErrorReply(ref string, err error) {
	e.OpenReply(ref, false)
	e.Word("code", fault.Code(err))
	if e.JSON {
		e.Text("message", err.Error())
	} else {
		e.Raw(" " + strings.Map(controlToSpace, err.Error()))
	}
	e.EndFrame()
}

func controlToSpace(r rune) rune {
	if r < ' ' || r >= 0x7f && r < 0xa0 || isSeparator(r) {
		return ' '
	}
	return r
}

// OpenList appends a list of n items, and leaves its reply open. fields appends the fields of item i.
// In line framing each item is an ITEM line before the OK. In JSON the reply has them as its "items".
func (e Encoder) OpenList(ref string, n int, fields func(i int)) {
	e.StartItems(ref)
	for i := range n {
		e.Item(i, fields)
	}
	e.EndItems(ref, n)
}

// StartItems is the first step of OpenList, for a list that is appended in parts.
func (e Encoder) StartItems(ref string) {
	if e.JSON {
		e.OpenReply(ref, true)
		e.Raw(`,"items":[`)
	}
}

// Item appends item i of a list.
func (e Encoder) Item(i int, fields func(i int)) {
	if !e.JSON {
		e.Raw("ITEM")
		fields(i)
		e.EndFrame()
		return
	}
	if i > 0 {
		e.Raw(",")
	}
	e.Raw("{")
	fields(i)
	e.Raw("}")
}

// EndItems follows the last of n items, and leaves the reply open.
func (e Encoder) EndItems(ref string, n int) {
	if e.JSON {
		e.Raw("]")
	} else {
		e.OpenReply(ref, true)
	}
	e.Number("count", int64(n))
}

// Routing appends a message's exchange and routing key, unless they are empty.
func (e Encoder) Routing(m *message.Message) {
	if m.Exchange != "" {
		e.Text("exchange", m.Exchange)
	}
	if m.Key != "" {
		e.Text("key", m.Key)
	}
}

// JSONBody appends a body in JSON framing. For line framing, see AppendBodyMark.
func (e Encoder) JSONBody(body []byte) {
	if utf8.Valid(body) {
		*e.Out = jsonx.AppendString(jsonx.AppendName(*e.Out, "body"), body)
		return
	}
	e.name("body_base64")
	*e.Out = append(base64.StdEncoding.AppendEncode(append(*e.Out, '"'), body), '"')
}

// Properties appends the properties that a message has.
func (e Encoder) Properties(m *message.Message) {
	if m.Transient {
		e.Literal("transient", "true")
	}
	if m.Fields {
		e.Literal("fields", "true")
	}
	present := codec.Present(m)
	if present == 0 {
		return
	}
	for _, p := range codec.TextProperties {
		if present&p.Bit != 0 {
			e.Text(p.Name, *p.Field(m))
		}
	}
	if present&message.Timestamp != 0 {
		e.Number("timestamp", m.Timestamp)
	}
	if present&message.TTL != 0 {
		e.Text("ttl", option.FormatDuration(m.TTL))
	}
	if present&message.Priority != 0 {
		e.Number("priority", int64(m.Priority))
	}
}

// Headers appends a message's headers. It adds header-types if the values' types cannot be told from their text.
func (e Encoder) Headers(headers message.Table) {
	if e.JSON {
		e.headersAsObject(headers)
		return
	}
	onlyStrings := true
	for _, f := range headers {
		text, kind := f.Value.String(), f.Value.Kind()
		if kind == message.KindArray || kind == message.KindTable {
			text = string(codec.AppendValue(nil, f.Value))
		}
		e.Text("header."+f.Name, text)
		onlyStrings = onlyStrings && kind == message.KindString
	}
	if !onlyStrings {
		e.Text("header-types", codec.Kinds(headers))
	}
}

// headersAsObject is Headers with one option for all the headers.
func (e Encoder) headersAsObject(headers message.Table) {
	object, kinds := codec.EncodeTable(headers)
	e.Literal("headers", object)
	if kinds != "" {
		e.Text("header-types", kinds)
	}
}
