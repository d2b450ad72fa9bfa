package direct

import (
	"math"
	"unsafe"
)

// Kind is the type of a Value.
type Kind uint8

// SQLite's five types.
const (
	KindNull Kind = iota
	KindInteger
	KindReal
	KindText
	KindBlob
)

// Value is an argument of a statement. The zero Value is NULL.
type Value struct {
	Kind Kind
	// Number is an integer, or the bits of a real.
	Number int64
	// Content is a text, or the bytes of a blob.
	Content string
}

// Integer returns n as a Value.
func Integer(n int64) Value { return Value{Kind: KindInteger, Number: n} }

// Real returns x as a Value.
func Real(x float64) Value { return Value{Kind: KindReal, Number: int64(math.Float64bits(x))} }

// Text returns text as a Value.
func Text(text string) Value { return Value{Kind: KindText, Content: text} }

// Blob returns b as a Value, or NULL if b is nil. It does not copy b, so b must not change while the Value is in use.
func Blob(b []byte) Value {
	if b == nil {
		return Value{}
	}
	return Value{Kind: KindBlob, Content: unsafe.String(unsafe.SliceData(b), len(b))}
}

// Size returns the bytes of the texts and blobs among values.
func Size(values []Value) (bytes int) {
	for i := range values {
		bytes += len(values[i].Content)
	}
	return bytes
}
