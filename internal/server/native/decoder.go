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
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/message"
)

// decoder reads a client's commands, and refuses those that are malformed or too large.
type decoder struct {
	input *conn.Reader
	// maxBody is the largest body that is accepted.
	maxBody int
	// json selects JSON framing instead of lines.
	json bool

	skip func() error // discards the rest of a refused frame
}

// refusal is the error for a frame that cannot be used. Unless it is fatal, the next frame can still be read.
type refusal struct {
	error
	fatal bool
}

func (r refusal) Unwrap() error { return r.error }

// errHTTP ends a connection that carries an HTTP request. A web page can make a browser send one to this port.
var errHTTP = errors.New("an HTTP request")

// next reads a frame into f, reusing its lists.
func (d *decoder) next(f *proto.Frame) error {
	if skip := d.skip; skip != nil {
		d.skip = nil
		if err := skip(); err != nil {
			return io.ErrUnexpectedEOF
		}
	}
	f.Reset()
	for {
		d.input.Mark(0)
		limit := d.maxBody + proto.MaxHeadBytes
		if d.json {
			limit += d.maxBody
		}
		line, err := d.input.ReadLine(limit)
		switch {
		case errors.Is(err, conn.ErrLineTooLong):
			return d.refuseLongLine(f, line)
		case errors.Is(err, io.EOF) && len(bytes.TrimSpace(line)) > 0:
			// The line may be the start of a longer command from a client that died, so it must not run.
			return refusal{fault.Invalid("the input ended in the middle of a line"), true}
		case err != nil:
			return err
		}
		f.Size = len(line)
		line = bytes.TrimLeft(bytes.TrimSuffix(line, []byte("\r")), " \t")
		if len(line) == 0 {
			continue
		}
		if d.json {
			return d.parseObject(f, line)
		}
		return d.parseLine(f, line)
	}
}

func (d *decoder) tooLarge(size string) error {
	return fault.New(message.ErrTooLarge, "a message of %s bytes is larger than the limit of %d", size, d.maxBody)
}

func (d *decoder) refuseLongLine(f *proto.Frame, start []byte) error {
	start = start[:min(len(start), proto.MaxHeadBytes)]
	d.skip = d.input.SkipLine
	if d.json {
		if ref := jsonx.Raw(start).Get("ref"); json.Valid([]byte(ref)) {
			f.Ref = jsonx.EscapeSeparators(string(ref))
		}
		return refusal{error: fault.New(message.ErrTooLarge, "the command is longer than %d bytes: a body may have %d, and body_base64 needs no escapes",
			2*d.maxBody+proto.MaxHeadBytes, d.maxBody)}
	}
	head, body, _ := proto.SplitLine(start)
	if body == nil {
		// The end of the line may announce a counted body, whose bytes must not be run as commands.
		return refusal{proto.ErrLongHead, true}
	}
	_ = f.ParseHead(head) // refuse needs the producer and seq options
	return refusal{error: d.tooLarge("over " + strconv.Itoa(d.maxBody))}
}

var httpRequest = regexp.MustCompile(`^([A-Za-z-]+ \S+ HTTP/\d(\.\d)?$|(?i)host:)`)

// isHTTP reports whether a line is the request line or the Host header of an HTTP request.
func isHTTP(line string) bool {
	mayMatch := strings.Contains(line, " HTTP/") || strings.HasPrefix(line, "h") || strings.HasPrefix(line, "H") // most lines skip the regexp
	return mayMatch && httpRequest.MatchString(line)
}

func (d *decoder) parseLine(f *proto.Frame, line []byte) error {
	head, body, count := proto.SplitLine(line)
	if body == nil && isHTTP(head) {
		return errHTTP
	}
	err := f.ParseHead(head)
	switch {
	case count != "":
		return d.readCounted(f, count, err)
	case err == nil && len(body) > d.maxBody:
		err = d.tooLarge(strconv.Itoa(len(body)))
	case body != nil:
		f.Body = append(make([]byte, 0, len(body)), body...)
	}
	if err != nil {
		return refusal{error: err}
	}
	return nil
}

