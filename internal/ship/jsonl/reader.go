package jsonl

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/textfile"
	"github.com/coney/coney/message"
)

// Place is a queue, a stream, a list, or the exchange in which a delayed message waits.
type Place struct{ Kind, Name string }

// Line is one message of the input.
type Line struct {
	*message.Message
	Number int64
	Place
	// Time is in Unix milliseconds. Time is nil and Origin is empty unless the line gives them.
	Time   *int64
	Origin string
}

// Options say how to read lines.
type Options struct {
	// Into is where every message goes. If it is zero, each line must name its stream or queue.
	Into Place
	// Bodies treats each line as a message's body, instead of as an object that describes a message.
	Bodies  bool
	MaxBody int
}

// Reader reads JSON Lines as people save them: with or without a byte order mark, in UTF-8 or UTF-16,
// with any line ends, and with blank lines.
type Reader struct {
	options Options
	lines   *bufio.Scanner
	number  int64
}

// NewReader returns a Reader, or refuses input that is not text.
func NewReader(input io.Reader, options Options) (*Reader, error) {
	text, err := openText(input)
	if err != nil {
		return nil, err
	}
	r := &Reader{options: options, lines: bufio.NewScanner(text)}
	const longestEscape, rest = 6, 2 << 20
	r.lines.Buffer(make([]byte, 64<<10), int(min(longestEscape*int64(options.MaxBody)+rest, 1<<31-1)))
	r.lines.Split(new(lineSplitter).split)
	return r, nil
}

// Next returns the next message, or [io.EOF]. Any other error names the line.
func (r *Reader) Next() (Line, error) {
	text, err := r.nextText()
	if err != nil {
		return Line{}, err
	}
	line, err := r.parse(text)
	if err != nil {
		return Line{}, fmt.Errorf("line %d: %w", r.number, err)
	}
	return line, nil
}

// nextText returns the next line that is not blank, or [io.EOF]. The line is valid until the next call.
func (r *Reader) nextText() ([]byte, error) {
	for r.number++; r.lines.Scan(); r.number++ {
		// Concatenated files have byte order marks in the middle, and a DOS file ends in ^Z.
		if text := bytes.Trim(r.lines.Bytes(), " \t\ufeff\x1a"); len(text) > 0 {
			return text, nil
		}
	}
	if err := r.lines.Err(); errors.Is(err, bufio.ErrTooLong) {
		return nil, fault.New(message.ErrTooLarge, "line %d: it is too long for a message of at most %d bytes", r.number, r.options.MaxBody)
	} else if err != nil {
		return nil, fmt.Errorf("line %d: %w", r.number, err)
	}
	return nil, io.EOF
}

func (r *Reader) checkSize(body []byte) error {
	if len(body) > r.options.MaxBody {
		return fault.New(message.ErrTooLarge, "a message of %d bytes is larger than the limit of %d", len(body), r.options.MaxBody)
	}
	return nil
}

// decodeBody returns the body that the member "body" or "body_base64" gives, which is never nil. earlier is the body that
// an earlier member gave, or nil.
func decodeBody(earlier []byte, name string, value jsonx.Raw) ([]byte, error) {
	if earlier != nil {
		return nil, fault.Invalid(`it has both "body" and "body_base64", or one of them twice`)
	} else if name == "body" { // a value that is not a string is stored as its JSON text
		return append([]byte{}, value.Text()...), nil
	}
	body, err := base64.StdEncoding.AppendDecode([]byte{}, []byte(value.Text()))
	return body, expect(err == nil && value.IsString(), name, value, "base64")
}

func checkJSON(text []byte) error {
	if !utf8.Valid(text) {
		return fault.Invalid("it is not UTF-8 or UTF-16 text: save the file as UTF-8")
	} else if json.Valid(text) {
		return nil
	}
	err := json.Unmarshal(text, new(json.RawMessage))
	at := 0
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		at = min(max(int(syntax.Offset)-1, 0), len(text))
	}
	switch rest := string(text[at:min(at+8, len(text))]); {
	case text[0] == '[' || string(text) == "{" || text[len(text)-1] == ',':
		return fault.Invalid("it is part of a longer JSON document, and each line must be one whole object; jq -c '.[]' converts an array")
	case strings.HasPrefix(rest, "NaN") || rest == "Infinity":
		return fault.Invalid("JSON has no NaN or Infinity, at byte %d: write null or a string", at+1)
	case strings.HasPrefix(rest, "//") || strings.HasPrefix(rest, "#") || strings.HasPrefix(rest, "```"):
		return fault.Invalid("JSON has no comments or Markdown fences, at byte %d: remove it", at+1)
	}
	return fault.Invalid("it is not JSON: %v, at byte %d", err, at+1)
}

