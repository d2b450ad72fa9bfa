package roundtrip

import (
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// random makes messages and their parts. It favours the values that an encoding is likely to get wrong.
type random struct{ *rand.Rand }

func pick[T any](r random, choices ...T) T { return choices[r.IntN(len(choices))] }

func (r random) oneIn(n int) bool { return r.IntN(n) == 0 }

var awkwardTexts = []string{
	"", " ", "a", "a b", " a ", "a.b.c", "*", "#", "a=b", "a,b", ":a", "a :b", "{3}", `"`, `\`, `\udc80`, "'", "\n", "\r\n", "\t",
	"\x00", "a\x00b", "\xff", "\xc3", "\xed\xb2\x80", "\x1a", "é€😀", "\u2028", "\ufeff", "\ufffd", "-a",
	"0", "-0", "1.0", "1e3", "null", "true", "{}", "[]", `{"a": 1, "a": 2}`, "body", "/w==",
}

// text returns up to longest bytes, which need not be UTF-8.
func (r random) text(longest int) string {
	switch r.IntN(12) {
	case 0:
		return strings.Repeat(pick(r, "k", "\xff", "\x00", `"`), longest)
	case 1, 2:
		b := make([]byte, r.IntN(min(longest, 300)))
		for i := range b {
			b[i] = byte(r.Uint32())
		}
		return string(b)
	}
	return pick(r, awkwardTexts...)
}

func (r random) short() string { return r.text(codec.MaxShortText) }

func (r random) body() []byte { return []byte(r.text(pick(r, 100, 100, 9000, 70_000))) }

func (r random) integer() int64 {
	return pick(r, 0, 1, -1, math.MaxInt64, math.MinInt64, 1<<53+1, r.Int64())
}

func (r random) float() float64 {
	return pick(r, 0, math.Copysign(0, -1), 1, 0.1, 1e300, math.SmallestNonzeroFloat64, math.Inf(1), math.Inf(-1), math.NaN(), r.NormFloat64())
}

func (r random) value(depth int) message.Value {
	switch choice := r.IntN(12); {
	case choice == 0:
		return message.Value{}
	case choice == 1:
		return message.Bool(r.oneIn(2))
	case choice == 2:
		return message.Float(r.float())
	case choice == 3:
		return message.Float32(float32(r.float()))
	case choice == 4:
		return message.Decimal(int32(r.integer()), uint8(r.integer()))
	case choice == 5:
		return message.Bytes([]byte(r.text(2000)))
	case choice <= 7:
		return message.IntOf(pick(r, message.KindInt8, message.KindUint8, message.KindInt16, message.KindUint16,
			message.KindInt32, message.KindUint32, message.KindInt64, message.KindTime), r.integer())
	case choice == 8 && depth < 3:
		return message.Nested(r.table(depth + 1))
	case choice == 9 && depth < 3:
		values := make([]message.Value, r.IntN(4))
		for i := range values {
			values[i] = r.value(depth + 1)
		}
		return message.Array(values...)
	}
	return message.String(r.text(2000))
}

// table may be empty, and may repeat a name.
func (r random) table(depth int) message.Table {
	table := message.Table{}
	for range r.IntN(5) {
		table = append(table, message.Field{Name: r.short(), Value: r.value(depth)})
	}
	return table
}

// message returns a message with no exchange, key or delay.
func (r random) message() message.Message {
	m := message.Message{Body: r.body(), Transient: r.oneIn(4)}
	if r.oneIn(2) {
		m.Headers = r.table(0)
	}
	if r.oneIn(10) { // headers that the broker also writes
		m.Headers = m.Headers.With(pick(r, "x-death", "x-first-death-queue", "x-delivery-count", "x-stream-offset"), r.value(0))
	}
	if r.oneIn(60) { // nearly the largest headers, of bytes that JSON must escape
		m.Headers = message.Table{{Name: "large", Value: message.String(strings.Repeat("\xff", 128<<10-20))}}
	}
	if m.Transient && r.oneIn(2) {
		m.Explicit |= message.Transient
	}
	if r.oneIn(10) {
		m.Fields, m.Body = true, []byte(pick(r, `{}`, `{"a": 1, "a": [null]} `, "{\"\xff\": \"\\udc80\"}"))
	}
	for _, property := range codec.TextProperties {
		if r.oneIn(8) {
			codec.SetText(&m, property.Name, r.short())
		}
	}
	if r.oneIn(2) {
		m.Priority = pick[uint8](r, 0, 1, 4, 5, 9, 255)
		codec.MarkIfZero(&m, message.Priority, m.Priority == 0)
	}
	if r.oneIn(4) {
		m.Timestamp = r.integer()
		codec.MarkIfZero(&m, message.Timestamp, m.Timestamp == 0)
	}
	if r.oneIn(6) {
		m.TTL = pick(r, time.Hour+time.Millisecond, 3650*24*time.Hour)
	}
	return m
}
