package mqttwire

import (
	"encoding/binary"
	"fmt"
	"unicode"
	"unicode/utf8"
)

// ValidText reports whether s may be a text in a packet: at most MaxText bytes of UTF-8, with no control character
// and no non-character. The standard forbids only U+0000 and lets a receiver refuse the others, as Mosquitto does.
func ValidText(s string) bool {
	if len(s) > MaxText {
		return false
	}
	for i := 0; i < len(s); {
		if ' ' <= s[i] && s[i] <= '~' {
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(s[i:])
		nonCharacter := 0xfdd0 <= r && r <= 0xfdef || r&0xfffe == 0xfffe
		if size == 1 || unicode.IsControl(r) || nonCharacter { // one byte is an ASCII control character, or not UTF-8
			return false
		}
		i += size
	}
	return true
}

const notValidText = " is not valid UTF-8, or has a control character or a non-character"

// decoder reads the fields of one packet. It keeps the first error, and after it every read returns zero.
// The argument called field names what is read, for the error.
type decoder struct {
	rest    []byte
	version Version
	packet  Type
	err     *Error
}

func newDecoder(v Version, h Header, body []byte) decoder {
	if err := h.checkFlags(v); err != nil {
		return decoder{err: err}
	}
	return decoder{rest: body, version: v, packet: h.Type}
}

func (d *decoder) fail(reason Reason, cause string) {
	if d.err == nil {
		d.err = newError(reason, d.packet, cause)
	}
	d.rest = nil
}

func (d *decoder) more() bool { return len(d.rest) > 0 }

// finish returns the first error, or an error if bytes are left.
func (d *decoder) finish() error {
	if d.more() {
		d.fail(MalformedPacket, fmt.Sprintf("extra bytes follow the last field (%d)", len(d.rest)))
	}
	if d.err != nil {
		return d.err
	}
	return nil
}

// take returns the next n bytes without copying them, or nil if there are fewer.
func (d *decoder) take(n int, field string) []byte {
	if n > len(d.rest) {
		d.fail(MalformedPacket, "the "+field+" is cut off")
		return nil
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}

func (d *decoder) uint8(field string) byte {
	if b := d.take(1, field); b != nil {
		return b[0]
	}
	return 0
}

func (d *decoder) uint16(field string) uint16 {
	if b := d.take(2, field); b != nil {
		return binary.BigEndian.Uint16(b)
	}
	return 0
}

func (d *decoder) uint32(field string) uint32 {
	if b := d.take(4, field); b != nil {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

func (d *decoder) varint(field string) int {
	n := 0
	for shift := 0; shift <= 21; shift += 7 {
		b := d.uint8(field)
		if b == 0 && shift > 0 {
			d.fail(MalformedPacket, "the "+field+" takes more bytes than it needs")
			return 0
		}
		n |= int(b&0x7f) << shift
		if b < 0x80 {
			return n
		}
	}
	d.fail(MalformedPacket, "the "+field+" takes more than four bytes")
	return 0
}

// binary returns a field that starts with its length, without copying it.
func (d *decoder) binary(field string) []byte { return d.take(int(d.uint16(field)), field) }

func (d *decoder) text(field string) string {
	s := string(d.binary(field))
	d.checkText(s, field)
	return s
}

func (d *decoder) checkText(s, field string) {
	if !ValidText(s) {
		d.fail(MalformedPacket, "the "+field+notValidText)
	}
}

func (d *decoder) packetID() uint16 {
	id := d.uint16("packet identifier")
	if id == 0 {
		d.fail(ProtocolError, "the packet identifier is 0")
	}
	return id
}

func varintSize(n int) int {
	size := 1
	for ; n >= 0x80; n >>= 7 {
		size++
	}
	return size
}

func appendVarint(dst []byte, n int) []byte { return binary.AppendUvarint(dst, uint64(n)) }

func appendUint16(dst []byte, n uint16) []byte { return binary.BigEndian.AppendUint16(dst, n) }

func appendText(dst []byte, s string) []byte { return append(appendUint16(dst, uint16(len(s))), s...) }

func appendBinary(dst, b []byte) []byte { return append(appendUint16(dst, uint16(len(b))), b...) }

// flagIf returns flag if on is true, and otherwise 0.
func flagIf(on bool, flag byte) byte {
	if on {
		return flag
	}
	return 0
}
