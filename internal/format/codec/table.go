// Package codec writes a message's headers, properties and field lists as JSON that plain SQL can
// read, and reads them back without loss.
package codec

import (
	"encoding/base64"
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/message"
)

// MaxDepth is how deep tables and arrays may nest.
const MaxDepth = 32

// MaxHeaderBytes limits the headers that a publisher gives, as [Measure] counts them. AMQP must fit them in one frame.
const MaxHeaderBytes = 128 << 10

// ErrTooDeep refuses a table that nests beyond MaxDepth.
var ErrTooDeep = fault.Invalid("headers nest more than %d deep", MaxDepth)

// EncodeTable returns t as a JSON object, and the kinds of its values, a letter each, depth first.
// The kinds are empty when the JSON alone gives them.
func EncodeTable(t message.Table) (object, kinds string) {
	var e tableEncoder
	e.table(t)
	if !e.needsKinds {
		return string(e.json), ""
	}
	return string(e.json), string(e.kinds)
}

// AppendValue appends v as JSON.
func AppendValue(b []byte, v message.Value) []byte {
	e := tableEncoder{json: b}
	e.value(v)
	return e.json
}

type tableEncoder struct {
	json, kinds []byte
	needsKinds  bool
}

func (e *tableEncoder) table(t message.Table) {
	e.json = append(e.json, '{')
	for _, f := range t {
		e.json = jsonx.AppendName(e.json, f.Name)
		e.value(f.Value)
	}
	e.json = append(e.json, '}')
}

func (e *tableEncoder) value(v message.Value) {
	e.kinds = append(e.kinds, byte(v.Kind()))
	start := len(e.json)
	switch v.Kind() {
	case message.KindTable:
		t, _ := v.Table()
		e.table(t)
		return
	case message.KindArray:
		values, _ := v.Array()
		e.json = append(e.json, '[')
		for i, element := range values {
			if i > 0 {
				e.json = append(e.json, ',')
			}
			e.value(element)
		}
		e.json = append(e.json, ']')
		return
	case message.KindString:
		e.json = jsonx.AppendString(e.json, v.String())
		return
	}
	if f, _ := v.Float(); v.Kind() == message.KindBytes || math.IsNaN(f) || math.IsInf(f, 0) {
		e.json = jsonx.AppendString(e.json, v.String())
	} else {
		e.json = append(e.json, v.String()...)
	}
	e.needsKinds = e.needsKinds || naturalKind(jsonx.Raw(e.json[start:])) != v.Kind()
}

// naturalKind is the kind of a JSON value that comes with no letter.
func naturalKind(raw jsonx.Raw) message.Kind {
	switch {
	case raw.IsString():
		return message.KindString
	case raw.IsObject():
		return message.KindTable
	case raw.IsArray():
		return message.KindArray
	case raw == "null":
		return message.KindNull
	case raw == "true" || raw == "false":
		return message.KindBool
	}
	if _, err := strconv.ParseInt(string(raw), 10, 64); err == nil {
		return message.KindInt64
	}
	return message.KindFloat64
}

// DecodeTable is the reverse of EncodeTable. With no kinds, it reads any JSON object.
func DecodeTable(object, kinds string) (message.Table, error) {
	d := tableDecoder{kinds: kinds}
	t := d.table(jsonx.Raw(object), 1)
	return t, d.err
}

// DecodeTexts is DecodeTable for values that are given one by one, each as the text of its kind.
func DecodeTexts(texts message.Table, kinds string) (message.Table, error) {
	d := tableDecoder{kinds: kinds}
	t := make(message.Table, len(texts))
	for i, f := range texts {
		raw, _ := f.Value.Text()
		if nested := strings.HasPrefix(d.kinds, "A") || strings.HasPrefix(d.kinds, "F"); !nested {
			raw = string(jsonx.AppendString(nil, raw))
		} else if !json.Valid([]byte(raw)) {
			return nil, fault.Invalid("header %.64q is not JSON", f.Name)
		}
		t[i] = message.Field{Name: f.Name, Value: d.value(jsonx.Raw(raw), 1)}
	}
	return t, d.err
}

