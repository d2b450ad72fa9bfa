package amqp

import (
	"encoding/binary"
	"math"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// The frame types, the byte that ends every frame, and the sizes of what surrounds a payload.
const (
	frameMethod    = 1
	frameHeader    = 2
	frameBody      = 3
	frameHeartbeat = 8
	frameEnd       = 0xCE

	frameHeadBytes = 7
	frameOverhead  = frameHeadBytes + 1
)

// encoder appends fields to a buffer. As with append, each method returns the result.
type encoder []byte

// open starts a frame. Its size is filled in by close.
func (e encoder) open(kind uint8, channel uint16) encoder {
	return append(e, kind, byte(channel>>8), byte(channel), 0, 0, 0, 0)
}

// close ends the frame that was opened at start.
func (e encoder) close(start int) encoder { return append(e.setSize(start+frameHeadBytes), frameEnd) }

// setSize writes the number of bytes from start to the end of e into the four bytes before start.
func (e encoder) setSize(start int) encoder {
	binary.BigEndian.PutUint32(e[start-4:], uint32(len(e)-start))
	return e
}

func (e encoder) uint8(n uint8) encoder   { return append(e, n) }
func (e encoder) uint16(n uint16) encoder { return binary.BigEndian.AppendUint16(e, n) }
func (e encoder) uint32(n uint32) encoder { return binary.BigEndian.AppendUint32(e, n) }
func (e encoder) uint64(n uint64) encoder { return binary.BigEndian.AppendUint64(e, n) }

// count appends a number of messages, capped at what 32 bits hold.
func (e encoder) count(n int64) encoder { return e.uint32(uint32(min(n, math.MaxUint32))) }

func (e encoder) bool(b bool) encoder {
	if b {
		return append(e, 1)
	}
	return append(e, 0)
}

// shortText truncates s to 255 bytes, since a key that came from Redis may be longer.
func (e encoder) shortText(s string) encoder {
	s = s[:min(len(s), codec.MaxShortText)]
	return append(append(e, byte(len(s))), s...)
}

func (e encoder) longText(s string) encoder { return append(e.uint32(uint32(len(s))), s...) }

func (e encoder) table(t message.Table) encoder { return e.tableWith(t, nil) }

// tableWith appends t. If extra is not nil, it is appended too, and replaces any field of the same name.
func (e encoder) tableWith(t message.Table, extra *message.Field) encoder {
	e = e.uint32(0)
	start := len(e)
	for i := range t {
		if extra == nil || t[i].Name != extra.Name {
			e = e.shortText(t[i].Name).value(t[i].Value)
		}
	}
	if extra != nil {
		e = e.shortText(extra.Name).value(extra.Value)
	}
	return e.setSize(start)
}

func (e encoder) value(v message.Value) encoder {
	kind := v.Kind()
	e = e.uint8(uint8(kind))
	n, _ := v.Int()
	switch kind {
	case message.KindBool:
		b, _ := v.Bool()
		return e.bool(b)
	case message.KindInt8, message.KindUint8:
		return e.uint8(uint8(n))
	case message.KindInt16, message.KindUint16:
		return e.uint16(uint16(n))
	case message.KindInt32, message.KindUint32:
		return e.uint32(uint32(n))
	case message.KindInt64:
		return e.uint64(uint64(n))
	case message.KindTime:
		seconds, _ := v.Unix()
		return e.uint64(uint64(seconds))
	case message.KindFloat32:
		f, _ := v.Float()
		return e.uint32(math.Float32bits(float32(f)))
	case message.KindFloat64:
		f, _ := v.Float()
		return e.uint64(math.Float64bits(f))
	case message.KindDecimal:
		digits, scale, _ := v.Decimal()
		return e.uint8(scale).uint32(uint32(digits))
	case message.KindString, message.KindBytes:
		text, _ := v.Text()
		return e.longText(text)
	case message.KindTable:
		t, _ := v.Table()
		return e.table(t)
	case message.KindArray:
		values, _ := v.Array()
		e = e.uint32(0)
		start := len(e)
		for _, element := range values {
			e = e.value(element)
		}
		return e.setSize(start)
	}
	return e
}
