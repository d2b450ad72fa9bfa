package linkwire

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Decoder reads the records that a [Writer] has written.
type Decoder struct {
	// BeforeBlock, unless it is nil, is called before each block is read, with the bytes that the unfinished record
	// holds so far. It may wait, and its error ends the reading.
	BeforeBlock func(held int) error

	blocks  blockReader
	unread  []byte // the rest of the last block
	held    int
	maxBody int
	transit transitMeter
	err     error // once it is set, every read gives a zero value

	// These are the parts of the last message.
	origin              store.Origin
	head                message.Message
	flags               byte
	properties, headers string
	waiting             int64
}

// NewDecoder returns a Decoder that refuses a body of more than maxBody bytes.
func NewDecoder(input Input, maxBody int) *Decoder {
	return &Decoder{blocks: blockReader{input: input}, maxBody: maxBody}
}

// Next reads a record. Its error is that of the input, or wraps [message.ErrInvalid] or [message.ErrTooLarge]. Nothing
// can be read after an error.
func (d *Decoder) Next() (Record, error) {
	d.held = 0
	r := Record{Kind: Kind(d.byte())}
	for ; r.Kind == clock; r.Kind = Kind(d.byte()) {
		d.transit.noteClock(d.milliseconds())
	}
	switch {
	case r.Kind >= Message:
		d.readMessage(&r)
	case r.Kind == Ack:
		r.Count = d.count()
	case r.Kind == Lag:
		r.Count = d.count()
		d.waiting = r.Count
	case r.Kind == Position || r.Kind == Notice:
		r.Text = d.text()
	case r.Kind == Refused || r.Kind == Closed:
		code := d.text()
		r.Err = fault.FromCode(code, d.text())
	default:
		d.fail(malformed("a record of the unknown kind %d", r.Kind))
	}
	if d.err != nil {
		return Record{}, d.err
	}
	return r, nil
}

func (d *Decoder) readMessage(r *Record) {
	parts := byte(r.Kind)
	d.readOrigin(parts)
	if parts&newExchange != 0 {
		d.head.Exchange = d.shortText()
	}
	if parts&newKey != 0 {
		d.head.Key = d.text()
	}
	if parts&newProperties != 0 {
		d.flags = d.byte()
		d.properties = d.text()
	}
	if parts&newHeaders != 0 {
		d.headers = d.text()
	}
	if parts&(newProperties|newHeaders) != 0 {
		d.decodeHead()
	}
	if parts&hasAge != 0 {
		r.Age = d.milliseconds()
	}
	size := d.count()
	if size > int64(d.maxBody) {
		d.fail(fault.New(message.ErrTooLarge, "a message of %d bytes is larger than the limit of %d", size, d.maxBody))
	}
	m := new(d.head)
	m.Body = d.bytes(size)
	if err := codec.CheckFields(m); err != nil {
		d.fail(err)
	}
	if parts&hasAge != 0 {
		r.Age += d.transit.sinceClock()
	}
	d.waiting = max(d.waiting-1, 0)
	r.Kind, r.Message, r.Origin, r.Waiting = Message, m, d.origin, d.waiting
	r.Size = max(len(m.Body)+len(m.Key)+len(d.properties)+len(d.headers), d.held)
}

func (d *Decoder) readOrigin(parts byte) {
	o := &d.origin
	if parts&newOrigin != 0 {
		o.Name = d.shortText()
		o.Stream = d.shortText()
		o.Filter = d.shortText()
	}
	o.Skipped = 0
	if parts&newOffset == 0 {
		o.Offset++
	} else {
		o.Offset += d.difference()
		o.Skipped = d.count()
	}
	o.Time += d.difference()
}

func (d *Decoder) decodeHead() {
	d.head = message.Message{
		Exchange: d.head.Exchange, Key: d.head.Key, Transient: d.flags&isTransient != 0, Fields: d.flags&isFieldList != 0,
	}
	isSound := func(json string) bool { return json == "" || jsonx.IsValidObject(json) }
	if !isSound(d.properties) || !isSound(d.headers) {
		d.fail(malformed("properties or headers that are not a JSON object"))
	} else if err := codec.Decode(&d.head, d.properties, d.headers); err != nil {
		d.fail(malformed("properties or headers that cannot be read (%v)", err))
	}
}

func malformed(format string, args ...any) error {
	return fault.Invalid("the link carried "+format, args...)
}

func (d *Decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

// fill makes sure that there is something to read, and returns false after an error.
func (d *Decoder) fill() bool {
	for d.err == nil && len(d.unread) == 0 {
		d.unread = nil
		if d.BeforeBlock != nil {
			d.err = d.BeforeBlock(d.held)
		}
		if d.err == nil {
			d.unread, d.err = d.blocks.next()
		}
	}
	return d.err == nil
}

func (d *Decoder) byte() (b byte) {
	if d.fill() {
		b, d.unread = d.unread[0], d.unread[1:]
	}
	return b
}

// recordBytes reads the bytes of records for package binary.
type recordBytes struct{ decoder *Decoder }

func (r recordBytes) ReadByte() (byte, error) {
	b := r.decoder.byte()
	return b, r.decoder.err
}

func (d *Decoder) count() int64 {
	n, err := binary.ReadUvarint(recordBytes{d})
	if err != nil || n > math.MaxInt64 {
		d.fail(malformed("a number that is too large"))
		return 0
	}
	return int64(n)
}

func (d *Decoder) milliseconds() time.Duration {
	const century = 100 * 365 * 24 * 3600 * 1000 // a sum of two cannot overflow
	return time.Duration(min(d.count(), century)) * time.Millisecond
}

func (d *Decoder) difference() int64 {
	n, err := binary.ReadVarint(recordBytes{d})
	if err != nil {
		d.fail(malformed("a number that is too large"))
	}
	return n
}

func (d *Decoder) text() string      { return d.textUpTo(maxTextBytes) }
func (d *Decoder) shortText() string { return d.textUpTo(codec.MaxShortText) }

func (d *Decoder) textUpTo(limit int64) string {
	size := d.count()
	if size > limit {
		d.fail(malformed("a text of %d bytes", size))
	}
	return string(d.bytes(size))
}

func (d *Decoder) bytes(size int64) []byte {
	b := []byte{}
	for int64(len(b)) < size && d.fill() {
		part := int(min(size-int64(len(b)), int64(len(d.unread))))
		if len(b)+part > cap(b) {
			b = append(make([]byte, 0, min(size, 4*int64(len(b)+part))), b...)
		}
		b, d.unread = append(b, d.unread[:part]...), d.unread[part:]
		d.held += part
	}
	return b
}
