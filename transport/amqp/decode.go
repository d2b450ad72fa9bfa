package amqp

import (
	"encoding/binary"
	"math"
	"strings"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// valueBytes is about what one decoded table value takes in memory. In a frame, a value may take only one byte.
const valueBytes = 80

var (
	errShortFrame = frameError.because("a field runs past the end of its frame or table")
	errTooDeep    = syntaxError.because("tables and arrays nest more than %d deep", codec.MaxDepth)
)

// decoder reads the fields of one frame. After its first error, it returns zero values.
type decoder struct {
	frame []byte
	at    int
	// shared, if set, is a copy of frame. Strings are then sliced from it, so that they cost one allocation together.
	shared string
	values int
	err    *exception
}

func (d *decoder) fail(e *exception) {
	d.at = len(d.frame)
	if d.err == nil {
		d.err = e
	}
}

func (d *decoder) more() bool { return d.err == nil && d.at < len(d.frame) }

// finish returns what was wrong with the frame, if anything.
func (d *decoder) finish() *exception {
	if d.more() {
		d.fail(frameError.because("%d bytes follow the last field", len(d.frame)-d.at))
	}
	return d.err
}

func (d *decoder) take(n uint32) []byte {
	if uint64(n) > uint64(len(d.frame)-d.at) {
		d.fail(errShortFrame)
		return nil
	}
	d.at += int(n)
	return d.frame[d.at-int(n) : d.at]
}

func (d *decoder) uint8() uint8 {
	if b := d.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (d *decoder) uint16() uint16 {
	if b := d.take(2); b != nil {
		return binary.BigEndian.Uint16(b)
	}
	return 0
}

func (d *decoder) uint32() uint32 {
	if b := d.take(4); b != nil {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

func (d *decoder) uint64() uint64 {
	if b := d.take(8); b != nil {
		return binary.BigEndian.Uint64(b)
	}
	return 0
}

func (d *decoder) text(n uint32) string {
	b := d.take(n)
	if d.shared != "" {
		return d.shared[d.at-len(b) : d.at]
	}
	return string(b)
}

func (d *decoder) shortText() string { return d.text(uint32(d.uint8())) }
func (d *decoder) longText() string  { return d.text(d.uint32()) }

// repeatedText is shortText, but allocates nothing if the text equals *last. It stores the text in *last.
func (d *decoder) repeatedText(last *string) string {
	if b := d.take(uint32(d.uint8())); string(b) != *last {
		*last = string(b)
	}
	return *last
}

// each reads the length of a table or an array, and calls read until that many bytes are consumed.
func (d *decoder) each(depth int, read func()) {
	if depth > codec.MaxDepth {
		d.fail(errTooDeep)
	}
	size, whole := len(d.take(d.uint32())), d.frame
	d.frame, d.at = whole[:d.at], d.at-size
	for d.more() {
		read()
	}
	d.frame = whole
}

func (d *decoder) table(depth int) message.Table {
	t := message.Table{}
	d.each(depth, func() { t = append(t, message.Field{Name: d.shortText(), Value: d.value(depth)}) })
	return t
}

func (d *decoder) value(depth int) message.Value {
	d.values++
	switch kind := message.Kind(d.uint8()); kind {
	case message.KindNull:
		return message.Value{}
	case message.KindBool:
		return message.Bool(d.uint8() != 0)
	case message.KindInt8, message.KindUint8:
		return message.IntOf(kind, int64(d.uint8()))
	case message.KindInt16, message.KindUint16:
		return message.IntOf(kind, int64(d.uint16()))
	case 'U': // the specification's letter for a 16-bit integer, which RabbitMQ calls s
		return message.IntOf(message.KindInt16, int64(d.uint16()))
	case message.KindInt32, message.KindUint32:
		return message.IntOf(kind, int64(d.uint32()))
	case message.KindInt64, message.KindTime, 'L':
		return message.IntOf(kind, int64(d.uint64()))
	case message.KindFloat32:
		return message.Float32(math.Float32frombits(d.uint32()))
	case message.KindFloat64:
		return message.Float(math.Float64frombits(d.uint64()))
	case message.KindDecimal:
		scale := d.uint8()
		return message.Decimal(int32(d.uint32()), scale)
	case message.KindString:
		return message.String(d.longText())
	case message.KindBytes:
		return message.Bytes(d.take(d.uint32()))
	case message.KindTable:
		return message.Nested(d.table(depth + 1))
	case message.KindArray:
		var values []message.Value
		d.each(depth+1, func() { values = append(values, d.value(depth+1)) })
		return message.Array(values...)
	default:
		d.fail(frameError.because("a table has a value of the unknown type %q", rune(kind)))
		return message.Value{}
	}
}

// RabbitMQ drops line ends from names, since names that are read from configuration files often have one.
var lineEnds = strings.NewReplacer("\n", "", "\r", "")

// fields reads a method's arguments into c.
func (d *decoder) fields(c *command) {
	layout := c.method.layout
	if layout != "db" {
		c.fields = &fields{}
	}
	texts, numbers := 0, 0
	for _, letter := range []byte(layout) {
		switch letter {
		case '-':
			d.take(2)
		case 'b':
			c.bits = bits(d.uint8())
		case 'd':
			c.tag = d.uint64()
		case 't':
			c.table = d.table(1)
		case '2':
			c.numbers[numbers], numbers = uint32(d.uint16()), numbers+1
		case '4':
			c.numbers[numbers], numbers = d.uint32(), numbers+1
		case 's':
			c.texts[texts], texts = d.shortText(), texts+1
		case 'n':
			c.texts[texts], texts = lineEnds.Replace(d.shortText()), texts+1
		case 'S':
			c.texts[texts], texts = d.longText(), texts+1
		}
	}
}
