package native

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
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/message"
)

// AppendWord appends a space and a word of a line, quoted if it needs that.
func AppendWord(b []byte, word string) []byte {
	return appendQuoted(append(b, ' '), word, word == "" || word[0] == ':' || word[0] == '{' || strings.Contains(word, "="))
}

// AppendOption appends a space and an option of a line.
func AppendOption(b []byte, name, value string) []byte {
	return appendQuoted(append(AppendWord(b, name), '='), value, value == "")
}

func appendQuoted(b []byte, word string, needed bool) []byte {
	for _, r := range word {
		needed = needed || r <= ' ' || r == '"' || r >= 0x7f && r <= 0xa0 || r == utf8.RuneError || isSeparator(r)
	}
	if needed {
		return jsonx.AppendString(b, word)
	}
	return append(b, word...)
}

// isSeparator knows Unicode's line and paragraph separators, at which some readers end a line.
func isSeparator(r rune) bool { return r == '\u2028' || r == '\u2029' }

// AppendBodyMark appends what comes between a line's options and its body. A line end follows the body.
func AppendBodyMark(b, body []byte) []byte {
	if bytes.IndexByte(body, '\n') < 0 && bytes.IndexByte(body, '\r') < 0 && bytes.IndexByte(body, 0) < 0 && utf8.Valid(body) {
		return append(b, " :"...)
	}
	return append(strconv.AppendInt(append(b, " {"...), int64(len(body)), 10), "}\n"...)
}

// encoder stages frames in one framing. A frame is opened, given its fields, and ended.
type encoder struct {
	out  *conn.Outbox
	json bool
}

func (e encoder) raw(text string) { e.out.Staged = append(e.out.Staged, text...) }

func (e encoder) openReply(ref string, ok bool) {
	switch {
	case e.json:
		if e.raw("{"); ref != "" {
			e.literal("ref", ref)
		}
		e.literal("ok", strconv.FormatBool(ok))
	case ok:
		e.raw("OK")
	default:
		e.raw("ERR")
	}
}

// openPush opens a frame that answers no command.
func (e encoder) openPush(verb, op string) {
	if e.json {
		e.raw(`{"op":"`)
		e.raw(op)
		e.raw(`"`)
	} else {
		e.raw(verb)
	}
}

func (e encoder) end() {
	if e.json {
		e.raw("}")
	}
	e.raw("\n")
}

// word is a field that a line gives by its place.
func (e encoder) word(name, text string) {
	if e.json {
		e.text(name, text)
	} else {
		e.out.Staged = AppendWord(e.out.Staged, text)
	}
}

func (e encoder) numberWord(name string, n int64) {
	if e.json {
		e.number(name, n)
	} else {
		e.out.Staged = strconv.AppendInt(append(e.out.Staged, ' '), n, 10)
	}
}

func (e encoder) name(name string) {
	if e.json {
		e.out.Staged = jsonx.AppendName(e.out.Staged, name)
	} else {
		e.out.Staged = append(append(append(e.out.Staged, ' '), name...), '=')
	}
}

func (e encoder) text(name, text string) {
	if e.json {
		e.out.Staged = jsonx.AppendString(jsonx.AppendName(e.out.Staged, name), text)
	} else {
		e.out.Staged = AppendOption(e.out.Staged, name, text)
	}
}

func (e encoder) literal(name, json string) {
	if e.json {
		e.name(name)
		e.raw(json)
	} else {
		e.text(name, json)
	}
}

func (e encoder) number(name string, n int64) {
	e.name(name)
	e.out.Staged = strconv.AppendInt(e.out.Staged, n, 10)
}

func (e encoder) place(offset int64, id message.ID) {
	e.number("offset", offset)
	if e.name("id"); e.json {
		e.raw(`"`)
		defer e.raw(`"`)
	}
	e.out.Staged, _ = id.AppendText(e.out.Staged)
}

