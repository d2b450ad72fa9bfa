// Package jsonpath finds and removes values in JSON text. It works on the text itself, so the values that it leaves
// keep their order, their repeats and every digit.
//
// A path is $ followed by steps: .name, ."odd name", ['odd name'], [0], the wildcards .* and [*], and ..name for any
// depth. A path that does not start with $ starts with a name.
package jsonpath

import (
	"strconv"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
)

const (
	longestPath = 1024
	mostSteps   = 32
)

// Path is a parsed path. It is empty for $, which is the whole text.
type Path []step

type stepKind uint8

const (
	member stepKind = iota
	element
	wildcard
)

type step struct {
	kind  stepKind
	name  string
	index int
	// atAnyDepth says that the step followed two dots.
	atAnyDepth bool
}

// Parse reads a path.
func Parse(text string) (Path, error) {
	if text == "" || len(text) > longestPath {
		return nil, fault.Invalid("a JSON path has 1 to %d bytes, as in $.driver.name", longestPath)
	}
	rest, hasRoot := strings.CutPrefix(text, "$")
	if !hasRoot && rest[0] != '.' && rest[0] != '[' {
		rest = "." + rest
	}
	var path Path
	for rest != "" {
		next, after, ok := cutStep(rest)
		if !ok {
			return nil, fault.Invalid(`%.64q is not a JSON path such as $.driver.name, $.stops[*].address or $..name: %.32q is no step`, text, rest)
		}
		path, rest = append(path, next), after
	}
	if len(path) > mostSteps {
		return nil, fault.Invalid("a JSON path may have at most %d steps", mostSteps)
	}
	return path, nil
}

func cutStep(text string) (s step, rest string, ok bool) {
	rest, isDotted := strings.CutPrefix(text, ".")
	if isDotted {
		rest, s.atAnyDepth = strings.CutPrefix(rest, ".")
	}
	if inner, isBracketed := strings.CutPrefix(rest, "["); isBracketed {
		rest, ok = s.cutBracketed(inner)
		rest, isClosed := strings.CutPrefix(rest, "]")
		return s, rest, ok && isClosed
	}
	if !isDotted {
		return s, rest, false
	}
	if strings.HasPrefix(rest, `"`) {
		s.name, rest, ok = jsonx.CutString(rest)
		return s, rest, ok
	}
	end := strings.IndexAny(rest+".", ".[")
	s.name, rest = rest[:end], rest[end:]
	if s.name == "*" {
		s.kind = wildcard
	}
	// A quote, a comma or a space at the edge is a slip of the hand more often than a part of a name.
	return s, rest, s.name != "" && !strings.ContainsAny(s.name, `'",]`) && strings.TrimSpace(s.name) == s.name
}

// cutBracketed reads what stands between brackets.
func (s *step) cutBracketed(text string) (rest string, ok bool) {
	switch {
	case strings.HasPrefix(text, `"`):
		s.name, rest, ok = jsonx.CutString(text)
	case strings.HasPrefix(text, "'"):
		s.name, rest, ok = strings.Cut(text[1:], "'")
	case strings.HasPrefix(text, "*"):
		s.kind, rest, ok = wildcard, text[1:], true
	default:
		rest = strings.TrimLeft(text, "0123456789")
		index, err := strconv.Atoi(text[:len(text)-len(rest)])
		s.kind, s.index, ok = element, index, err == nil
	}
	return rest, ok
}

// IsSingular reports whether the path names at most one value.
func (p Path) IsSingular() bool {
	for _, s := range p {
		if s.kind == wildcard || s.atAnyDepth {
			return false
		}
	}
	return true
}

// Find returns the value at a singular path, or "" if there is none. The text need not be valid JSON.
func (p Path) Find(text jsonx.Raw) jsonx.Raw {
	value := trimSpace(text)
	for _, s := range p {
		if s.kind == member {
			value = value.Get(s.name)
		} else {
			value = elementAt(value, s.index)
		}
	}
	return value
}

func elementAt(array jsonx.Raw, index int) jsonx.Raw {
	for value := range array.Elements() {
		if index == 0 {
			return value
		}
		index--
	}
	return ""
}

func trimSpace(text jsonx.Raw) jsonx.Raw { return jsonx.Raw(strings.Trim(string(text), " \t\r\n")) }
