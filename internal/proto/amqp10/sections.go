package amqp10

import (
	"slices"
	"unsafe"

	"github.com/coney/coney/internal/format/codec"
)

// sectionNames are the descriptors that a client may send instead of numbers, from sectionHeader on.
var sectionNames = []string{
	"amqp:header:list", "amqp:delivery-annotations:map", "amqp:message-annotations:map", "amqp:properties:list",
	"amqp:application-properties:map", "amqp:data:binary", "amqp:amqp-sequence:list", "amqp:amqp-value:*", "amqp:footer:map",
}

// sections are the parts of an encoded message that are converted. Its items share the message's memory.
type sections struct {
	header, annotations, properties, applicationProperties item

	// body has the content of each data section. If isEncoded, it has one span, from the first section of the body to
	// the end of the message.
	body      []codec.Span
	isEncoded bool
}

// view returns bytes as a string without copying them. No part of the string may be kept.
func view(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

// section reads a section. Its kind is one of the section constants.
func (r *reader) section(s string) (kind int, it item, rest string) {
	first, s := r.take(s, 1)
	descriptor, s := r.next(s)
	if n := bigEndian(descriptor.content); descriptor.isUlong() && n <= sectionFooter {
		kind = int(n)
	} else if descriptor.code == codeSymbol {
		kind = sectionHeader + slices.Index(sectionNames, descriptor.content)
	}
	it, rest = r.next(s)
	if bigEndian(first) != codeDescribed || !canHold(kind, it) {
		r.fail(errMalformed)
	}
	return kind, it, rest
}

// canHold reports whether there is a kind of section, and the item is of its type.
func canHold(kind int, it item) bool {
	switch kind {
	case sectionHeader, sectionProperties, sectionSequence:
		return it.code == codeList || it.code == codeList0
	case sectionDeliveryAnnotations, sectionAnnotations, sectionApplicationProperties, sectionFooter:
		return it.code == codeMap || it.code == codeNull
	case sectionData:
		return it.code == codeBinary
	}
	return kind == sectionValue
}

// split finds a message's sections. Like RabbitMQ, it takes them in any order, and the last of each kind counts.
func (r *reader) split(data []byte) (found sections) {
	bodyStart := len(data)
	for s := view(data); s != "" && r.err == nil; {
		start := len(data) - len(s)
		kind, it, rest := r.section(s)
		s = rest
		switch kind {
		case sectionHeader:
			found.header = it
		case sectionAnnotations:
			found.annotations = it
		case sectionProperties:
			found.properties = it
		case sectionApplicationProperties:
			found.applicationProperties = it
		case sectionData:
			r.count(1)
			end := len(data) - len(rest)
			found.body = append(found.body, codec.Span{Start: end - len(it.content), End: end})
			bodyStart = min(bodyStart, start)
		case sectionSequence, sectionValue:
			found.isEncoded = true
			bodyStart = min(bodyStart, start)
		}
	}
	if found.isEncoded {
		found.body = []codec.Span{{Start: bodyStart, End: len(data)}}
	}
	return found
}

// isEncodedBody reports whether data is the sections of a body, and perhaps a footer.
func isEncodedBody(data []byte) bool {
	var r reader
	for s := view(data); r.err == nil; {
		kind, _, rest := r.section(s)
		isFirst := len(s) == len(data)
		if kind < sectionData || kind == sectionFooter && (isFirst || rest != "") {
			return false
		}
		if s = rest; s == "" {
			break
		}
	}
	return r.err == nil
}
