package rabbitstream

import (
	"encoding/binary"
	"math"

	"github.com/coney/coney/message"
)

// A frame is a 32-bit size, a key, a version and the command's fields. All numbers are big-endian. A string has a 16-bit
// length, bytes and lists have a 32-bit one, and a length of -1 means null.

// key says which command a frame is. A response has the key of its request, with responseBit set.
type key uint16

const (
	keyDeclarePublisher key = iota + 1
	keyPublish
	keyPublishConfirm
	keyPublishError
	keyQuerySequence
	keyDeletePublisher
	keySubscribe
	keyDeliver
	keyCredit
	keyStoreOffset
	keyQueryOffset
	keyUnsubscribe
	keyCreate
	keyDelete
	keyMetadata
	keyMetadataUpdate
	keyPeerProperties
	keySASLHandshake
	keySASLAuthenticate
	keyTune
	keyOpen
	keyClose
	keyHeartbeat
	keyRoute
	keyPartitions
	keyConsumerUpdate
	keyCommandVersions
	keyStreamStats
	keyCreateSuperStream
	keyDeleteSuperStream

	responseBit key = 0x8000
)

// maxListItems limits every list in a frame, apart from the messages of a publish.
const maxListItems = 4096

// decoder reads a frame's fields. After a field that is malformed, it returns zeros and keeps the error.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) fail(err error) {
	if d.rest = nil; d.err == nil {
		d.err = err
	}
}

// take returns the next n bytes without copying them, or nil.
func (d *decoder) take(n int) []byte {
	if n < 0 || n > len(d.rest) {
		d.fail(unknownFrame.because("a frame is shorter than its fields"))
		return nil
	}
	taken := d.rest[:n:n]
	d.rest = d.rest[n:]
	return taken
}

// number reads an unsigned number of this many bytes.
func (d *decoder) number(bytes int) (n uint64) {
	for _, b := range d.take(bytes) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (d *decoder) uint8() uint8   { return uint8(d.number(1)) }
func (d *decoder) uint16() uint16 { return uint16(d.number(2)) }
func (d *decoder) uint32() uint32 { return uint32(d.number(4)) }
func (d *decoder) uint64() uint64 { return d.number(8) }

// textBytes reads a string without copying it.
func (d *decoder) textBytes() []byte {
	if length := d.uint16(); length != math.MaxUint16 {
		return d.take(int(length))
	}
	return nil
}

func (d *decoder) text() string { return string(d.textBytes()) }

func (d *decoder) bytes() []byte {
	if length := int32(d.uint32()); length != -1 {
		return d.take(int(length))
	}
	return nil
}

// each calls read for each item of a list.
func (d *decoder) each(read func()) {
	count := int32(d.uint32())
	if count > maxListItems {
		d.fail(frameTooLarge.because("a list of %d items is longer than the limit of %d", count, maxListItems))
	}
	for ; count > 0 && d.err == nil; count-- {
		read()
	}
}

func (d *decoder) texts() (all []string) {
	d.each(func() { all = append(all, d.text()) })
	return all
}

// properties reads a list of names and values. Clients leave out an empty list at the end of a frame.
func (d *decoder) properties() (all message.Table) {
	if len(d.rest) > 0 {
		d.each(func() { all = append(all, message.Field{Name: d.text(), Value: message.String(d.text())}) })
	}
	return all
}

// finish returns the error of the first malformed field, or an error if bytes are left.
func (d *decoder) finish() error {
	if len(d.rest) > 0 {
		d.fail(unknownFrame.because("a frame has %d bytes after its last field", len(d.rest)))
	}
	return d.err
}

// encoder appends a frame's fields.
type encoder []byte

// open starts a frame, whose size is filled in by close.
func (e encoder) open(k key, version uint16) encoder {
	return e.uint32(0).uint16(uint16(k)).uint16(version)
}

// close finishes the frame that starts at this index.
func (e encoder) close(start int) encoder {
	binary.BigEndian.PutUint32(e[start:], uint32(len(e)-start-4))
	return e
}

func (e encoder) uint8(n uint8) encoder   { return append(e, n) }
func (e encoder) uint16(n uint16) encoder { return binary.BigEndian.AppendUint16(e, n) }
func (e encoder) uint32(n uint32) encoder { return binary.BigEndian.AppendUint32(e, n) }
func (e encoder) uint64(n uint64) encoder { return binary.BigEndian.AppendUint64(e, n) }
func (e encoder) count(n int) encoder     { return e.uint32(uint32(n)) }
func (e encoder) code(c code) encoder     { return e.uint16(uint16(c)) }

func (e encoder) text(s string) encoder { return append(e.uint16(uint16(len(s))), s...) }

func (e encoder) texts(all ...string) encoder {
	e = e.count(len(all))
	for _, s := range all {
		e = e.text(s)
	}
	return e
}

// properties appends a list of names and values, which alternate.
func (e encoder) properties(pairs ...string) encoder {
	e = e.count(len(pairs) / 2)
	for _, s := range pairs {
		e = e.text(s)
	}
	return e
}
