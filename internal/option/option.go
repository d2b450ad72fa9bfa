// Package option gives each field of a struct one name and one text form, which the line protocol,
// JSON, flags and the file all use. Only fields with an opt tag are included:
//
//	MaxBytes int64 `opt:"max-bytes,size" help:"what the flag's help says"`
//
// "size" lets a number be written as 20MB, and "always" writes a field even when it is zero. A nil
// pointer is absent. The fields of an embedded struct count as the outer struct's.
package option

import (
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/message"
)

// Field describes one tagged field.
type Field struct {
	Name, Help string
	// Switch marks a boolean field, and List a field that takes repeated values. Table marks a message.Table. Its name
	// is a plural, such as headers, and it takes either a JSON object or header.KEY=VALUE.
	Switch, List, Table bool

	size, always bool
	index        []int
}

var fieldsByType sync.Map // reflect.Type → []Field

// Fields lists the tagged fields of T.
func Fields[T any]() []Field { return fieldsOf(reflect.TypeFor[T]()) }

func fieldsOf(t reflect.Type) []Field {
	cached, _ := fieldsByType.Load(t)
	if fields, ok := cached.([]Field); ok {
		return fields
	}
	var fields []Field
	for _, f := range reflect.VisibleFields(t) {
		tag, ok := f.Tag.Lookup("opt")
		if !ok {
			continue
		}
		words := strings.Split(tag, ",")
		fields = append(fields, Field{
			Name: words[0], Help: f.Tag.Get("help"), index: f.Index,
			Switch: f.Type.Kind() == reflect.Bool,
			List:   f.Type == reflect.TypeFor[[]string](),
			Table:  f.Type == reflect.TypeFor[message.Table](),
			size:   slices.Contains(words[1:], "size"), always: slices.Contains(words[1:], "always"),
		})
	}
	fieldsByType.Store(t, fields)
	return fields
}

// Pair is a named value. Literal says that Text is JSON, such as a number, and not a string.
type Pair struct {
	Name, Text string
	Literal    bool
}

// PairOf returns a JSON member as a Pair.
func PairOf(name string, raw jsonx.Raw) Pair { return Pair{name, raw.Text(), !raw.IsString()} }

// Value returns p's value as a header value.
func (p Pair) Value() (message.Value, error) {
	if p.Literal {
		return codec.DecodeValue(jsonx.Raw(p.Text))
	}
	return message.String(p.Text), nil
}

// Set stores each pair in the field of that name.
func Set[T any](target *T, pairs ...Pair) error {
	return setPairs(reflect.ValueOf(target).Elem(), pairs)
}

// SetStrictly is Set, but refuses a value that would have no effect: one that is empty, or that a later one would replace.
// A list may have any values.
func SetStrictly[T any](target *T, pairs ...Pair) error {
	if err := Set(target, pairs...); err != nil {
		return err
	}
	for _, f := range Fields[T]() {
		given := slices.DeleteFunc(slices.Clone(pairs), func(p Pair) bool { return p.Name != f.Name })
		switch {
		case f.List || len(given) == 0:
		case len(given) > 1:
			return fault.Invalid("option %s is given twice", f.Name)
		case given[0].Text == "":
			return fault.Invalid("option %s is empty", f.Name)
		}
	}
	return nil
}

func setPairs(v reflect.Value, pairs []Pair) error {
	fields := fieldsOf(v.Type())
	for _, p := range pairs {
		name, key, dotted := strings.Cut(p.Name, ".")
		i := slices.IndexFunc(fields, func(f Field) bool {
			if dotted { // header.KEY sets one member of the table headers
				return f.Table && key != "" && f.Name == name+"s"
			}
			return f.Name == name
		})
		if i < 0 {
			return Unknown(p.Name, fields)
		}
		if err := fields[i].set(v.FieldByIndex(fields[i].index), key, p); err != nil {
			return fault.Invalid("option %s: %s", name, strings.TrimPrefix(err.Error(), "invalid: "))
		}
	}
	return nil
}

// Reset sets the fields with these names to zero.
func Reset[T any](target *T, names ...string) error {
	fields := Fields[T]()
	for _, name := range names {
		i := slices.IndexFunc(fields, func(f Field) bool { return f.Name == name })
		if i < 0 {
			return Unknown(name, fields)
		}
		reflect.ValueOf(target).Elem().FieldByIndex(fields[i].index).SetZero()
	}
	return nil
}

// Unknown returns the error for an option that is not among the fields.
func Unknown(name string, fields []Field) error {
	if len(fields) == 0 {
		return fault.Invalid("unknown option %.64q: this takes none", name)
	}
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	return fault.Invalid("unknown option %.64q: the options are %s", name, strings.Join(names, ", "))
}

func (f Field) set(v reflect.Value, key string, p Pair) (err error) {
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch target := v.Addr().Interface().(type) {
	case *message.Table:
		return AddToTable(target, key, p)
	case *[]string:
		if raw := jsonx.Raw(p.Text); p.Literal && raw.IsArray() {
			for element := range raw.Elements() {
				*target = append(*target, element.Text())
			}
		} else {
			*target = append(*target, p.Text)
		}
	case *time.Duration:
		*target, err = p.Duration()
	case *time.Time:
		*target, err = ParseTime(p.Text)
	case encoding.TextUnmarshaler:
		err = target.UnmarshalText([]byte(p.Text))
	case *bool:
		*target, err = p.Bool()
	default:
		err = f.setPlain(v, p.Text)
	}
	return err
}

