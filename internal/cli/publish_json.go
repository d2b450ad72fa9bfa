package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/server/publication"
	"github.com/coney/coney/internal/ship/jsonl"
	"github.com/coney/coney/message"
)

// jsonLines turns the lines of publish --json-lines into PUBLISH commands.
type jsonLines struct {
	// defaults is the command that the arguments and flags make.
	defaults proto.Request
	headers  message.Table // those of defaults
	warnings io.Writer
	warned   bool
}

func newJSONLines(defaults proto.Request, warnings io.Writer) (*jsonLines, error) {
	headers, err := publication.Headers(defaults.Options)
	return &jsonLines{defaults: defaults, headers: headers, warnings: warnings}, err
}

// encode adds a command for each line of the input, up to the first bad line.
func (j *jsonLines) encode(input io.Reader, e *batchEncoder) error {
	lines, err := jsonl.NewReader(input, jsonl.Options{MaxBody: e.limit})
	if err != nil {
		return err
	}
	for {
		line, err := lines.NextPublication()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return afterStoredLines(err, e.current.last)
		}
		r, err := j.request(&line)
		if err != nil {
			return afterStoredLines(fmt.Errorf("line %d: %w", line.Number, err), e.current.last)
		}
		j.warnOfHistory(&line)
		e.head = r.AppendHead(e.head[:0])
		e.add(line.Body)
		e.current.lines = append(e.current.lines, line.Number)
	}
}

// afterStoredLines adds to a line's error that the earlier lines are stored, if there are any.
func afterStoredLines(err error, stored int64) error {
	if stored == 0 {
		return err
	}
	return fmt.Errorf("%w; all lines before it are stored", err)
}

// request returns a line's command, without its body. A member of the line overrides the flag of the same name.
func (j *jsonLines) request(line *jsonl.Publication) (proto.Request, error) {
	headers, err := publication.Headers(line.Options)
	if err != nil {
		return proto.Request{}, err
	}
	for _, flag := range j.headers {
		if _, overridden := headers.Get(flag.Name); !overridden {
			headers = append(headers, flag)
		}
	}
	r := proto.Request{Verb: j.defaults.Verb, Args: j.defaults.Args, Options: slices.DeleteFunc(slices.Clone(line.Options), publication.IsHeaderOption)}
	for _, flag := range j.defaults.Options {
		if _, overridden := findOption(line.Options, flag.Name); !overridden && !publication.IsHeaderOption(flag) {
			r.Options = append(r.Options, flag)
		}
	}
	key, hasKey := findOption(r.Options, "key")
	exchange, _ := findOption(r.Options, "exchange")
	if hasKey && (exchange != "" || key == r.Args[0]) { // the command's name is the key
		r.Args = []string{key}
		r.Options = slices.DeleteFunc(r.Options, func(p option.Pair) bool { return p.Name == "key" })
	}
	if len(headers) > 0 {
		object, kinds := codec.EncodeTable(headers)
		r.Options = append(r.Options, option.Pair{Name: "headers", Text: object})
		if kinds != "" {
			r.Options = append(r.Options, option.Pair{Name: "header-types", Text: kinds})
		}
	}
	return r, nil
}

func findOption(options []option.Pair, name string) (text string, found bool) {
	for _, p := range options {
		if p.Name == name {
			return p.Text, true
		}
	}
	return "", false
}

// warnOfHistory says, once, that a line has a member which a publish cannot honour. It says nothing for a line from
// consume, browse or export, which always has such members.
func (j *jsonLines) warnOfHistory(line *jsonl.Publication) {
	_, hasOffset := findOption(line.History, "offset")
	_, hasPosition := findOption(line.History, "position")
	if j.warned || hasOffset || hasPosition || len(line.History) == 0 {
		return
	}
	j.warned = true
	names := make([]string, len(line.History))
	for i, member := range line.History {
		names[i] = member.Name
	}
	_, _ = fmt.Fprintf(j.warnings, "coney: line %d: ignoring %s, here and below: NAME and --exchange say where a message goes, "+
		"and the broker sets its time and id; use timestamp, message-id or a header for your own\n", line.Number, strings.Join(names, ", "))
}
