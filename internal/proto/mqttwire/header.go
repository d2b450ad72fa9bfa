// Package mqttwire encodes and decodes the packets of MQTT 3.1, 3.1.1 and 5.0, for servers and for clients.
//
//   - Decoding never panics, and allocates only for bytes that have arrived. Every decoding error is an *Error.
//   - Decode overwrites the whole packet. It copies everything out of the body, except Publish.Payload.
//   - Decode leaves to the caller the rules that depend on the direction or on the connection's state, and the
//     syntax of topics and filters.
//   - Append checks nothing. Its caller must keep texts valid and binary fields within MaxText. Publish.Check does
//     that for a PUBLISH.
//   - Append leaves out what the version cannot carry, such as properties in 3.1.1.
package mqttwire

import (
	"fmt"
	"io"
	"slices"
)

// Version is the protocol level that a CONNECT names.
type Version byte

// The versions of MQTT.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

// String returns the version as the standards write it, such as "3.1.1".
func (v Version) String() string {
	switch v {
	case V31:
		return "3.1"
	case V311:
		return "3.1.1"
	case V5:
		return "5.0"
	}
	return fmt.Sprintf("level %d", byte(v))
}

// Type is the kind of a packet.
type Type byte

// The packet types.
const (
	TypeConnect Type = iota + 1
	TypeConnack
	TypePublish
	TypePuback
	TypePubrec
	TypePubrel
	TypePubcomp
	TypeSubscribe
	TypeSuback
	TypeUnsubscribe
	TypeUnsuback
	TypePingreq
	TypePingresp
	TypeDisconnect
	TypeAuth
)

var typeNames = [...]string{
	"CONNECT", "CONNACK", "PUBLISH", "PUBACK", "PUBREC", "PUBREL", "PUBCOMP", "SUBSCRIBE", "SUBACK",
	"UNSUBSCRIBE", "UNSUBACK", "PINGREQ", "PINGRESP", "DISCONNECT", "AUTH",
}

// String returns the type's name in the standard, such as "PUBLISH".
func (t Type) String() string {
	if t < TypeConnect || t > TypeAuth {
		return fmt.Sprintf("packet type %d", byte(t))
	}
	return typeNames[t-TypeConnect]
}

// The flags in the first byte of a packet.
const (
	flagRetain = 0x01
	flagQoS1   = 0x02
	flagsQoS   = 0x06
	flagDup    = 0x08
)

// fixedFlags returns the flags that the standard demands of a type other than PUBLISH.
func (t Type) fixedFlags() byte {
	if t == TypePubrel || t == TypeSubscribe || t == TypeUnsubscribe {
		return flagQoS1
	}
	return 0
}

const (
	// MaxLength is the greatest Remaining Length, and the greatest subscription identifier.
	MaxLength = 1<<28 - 1
	// MaxText is the most bytes in a text or in a binary field other than the payload of a PUBLISH.
	MaxText = 1<<16 - 1
)

// Header is the fixed header of a packet.
type Header struct {
	Type   Type
	Flags  byte
	Length int // the Remaining Length: how many bytes follow the header
}

// Size returns the size of the whole packet, which is what Maximum Packet Size limits.
func (h Header) Size() int { return 1 + varintSize(h.Length) + h.Length }

// ReadHeader reads and checks a fixed header. It returns the errors of r unchanged.
//
// MQTT 3.1 sets DUP on a PUBREL, SUBSCRIBE or UNSUBSCRIBE that it sends again. So ReadHeader lets that flag pass, and
// Decode refuses it in the later versions.
func ReadHeader(r io.ByteReader) (Header, error) {
	first, err := r.ReadByte()
	if err != nil {
		return Header{}, err
	}
	h := Header{Type: Type(first >> 4), Flags: first & 0x0f}
	if err := h.checkFlags(V31); err != nil {
		return h, err
	}
	for shift := 0; ; shift += 7 {
		b, err := r.ReadByte()
		if err != nil {
			return h, err
		}
		h.Length |= int(b&0x7f) << shift
		if b < 0x80 {
			break
		}
		if shift == 21 {
			return h, newError(MalformedPacket, h.Type, "the remaining length takes more than four bytes")
		}
	}
	if h.Length > 0 && (h.Type == TypePingreq || h.Type == TypePingresp) {
		return h, newError(MalformedPacket, h.Type, "the remaining length is not 0")
	}
	return h, nil
}

func (h Header) checkFlags(v Version) *Error {
	if h.Type == 0 {
		return &Error{MalformedPacket, "packet type 0 is reserved"}
	}
	if h.Type == TypePublish {
		if h.Flags&flagsQoS == flagsQoS {
			return newError(MalformedPacket, h.Type, "the QoS is 3")
		}
		return nil
	}
	want := h.Type.fixedFlags()
	resent := v == V31 && want == flagQoS1 && h.Flags == want|flagDup
	if h.Flags != want && !resent {
		return newError(MalformedPacket, h.Type, fmt.Sprintf("the reserved flags are %04b, and must be %04b", h.Flags, want))
	}
	return nil
}

// AppendPing appends a PINGREQ or a PINGRESP.
func AppendPing(dst []byte, t Type) []byte { return append(dst, byte(t)<<4, 0) }

// beginPacket appends a fixed header whose length endPacket fills in. It returns where the body starts.
func beginPacket(dst []byte, t Type) (_ []byte, start int) {
	return append(dst, byte(t)<<4|t.fixedFlags(), 0), len(dst) + 2
}

// endPacket writes the length of the body that begins at start, and moves the body if the length takes several bytes.
func endPacket(dst []byte, start int) []byte {
	length := len(dst) - start
	if extra := varintSize(length) - 1; extra > 0 {
		dst = slices.Grow(dst, extra)[:len(dst)+extra]
		copy(dst[start+extra:], dst[start:])
	}
	appendVarint(dst[:start-1], length)
	return dst
}
