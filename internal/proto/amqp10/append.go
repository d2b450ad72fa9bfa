package amqp10

import (
	"math"
	"net/url"
	"strings"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// Append appends m as a stream client gets it.
func Append(b []byte, m *message.Message) []byte {
	if b, ok := codec.AppendSent(b, m); ok {
		return b
	}
	if isFromMQTT(m) {
		return appendFromMQTT(b, m)
	}
	headers := withoutRepeats(m.Headers)
	b = appendHeader(b, m, !m.Transient)
	b = appendAnnotations(b, m, headers, appendValue)
	b = appendProperties(b, m)
	b = appendApplicationProperties(b, headers, appendValue)
	if m.Type == encodedType && isEncodedBody(m.Body) {
		return append(b, m.Body...)
	}
	return appendData(b, m.Body)
}

func appendData(b, body []byte) []byte {
	return appendVariable(append(b, codeDescribed, codeSmallUlong, sectionData), codeBinary, body)
}

func appendHeader(b []byte, m *message.Message, durable bool) []byte {
	b, list := beginSection(b, sectionHeader, codeList)
	b = appendBool(list.field(b, fieldDurable), durable)
	if m.Priority != 0 || m.Explicit&message.Priority != 0 {
		b = append(list.field(b, fieldPriority), codeUbyte, m.Priority)
	}
	if codec.HasTTL(m) {
		b = appendUint(list.field(b, fieldTTL), uint32(min(m.TTL.Milliseconds(), math.MaxUint32)))
	}
	_, hasDied := m.Headers.Get(deathHeader)
	b = appendBool(list.field(b, fieldFirstAcquirer), !hasDied)
	b = appendUint(list.field(b, fieldDeliveryCount), 0)
	return list.end(b)
}

// valueAppender appends the value of a header.
type valueAppender func([]byte, message.Value) []byte

func appendAnnotations(b []byte, m *message.Message, headers message.Table, appendValue valueAppender) []byte {
	b, entries := beginSection(b, sectionAnnotations, codeMap)
	hasType := m.Type != "" || m.Explicit&message.Type != 0
	if hasType {
		b = appendStringOrBinary(entries.key(b, codeSymbol, typeAnnotation), m.Type)
	}
	cc, _ := headers.Get("CC")
	hasCC := cc.Kind() == message.KindArray
	deaths := deathsOf(headers)
	for _, f := range headers {
		isReplaced := f.Name == exchangeAnnotation || f.Name == keyAnnotation || f.Name == typeAnnotation && hasType ||
			f.Name == ccAnnotation && hasCC || f.Name == deathsAnnotation && deaths != nil
		switch {
		case isReplaced:
		case f.Name == codec.PathHeader: // it is only for brokers, and some clients cannot read a list
		case f.Name == "CC" && hasCC:
			b = appendValue(entries.key(b, codeSymbol, ccAnnotation), f.Value)
		case f.Name == deathHeader && deaths != nil:
			b = appendDeaths(entries.key(b, codeSymbol, deathsAnnotation), deaths)
		case strings.HasPrefix(f.Name, "x-"):
			b = appendValue(entries.key(b, codeSymbol, f.Name), f.Value)
		}
	}
	b = appendStringOrBinary(entries.key(b, codeSymbol, exchangeAnnotation), m.Exchange)
	b = appendStringOrBinary(entries.key(b, codeSymbol, keyAnnotation), m.Key)
	return entries.end(b)
}

func appendProperties(b []byte, m *message.Message) []byte {
	present := codec.Present(m)
	b, list := beginSection(b, sectionProperties, codeList)
	if present&message.MessageID != 0 {
		b = appendID(list.field(b, fieldMessageID), m.MessageID)
	}
	if present&message.UserID != 0 {
		b = appendVariable(list.field(b, fieldUserID), codeBinary, m.UserID)
	}
	if present&message.ReplyTo != 0 {
		b = appendText(list.field(b, fieldReplyTo), codeString, queueAddress+escape(m.ReplyTo))
	}
	if present&message.CorrelationID != 0 {
		b = appendID(list.field(b, fieldCorrelationID), m.CorrelationID)
	}
	if present&message.ContentType != 0 {
		b = appendText(list.field(b, fieldContentType), codeSymbol, m.ContentType)
	}
	if present&message.ContentEncoding != 0 {
		b = appendText(list.field(b, fieldContentEncoding), codeSymbol, m.ContentEncoding)
	}
	if present&message.Timestamp != 0 {
		b = appendTimestamp(list.field(b, fieldCreationTime), m.Timestamp)
	}
	if present&message.AppID != 0 {
		b = appendText(list.field(b, fieldGroupID), codeString, m.AppID)
	}
	return list.endUnlessEmpty(b)
}

func appendID(b []byte, id string) []byte {
	if uuid, ok := parseUUID(id); ok {
		return append(append(b, codeUUID), uuid...)
	}
	return appendStringOrBinary(b, id)
}

// escape percent-encodes all but the unreserved characters of a URI.
func escape(name string) string { return strings.ReplaceAll(url.QueryEscape(name), "+", "%20") }

// appendApplicationProperties leaves out arrays and tables, which that section may not hold.
func appendApplicationProperties(b []byte, headers message.Table, appendValue valueAppender) []byte {
	b, entries := beginSection(b, sectionApplicationProperties, codeMap)
	for _, f := range headers {
		if kind := f.Value.Kind(); kind != message.KindArray && kind != message.KindTable && !strings.HasPrefix(f.Name, "x-") {
			b = appendValue(entries.key(b, codeString, f.Name), f.Value)
		}
	}
	return entries.endUnlessEmpty(b)
}
