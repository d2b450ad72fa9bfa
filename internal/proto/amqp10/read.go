package amqp10

import (
	"encoding/hex"
	"errors"
	"iter"
	"math"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// maxValues bounds the values that are read from one message. Headers with more would be too large to store, since a
// header value counts as at least 6 bytes, and a map's entry is two values.
const maxValues = codec.MaxHeaderBytes / 3

var (
	errMalformed = errors.New("not AMQP 1.0")
	errTooMany   = fault.New(message.ErrTooLarge, "the message's sections hold more than %d values", maxValues)
	errTooDeep   = fault.New(message.ErrTooLarge, "the message's sections nest more than %d deep", codec.MaxDepth)
)

// item is an encoded value. The zero item is a described value, which is never converted.
type item struct {
	// code is the format code, without the bit wide.
	code   byte
	isWide bool
	// content is what follows the format code and the length.
	content string
}

// reader reads values. After its first error, it reads nothing more.
type reader struct {
	values uint64
	err    error
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *reader) take(s string, n uint64) (taken, rest string) {
	if n > uint64(len(s)) {
		r.fail(errMalformed)
		return "", ""
	}
	return s[:n], s[n:]
}

// bigEndian returns the unsigned number in at most 8 bytes.
func bigEndian(s string) (n uint64) {
	for i := range len(s) {
		n = n<<8 | uint64(s[i])
	}
	return n
}

// length reads a length or a count.
func (r *reader) length(s string, isWide bool) (n uint64, rest string) {
	width := uint64(1)
	if isWide {
		width = 4
	}
	digits, rest := r.take(s, width)
	return bigEndian(digits), rest
}

// constructor reads a format code, and passes over any descriptors before it.
func (r *reader) constructor(s string) (code byte, isDescribed bool, rest string) {
	// descriptors counts those that have begun. A descriptor is a value, and so may have a descriptor itself.
	for descriptors := 0; r.err == nil; {
		var first string
		first, s = r.take(s, 1)
		switch code = byte(bigEndian(first)); {
		case code == codeDescribed:
			descriptors++
			isDescribed = true
		case descriptors == 0:
			return code, isDescribed, s
		default:
			_, s = r.content(code, s)
			descriptors--
		}
	}
	return codeNull, false, ""
}

// content reads what follows a format code.
func (r *reader) content(code byte, s string) (it item, rest string) {
	it.code = code
	var size uint64
	switch category := code >> 4; {
	case category < 4:
		r.fail(errMalformed)
	case category < 0xa:
		size = 1 << (category - 4) >> 1 // 0, 1, 2, 4, 8 or 16
	default:
		it.code, it.isWide = code&^wide, code&wide != 0
		size, s = r.length(s, it.isWide)
	}
	if it.content, rest = r.take(s, size); r.err != nil {
		return item{}, ""
	}
	return it, rest
}

// next reads a value, without looking inside it.
func (r *reader) next(s string) (it item, rest string) {
	code, isDescribed, s := r.constructor(s)
	if it, rest = r.content(code, s); isDescribed {
		return item{}, rest
	}
	return it, rest
}

// elements yields the values in a list or an array, with their positions. Any other item has none.
func (r *reader) elements(of item) iter.Seq2[int, item] {
	return func(yield func(int, item) bool) {
		switch of.code {
		case codeList:
			r.yieldList(of, yield)
		case codeArray:
			r.yieldArray(of, yield)
		}
	}
}

// yieldList goes by the list's length. Like RabbitMQ, it ignores the count.
func (r *reader) yieldList(of item, yield func(int, item) bool) {
	_, s := r.length(of.content, of.isWide)
	for i := 0; s != "" && r.count(1); i++ {
		var it item
		if it, s = r.next(s); r.err != nil || !yield(i, it) {
			return
		}
	}
}

func (r *reader) yieldArray(of item, yield func(int, item) bool) {
	n, s := r.length(of.content, of.isWide)
	if n == 0 {
		return
	}
	code, isDescribed, s := r.constructor(s)
	if isDescribed || !r.count(n) {
		return
	}
	for i := range int(n) {
		var it item
		if it, s = r.content(code, s); r.err != nil || !yield(i, it) {
			return
		}
	}
}

// count notes that n more values are about to be read, and reports whether they may be.
func (r *reader) count(n uint64) bool {
	if r.values += n; r.values > maxValues {
		r.fail(errTooMany)
	}
	return r.err == nil
}

// entries yields the keys and values of a map, and also ignores the count. Any other item has none.
func (r *reader) entries(of item) iter.Seq2[item, item] {
	return func(yield func(item, item) bool) {
		if of.code != codeMap {
			return
		}
		for _, s := r.length(of.content, of.isWide); s != "" && r.count(2); {
			var key, it item
			key, s = r.next(s)
			if it, s = r.next(s); r.err != nil || !yield(key, it) {
				return
			}
		}
	}
}

func (it item) isText() bool {
	return it.code == codeString || it.code == codeSymbol || it.code == codeBinary
}

func (it item) isUlong() bool {
	return it.code == codeUlong0 || it.code == codeSmallUlong || it.code == codeUlong
}

// uuid returns a UUID as a URN.
func (it item) uuid() string {
	digits := hex.EncodeToString([]byte(it.content))
	return uuidPrefix + digits[:8] + "-" + digits[8:12] + "-" + digits[12:16] + "-" + digits[16:20] + "-" + digits[20:]
}

// value converts an item to a header value, or returns false if headers have no type for it. A header is at depth 1.
func (r *reader) value(it item, depth int) (_ message.Value, ok bool) {
	isCompound := it.code == codeList0 || it.code == codeList || it.code == codeArray || it.code == codeMap
	switch {
	case !isCompound:
		return it.scalar()
	case depth >= codec.MaxDepth:
		r.fail(errTooDeep)
		return message.Value{}, false
	case it.code == codeMap:
		return message.Nested(r.table(it, depth+1)), true
	}
	var values []message.Value
	for _, element := range r.elements(it) {
		if v, ok := r.value(element, depth+1); ok {
			values = append(values, v)
		}
	}
	return message.Array(values...), true
}

// table leaves out the entries whose key or value a table cannot hold.
func (r *reader) table(of item, depth int) (t message.Table) {
	for key, it := range r.entries(of) {
		if !key.isText() || len(key.content) > codec.MaxShortText {
			continue
		}
		if v, ok := r.value(it, depth); ok {
			t = append(t, message.Field{Name: key.content, Value: v})
		}
	}
	return t
}

func (it item) scalar() (_ message.Value, ok bool) {
	if it.isText() {
		return message.String(it.content), true
	}
	n := int64(bigEndian(it.content))
	switch it.code {
	case codeNull:
		return message.Value{}, true
	case codeTrue, codeFalse, codeBool:
		return message.Bool(it.code == codeTrue || n != 0), true
	case codeUbyte:
		return message.IntOf(message.KindUint8, n), true
	case codeByte:
		return message.IntOf(message.KindInt8, n), true
	case codeUshort:
		return message.IntOf(message.KindUint16, n), true
	case codeShort:
		return message.IntOf(message.KindInt16, n), true
	case codeUint0, codeSmallUint, codeUint:
		return message.IntOf(message.KindUint32, n), true
	case codeSmallInt:
		return message.IntOf(message.KindInt32, int64(int8(n))), true
	case codeInt:
		return message.IntOf(message.KindInt32, n), true
	case codeSmallLong:
		return message.Int(int64(int8(n))), true
	case codeUlong0, codeSmallUlong, codeUlong, codeLong:
		return message.Int(n), true
	case codeFloat:
		f := math.Float32frombits(uint32(n))
		return message.Float32(f), isFinite(float64(f))
	case codeDouble:
		f := math.Float64frombits(uint64(n))
		return message.Float(f), isFinite(f)
	case codeTimestamp:
		return message.IntOf(message.KindTime, n/1000), true
	case codeUUID:
		return message.String(it.uuid()), true
	}
	return message.Value{}, false
}

// integer returns an integer of any type, and whether the item is one.
func (it item) integer() (int64, bool) {
	v, _ := it.scalar()
	return v.Int()
}

// milliseconds returns a timestamp, and whether the item is one.
func (it item) milliseconds() (int64, bool) {
	if it.code != codeTimestamp {
		return 0, false
	}
	return int64(bigEndian(it.content)), true
}

func isFinite(f float64) bool { return !math.IsNaN(f) && !math.IsInf(f, 0) }
