package resp

import (
	"bytes"
	"errors"
	"strconv"
	"unsafe"

	"github.com/coney/coney/internal/server/conn"
)

const (
	maxLineBytes = 64 << 10
	maxArguments = 1 << 20
	// argumentOverhead is charged for each argument besides its bytes.
	argumentOverhead = 16
	// An argument of ownBytes or more gets its own allocation. Smaller arguments share allocations of up to
	// sharedBytes.
	ownBytes    = 4 << 10
	sharedBytes = 16 << 10
)

// limits bound one argument and one command, in bytes.
type limits struct{ argument, command int }

// protocolError reports malformed input, after which the rest of the connection's input cannot be parsed.
type protocolError string

func (e protocolError) Error() string { return "Protocol error: " + string(e) }

// parser reads requests: arrays of bulk strings, or inline commands.
type parser struct {
	r      *conn.Reader
	limits limits
	shared []byte // the latest small arguments, which become one string
	ends   []int
}

// next returns the next request, which is not empty, and about how much memory it holds.
func (p *parser) next() (args []string, size int, err error) {
	for len(args) == 0 && err == nil {
		var first []byte
		p.r.Mark(0)
		if first, err = p.r.Peek(1); err != nil {
			break
		}
		if first[0] == '*' {
			args, size, err = p.array()
		} else {
			args, size, err = p.inline()
		}
	}
	return args, size, err
}

func (p *parser) line(tooLong protocolError) ([]byte, error) {
	line, err := p.r.ReadLine(maxLineBytes)
	if errors.Is(err, conn.ErrLineTooLong) {
		return nil, tooLong
	}
	return line, err
}

// parseLength reads the number in a line such as "$5\r".
func parseLength(line []byte) (int64, bool) {
	if len(line) < 3 || line[len(line)-1] != '\r' {
		return 0, false
	}
	return parseInt(textOf(line[1 : len(line)-1]))
}

func (p *parser) array() (args []string, size int, err error) {
	line, err := p.line("too big mbulk count string")
	if err != nil {
		return nil, 0, err
	}
	count, ok := parseLength(line)
	if !ok || count > maxArguments {
		return nil, 0, protocolError("invalid multibulk length")
	}
	args = make([]string, 0, min(max(count, 0), 256))
	for range count {
		n, err := p.bulkLength()
		if err != nil {
			return nil, 0, err
		}
		size += n + argumentOverhead
		if size > p.limits.command {
			return nil, 0, protocolError("the command is larger than the limit of " + strconv.Itoa(p.limits.command) + " bytes")
		}
		if args, err = p.bulk(args, n); err != nil {
			return nil, 0, err
		}
	}
	return p.takeShared(args), size, nil
}

func (p *parser) bulkLength() (int, error) {
	line, err := p.line("too big bulk count string")
	if err != nil {
		return 0, err
	}
	if len(line) == 0 || line[0] != '$' {
		return 0, protocolError("expected '$', got '" + string(line[:min(len(line), 1)]) + "'")
	}
	n, ok := parseLength(line)
	if !ok || n < 0 {
		return 0, protocolError("invalid bulk length")
	}
	if n > int64(p.limits.argument) {
		return 0, protocolError("invalid bulk length: the limit is " + strconv.Itoa(p.limits.argument) + " bytes")
	}
	return int(n), nil
}

func (p *parser) bulk(args []string, n int) ([]string, error) {
	if n >= ownBytes || len(p.shared)+n > sharedBytes || len(p.ends) == 1024 {
		args = p.takeShared(args)
	}
	if n >= ownBytes {
		own, err := p.r.Append(nil, n, n)
		if err != nil {
			return nil, err
		}
		args = append(args, textOf(own))
	} else {
		small, err := p.r.Next(n)
		if err != nil {
			return nil, err
		}
		p.shared = append(p.shared, small...)
		p.ends = append(p.ends, len(p.shared))
	}
	end, err := p.r.Next(2)
	if err == nil && string(end) != "\r\n" {
		err = protocolError("a bulk string is not followed by CRLF")
	}
	return args, err
}

func (p *parser) takeShared(args []string) []string {
	all, start := string(p.shared), 0
	for _, end := range p.ends {
		args, start = append(args, all[start:end]), end
	}
	p.shared, p.ends = p.shared[:0], p.ends[:0]
	return args
}

func (p *parser) inline() (args []string, size int, err error) {
	line, err := p.line("too big inline request")
	if err != nil {
		return nil, 0, err
	}
	size = len(line)
	for {
		line = bytes.TrimLeft(line, blanks)
		if len(line) == 0 {
			return args, size + len(args)*argumentOverhead, nil
		}
		word, rest, ok := cutWord(line)
		if !ok {
			return nil, 0, protocolError("unbalanced quotes in request")
		}
		args, line = append(args, string(word)), rest
	}
}

const blanks = " \t\r\v\f"

func isBlank(c byte) bool { return c == ' ' || c >= '\t' && c <= '\r' }

// cutWord reads a word of an inline command. A quote may open anywhere in it, and must close at its end.
func cutWord(line []byte) (word, rest []byte, ok bool) {
	var quote byte
	for i := 0; i < len(line); i++ {
		switch c := line[i]; {
		case quote == 0 && isBlank(c):
			return word, line[i:], true
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote != 0 && c == quote:
			return word, line[i+1:], i+1 == len(line) || isBlank(line[i+1])
		case c == '\\' && i+1 < len(line) && (quote == '"' || quote == '\'' && line[i+1] == '\''):
			escaped, size := unescape(line[i+1:])
			word, i = append(word, escaped), i+size
		default:
			word = append(word, c)
		}
	}
	return word, nil, quote == 0
}

// unescape reads what follows a backslash.
func unescape(text []byte) (c byte, size int) {
	if text[0] == 'x' && len(text) >= 3 {
		if n, err := strconv.ParseUint(string(text[1:3]), 16, 8); err == nil {
			return byte(n), 3
		}
	}
	if i := bytes.IndexByte([]byte("nrtba"), text[0]); i >= 0 {
		return "\n\r\t\b\a"[i], 1
	}
	return text[0], 1
}

// textOf and bytesOf convert without a copy. That is safe because arguments and bodies are never modified.

func textOf(b []byte) string  { return unsafe.String(unsafe.SliceData(b), len(b)) }
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