// readCounted reads the body that {N} announces. If the command is refused, the body is skipped instead.
func (d *decoder) readCounted(f *proto.Frame, digits string, refused error) error {
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || n > int64(d.maxBody) {
		refused = d.tooLarge(digits[:min(len(digits), 32)])
	}
	if refused != nil {
		d.skip = func() error { return errors.Join(d.input.Discard(n), d.endOfBody()) }
		return refusal{refused, err != nil}
	}
	f.Body, err = d.input.Append([]byte{}, int(n), int(n))
	if err == nil {
		err = d.endOfBody()
	}
	f.Size += int(n)
	if errors.Is(err, io.EOF) {
		return refusal{fault.Invalid("the input ended in the middle of a body"), true}
	}
	return err
}

func (d *decoder) endOfBody() error {
	rest, err := d.input.ReadLine(1)
	hasExtraBytes := errors.Is(err, conn.ErrLineTooLong) || err == nil && len(rest) > 0 && rest[0] != '\r'
	if hasExtraBytes {
		return refusal{fault.Invalid("the body is longer than its {N} says"), true}
	}
	return err
}

func (d *decoder) parseObject(f *proto.Frame, line []byte) error {
	if line[0] != '{' || !json.Valid(line) || !utf8.Valid(line) {
		return refusal{error: fault.Invalid("a command must be one JSON object in UTF-8, and %.32q is not", line)}
	}
	var errs error
	// The line is in the reader's buffer, so every part that the frame keeps must be copied. A short line is copied whole.
	const shortLine = 64
	object, keep := unsafe.String(&line[0], len(line)), strings.Clone
	if len(line) <= shortLine {
		object, keep = string(line), func(part string) string { return part }
	}
	for name, raw := range jsonx.Raw(object).Members() {
		var err error
		switch {
		case (name == "ref" || name == "op") && len(raw) > proto.MaxHeadBytes:
			err = proto.ErrLongHead
		case name == "ref":
			f.Ref = keep(jsonx.EscapeSeparators(compact(raw)))
		case name == "op":
			f.Verb = keep(raw.Text())
		case raw == "null":
		case name == "body" || name == "body_base64":
			err = d.setBody(f, name, raw)
		case len(f.Options) >= proto.MaxOptions || len(name)+len(raw) > proto.MaxHeadBytes:
			f.AddExcessOption(keep(name), keep(raw.Text()))
			err = proto.ErrLongHead
		default:
			f.Options = append(f.Options, option.PairOf(keep(name), jsonx.Raw(keep(string(raw)))))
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
	if !raw.IsObject() && !raw.IsArray() {
		return string(raw)
	}
	if err := json.Compact(&out, []byte(raw)); err != nil {
		return string(raw)
	}
	return out.String()
}

// setBody sets the frame's body from "body" or "body_base64". A body that is not a JSON string, such as an object, is
// stored as its JSON text.
func (d *decoder) setBody(f *proto.Frame, name string, raw jsonx.Raw) (err error) {
	if f.Body != nil {
		return fault.Invalid("a command has one body or body_base64")
	}
	text := raw.Text()
	if name == "body" && len(text) > d.maxBody {
		return d.tooLarge(strconv.Itoa(len(text)))
	} else if name == "body" {
		f.Body = append([]byte{}, text...)
	} else if f.Body, err = base64.StdEncoding.AppendDecode([]byte{}, unsafe.Slice(unsafe.StringData(text), len(text))); err != nil {
		return fault.Invalid("body_base64 is not base64: %v", err)
	}
	if len(f.Body) > d.maxBody {
		return d.tooLarge(strconv.Itoa(len(f.Body)))
	}
	return nil
}
