package codec

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// This file has the layout of [message.Message.Envelope], which docs/file-format.md describes. An envelope is what a
// stream client sent, without the bytes of the body. It also has a checksum of the message that it was made for. So code
// that changes a message need not know about envelopes: the envelope of a changed message is not used.

// EnvelopeName names an envelope, in base64, among the properties in JSON and in the native protocol.
const EnvelopeName = "amqp-1.0"

const (
	// ShortData is the envelope of a lone data section with a 1-byte length.
	ShortData = "\x01"
	// LongData is the envelope of a lone data section with a 4-byte length.
	LongData = "\x02"

	// spliced starts any other envelope. The checksum follows, and then the pieces.
	spliced = 3
	// piecesStart is where the pieces start. Each has the length of some sent bytes, the length of the part of the body
	// that follows them, and the sent bytes. The checksum and the lengths are big-endian 32-bit numbers.
	piecesStart = 1 + 4
	pieceHead   = 4 + 4
)

// What stands before the length of a lone data section.
const (
	ShortDataStart = "\x00\x53\x75\xa0"
	LongDataStart  = "\x00\x53\x75\xb0"
)

// The headers that the broker adds on a message's way. They are not a change to the message.
const (
	// FilterHeader holds the value that a stream's consumers can filter by.
	FilterHeader = "x-stream-filter-value"
	// ViaHeader and PathHeader say which brokers have forwarded a message.
	ViaHeader  = "x-coney-via"
	PathHeader = "x-coney-path"
)

// Span is the bytes from Start up to End.
type Span struct{ Start, End int }

// NewEnvelope returns the envelope of m, which was decoded from sent. The body is the given spans of sent, in order.
func NewEnvelope(m *message.Message, sent []byte, body []Span) string {
	var scratch [1024]byte
	sum := checksumOf(m)
	b := binary.BigEndian.AppendUint32(append(scratch[:0], spliced), sum)
	done := 0
	appendPiece := func(part Span) {
		b = binary.BigEndian.AppendUint32(b, uint32(part.Start-done))
		b = binary.BigEndian.AppendUint32(b, uint32(part.End-part.Start))
		b, done = append(b, sent[done:part.Start]...), part.End
	}
	for _, part := range body {
		appendPiece(part)
	}
	if done < len(sent) {
		appendPiece(Span{len(sent), len(sent)})
	}
	return string(b)
}

// AppendSent appends the bytes that a stream client sent for m. It appends nothing, and returns false, if m has no
// envelope, or if the envelope is malformed or was not made for m as it is now.
func AppendSent(b []byte, m *message.Message) (_ []byte, ok bool) {
	switch {
	case m.Envelope == ShortData && len(m.Body) <= math.MaxUint8 && isOnlyBody(m):
		return append(append(append(b, ShortDataStart...), byte(len(m.Body))), m.Body...), true
	case m.Envelope == LongData && isOnlyBody(m):
		return append(binary.BigEndian.AppendUint32(append(b, LongDataStart...), uint32(len(m.Body))), m.Body...), true
	}
	bodyBytes, ok := measurePieces(m.Envelope)
	if !ok || bodyBytes != int64(len(m.Body)) || uint32At(m.Envelope, 1) != checksumOf(m) {
		return b, false
	}
	for pieces, body := m.Envelope[piecesStart:], m.Body; pieces != ""; {
		end, part := pieceHead+uint32At(pieces, 0), uint32At(pieces, 4)
		b = append(append(b, pieces[pieceHead:end]...), body[:part]...)
		pieces, body = pieces[end:], body[part:]
	}
	return b, true
}

// KeepEnvelope makes the envelope of changed, which is a changed copy of original, stay in use.
func KeepEnvelope(changed, original *message.Message) {
	if _, ok := measurePieces(original.Envelope); ok && uint32At(original.Envelope, 1) == checksumOf(original) {
		changed.Envelope = string(binary.BigEndian.AppendUint32([]byte{spliced}, checksumOf(changed))) + original.Envelope[piecesStart:]
	}
}

