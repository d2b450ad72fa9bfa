package jsonpath

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"github.com/coney/coney/internal/jsonx"
)

// deepest is how far Remove follows nested values. Each level reads its values again, so this bounds the time.
const deepest = 64

// Remove returns valid JSON text without the values at a path that is not empty. A member of an object is deleted, and
// an element of an array becomes null, so that the others keep their indexes. ok is false if the path leads too deep, or
// into JSON within a string that cannot be parsed.
//
// Remove is for redaction, so in doubt it removes more:
//
//   - It removes every member that has the name, if the name is repeated.
//   - A name also applies to each element of an array, so $.driver.name works on a batch of readings.
//   - The path goes on inside a string that holds JSON.
func (p Path) Remove(text jsonx.Raw) (result jsonx.Raw, removed, ok bool) {
	r := remover{path: p}
	edited := r.appendValue(nil, trimSpace(text), []int{0}, 0)
	if r.removed == 0 || r.hasFailed {
		return text, false, !r.hasFailed
	}
	return jsonx.Raw(edited), true, true
}

type remover struct {
	path      Path
	removed   int
	hasFailed bool
}

// appendValue appends a value without what the path names in it. steps are the indexes of the path's steps that apply to
// the value's members or elements.
func (r *remover) appendValue(b []byte, value jsonx.Raw, steps []int, depth int) []byte {
	switch {
	case len(steps) == 0:
	case depth > deepest:
		r.hasFailed = true
	case value.IsObject():
		return r.appendObject(b, value, steps, depth)
	case value.IsArray():
		return r.appendArray(b, value, steps, depth)
	case value.IsString():
		inner := trimSpace(jsonx.Raw(value.Text()))
		if !inner.IsObject() && !inner.IsArray() && !inner.IsString() || !json.Valid([]byte(inner)) {
			r.failIfNamedIn(string(inner))
			break
		}
		before := r.removed
		if edited := r.appendValue(nil, inner, steps, depth+1); r.removed > before {
			return jsonx.AppendString(b, edited)
		}
	}
	return append(b, value...)
}

// failIfNamedIn fails if text that cannot be parsed has what looks like the member at the end of the path.
func (r *remover) failIfNamedIn(text string) {
	if last := r.path[len(r.path)-1]; last.kind == member {
		r.hasFailed = r.hasFailed || strings.Contains(text, `"`+last.name+`"`) || strings.Contains(text, `"`+last.name+`\"`)
	}
}

func (r *remover) appendObject(b []byte, object jsonx.Raw, steps []int, depth int) []byte {
	b = append(b, '{')
	for name, value := range object.Members() {
		next := r.advance(steps, false, func(s step) bool { return s.kind == member && s.name == name })
		if slices.Contains(next, len(r.path)) {
			r.removed++
			continue
		}
		if name == "base64" { // a field of XADD that is not UTF-8
			decoded, _ := base64.StdEncoding.DecodeString(value.Text())
			r.failIfNamedIn(string(decoded))
		}
		b = r.appendValue(jsonx.AppendName(b, name), value, next, depth+1)
	}
	return append(b, '}')
}

func (r *remover) appendArray(b []byte, array jsonx.Raw, steps []int, depth int) []byte {
	b = append(b, '[')
	index := 0
	for value := range array.Elements() {
		if index > 0 {
			b = append(b, ',')
		}
		next := r.advance(steps, true, func(s step) bool { return s.kind == element && s.index == index })
		if slices.Contains(next, len(r.path)) {
			r.removed++
			b = append(b, "null"...)
		} else {
			b = r.appendValue(b, value, next, depth+1)
		}
		index++
	}
	return append(b, ']')
}

// advance returns the steps that apply inside one member or element. It includes len(r.path) if the path ends there.
func (r *remover) advance(steps []int, inArray bool, matches func(step) bool) (next []int) {
	for _, i := range steps {
		s := r.path[i]
		if s.atAnyDepth || inArray && s.kind == member {
			next = append(next, i)
		}
		if s.kind == wildcard || matches(s) {
			next = append(next, i+1)
		}
	}
	return slices.Compact(next) // steps are in order, so next is too
}