func (e encoder) pairs(pairs []option.Pair) {
	for _, p := range pairs {
		if p.Literal {
			e.literal(p.Name, p.Text)
		} else {
			e.text(p.Name, p.Text)
		}
	}
}

// sentence is a field for people, which a line gives last and unquoted.
func (e encoder) sentence(text string) {
	if e.json {
		e.text("message", text)
		return
	}
	e.raw(" " + strings.Map(func(r rune) rune {
		if r < ' ' || r >= 0x7f && r < 0xa0 || isSeparator(r) {
			return ' '
		}
		return r
	}, text))
}

// fault stages a whole error reply.
func (e encoder) fault(ref string, err error) {
	e.openReply(ref, false)
	e.word("code", fault.Code(err))
	e.sentence(err.Error())
	e.end()
}

// openList stages n items and opens the reply that they belong to. Lines give each as an ITEM
// before the OK, and JSON gives them as its "items".
func (e encoder) openList(ref string, n int, fields func(i int)) {
	e.startItems(ref)
	for i := range n {
		e.item(i, fields)
	}
	e.endItems(ref, n)
}

func (e encoder) startItems(ref string) {
	if e.json {
		e.openReply(ref, true)
		e.raw(`,"items":[`)
	}
}

// item stages the item at place i of a list.
func (e encoder) item(i int, fields func(i int)) {
	if !e.json {
		e.raw("ITEM")
		fields(i)
		e.end()
		return
	}
	if i > 0 {
		e.raw(",")
	}
	e.raw("{")
	fields(i)
	e.raw("}")
}

// endItems follows the last of n items, and leaves the reply open.
func (e encoder) endItems(ref string, n int) {
	if e.json {
		e.raw("]")
	} else {
		e.openReply(ref, true)
	}
	e.number("count", int64(n))
}

func (e encoder) routing(m *message.Message) {
	if m.Exchange != "" {
		e.text("exchange", m.Exchange)
	}
	if m.Key != "" {
		e.text("key", m.Key)
	}
}

// content stages a message's properties, headers and body, which must come last.
func (e encoder) content(m *message.Message) {
	e.properties(m)
	if len(m.Headers) > 0 {
		e.headers(m.Headers)
	}
	switch {
	case !e.json:
		e.out.Staged = AppendBodyMark(e.out.Staged, m.Body)
		e.out.AppendBody(m.Body)
	case utf8.Valid(m.Body):
		e.out.Staged = jsonx.AppendString(jsonx.AppendName(e.out.Staged, "body"), m.Body)
	default:
		e.name("body_base64")
		e.out.Staged = append(base64.StdEncoding.AppendEncode(append(e.out.Staged, '"'), m.Body), '"')
	}
}

func (e encoder) properties(m *message.Message) {
	if m.Transient {
		e.literal("transient", "true")
	}
	if m.Fields {
		e.literal("fields", "true")
	}
	present := codec.Present(m)
	if present == 0 {
		return
	}
	for _, p := range codec.TextProperties {
		if present&p.Bit != 0 {
			e.text(p.Name, *p.Field(m))
		}
	}
	if present&message.Timestamp != 0 {
		e.number("timestamp", m.Timestamp)
	}
	if present&message.TTL != 0 {
		e.text("ttl", option.FormatDuration(m.TTL))
	}
	if present&message.Priority != 0 {
		e.number("priority", int64(m.Priority))
	}
}

// headers adds header-types where the values' text would not tell their types.
func (e encoder) headers(headers message.Table) {
	var kinds string
	if e.json {
		var object string
		object, kinds = codec.EncodeTable(headers)
		e.literal("headers", object)
	} else {
		for _, f := range headers {
			text := f.Value.String()
			if kind := f.Value.Kind(); kind == message.KindArray || kind == message.KindTable {
				text = string(codec.AppendValue(nil, f.Value))
			}
			if e.text("header."+f.Name, text); f.Value.Kind() != message.KindString && kinds == "" {
				kinds = codec.Kinds(headers)
			}
		}
	}
	if kinds != "" {
		e.text("header-types", kinds)
	}
}
