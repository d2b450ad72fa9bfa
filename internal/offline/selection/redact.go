package selection

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonpath"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/message"
)

// mostRedactions bounds the paths, and the headers, of one selection.
const mostRedactions = 100

// redactor removes values from bodies, and headers from messages.
type redactor struct {
	paths   []jsonpath.Path
	headers []string
}

func newRedactor(paths, headers []string) (r redactor, _ error) {
	if len(paths) > mostRedactions || len(headers) > mostRedactions {
		return r, fault.Invalid("at most %d paths and %[1]d headers can be redacted", mostRedactions)
	}
	for _, text := range paths {
		path, err := jsonpath.Parse(text)
		if err == nil && len(path) == 0 {
			err = fault.Invalid("$ is the whole body; $.* removes all of its members")
		}
		if err != nil {
			return r, invalid("redact", err)
		}
		r.paths = append(r.paths, path)
	}
	if slices.Contains(headers, "") {
		return r, invalid("drop-header", fault.Invalid("the name is empty"))
	}
	r.headers = headers
	return r, nil
}

// redact changes m, and reports whether it could. It cannot if the body is not JSON, and a path must be removed from it.
func (r *redactor) redact(m *message.Message, tally *Tally) bool {
	if len(r.paths) > 0 && len(m.Body) > 0 && !r.redactBody(m, tally) {
		return false
	}
	for i, name := range r.headers {
		before := len(m.Headers)
		m.Headers = slices.DeleteFunc(m.Headers, func(f message.Field) bool { return strings.EqualFold(f.Name, name) })
		if len(m.Headers) < before {
			tally.FromHeaders[i]++
		}
	}
	// A consumer's error may quote the message, and an envelope holds a second copy of the headers.
	m.Headers = slices.DeleteFunc(m.Headers, func(f message.Field) bool { return f.Name == message.ErrorHeader })
	m.Envelope = ""
	return true
}

func (r *redactor) redactBody(m *message.Message, tally *Tally) bool {
	if !json.Valid(m.Body) {
		return false
	}
	body, isChanged := jsonx.Raw(m.Body), false
	for i, path := range r.paths {
		var removed, ok bool
		if body, removed, ok = path.Remove(body); !ok {
			return false
		} else if removed {
			tally.FromPaths[i]++
			isChanged = true
		}
	}
	if isChanged {
		m.Body, m.Fields = []byte(body), m.Fields && body != "{}" // Redis has no entry without fields
	}
	return true
}

// DropsHeader reports whether the selection removes a header.
func (s *Selection) DropsHeader(name string) bool {
	return slices.ContainsFunc(s.DropHeaders, func(dropped string) bool { return strings.EqualFold(dropped, name) })
}
