package format

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// MessageColumns lists the columns that the tables message, delayed and entry all have.
const MessageColumns = `key, time, checksum, flags, exchange, routing_key, properties, headers, body`

// Flags is the flags column of a message row.
type Flags int64

// The bits of Flags.
const (
	// Transient marks a message that a classic queue drops at a restart.
	Transient Flags = 1 << iota
	// FieldList marks a body that holds the fields of an XADD.
	FieldList
	// KeyIsName says that the routing key is the name of the queue or stream, and is not stored.
	KeyIsName
	// ShortData and LongData stand for the envelopes [codec.ShortData] and [codec.LongData].
	ShortData
	LongData
)

// FlagsOf returns the flags of m as a row of the queue or stream called name.
func FlagsOf(m *message.Message, name string) (flags Flags) {
	if m.Transient {
		flags |= Transient
	}
	if m.Fields {
		flags |= FieldList
	}
	if m.Key == name && name != "" {
		flags |= KeyIsName
	}
	switch m.Envelope {
	case codec.ShortData:
		flags |= ShortData
	case codec.LongData:
		flags |= LongData
	}
	return flags
}

// Columns is the content of a message row.
type Columns struct {
	Checksum                           int64
	Exchange, Key, Properties, Headers string
	Body                               []byte
}

// Bare reports whether all the text columns are NULL, so that a narrower INSERT will do.
func (c *Columns) Bare() bool {
	return len(c.Exchange)|len(c.Key)|len(c.Properties)|len(c.Headers) == 0
}

// Size returns the bytes of the texts and the body.
func (c *Columns) Size() int {
	return len(c.Exchange) + len(c.Key) + len(c.Properties) + len(c.Headers) + len(c.Body)
}

// Stamp is what a message row's checksum covers besides its [Columns].
type Stamp struct {
	Time  int64
	ID    message.ID // zero outside a stream
	Flags Flags
}

// Coder turns messages into rows and back. The zero value is ready, and is for one goroutine.
type Coder struct {
	// The message that was encoded last, and its JSON, which a fan-out needs again for each queue.
	last                *message.Message
	properties, headers string

	scratch []byte
}

// Encode returns the columns of m, which must not change while the coder is in use.
func (c *Coder) Encode(m *message.Message, stamp Stamp) Columns {
	if c.last != m {
		c.last = m
		c.properties, c.headers = EncodeJSON(m, stamp.Flags)
	}
	columns := Columns{Exchange: m.Exchange, Properties: c.properties, Headers: c.headers, Body: m.Body}
	if stamp.Flags&KeyIsName == 0 {
		columns.Key = m.Key
	}
	if columns.Body == nil {
		columns.Body = []byte{} // nil would bind as NULL
	}
	columns.Checksum = c.checksum(stamp, &columns)
	return columns
}

// EncodeJSON returns the columns properties and headers of a row with these flags.
func EncodeJSON(m *message.Message, flags Flags) (properties, headers string) {
	if flags&(ShortData|LongData) != 0 {
		return codec.EncodeWithoutEnvelope(m)
	}
	return codec.Encode(m)
}

// Decode returns the message in a row of the queue or stream called name, or nil if the row is damaged.
func (c *Coder) Decode(columns *Columns, stamp Stamp, name string) *message.Message {
	m := &message.Message{
		Exchange: columns.Exchange, Key: columns.Key, Body: columns.Body,
		Transient: stamp.Flags&Transient != 0, Fields: stamp.Flags&FieldList != 0,
	}
	if stamp.Flags&KeyIsName != 0 {
		m.Key = name
	}
	switch {
	case stamp.Flags&ShortData != 0:
		m.Envelope = codec.ShortData
	case stamp.Flags&LongData != 0:
		m.Envelope = codec.LongData
	}
	if c.checksum(stamp, columns) != columns.Checksum || codec.Decode(m, columns.Properties, columns.Headers) != nil {
		return nil
	}
	return m
}

// SameMessage reports whether two messages are stored alike.
func SameMessage(a, b *message.Message) bool {
	aProperties, aHeaders := codec.Encode(a)
	bProperties, bHeaders := codec.Encode(b)
	return a.Exchange == b.Exchange && a.Key == b.Key && FlagsOf(a, "") == FlagsOf(b, "") &&
		aProperties == bProperties && aHeaders == bHeaders && bytes.Equal(a.Body, b.Body)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum is the CRC-32C, as a signed number, of: the time, the id's two parts and the flags as
// big-endian 64-bit numbers; each text column after its big-endian 32-bit length; and the body.
func (c *Coder) checksum(stamp Stamp, columns *Columns) int64 {
	b := c.scratch[:0]
	for _, n := range [...]uint64{uint64(stamp.Time), stamp.ID.Ms, stamp.ID.Seq, uint64(stamp.Flags)} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	for _, text := range [...]string{columns.Exchange, columns.Key, columns.Properties, columns.Headers} {
		b = append(binary.BigEndian.AppendUint32(b, uint32(len(text))), text...)
	}
	c.scratch = b
	return int64(int32(crc32.Update(crc32.Checksum(b, castagnoli), castagnoli, columns.Body)))
}

// ItemChecksum returns the checksum of a list's item: the CRC-32C of its body, as a signed number.
func ItemChecksum(body []byte) int64 { return int64(int32(crc32.Checksum(body, castagnoli))) }
