package rabbit

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

func propertyName(p codec.TextProperty) string { return strings.ReplaceAll(p.Name, "-", "_") }

// MessageWith returns a message with the management API's properties. Unlike RabbitMQ's, it is durable
// unless delivery_mode is 1.
func MessageWith(properties Table) (*message.Message, error) {
	m, a := &message.Message{}, arguments{table: message.Table(properties), of: "the properties"}
	for _, p := range codec.TextProperties {
		if text, given := a.text(propertyName(p)); given {
			codec.SetText(m, p.Name, text)
		}
	}
	m.Headers, _ = typed(&a, "headers", "an object", message.Value.Table)
	if mode, _ := a.between("delivery_mode", 0, 2); mode == 1 {
		m.Transient, m.Explicit = true, m.Explicit|message.Transient
	}
	if n, given := a.between("priority", 0, math.MaxUint8); given {
		m.Priority = uint8(n)
		codec.MarkIfZero(m, message.Priority, n == 0)
	}
	if n, given := a.amount("timestamp"); given {
		m.Timestamp = n
		codec.MarkIfZero(m, message.Timestamp, n == 0)
	}
	if n, given := typed(&a, "expiration", "milliseconds, up to 10 years", func(v message.Value) (int64, bool) {
		n, err := strconv.ParseInt(v.String(), 10, 64)
		return n, err == nil && n >= 0 && n <= longestMillis
	}); given {
		m.TTL = time.Duration(n) * time.Millisecond
		codec.MarkIfZero(m, message.TTL, n == 0)
	}
	return m, a.err
}

// PropertiesOf is the reverse of MessageWith.
func PropertiesOf(m *message.Message) (t Table) {
	present := codec.Present(m)
	for _, p := range codec.TextProperties {
		if present&p.Bit != 0 {
			t.addIfMissing(propertyName(p), message.String(*p.Field(m)))
		}
	}
	if len(m.Headers) > 0 {
		t.addIfMissing("headers", message.Nested(m.Headers))
	}
	if !m.Transient {
		t.addNumber("delivery_mode", 2)
	} else if m.Explicit&message.Transient != 0 {
		t.addNumber("delivery_mode", 1)
	}
	if present&message.Priority != 0 {
		t.addIfMissing("priority", message.Int(int64(m.Priority)))
	}
	if present&message.Timestamp != 0 {
		t.addIfMissing("timestamp", message.Int(m.Timestamp))
	}
	if present&message.TTL != 0 {
		t.addText("expiration", strconv.FormatInt(m.TTL.Milliseconds(), 10))
	}
	return t
}
