package jsonl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/proto"
)

// Publication is a line that describes a message to publish, with the names that the native protocol uses.
type Publication struct {
	Number int64
	Body   []byte
	// Options are options of PUBLISH. Their values have not been checked.
	Options []option.Pair
	// History has the members that say where and when a message was stored before, which a publish cannot set.
	History []option.Pair
}

var (
	publishMembers = strings.Fields("key header-types dedup unique delay at ttl priority transient timestamp fields mandatory")
	historyMembers = strings.Fields("stream queue exchange offset position id time origin origin-offset origin-time redelivered deliveries")
)

// NextPublication returns the next line as a Publication, or [io.EOF]. Any other error names the line. It reads no
// further than the end of that line. Of the reader's options, it uses only MaxBody.
func (r *Reader) NextPublication() (Publication, error) {
	text, err := r.nextText()
	if err != nil {
		return Publication{}, err
	}
	p := Publication{Number: r.number}
	if err = p.parse(text); err == nil {
		err = r.checkSize(p.Body)
	}
	if err != nil {
		return Publication{}, fmt.Errorf("line %d: %w", r.number, err)
	}
	return p, nil
}

func (p *Publication) parse(text []byte) error {
	if err := checkJSON(text); err != nil {
		return err
	}
	object := jsonx.Raw(text)
	if !object.IsObject() {
		return fault.Invalid("it is not a JSON object; jq -c '.[]' converts an array, and without --json-lines each line is a body")
	}
	for name, value := range object.Members() {
		if err := p.set(name, value); err != nil {
			return err
		}
	}
	if p.Body == nil {
		return fault.Invalid(`it has no "body" or "body_base64" (null counts as none); without --json-lines each line is a body`)
	}
	return nil
}

func (p *Publication) set(name string, value jsonx.Raw) (err error) {
	switch {
	case value == "null":
		return nil
	case len(p.Options)+len(p.History) >= proto.MaxOptions:
		return proto.ErrLongHead
	case name == "body" || name == "body_base64":
		p.Body, err = decodeBody(p.Body, name, value)
		return err
	case slices.Contains(historyMembers, name):
		p.History = append(p.History, option.PairOf(name, value))
		return nil
	case (name == "headers" || name == "properties") && !value.IsObject():
		return expect(false, name, value, "an object")
	case name == "properties":
		return p.setProperties(value)
	case name == "headers" || strings.HasPrefix(name, "header."):
		return p.add(option.PairOf(name, value))
	}
	return p.setOption(name, value)
}

// setProperties reads the object in which an export has a message's properties.
func (p *Publication) setProperties(object jsonx.Raw) error {
	for name, value := range object.Members() {
		if value == "null" {
			continue
		}
		if name == "ttl" && strings.Trim(string(value), "0123456789") == "" {
			value = `"` + value + `ms"`
		}
		if err := p.setOption(name, value); err != nil {
			return err
		}
	}
	return nil
}

func (p *Publication) setOption(name string, value jsonx.Raw) error {
	isProperty := name == codec.EnvelopeName ||
		slices.ContainsFunc(codec.TextProperties, func(t codec.TextProperty) bool { return t.Name == name })
	switch {
	case !isProperty && !slices.Contains(publishMembers, name):
		return fault.Invalid("%.64q is not part of a message, which has body or body_base64, key, headers, and options of publish "+
			"such as ttl, dedup and content-type; without --json-lines each line is a body", name)
	case value.IsObject() || value.IsArray():
		return expect(false, name, value, "a single value")
	}
	return p.add(option.PairOf(name, value))
}

// add accepts a name twice only with the same value, since an export may have transient in two places.
func (p *Publication) add(pair option.Pair) error {
	switch i := slices.IndexFunc(p.Options, func(earlier option.Pair) bool { return earlier.Name == pair.Name }); {
	case i < 0:
		p.Options = append(p.Options, pair)
	case p.Options[i] != pair:
		return fault.Invalid("it has %.64q twice", pair.Name)
	}
	return nil
}