func (r *Reader) parse(text []byte) (line Line, err error) {
	if err := checkJSON(text); err != nil {
		return line, err
	}
	line = Line{Message: &message.Message{}, Number: r.number}
	var hasKey bool
	if r.options.Bodies {
		line.Body = bytes.Clone(text)
	} else if hasKey, err = line.setMembers(jsonx.Raw(text)); err != nil {
		return line, preferNoBody(jsonx.Raw(text), err)
	}
	if r.options.Into.Kind != "" {
		line.Place = r.options.Into
	}
	if !hasKey && line.Exchange == "" && line.Kind != "exchange" {
		line.Key = line.Name
	}
	switch {
	case line.Kind == "":
		return line, fault.Invalid(`it has no "stream" or "queue": say where it goes with --stream NAME or --queue NAME`)
	case line.Kind == "list" && !isOnlyABody(line.Message, line.Name):
		return line, fault.Invalid(`a list's item has only a body, and no key, headers, properties or due time`)
	case line.Kind == "exchange" && line.At.IsZero():
		return line, fault.Invalid(`it has %q, and no "due"`, delayedExchange)
	}
	return line, cmp.Or(codec.CheckFields(line.Message), r.checkSize(line.Body))
}

// useBodies starts the error for a line that another program wrote.
const useBodies = "use --bodies to import each line as a message's body: "

var errNoBody = fault.Invalid(useBodies + `this line has no "body" or "body_base64", so it does not describe a message`)

// preferNoBody replaces the error of an object that has no body, since its other members then have other meanings.
func preferNoBody(object jsonx.Raw, err error) error {
	if object.IsObject() && object.Get("body") == "" && object.Get("body_base64") == "" {
		return errNoBody
	}
	return err
}

func isOnlyABody(m *message.Message, list string) bool {
	return m.At.IsZero() && format.SameMessage(m, &message.Message{Key: list, Body: m.Body})
}

func (l *Line) setMembers(object jsonx.Raw) (hasKey bool, err error) {
	if !object.IsObject() {
		return false, fault.Invalid(useBodies + "this line is not a JSON object; jq -c '.[]' converts an array of messages")
	}
	var properties, headers jsonx.Raw
	seen := make([]string, 0, 16)
	for name, value := range object.Members() {
		if value == "null" {
			continue
		}
		if slices.Contains(seen, name) {
			return false, fault.Invalid("it has %.64q twice", name)
		}
		seen = append(seen, name)
		switch name {
		case "properties":
			properties, err = value, expect(value.IsObject(), name, value, "an object")
		case "headers":
			headers, err = value, expect(value.IsObject(), name, value, "an object")
		default:
			err = l.set(name, value)
		}
		if err != nil {
			return false, err
		}
	}
	if l.Body == nil {
		return false, errNoBody
	}
	l.Transient = l.Transient || properties.Get("transient") == "true"
	return slices.Contains(seen, "key"), codec.Decode(l.Message, string(properties), string(headers))
}

func expect(ok bool, name string, value jsonx.Raw, what string) error {
	if ok {
		return nil
	}
	return fault.Invalid("%q is %.64s, and must be %s", name, string(value), what)
}

func (l *Line) set(name string, value jsonx.Raw) (err error) {
	if name == "body" || name == "body_base64" {
		l.Body, err = decodeBody(l.Body, name, value)
		return err
	}
	text := value.Text()
	switch name {
	case "offset", "id": // ignored, since the stream assigns its own
		return nil
	case "transient":
		l.Transient = value == "true"
		return expect(l.Transient || value == "false", name, value, "true or false")
	case "fields":
		l.Fields = value == "true"
		return expect(l.Fields || value == "false", name, value, "true or false")
	case "time":
		ms, err := decodeTime(name, value)
		l.Time = &ms
		return err
	case "due":
		ms, err := decodeTime(name, value)
		l.At = time.UnixMilli(ms)
		return err
	case "stream", "queue", "list", delayedExchange:
		if l.Kind != "" {
			return fault.Invalid(`it has both %q and %q`, memberFor(l.Kind), name)
		}
		l.Place = Place{strings.TrimPrefix(name, "delayed_"), text}
	case "exchange":
		l.Exchange = text
	case "key":
		l.Key = text
	case "origin":
		l.Origin = text
	default:
		return fault.Invalid("%.64q is not part of a message, which has body or body_base64, stream, queue or list, time, due, origin, exchange, key, "+
			"headers, properties, transient and fields; --bodies takes each line for a body", name)
	}
	return expect(value.IsString(), name, value, "a string")
}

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
