package proto

import (
	"encoding/base64"
	"slices"
	"strconv"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Request is a command that a client sends.
type Request struct {
	Verb string
	Args []string
	// ArgNames are the names that the verb gives to Args. Only JSON framing needs them.
	ArgNames []string
	Options  []option.Pair
}

// With returns a copy of the request in which an option is set, replacing any earlier value.
func (r Request) With(name, text string) Request {
	r.Options = slices.DeleteFunc(slices.Clone(r.Options), func(p option.Pair) bool { return p.Name == name })
	r.Options = append(r.Options, option.Pair{Name: name, Text: text})
	return r
}

// WithNumber is With for a whole number.
func (r Request) WithNumber(name string, n int64) Request {
	return r.With(name, strconv.FormatInt(n, 10))
}

// AppendHead appends the request in line framing, without a body or a line end.
func (r Request) AppendHead(b []byte) []byte {
	b = append(b, r.Verb...)
	for _, arg := range r.Args {
		b = appendWord(b, arg)
	}
	for _, p := range r.Options {
		b = appendOption(b, p.Name, p.Text)
	}
	return b
}

// appendObject appends the request in JSON framing, without a line end.
func (r Request) appendObject(b []byte) []byte {
	b = option.AppendMembers(append(b, '{'), option.Pair{Name: "op", Text: r.Verb})
	for i, arg := range r.Args {
		b = option.AppendMembers(b, option.Pair{Name: r.ArgNames[i], Text: arg})
	}
	return append(option.AppendMembers(b, r.Options...), '}')
}

// AppendPutStart appends the verb and the name of a PUT command in line framing. AppendSequence may follow it, and
// then AppendPutOptions. In that order even an older broker learns the sequence number of a command with too many options.
func AppendPutStart(b []byte, name string) []byte { return appendWord(append(b, "PUT"...), name) }

// AppendPutOptions appends the options of a PUT command. If route is true, the command's name is an exchange. origin
// may be nil.
func AppendPutOptions(b []byte, route bool, origin *store.Origin, m *message.Message) []byte {
	e := Encoder{Out: &b}
	if route {
		e.Raw(" route=true")
	}
	if origin != nil {
		e.Text("origin", origin.Name)
		e.Text("origin-stream", origin.Stream)
		e.Number("origin-offset", origin.Offset)
		e.Number("origin-time", origin.Time)
	}
	e.Routing(m)
	e.Properties(m)
	if m.Transient && m.Explicit&message.Transient != 0 {
		e.Raw(" transient-stated=true")
	}
	if m.Envelope != "" {
		e.Text(codec.EnvelopeName, base64.StdEncoding.EncodeToString([]byte(m.Envelope)))
	}
	switch {
	case len(m.Headers) > MaxOptions/2:
		e.headersAsObject(m.Headers)
	case len(m.Headers) > 0:
		e.Headers(m.Headers)
	case m.Headers != nil:
		e.Raw(" headers={}")
	}
	return b
}

// AppendSequence appends the options that number a published message, so that the broker stores it only once.
// The producer id must need no quotes.
func AppendSequence(b []byte, producer string, seq int64) []byte {
	b = append(append(b, " producer="...), producer...)
	return strconv.AppendInt(append(b, " seq="...), seq, 10)
}

// AppendBody completes a command in line framing with its body and the line end.
func AppendBody(b, body []byte) []byte {
	return append(append(AppendBodyMark(b, body), body...), '\n')
}
