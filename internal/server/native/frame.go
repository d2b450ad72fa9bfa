// Package native is coney's own protocol: one table of verbs in two framings, lines and JSON.
// It serves both ends: the transports, and the command line as a client.
package native

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/message"
)

// Version is the protocol's version, which HELLO reports.
const Version = 1

const (
	// maxHeadBytes is the longest that a command may be, apart from its body.
	maxHeadBytes = 1 << 20
	// maxOptions bounds the options and words of one command.
	maxOptions = 4096
)

// Frame is one command, reply or delivery, in either framing.
type Frame struct {
	Verb string
	// Words are a line's arguments. In JSON they are options, under the names that the verb gives them.
	Words   []string
	Options []option.Pair
	// Body is nil if the frame has none.
	Body []byte
	// Ref is a JSON command's reference, as it was written.
	Ref string
	// Size is about how many bytes the frame holds.
	Size int
}

// Option returns the text of the first option with this name, or "".
func (f *Frame) Option(name string) string {
	for _, p := range f.Options {
		if p.Name == name {
			return p.Text
		}
	}
	return ""
}

// Decoder reads frames.
type Decoder struct {
	Reader *conn.Reader
	// MaxBody is the largest body that is accepted.
	MaxBody int
	// JSON is the framing: an object a line.
	JSON bool

	skip func() error // passes over the rest of a refused frame
}

// refusal is a frame that cannot be used. Unless it is fatal, the next one can still be read.
type refusal struct {
	error
	fatal bool
}

func (r refusal) Unwrap() error { return r.error }

// errHTTP ends a connection on which a browser has been made to send a request.
var errHTTP = errors.New("an HTTP request")

// Next reads a frame into f, reusing its lists.
func (d *Decoder) Next(f *Frame) error {
	if skip := d.skip; skip != nil {
		if d.skip = nil; skip() != nil {
			return io.ErrUnexpectedEOF
		}
	}
	*f = Frame{Words: f.Words[:0], Options: f.Options[:0]}
	for {
		d.Reader.Mark(0)
		limit := d.MaxBody + maxHeadBytes
		if d.JSON {
			limit += d.MaxBody
		}
		line, err := d.Reader.ReadLine(limit)
		switch {
		case errors.Is(err, conn.ErrLineTooLong):
			return d.refuseLongLine(f, line)
		case errors.Is(err, io.EOF) && len(bytes.TrimSpace(line)) > 0:
			// It may be the start of a longer command from a client that died.
			return refusal{fault.Invalid("the input ended in the middle of a line"), true}
		case err != nil:
			return err
		}
		f.Size = len(line)
		if line = bytes.TrimLeft(bytes.TrimSuffix(line, []byte("\r")), " \t"); len(line) == 0 {
			continue
		}
		if d.JSON {
			return d.parseObject(f, line)
		}
		return d.parseLine(f, line)
	}
}

func (d *Decoder) tooLarge(size string) error {
	return fault.New(message.ErrTooLarge, "a message of %s bytes is larger than the limit of %d", size, d.MaxBody)
}

func (d *Decoder) refuseLongLine(f *Frame, start []byte) error {
	start = start[:min(len(start), maxHeadBytes)]
	d.skip = d.Reader.SkipLine
	if d.JSON {
		if ref := jsonx.Raw(start).Get("ref"); json.Valid([]byte(ref)) {
			f.Ref = jsonx.EscapeSeparators(string(ref))
		}
		return refusal{error: fault.New(message.ErrTooLarge, "the command is longer than %d bytes: a body may have %d, and body_base64 needs no escapes",
			2*d.MaxBody+maxHeadBytes, d.MaxBody)}
	}
	head, body := cutBody(start)
	if body == nil {
		// Its end may announce a counted body, which must not be taken for commands.
		return refusal{errLongHead, true}
	}
	_ = f.parseHead(string(head)) // for its producer and number
	return refusal{error: d.tooLarge("over " + strconv.Itoa(d.MaxBody))}
}

var errLongHead = fault.New(message.ErrTooLarge, "a command is longer than %d bytes before its body, or has over %d options", maxHeadBytes, maxOptions)

// cutBody splits a line at the first " :" outside quotes. body is nil if there is none.
func cutBody(line []byte) (head, body []byte) {
	quoted := false
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case quoted && c == '\\':
			i++
		case c == '"' && (quoted || i == 0 || isSpace(line[i-1]) || line[i-1] == '='):
			quoted = !quoted
		case !quoted && c == ':' && i > 0 && isSpace(line[i-1]):
			return line[:i], line[i+1:]
		}
	}
	return line, nil
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' }

var httpRequest = regexp.MustCompile(`^([A-Za-z-]+ \S+ HTTP/\d(\.\d)?$|(?i)host:)`)

func (d *Decoder) parseLine(f *Frame, line []byte) error {
	rawHead, body := cutBody(line)
	head := strings.TrimRight(string(rawHead), " \t")
	if body == nil && (strings.Contains(head, " HTTP/") || head[0]|0x20 == 'h') && httpRequest.MatchString(head) {
		return errHTTP
	}
	var count string
	if body == nil {
		head, count = cutCount(head)
	}
	err := f.parseHead(head)
	switch {
	case count != "":
		return d.readCounted(f, count, err)
	case err == nil && len(body) > d.MaxBody:
		err = d.tooLarge(strconv.Itoa(len(body)))
	case body != nil:
		f.Body = append(make([]byte, 0, len(body)), body...)
	}
	if err != nil {
		return refusal{error: err}
	}
	return nil
}

