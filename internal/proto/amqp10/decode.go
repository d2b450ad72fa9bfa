package amqp10

import (
	"errors"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// Decode fills an empty m from the bytes that a stream client published. m.Body may alias data; nothing else does.
// It leaves m.Exchange and m.Key alone. Bytes that are not AMQP 1.0 become the body as they are. An error wraps
// [message.ErrTooLarge], and means that the message cannot be stored. The broker still checks the message's size.
//
// values is how many values Decode has read in the sections. Its time and memory grow with that number, which can be far
// larger than len(data), since an array of nulls takes no bytes for its elements.
func Decode(m *message.Message, data []byte) (values int, err error) {
	m.Transient = true // unless a header section says that it is durable
	if body, ok := loneData(data, codec.ShortDataStart, 1); ok {
		m.Body, m.Envelope = body, codec.ShortData
		return 0, nil
	}
	if body, ok := loneData(data, codec.LongDataStart, 4); ok {
		m.Body, m.Envelope = body, codec.LongData
		return 0, nil
	}

	d := decoder{m: m}
	found := d.split(data)
	if d.err == nil {
		d.convert(&found)
	}
	values = int(min(d.values, maxValues))
	if errors.Is(d.err, errMalformed) {
		*m = message.Message{Exchange: m.Exchange, Key: m.Key, Transient: true}
		found.body = []codec.Span{{End: len(data)}}
	} else if d.err != nil {
		return values, d.err
	}
	m.Body = join(data, found.body)
	m.Envelope = codec.NewEnvelope(m, data, found.body)
	return values, nil
}

// loneData returns the body of a message that is one data section, with this start and a length of this width.
func loneData(data []byte, start string, width int) (body []byte, ok bool) {
	head := len(start) + width
	if len(data) < head || string(data[:len(start)]) != start {
		return nil, false
	}
	return slices.Clip(data[head:]), bigEndian(view(data[len(start):head])) == uint64(len(data)-head)
}

func join(data []byte, parts []codec.Span) []byte {
	if len(parts) == 1 {
		return slices.Clip(data[parts[0].Start:parts[0].End])
	}
	size := 0
	for _, part := range parts {
		size += part.End - part.Start
	}
	joined := make([]byte, 0, size)
	for _, part := range parts {
		joined = append(joined, data[part.Start:part.End]...)
	}
	return joined
}

// decoder converts sections to a message's properties and headers.
type decoder struct {
	reader
	m *message.Message
}

// copied returns an item that has memory of its own, which the message's strings can share.
func copied(it item) item {
	it.content = strings.Clone(it.content)
	return it
}

func (d *decoder) convert(found *sections) {
	// Of two headers with one name, the first is kept. So the order of these steps matters.
	var scratch [16]message.Field
	headers := d.takeAnnotations(scratch[:0], copied(found.annotations))
	d.takeHeader(found.header)
	headers = d.takeProperties(headers, copied(found.properties))
	for key, it := range d.entries(copied(found.applicationProperties)) {
		if key.code == codeString {
			headers = d.addHeader(headers, key.content, it)
		}
	}
	if len(headers) > 0 {
		slices.SortStableFunc(headers, func(a, b message.Field) int { return strings.Compare(a.Name, b.Name) })
		headers = slices.CompactFunc(headers, func(a, b message.Field) bool { return a.Name == b.Name })
		d.m.Headers = append(make(message.Table, 0, len(headers)), headers...)
	}
	if found.isEncoded {
		codec.SetText(d.m, "type", encodedType)
	}
}

// addHeader appends a header, unless a table cannot hold its name or its value.
func (d *decoder) addHeader(headers message.Table, name string, it item) message.Table {
	if len(name) > codec.MaxShortText {
		return headers
	}
	v, ok := d.value(it, 1)
	if !ok {
		return headers
	}
	return append(headers, message.Field{Name: name, Value: v})
}

func (d *decoder) takeAnnotations(headers message.Table, annotations item) message.Table {
	for key, it := range d.entries(annotations) {
		name := key.content
		switch ms, isTime := it.milliseconds(); {
		case key.code != codeSymbol || !strings.HasPrefix(name, "x-"):
		case name == exchangeAnnotation || name == keyAnnotation || name == deathHeader:
		case strings.HasPrefix(name, basicPrefix):
			d.takeBasicAnnotation(name, it)
		case name == ccAnnotation:
			headers = d.addHeader(headers, "CC", it)
		case name == deathsAnnotation:
			headers = d.addDeaths(headers, it)
		case name == receivedTimeAnnotation && isTime:
			headers = append(headers, message.Field{Name: "timestamp_in_ms", Value: message.Int(ms)})
		default:
			headers = d.addHeader(headers, name, it)
		}
	}
	return headers
}

func (d *decoder) takeBasicAnnotation(name string, it item) {
	const persistent = 2
	switch name {
	case typeAnnotation:
		d.setText(&d.m.Type, message.Type, it)
	case deliveryModeAnnotation:
		if mode, ok := it.integer(); ok {
			d.setDurable(mode == persistent)
		}
	case priorityAnnotation:
		d.setPriority(it)
	case expirationAnnotation:
		if ms, err := strconv.ParseInt(it.content, 10, 64); err == nil && it.isText() {
			d.setTTL(ms)
		}
	}
}

func (d *decoder) takeHeader(header item) {
	for field, it := range d.elements(header) {
		v, _ := it.scalar()
		if durable, ok := v.Bool(); ok && field == fieldDurable {
			d.setDurable(durable)
		} else if field == fieldPriority {
			d.setPriority(it)
		} else if ms, ok := v.Int(); ok && field == fieldTTL {
			d.setTTL(ms)
		}
	}
}

func (d *decoder) setDurable(durable bool) {
	d.m.Transient = !durable
	codec.MarkIfZero(d.m, message.Transient, !durable)
}

func (d *decoder) setPriority(it item) {
	if n, ok := it.integer(); ok && 0 <= n && n <= math.MaxUint8 {
		d.m.Priority = uint8(n)
		codec.MarkIfZero(d.m, message.Priority, n == 0)
	}
}

func (d *decoder) setTTL(ms int64) {
	if 0 <= ms && ms <= math.MaxUint32 {
		d.m.TTL = time.Duration(ms) * time.Millisecond
		codec.MarkIfZero(d.m, message.TTL, ms == 0)
	}
}

// setText sets a text property, unless the item is not text or is too long.
func (d *decoder) setText(field *string, property message.Property, it item) {
	if it.isText() && len(it.content) <= codec.MaxShortText {
		*field = it.content
		codec.MarkIfZero(d.m, property, it.content == "")
	}
}

func (d *decoder) takeProperties(headers message.Table, properties item) message.Table {
	m := d.m
	for field, it := range d.elements(properties) {
		switch field {
		case fieldMessageID:
			headers = d.takeID(headers, &m.MessageID, message.MessageID, "x-message-id", it)
		case fieldUserID:
			if isPlainText(it.content) {
				d.setText(&m.UserID, message.UserID, it)
			}
		case fieldReplyTo:
			d.takeReplyTo(it)
		case fieldCorrelationID:
			headers = d.takeID(headers, &m.CorrelationID, message.CorrelationID, "x-correlation-id", it)
		case fieldContentType:
			d.setText(&m.ContentType, message.ContentType, it)
		case fieldContentEncoding:
			d.setText(&m.ContentEncoding, message.ContentEncoding, it)
		case fieldCreationTime:
			if ms, ok := it.milliseconds(); ok {
				m.Timestamp = ms / 1000
				codec.MarkIfZero(m, message.Timestamp, m.Timestamp == 0)
			}
		case fieldGroupID:
			d.setText(&m.AppID, message.AppID, it)
		}
	}
	return headers
}

// takeID sets an id as a property or, if it is binary or too long for one, appends it as a header.
func (d *decoder) takeID(headers message.Table, field *string, property message.Property, header string, it item) message.Table {
	switch {
	case it.code == codeUUID:
		*field = it.uuid()
	case it.isUlong():
		*field = strconv.FormatUint(bigEndian(it.content), 10)
	case it.code == codeBinary:
		return append(headers, message.Field{Name: header, Value: message.Bytes([]byte(it.content))})
	case it.isText() && len(it.content) > codec.MaxShortText:
		return append(headers, message.Field{Name: header, Value: message.String(it.content)})
	default:
		d.setText(field, property, it)
	}
	return headers
}

func (d *decoder) takeReplyTo(it item) {
	if escaped, isQueue := strings.CutPrefix(it.content, queueAddress); isQueue {
		name, err := url.PathUnescape(escaped)
		if err != nil {
			return
		}
		it.content = name
	}
	d.setText(&d.m.ReplyTo, message.ReplyTo, it)
}

// isPlainText reports whether text is UTF-8 with no NUL, which is RabbitMQ's test for text.
func isPlainText(text string) bool { return utf8.ValidString(text) && !strings.Contains(text, "\x00") }