// Duration returns p's value as a span of time. A JSON number is milliseconds.
func (p Pair) Duration() (time.Duration, error) {
	if p.Literal {
		return ParseDuration(p.Text + "ms")
	}
	return ParseDuration(p.Text)
}

// Bool returns p's value as a boolean.
func (p Pair) Bool() (bool, error) {
	switch strings.ToLower(p.Text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, fault.Invalid("%.64q is not true or false", p.Text)
}

// AddToTable adds p's value to t under key. If key is empty, it adds the members of p's JSON object instead.
func AddToTable(t *message.Table, key string, p Pair) error {
	if key != "" {
		value, err := p.Value()
		*t = append(*t, message.Field{Name: key, Value: value})
		return err
	}
	if !jsonx.IsValidObject(p.Text) {
		return fault.Invalid("%.64q is not a JSON object", p.Text)
	}
	more, err := codec.DecodeTable(p.Text, "")
	*t = append(*t, more...)
	return err
}

func (f Field) setPlain(v reflect.Value, text string) error {
	if v.Kind() == reflect.String {
		v.SetString(text)
		return nil
	}
	if f.size {
		n, err := ParseSize(text)
		if err != nil {
			return err
		}
		text = strconv.FormatInt(n, 10)
	}
	if v.CanInt() {
		n, err := strconv.ParseInt(text, 10, v.Type().Bits())
		if err != nil {
			return fault.Invalid("%.64q is not a whole number that fits %d bits", text, v.Type().Bits())
		}
		v.SetInt(n)
		return nil
	}
	n, err := strconv.ParseUint(text, 10, v.Type().Bits())
	if err != nil {
		return fault.Invalid("%.64q is not a whole number from 0 to %d", text, ^uint64(0)>>(64-v.Type().Bits()))
	}
	v.SetUint(n)
	return nil
}

// Pairs returns the fields of source that are set.
func Pairs[T any](source T) []Pair { return appendPairs(nil, reflect.ValueOf(source)) }

// AppendPairs is like Pairs, but appends to a slice, which the caller can reuse for many sources.
func AppendPairs[T any](pairs []Pair, source *T) []Pair {
	return appendPairs(pairs, reflect.ValueOf(source).Elem())
}

func appendPairs(pairs []Pair, v reflect.Value) []Pair {
	fields := fieldsOf(v.Type())
	for i := range fields {
		f := &fields[i]
		value := v.FieldByIndex(f.index)
		if value.IsZero() && (!f.always || value.Kind() == reflect.Pointer) {
			continue
		}
		text, literal := format(reflect.Indirect(value))
		if pairs == nil {
			pairs = make([]Pair, 0, min(len(fields)-i, 8))
		}
		pairs = append(pairs, Pair{f.Name, text, literal})
	}
	return pairs
}

func format(v reflect.Value) (text string, literal bool) {
	switch v.Type() { // the most common types first, without the allocation of v.Interface
	case reflect.TypeFor[string]():
		return v.String(), false
	case reflect.TypeFor[int](), reflect.TypeFor[int64]():
		return strconv.FormatInt(v.Int(), 10), true
	}
	switch value := v.Interface().(type) {
	case message.Table:
		text, _ = codec.EncodeTable(value)
		return text, true
	case []string:
		values := make([]message.Value, len(value))
		for i, s := range value {
			values[i] = message.String(s)
		}
		return string(codec.AppendValue(nil, message.Array(values...))), true
	case time.Duration:
		return FormatDuration(value), false
	case time.Time:
		return value.UTC().Format(TimeLayout), false
	case fmt.Stringer:
		return value.String(), false
	default:
		return fmt.Sprint(value), v.Kind() != reflect.String
	}
}

// AppendMembers appends pairs to a JSON object that is being written.
func AppendMembers(b []byte, pairs ...Pair) []byte {
	for _, p := range pairs {
		b = jsonx.AppendName(b, p.Name)
		if p.Literal {
			b = append(b, p.Text...)
		} else {
			b = jsonx.AppendString(b, p.Text)
		}
	}
	return b
}

// JSON returns the fields of source that are set, as a JSON object.
func JSON[T any](source T) string {
	return string(append(AppendMembers([]byte{'{'}, Pairs(source)...), '}'))
}

// FromJSON is the reverse of JSON.
func FromJSON[T any](json string) (target T, err error) {
	for name, raw := range jsonx.Raw(json).Members() {
		if err := Set(&target, PairOf(name, raw)); err != nil {
			return target, err
		}
	}
	return target, nil
}

// Redeclaration holds the options that something has, and those that a second declaration asks for.
type Redeclaration[T any] struct{ Current, Asked T }

// Difference describes the first option in which asked differs from current, or returns "".
func Difference[T any](current, asked T) string {
	have, want := Pairs(current), Pairs(asked)
	if slices.Equal(have, want) {
		return ""
	}
	for _, f := range Fields[T]() {
		if a, b := describe(have, f.Name), describe(want, f.Name); a != b {
			return a + ", not " + b
		}
	}
	return ""
}

func describe(pairs []Pair, name string) string {
	for _, p := range pairs {
		if p.Name == name {
			return name + "=" + strconv.Quote(p.Text)
		}
	}
	return name + " unset"
}
