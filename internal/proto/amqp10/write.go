package amqp10

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/coney/coney/message"
)

// longestString is the longest header value that RabbitMQ sends as a string. It sends a longer one as binary.
const longestString = 4096

// compound is a list or a map that is being appended to a buffer.
type compound struct {
	// start is where the compound starts, with its descriptor if it is a section. head is where its format code is.
	start, head int
	count       int
}

// wideHead is the size of a compound's format code, 4-byte length and 4-byte count.
const wideHead = 1 + 4 + 4

func beginCompound(b []byte, code byte) ([]byte, compound) {
	return append(b, code|wide, 0, 0, 0, 0, 0, 0, 0, 0), compound{start: len(b), head: len(b)}
}

func beginSection(b []byte, kind, code byte) ([]byte, compound) {
	start := len(b)
	b, c := beginCompound(append(b, codeDescribed, codeSmallUlong, kind), code)
	c.start = start
	return b, c
}

// end fills in the length and the count, in the shortest form.
func (c compound) end(b []byte) []byte {
	code, content := b[c.head]&^wide, b[c.head+wideHead:]
	switch {
	case c.count == 0 && code == codeList:
		return append(b[:c.head], codeList0)
	case len(content) < math.MaxUint8:
		return append(append(b[:c.head], code, byte(1+len(content)), byte(c.count)), content...)
	}
	binary.BigEndian.PutUint32(b[c.head+1:], uint32(4+len(content)))
	binary.BigEndian.PutUint32(b[c.head+5:], uint32(c.count))
	return b
}

// endUnlessEmpty is end for a section that is left out when it has nothing in it.
func (c compound) endUnlessEmpty(b []byte) []byte {
	if c.count == 0 {
		return b[:c.start]
	}
	return c.end(b)
}

// field appends nulls to a list up to a field's position. The caller appends the field's value.
func (c *compound) field(b []byte, position int) []byte {
	for ; c.count < position; c.count++ {
		b = append(b, codeNull)
	}
	c.count++
	return b
}

// key appends a map's key, as a string or a symbol. The caller appends the value.
func (c *compound) key(b []byte, code byte, name string) []byte {
	c.count += 2
	return appendText(b, code, name)
}

func appendVariable[T string | []byte](b []byte, code byte, content T) []byte {
	if len(content) <= math.MaxUint8 {
		return append(append(b, code, byte(len(content))), content...)
	}
	return append(binary.BigEndian.AppendUint32(append(b, code|wide), uint32(len(content))), content...)
}

// appendText appends a string or a symbol. It replaces bytes that are not UTF-8, which some clients refuse.
func appendText(b []byte, code byte, text string) []byte {
	return appendVariable(b, code, validText(text))
}

func validText(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	return strings.ToValidUTF8(text, "\ufffd")
}

// appendStringOrBinary appends text as a string if it is UTF-8.
func appendStringOrBinary(b []byte, text string) []byte {
	if utf8.ValidString(text) {
		return appendVariable(b, codeString, text)
	}
	return appendVariable(b, codeBinary, text)
}

// parseUUID returns the bytes of a UUID that is written as a URN.
func parseUUID(text string) (uuid []byte, ok bool) {
	text, ok = strings.CutPrefix(text, uuidPrefix)
	if !ok || len(text) != 36 {
		return nil, false
	}
	uuid, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
	return uuid, err == nil && len(uuid) == 16
}

func appendBool(b []byte, value bool) []byte {
	if value {
		return append(b, codeTrue)
	}
	return append(b, codeFalse)
}

func appendUint(b []byte, n uint32) []byte {
	switch {
	case n == 0:
		return append(b, codeUint0)
	case n <= math.MaxUint8:
		return append(b, codeSmallUint, byte(n))
	}
	return binary.BigEndian.AppendUint32(append(b, codeUint), n)
}

func appendTimestamp(b []byte, seconds int64) []byte {
	seconds = min(max(seconds, math.MinInt64/1000), math.MaxInt64/1000)
	return binary.BigEndian.AppendUint64(append(b, codeTimestamp), uint64(seconds*1000))
}

func appendDouble(b []byte, f float64) []byte {
	return binary.BigEndian.AppendUint64(append(b, codeDouble), math.Float64bits(f))
}

func appendInteger(b []byte, kind message.Kind, n int64) []byte {
	// RabbitMQ's Go client misreads a negative number in the 1-byte form of an int or a long.
	switch isSmall := 0 <= n && n <= math.MaxInt8; {
	case kind == message.KindInt8:
		return append(b, codeByte, byte(n))
	case kind == message.KindUint8:
		return append(b, codeUbyte, byte(n))
	case kind == message.KindInt16:
		return binary.BigEndian.AppendUint16(append(b, codeShort), uint16(n))
	case kind == message.KindUint16:
		return binary.BigEndian.AppendUint16(append(b, codeUshort), uint16(n))
	case kind == message.KindUint32:
		return appendUint(b, uint32(n))
	case kind == message.KindInt32 && isSmall:
		return append(b, codeSmallInt, byte(n))
	case kind == message.KindInt32:
		return binary.BigEndian.AppendUint32(append(b, codeInt), uint32(n))
	case isSmall:
		return append(b, codeSmallLong, byte(n))
	}
	return binary.BigEndian.AppendUint64(append(b, codeLong), uint64(n))
}

// appendValue appends a header's value.
func appendValue(b []byte, v message.Value) []byte {
	if n, ok := v.Int(); ok {
		return appendInteger(b, v.Kind(), n)
	}
	switch v.Kind() {
	case message.KindString, message.KindBytes:
		text, _ := v.Text()
		if v.Kind() == message.KindString && len(text) <= longestString && isPlainText(text) {
			return appendVariable(b, codeString, text)
		}
		return appendVariable(b, codeBinary, text)
	case message.KindBool:
		value, _ := v.Bool()
		return appendBool(b, value)
	case message.KindFloat32:
		f, _ := v.Float()
		return binary.BigEndian.AppendUint32(append(b, codeFloat), math.Float32bits(float32(f)))
	case message.KindFloat64:
		f, _ := v.Float()
		return appendDouble(b, f)
	case message.KindDecimal:
		digits, scale, _ := v.Decimal()
		return appendDouble(b, float64(digits)/math.Pow10(int(scale)))
	case message.KindTime:
		seconds, _ := v.Unix()
		return appendTimestamp(b, seconds)
	case message.KindArray:
		values, _ := v.Array()
		b, list := beginCompound(b, codeList)
		for i, element := range values {
			b = appendValue(list.field(b, i), element)
		}
		return list.end(b)
	case message.KindTable:
		table, _ := v.Table()
		b, entries := beginCompound(b, codeMap)
		for _, f := range withoutRepeats(table) {
			b = appendValue(entries.key(b, codeSymbol, f.Name), f.Value)
		}
		return entries.end(b)
	}
	return append(b, codeNull)
}

// withoutRepeats keeps the first field of each name, since a map's keys must differ. It does not change t.
func withoutRepeats(t message.Table) message.Table {
	const few = 16
	needsWork := len(t) > few
	for i := 0; i < len(t) && !needsWork; i++ {
		_, isRepeat := t[:i].Get(t[i].Name)
		needsWork = isRepeat || !utf8.ValidString(t[i].Name)
	}
	if !needsWork {
		return t
	}
	seen := make(map[string]bool, len(t))
	return slices.DeleteFunc(slices.Clone(t), func(f message.Field) bool {
		name := validText(f.Name)
		isRepeat := seen[name]
		seen[name] = true
		return isRepeat
	})
}
