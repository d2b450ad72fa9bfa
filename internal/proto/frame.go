// Package proto is the codec of coney's native protocol, and its client. docs/protocol.md describes the protocol,
// and package native serves it.
//
// The protocol has two framings: lines of words and options, and one JSON object a line.
//
//   - What [Encoder] and [Request] write is read back unchanged, whatever bytes the names, values and bodies hold.
//   - [Client] ignores pushes and options that it does not know, so that the protocol can grow.
//   - [Client] allocates memory for the bytes that have arrived, not for a length that the broker has only announced.
package proto

import (
	"cmp"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/message"
)

// Version is the protocol's version, which HELLO reports.
const Version = 1

const (
	// MaxHeadBytes is the longest that a frame's head may be. The head is all that comes before the body.
	MaxHeadBytes = 1 << 20
	// MaxOptions is the largest number of options and words that one command may have.
	MaxOptions = 4096
)

// ErrLongHead refuses a frame that exceeds MaxHeadBytes or MaxOptions.
var ErrLongHead = fault.New(message.ErrTooLarge, "a command is longer than %d bytes before its body, or has over %d options", MaxHeadBytes, MaxOptions)

// Frame is one command, reply or push, in either framing.
type Frame struct {
	Verb string
	// Words are a line's arguments. JSON has them as options, under the names that the verb gives them.
	Words   []string
	Options []option.Pair
	// Body is nil if the frame has none.
	Body []byte
	// Ref is a JSON command's reference, as the client wrote it.
	Ref string
	// Size is about how many bytes a command holds.
	Size int
}

// Reset empties the frame, and keeps the memory of its lists.
func (f *Frame) Reset() { *f = Frame{Words: f.Words[:0], Options: f.Options[:0]} }

// Option returns the text of the first option with this name, or "".
func (f *Frame) Option(name string) string {
	for _, p := range f.Options {
		if p.Name == name {
			return p.Text
		}
	}
	return ""
}

// SplitLine splits a line into its head and its body. body is nil unless the line has one after " :".
// If the line ends in {N} instead, count is the digits of N, and that many bytes of body follow the line.
// SplitLine finds the count whatever else is wrong with the line, so that a body is never run as commands.
func SplitLine(line []byte) (head string, body []byte, count string) {
	rawHead, body := cutBody(line)
	head = strings.TrimRight(string(rawHead), " \t")
	if body != nil || !strings.HasSuffix(head, "}") {
		return head, body, ""
	}
	start := strings.LastIndexAny(head, " \t") + 1
	digits, ok := strings.CutPrefix(head[start:len(head)-1], "{")
	if !ok || digits == "" || strings.Trim(digits, "0123456789") != "" {
		return head, nil, ""
	}
	return head[:start], nil, digits
}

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

// ParseHead sets the frame's verb, and appends its words and options. After a mistake the frame has those that came
// before it. After ErrLongHead it also has the options that [Frame.AddExcessOption] keeps.
func (f *Frame) ParseHead(head string) error { return f.parseHead(head, MaxOptions) }

func (f *Frame) parseHead(head string, maxOptions int) (err error) {
	var tooLong error
	if len(head) > MaxHeadBytes {
		tooLong = ErrLongHead
	}
	for n := 0; ; n++ {
		head = strings.TrimLeft(head, " \t")
		if head == "" {
			return tooLong
		}
		if n > maxOptions {
			tooLong = ErrLongHead
		}
		var word, value string
		if word, head, err = cutWord(head, " \t="); err != nil {
			return cmp.Or(tooLong, err)
		}
		rest, isOption := strings.CutPrefix(head, "=")
		if isOption {
			if value, head, err = cutWord(rest, " \t"); err != nil {
				return cmp.Or(tooLong, err)
			}
		}
		switch {
		case tooLong != nil:
			f.AddExcessOption(word, value)
		case isOption:
			f.Options = append(f.Options, option.Pair{Name: word, Text: value})
			if n == 0 {
				return fault.Invalid("a command starts with a verb, not with the option %.64q", word)
			}
		case n == 0:
			f.Verb = word
		default:
			f.Words = append(f.Words, word)
		}
	}
}

// AddExcessOption takes an option of a command that is too long, and keeps it only if it is the producer or the
// sequence number. The broker needs those to refuse the producer's later messages too, which would otherwise overtake
// this one.
func (f *Frame) AddExcessOption(name, text string) {
	if (name == "producer" || name == "seq") && len(f.Options) < MaxOptions+2 {
		f.Options = append(f.Options, option.Pair{Name: name, Text: text})
	}
}

// cutWord reads a quoted word, or an unquoted word up to any of the bytes in ends.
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