// measurePieces returns the length of the body that an envelope has room for, and whether it is a well-formed envelope
// of pieces.
func measurePieces(envelope string) (bodyBytes int64, ok bool) {
	if len(envelope) < piecesStart || envelope[0] != spliced {
		return 0, false
	}
	for pieces := envelope[piecesStart:]; pieces != ""; pieces = pieces[pieceHead+uint32At(pieces, 0):] {
		if len(pieces) < pieceHead || int64(uint32At(pieces, 0)) > int64(len(pieces)-pieceHead) {
			return 0, false
		}
		bodyBytes += int64(uint32At(pieces, 4))
	}
	return bodyBytes, true
}

func uint32At(s string, i int) uint32 { return binary.BigEndian.Uint32([]byte(s[i : i+4])) }

var errBadEnvelope = fault.Invalid("the message's envelope (%s) was not made by coney: copy it unchanged, or leave it out", EnvelopeName)

// CheckEnvelope refuses a malformed envelope.
func CheckEnvelope(envelope string) error {
	if envelope == "" || envelope == ShortData || envelope == LongData {
		return nil
	}
	if _, ok := measurePieces(envelope); !ok {
		return errBadEnvelope
	}
	return nil
}

// SetEnvelope sets m's envelope from base64.
func SetEnvelope(m *message.Message, text string) error {
	envelope, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return errBadEnvelope
	}
	m.Envelope = string(envelope)
	return nil
}

func isAddedOnTheWay(header message.Field) bool {
	return header.Name == FilterHeader || header.Name == ViaHeader || header.Name == PathHeader
}

func isOnlyBody(m *message.Message) bool {
	return Present(m)&^message.Transient == 0 && !slices.ContainsFunc(m.Headers, func(f message.Field) bool { return !isAddedOnTheWay(f) })
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksumOf returns a checksum of m's body, properties and headers. Files hold its results, so it must never change.
func checksumOf(m *message.Message) uint32 {
	sum := checksum(crc32.Checksum(m.Body, castagnoli))
	present := Present(m) &^ message.Transient
	if m.Transient {
		present |= message.Transient
	}
	sum.addNumber(int64(present))
	for _, text := range [...]string{
		m.ContentType, m.ContentEncoding, m.CorrelationID, m.ReplyTo, m.MessageID, m.Type, m.UserID, m.AppID, m.ClusterID,
	} {
		sum.addText(text)
	}
	sum.addNumber(m.Timestamp)
	sum.addNumber(m.TTL.Milliseconds())
	sum.addNumber(int64(m.Priority))
	for _, f := range m.Headers {
		if !isAddedOnTheWay(f) {
			sum.addText(f.Name)
			sum.addValue(f.Value)
		}
	}
	return uint32(sum)
}

// checksum is a 32-bit FNV-1a hash. Unlike hash/fnv, it takes strings without copying them.
type checksum uint32

func (c *checksum) addByte(b byte) { *c = (*c ^ checksum(b)) * 16777619 }

func (c *checksum) addNumber(n int64) {
	var buffer [binary.MaxVarintLen64]byte
	for _, b := range binary.AppendUvarint(buffer[:0], uint64(n)) {
		c.addByte(b)
	}
}

func (c *checksum) addText(text string) {
	c.addNumber(int64(len(text)))
	sum := *c
	for i := range len(text) {
		sum.addByte(text[i])
	}
	*c = sum
}

func (c *checksum) addValue(v message.Value) {
	c.addByte(byte(v.Kind()))
	if text, ok := v.Text(); ok {
		c.addText(text)
	} else if n, ok := v.Int(); ok {
		c.addNumber(n)
	} else if seconds, ok := v.Unix(); ok {
		c.addNumber(seconds)
	} else if f, ok := v.Float(); ok {
		c.addNumber(int64(math.Float64bits(f)))
	} else if values, ok := v.Array(); ok {
		c.addNumber(int64(len(values)))
		for _, element := range values {
			c.addValue(element)
		}
	} else if table, ok := v.Table(); ok {
		c.addNumber(int64(len(table)))
		for _, f := range table {
			c.addText(f.Name)
			c.addValue(f.Value)
		}
	} else {
		c.addText(v.String())
	}
}