// cutCount takes a last word of the form {N} off a line. It does so whatever else is wrong with the
// line, so that a body never runs as commands.
func cutCount(head string) (rest, digits string) {
	if !strings.HasSuffix(head, "}") {
		return head, ""
	}
	start := strings.LastIndexAny(head, " \t") + 1
	digits, ok := strings.CutPrefix(head[start:len(head)-1], "{")
	if !ok || digits == "" || strings.Trim(digits, "0123456789") != "" {
		return head, ""
	}
	return head[:start], digits
}

func (d *Decoder) readCounted(f *Frame, digits string, refused error) error {
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || n > int64(d.MaxBody) {
		refused = d.tooLarge(digits[:min(len(digits), 32)])
	}
	if refused != nil {
		d.skip = func() error { return errors.Join(d.Reader.Discard(n), d.endOfBody()) }
		return refusal{refused, err != nil}
	}
	if f.Body, err = d.Reader.Append([]byte{}, int(n), int(n)); err == nil {
		err = d.endOfBody()
	}
	if f.Size += int(n); errors.Is(err, io.EOF) {
		return refusal{fault.Invalid("the input ended in the middle of a body"), true}
	}
	return err
}

func (d *Decoder) endOfBody() error {
	rest, err := d.Reader.ReadLine(1)
	if errors.Is(err, conn.ErrLineTooLong) || err == nil && len(rest) > 0 && rest[0] != '\r' {
		return refusal{fault.Invalid("the body is longer than its {N} says"), true}
	}
	return err
}

func (f *Frame) parseHead(head string) (err error) {
	if len(head) > maxHeadBytes {
		return errLongHead
	}
	for n := 0; ; n++ {
		if head = strings.TrimLeft(head, " \t"); head == "" {
			return nil
		} else if n > maxOptions {
			return errLongHead
		}
		var word, value string
		if word, head, err = cutWord(head, " \t="); err != nil {
			return err
		}
		switch rest, isOption := strings.CutPrefix(head, "="); {
		case isOption:
			if value, head, err = cutWord(rest, " \t"); err != nil {
				return err
			}
			if f.Options = append(f.Options, option.Pair{Name: word, Text: value}); n == 0 {
				return fault.Invalid("a command starts with a verb, not with the option %.64q", word)
			}
		case n == 0:
			f.Verb = word
		default:
			f.Words = append(f.Words, word)
		}
	}
}

// cutWord reads a quoted word, or a bare one up to any of the bytes in ends.
func cutWord(text, ends string) (word, rest string, err error) {
	if !strings.HasPrefix(text, `"`) {
		if i := strings.IndexAny(text, ends); i >= 0 {
			return text[:i], text[i:], nil
		}
		return text, "", nil
	}
	word, rest, ok := jsonx.CutString(text)
	if !ok || rest != "" && !strings.Contains(ends, rest[:1]) {
		return "", "", fault.Invalid("the quoted word at %.32q is not a JSON string followed by a space", text)
	}
	return word, rest, nil
}

func (d *Decoder) parseObject(f *Frame, line []byte) error {
	if line[0] != '{' || !json.Valid(line) || !utf8.Valid(line) {
		return refusal{error: fault.Invalid("a command must be one JSON object in UTF-8, and %.32q is not", line)}
	}
	var errs error
	// The line lies in the reader's buffer, so whatever is kept of it must be copied.
	for name, raw := range jsonx.Raw(unsafe.String(&line[0], len(line))).Members() {
		var err error
		switch {
		case (name == "ref" || name == "op") && len(raw) > maxHeadBytes:
			err = errLongHead
		case name == "ref":
			f.Ref = strings.Clone(jsonx.EscapeSeparators(compact(raw)))
		case name == "op":
			f.Verb = strings.Clone(raw.Text())
		case raw == "null":
		case name == "body" || name == "body_base64":
			err = d.setBody(f, name, raw)
		case len(f.Options) >= maxOptions || len(name)+len(raw) > maxHeadBytes:
			err = errLongHead
		default:
			f.Options = append(f.Options, option.PairOf(strings.Clone(name), jsonx.Raw(strings.Clone(string(raw)))))
		}
		if errs == nil {
			errs = err
		}
	}
	if errs != nil {
		return refusal{error: errs}
	}
	return nil
}

func compact(raw jsonx.Raw) string {
	var out bytes.Buffer
	if !raw.IsObject() && !raw.IsArray() || json.Compact(&out, []byte(raw)) != nil {
		return string(raw)
	}
	return out.String()
}

// setBody takes a body that is not a string, such as an object, as its JSON text.
func (d *Decoder) setBody(f *Frame, name string, raw jsonx.Raw) (err error) {
	if f.Body != nil {
		return fault.Invalid("a command has one body or body_base64")
	}
	text := raw.Text()
	if name == "body" && len(text) > d.MaxBody {
		return d.tooLarge(strconv.Itoa(len(text)))
	} else if name == "body" {
		f.Body = append([]byte{}, text...)
	} else if f.Body, err = base64.StdEncoding.AppendDecode([]byte{}, unsafe.Slice(unsafe.StringData(text), len(text))); err != nil {
		return fault.Invalid("body_base64 is not base64: %v", err)
	}
	if len(f.Body) > d.MaxBody {
		return d.tooLarge(strconv.Itoa(len(f.Body)))
	}
	return nil
}
