package message

import (
	"encoding/base64"
	"fmt"
	"math"
	"slices"
	"strconv"
)

// Table is an ordered list of named values: a message's headers, or a binding's arguments.
type Table []Field

// Field is one name and value of a [Table].
type Field struct {
	Name  string
	Value Value
}

// Get returns the first value with this name.
func (t Table) Get(name string) (Value, bool) {
	if i := t.index(name); i >= 0 {
		return t[i].Value, true
	}
	return Value{}, false
}

// With returns a copy of t in which name has this value.
func (t Table) With(name string, value Value) Table {
	changed := append(make(Table, 0, len(t)+1), t...)
	if i := t.index(name); i >= 0 {
		changed[i].Value = value
		return changed
	}
	return append(changed, Field{name, value})
}

// Without returns a copy of t that lacks name.
func (t Table) Without(name string) Table {
	return slices.DeleteFunc(t.clone(), func(f Field) bool { return f.Name == name })
}

func (t Table) index(name string) int {
	return slices.IndexFunc(t, func(f Field) bool { return f.Name == name })
}

func (t Table) clone() Table { return slices.Clone(t) }

// Kind is the type of a [Value]. The letters are the field types of AMQP 0-9-1, as RabbitMQ uses them.
type Kind byte

// The kinds of value.
const (
	KindNull    Kind = 'V'
	KindBool    Kind = 't'
	KindInt8    Kind = 'b'
	KindUint8   Kind = 'B'
	KindInt16   Kind = 's'
	KindUint16  Kind = 'u'
	KindInt32   Kind = 'I'
	KindUint32  Kind = 'i'
	KindInt64   Kind = 'l'
	KindFloat32 Kind = 'f'
	KindFloat64 Kind = 'd'
	KindDecimal Kind = 'D'
	KindString  Kind = 'S'
	KindBytes   Kind = 'x'
	KindTime    Kind = 'T'
	KindArray   Kind = 'A'
	KindTable   Kind = 'F'
)

// Value is a typed header value. It cannot be changed once made. The zero Value is null.
type Value struct {
	kind   Kind
	scale  uint8
	number int64
	text   string
	nested Table // an array's fields have no names
}

// String returns a text value.
func String(s string) Value { return Value{kind: KindString, text: s} }

// Bytes returns a binary value.
func Bytes(b []byte) Value { return Value{kind: KindBytes, text: string(b)} }

// Int returns a 64-bit integer.
func Int(n int64) Value { return Value{kind: KindInt64, number: n} }

// IntOf returns n as the given kind of integer, truncated to that kind's width. With [KindTime], n is Unix seconds. Any
// other kind gives a 64-bit integer.
func IntOf(kind Kind, n int64) Value {
	switch kind {
	case KindInt8:
		n = int64(int8(n))
	case KindUint8:
		n = int64(uint8(n))
	case KindInt16:
		n = int64(int16(n))
	case KindUint16:
		n = int64(uint16(n))
	case KindInt32:
		n = int64(int32(n))
	case KindUint32:
		n = int64(uint32(n))
	case KindTime:
	default:
		kind = KindInt64
	}
	return Value{kind: kind, number: n}
}

// Bool returns a boolean.
func Bool(b bool) Value {
	if b {
		return Value{kind: KindBool, number: 1}
	}
	return Value{kind: KindBool}
}

// Float returns a 64-bit floating-point number.
func Float(f float64) Value { return Value{kind: KindFloat64, number: int64(math.Float64bits(f))} }

// Float32 returns a 32-bit floating-point number.
func Float32(f float32) Value {
	return Value{kind: KindFloat32, number: int64(math.Float64bits(float64(f)))}
}

// Decimal returns digits divided by ten to the power of scale.
func Decimal(digits int32, scale uint8) Value {
	return Value{kind: KindDecimal, number: int64(digits), scale: scale}
}

