package amqp

import (
	"encoding/binary"
	"math"
	mathbits "math/bits"
	"strconv"
	"time"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// The flags of a content header, from the highest bit down. They say which properties follow.
const (
	hasContentType = 1 << (15 - iota)
	hasContentEncoding
	hasHeaders
	hasDeliveryMode
	hasPriority
	hasCorrelationID
	hasReplyTo
	hasExpiration
	hasMessageID
	hasTimestamp
	hasType
	hasUserID
	hasAppID
	hasClusterID
)

// The delivery modes.
const (
	transient  = 1
	persistent = 2
)

// textProperty returns the message's field and the property for the flag of a string property.
func textProperty(m *message.Message, flag uint16) (*string, message.Property) {
	switch flag {
	case hasContentType:
		return &m.ContentType, message.ContentType
	case hasContentEncoding:
		return &m.ContentEncoding, message.ContentEncoding
	case hasCorrelationID:
		return &m.CorrelationID, message.CorrelationID
	case hasReplyTo:
		return &m.ReplyTo, message.ReplyTo
	case hasMessageID:
		return &m.MessageID, message.MessageID
	case hasType:
		return &m.Type, message.Type
	case hasUserID:
		return &m.UserID, message.UserID
	case hasAppID:
		return &m.AppID, message.AppID
	}
	return &m.ClusterID, message.ClusterID
}

// properties reads a content header's flags and properties into m. A malformed frame fails the decoder. The result is
// for a frame that is well formed but has an invalid value, which closes only the channel.
func (d *decoder) properties(m *message.Message) (problem error) {
	flags := d.uint16()
	if flags&(hasClusterID-1) != 0 {
		d.fail(frameError.because("a content header has the unknown property flags %#04x", flags))
		return nil
	}
	if flags&^(hasDeliveryMode|hasPriority|hasTimestamp) != 0 {
		d.shared = string(d.frame)
	}
	m.Transient = true
	for flags != 0 {
		flag := uint16(1) << (mathbits.Len16(flags) - 1)
		flags &^= flag
		switch flag {
		case hasHeaders:
			m.Headers = d.table(1)
		case hasDeliveryMode:
			m.Transient = d.uint8() != persistent
			codec.MarkIfZero(m, message.Transient, m.Transient)
		case hasPriority:
			m.Priority = d.uint8()
			codec.MarkIfZero(m, message.Priority, m.Priority == 0)
		case hasExpiration:
			problem = setExpiration(m, d.shortText())
		case hasTimestamp:
			m.Timestamp = int64(d.uint64())
			codec.MarkIfZero(m, message.Timestamp, m.Timestamp == 0)
		default:
			text, property := textProperty(m, flag)
			*text = d.shortText()
			codec.MarkIfZero(m, property, *text == "")
		}
	}
	return problem
}

func setExpiration(m *message.Message, text string) error {
	ms, err := strconv.ParseInt(text, 10, 64)
	if err != nil || ms < 0 || ms > math.MaxInt64/int64(time.Millisecond) {
		return preconditionFailed.because("invalid expiration %q: it must be a number of milliseconds", text)
	}
	m.TTL = time.Duration(ms) * time.Millisecond
	codec.MarkIfZero(m, message.TTL, ms == 0)
	return nil
}

// properties appends m's flags and properties. If extra is not nil, it is added to the headers.
func (e encoder) properties(m *message.Message, extra *message.Field) encoder {
	present, flags, start := codec.Present(m), uint16(0), len(e)
	e = e.uint16(0)
	texts := func(first, last uint16) {
		for flag := first; flag >= last && present != 0; flag >>= 1 {
			if text, property := textProperty(m, flag); present&property != 0 {
				e, flags = e.shortText(*text), flags|flag
			}
		}
	}
	texts(hasContentType, hasContentEncoding)
	if m.Headers != nil || extra != nil {
		e, flags = e.tableWith(m.Headers, extra), flags|hasHeaders
	}
	if !m.Transient {
		e, flags = e.uint8(persistent), flags|hasDeliveryMode
	} else if present&message.Transient != 0 {
		e, flags = e.uint8(transient), flags|hasDeliveryMode
	}
	if present&message.Priority != 0 {
		e, flags = e.uint8(m.Priority), flags|hasPriority
	}
	texts(hasCorrelationID, hasReplyTo)
	if present&message.TTL != 0 {
		e, flags = e.shortText(strconv.FormatInt(m.TTL.Milliseconds(), 10)), flags|hasExpiration
	}
	texts(hasMessageID, hasMessageID)
	if present&message.Timestamp != 0 {
		e, flags = e.uint64(uint64(m.Timestamp)), flags|hasTimestamp
	}
	texts(hasType, hasClusterID)
	binary.BigEndian.PutUint16(e[start:], flags)
	return e
}