// Kinds returns the kinds of all of t's values, as EncodeTable does where they are needed.
func Kinds(t message.Table) string {
	var e tableEncoder
	e.table(t)
	return string(e.kinds)
}

// DecodeValue reads any JSON value.
func DecodeValue(raw jsonx.Raw) (message.Value, error) {
	var d tableDecoder
	v := d.value(raw, 1)
	return v, d.err
}

type tableDecoder struct {
	kinds string
	err   error
}

func (d *tableDecoder) table(raw jsonx.Raw, depth int) message.Table {
	d.expect(raw.IsObject(), raw, message.KindTable)
	t := message.Table{}
	for name, value := range raw.Members() {
		t = append(t, message.Field{Name: name, Value: d.value(value, depth)})
	}
	return t
}

func (d *tableDecoder) expect(ok bool, raw jsonx.Raw, kind message.Kind) {
	if !ok && d.err == nil {
		d.err = fault.Invalid("%.64q is not a header value of type %q", string(raw), rune(kind))
	}
}

func (d *tableDecoder) value(raw jsonx.Raw, depth int) message.Value {
	kind := naturalKind(raw)
	if d.kinds != "" {
		kind, d.kinds = message.Kind(d.kinds[0]), d.kinds[1:]
	}
	if d.err == nil && depth >= MaxDepth && (kind == message.KindTable || kind == message.KindArray) {
		d.err = ErrTooDeep
	}
	if d.err != nil {
		return message.Value{}
	}
	switch kind {
	case message.KindTable:
		return message.Nested(d.table(raw, depth+1))
	case message.KindArray:
		d.expect(raw.IsArray(), raw, kind)
		var values []message.Value
		for element := range raw.Elements() {
			values = append(values, d.value(element, depth+1))
		}
		return message.Array(values...)
	}
	v, ok := scalar(raw.Text(), kind)
	d.expect(ok, raw, kind)
	return v
}

func scalar(text string, kind message.Kind) (message.Value, bool) {
	switch kind {
	case message.KindNull:
		return message.Value{}, text == "null"
	case message.KindString:
		return message.String(text), true
	case message.KindBool:
		return message.Bool(text == "true"), text == "true" || text == "false"
	case message.KindBytes:
		b, err := base64.StdEncoding.DecodeString(text)
		return message.Bytes(b), err == nil
	case message.KindFloat32:
		f, err := strconv.ParseFloat(text, 32)
		return message.Float32(float32(f)), err == nil
	case message.KindFloat64:
		f, err := strconv.ParseFloat(text, 64)
		return message.Float(f), err == nil
	case message.KindDecimal:
		before, after, _ := strings.Cut(text, "e-")
		digits, digitsErr := strconv.ParseInt(before, 10, 32)
		scale, scaleErr := strconv.ParseUint(after, 10, 8)
		return message.Decimal(int32(digits), uint8(scale)), digitsErr == nil && scaleErr == nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	v := message.IntOf(kind, n)
	kept, isInt := v.Int()
	return v, err == nil && v.Kind() == kind && (!isInt || kept == n)
}

// Measure returns the bytes that t takes in an AMQP frame, near enough, or an error if it nests
// too deep or has a name that AMQP cannot carry.
func Measure(t message.Table) (int, error) { return measureTable(t, 1) }

func measureTable(t message.Table, depth int) (size int, err error) {
	for _, f := range t {
		if len(f.Name) > MaxShortText {
			return 0, fault.New(message.ErrTooLarge, "header name %.32q… is longer than %d bytes", f.Name, MaxShortText)
		}
		n, err := measureValue(f.Value, depth)
		if err != nil {
			return 0, err
		}
		size += 1 + len(f.Name) + n
	}
	return size, nil
}

func measureValue(v message.Value, depth int) (int, error) {
	const overhead = 5
	if v.Kind() != message.KindTable && v.Kind() != message.KindArray {
		text, _ := v.Text()
		return overhead + len(text), nil
	}
	if depth >= MaxDepth {
		return 0, ErrTooDeep
	}
	nested, _ := v.Table()
	values, _ := v.Array()
	for _, element := range values {
		nested = append(nested, message.Field{Value: element})
	}
	size, err := measureTable(nested, depth+1)
	return overhead + size, err
}