// Array returns a list of values.
func Array(values ...Value) Value {
	nested := make(Table, len(values))
	for i, v := range values {
		nested[i].Value = v
	}
	return Value{kind: KindArray, nested: nested}
}

// Nested returns a table as a value.
func Nested(t Table) Value { return Value{kind: KindTable, nested: t.clone()} }

// Kind returns the value's type.
func (v Value) Kind() Kind {
	if v.kind == 0 {
		return KindNull
	}
	return v.kind
}

// Int returns an integer of any width, and whether v is one.
func (v Value) Int() (int64, bool) {
	switch v.kind {
	case KindInt8, KindUint8, KindInt16, KindUint16, KindInt32, KindUint32, KindInt64:
		return v.number, true
	}
	return 0, false
}

// Unix returns a time as Unix seconds, and whether v is a time.
func (v Value) Unix() (int64, bool) { return v.numberIf(v.kind == KindTime) }

// Bool returns a boolean, and whether v is one.
func (v Value) Bool() (value, ok bool) {
	n, ok := v.numberIf(v.kind == KindBool)
	return n != 0, ok
}

// Float returns a floating-point number of either width, and whether v is one.
func (v Value) Float() (float64, bool) {
	bits, ok := v.numberIf(v.kind == KindFloat32 || v.kind == KindFloat64)
	return math.Float64frombits(uint64(bits)), ok
}

// Decimal returns a decimal's digits and scale, and whether v is a decimal.
func (v Value) Decimal() (digits int32, scale uint8, ok bool) {
	n, ok := v.numberIf(v.kind == KindDecimal)
	return int32(n), v.scale, ok
}

func (v Value) numberIf(ok bool) (int64, bool) {
	if !ok {
		return 0, false
	}
	return v.number, true
}

// Text returns the contents of a text or binary value, and whether v is one.
func (v Value) Text() (string, bool) { return v.text, v.kind == KindString || v.kind == KindBytes }

// Array returns a list's values, and whether v is a list.
func (v Value) Array() ([]Value, bool) {
	if v.kind != KindArray {
		return nil, false
	}
	values := make([]Value, len(v.nested))
	for i, f := range v.nested {
		values[i] = f.Value
	}
	return values, true
}

// Table returns a nested table, and whether v is one.
func (v Value) Table() (Table, bool) {
	if v.kind != KindTable {
		return nil, false
	}
	return v.nested.clone(), true
}

// Equal reports whether two values are the same. It ignores the width of a number, and whether a string is text or
// binary.
func (v Value) Equal(other Value) bool {
	return v.family() == other.family() && v.number == other.number && v.scale == other.scale &&
		v.text == other.text && slices.EqualFunc(v.nested, other.nested, func(a, b Field) bool {
		return a.Name == b.Name && a.Value.Equal(b.Value)
	})
}

func (v Value) family() Kind {
	if _, ok := v.Int(); ok {
		return KindInt64
	}
	switch v.kind {
	case KindFloat32:
		return KindFloat64
	case KindBytes:
		return KindString
	}
	return v.Kind()
}

// String returns the value for people to read: text as it is, and binary in base64.
func (v Value) String() string {
	switch v.Kind() {
	case KindNull:
		return "null"
	case KindString:
		return v.text
	case KindBytes:
		return base64.StdEncoding.EncodeToString([]byte(v.text))
	case KindBool:
		return strconv.FormatBool(v.number != 0)
	case KindFloat32:
		return strconv.FormatFloat(math.Float64frombits(uint64(v.number)), 'g', -1, 32)
	case KindFloat64:
		return strconv.FormatFloat(math.Float64frombits(uint64(v.number)), 'g', -1, 64)
	case KindDecimal:
		return fmt.Sprintf("%de-%d", v.number, v.scale)
	case KindArray:
		values, _ := v.Array()
		return fmt.Sprint(values)
	case KindTable:
		return fmt.Sprint(v.nested)
	}
	return strconv.FormatInt(v.number, 10)
}
