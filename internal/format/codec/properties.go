package codec

import (
	"encoding/base64"
	"math"
	"strconv"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/message"
)

// MaxShortText is the longest name, routing key or text property, in bytes. It is AMQP's limit.
const MaxShortText = 255

// TextProperty is one of a message's properties that hold text.
type TextProperty struct {
	Name  string
	Bit   message.Property
	Field func(*message.Message) *string
}

// TextProperties names them as the file and the native protocol do.
var TextProperties = []TextProperty{
	{"content-type", message.ContentType, func(m *message.Message) *string { return &m.ContentType }},
	{"content-encoding", message.ContentEncoding, func(m *message.Message) *string { return &m.ContentEncoding }},
	{"correlation-id", message.CorrelationID, func(m *message.Message) *string { return &m.CorrelationID }},
	{"reply-to", message.ReplyTo, func(m *message.Message) *string { return &m.ReplyTo }},
	{"message-id", message.MessageID, func(m *message.Message) *string { return &m.MessageID }},
	{"type", message.Type, func(m *message.Message) *string { return &m.Type }},
	{"user-id", message.UserID, func(m *message.Message) *string { return &m.UserID }},
	{"app-id", message.AppID, func(m *message.Message) *string { return &m.AppID }},
	{"cluster-id", message.ClusterID, func(m *message.Message) *string { return &m.ClusterID }},
}

// Present returns the properties that m has: those that are not zero, and those marked explicit.
func Present(m *message.Message) message.Property {
	present := m.Explicit
	if len(m.ContentType)|len(m.ContentEncoding)|len(m.CorrelationID)|len(m.ReplyTo)|len(m.MessageID)|
		len(m.Type)|len(m.UserID)|len(m.AppID)|len(m.ClusterID) != 0 {
		for _, p := range TextProperties {
			if *p.Field(m) != "" {
				present |= p.Bit
			}
		}
	}
	if m.Timestamp != 0 {
		present |= message.Timestamp
	}
	if m.TTL != 0 {
		present |= message.TTL
	}
	if m.Priority != 0 {
		present |= message.Priority
	}
	return present
}

// Encode returns m's properties and headers as JSON objects; each is empty if m has none.
func Encode(m *message.Message) (properties, headers string) { return encode(m, m.Envelope) }

// EncodeWithoutEnvelope is Encode that leaves out m's envelope.
func EncodeWithoutEnvelope(m *message.Message) (properties, headers string) { return encode(m, "") }

func encode(m *message.Message, envelope string) (properties, headers string) {
	var kinds string
	if m.Headers != nil {
		headers, kinds = EncodeTable(m.Headers)
	}
	present := Present(m)
	if present == 0 && kinds == "" && envelope == "" {
		return "", headers
	}
	b := append(make([]byte, 0, 128+2*len(envelope)), '{')
	for _, p := range TextProperties {
		if present&p.Bit != 0 {
			b = jsonx.AppendString(jsonx.AppendName(b, p.Name), *p.Field(m))
		}
	}
	if present&message.Timestamp != 0 {
		b = strconv.AppendInt(jsonx.AppendName(b, "timestamp"), m.Timestamp, 10)
	}
	if present&message.TTL != 0 {
		b = strconv.AppendInt(jsonx.AppendName(b, "ttl"), m.TTL.Milliseconds(), 10)
	}
	if present&message.Priority != 0 {
		b = strconv.AppendInt(jsonx.AppendName(b, "priority"), int64(m.Priority), 10)
	}
	if present&message.Transient != 0 {
		b = strconv.AppendBool(jsonx.AppendName(b, "transient"), m.Transient)
	}
	if kinds != "" {
		b = jsonx.AppendString(jsonx.AppendName(b, "header-types"), kinds)
	}
	if envelope != "" {
		b = append(jsonx.AppendName(b, EnvelopeName), '"')
		b = append(base64.StdEncoding.AppendEncode(b, []byte(envelope)), '"')
	}
	return string(append(b, '}')), headers
}

// Decode is the reverse of Encode.
func Decode(m *message.Message, properties, headers string) (err error) {
	var kinds string
	for name, raw := range jsonx.Raw(properties).Members() {
		switch text := raw.Text(); {
		case name == "header-types":
			kinds = text
		case name == "transient":
			m.Explicit |= message.Transient
		case name == EnvelopeName:
			if err := SetEnvelope(m, text); err != nil {
				return err
			}
		case SetText(m, name, text):
		default:
			if err := setNumber(m, name, text); err != nil {
				return err
			}
		}
	}
	if headers != "" {
		m.Headers, err = DecodeTable(headers, kinds)
	}
	return err
}

// SetText sets the text property with this name, and reports whether there is one.
func SetText(m *message.Message, name, value string) bool {
	for _, p := range TextProperties {
		if p.Name == name {
			*p.Field(m) = value
			MarkIfZero(m, p.Bit, value == "")
			return true
		}
	}
	return false
}

// MarkIfZero notes that a property that was just set is present, in case its value is zero and so would look absent.
func MarkIfZero(m *message.Message, property message.Property, zero bool) {
	if m.Explicit &^= property; zero {
		m.Explicit |= property
	}
}

func setNumber(m *message.Message, name, text string) error {
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err == nil && name == "timestamp":
		m.Timestamp = n
		MarkIfZero(m, message.Timestamp, n == 0)
	case err == nil && name == "ttl" && n >= 0 && n <= math.MaxInt64/int64(time.Millisecond):
		m.TTL = time.Duration(n) * time.Millisecond
		MarkIfZero(m, message.TTL, n == 0)
	case err == nil && name == "priority" && n >= 0 && n <= math.MaxUint8:
		m.Priority = uint8(n)
		MarkIfZero(m, message.Priority, n == 0)
	default:
		return fault.Invalid("property %.64q cannot be %.64q", name, text)
	}
	return nil
}

// HasTTL reports whether m has a TTL of its own, which may be zero.
func HasTTL(m *message.Message) bool { return m.TTL != 0 || m.Explicit&message.TTL != 0 }

// UniqueKey returns the key in m's header [message.UniqueHeader], or "" if m has no valid one.
func UniqueKey(m *message.Message) string {
	header, _ := m.Headers.Get(message.UniqueHeader)
	if key, isText := header.Text(); isText && len(key) <= MaxShortText {
		return key
	}
	return ""
}
