package store

import (
	"database/sql/driver"
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// MessageRow is a message and its place: a row of any table that holds messages.
type MessageRow struct {
	// Message is shared with caches and other queues, and must not be changed. It is nil when the
	// row is damaged.
	*message.Message
	RowID      int64 // the rowid
	Time       int64 // wall time
	Skew       int64 // steady time minus Time
	ID         message.ID
	Deliveries int64
	Flags      Flags
	Size       int // of the body
}

// Flags is the flags column.
type Flags int64

// The bits of Flags.
const (
	Transient Flags = 1 << iota
	fieldList
	keyIsName
)

// NewMessageRow returns m as a row of the queue or stream called name, stamped with the batch's time.
func (tx *Tx) NewMessageRow(key int64, m *message.Message, name string) MessageRow {
	r := MessageRow{Message: m, RowID: key, Time: tx.Wall(), Skew: tx.Skew(), Size: len(m.Body)}
	if m.Transient {
		r.Flags |= Transient
	}
	if m.Fields {
		r.Flags |= fieldList
	}
	if m.Key == name && name != "" {
		r.Flags |= keyIsName
	}
	return r
}

// Stored returns r as users see it.
func (r *MessageRow) Stored() message.Stored {
	return message.Stored{Message: r.Clone(), Time: time.UnixMilli(r.Time), ID: r.ID, Deliveries: r.Deliveries}
}

// Columns is a message as the columns that all such tables share.
type Columns struct {
	Checksum                           int64
	Exchange, Key, Properties, Headers string
	Body                               []byte
}

// Bare reports whether all the text columns are NULL, so that a narrower INSERT will do.
func (c *Columns) Bare() bool {
	return len(c.Exchange)|len(c.Key)|len(c.Properties)|len(c.Headers) == 0
}

// Null returns text as an argument that binds NULL when it is empty.
func Null(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// encodedMessage remembers the last message's JSON, which a fan-out needs once for each queue.
type encodedMessage struct {
	message             *message.Message
	properties, headers string
	scratch             []byte
}

// Encode returns the columns of a row that is about to be inserted.
func (tx *Tx) Encode(r *MessageRow) Columns {
	e := &tx.encoded
	if e.message != r.Message {
		e.message = r.Message
		e.properties, e.headers = codec.Encode(r.Message)
	}
	c := Columns{Exchange: r.Exchange, Properties: e.properties, Headers: e.headers, Body: r.Body}
	if r.Flags&keyIsName == 0 {
		c.Key = r.Key
	}
	if c.Body == nil {
		c.Body = []byte{} // nil would bind as NULL
	}
	c.Checksum = tx.checksum(r, &c)
	tx.NeedSync() // its place must be on disk before anyone can be told of it
	tx.garbage.added++
	tx.bytes += len(c.Body) + len(c.Properties) + len(c.Headers)
	return c
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum is the CRC-32C, as a signed number, of: the time, the id's two parts and the flags as
// big-endian 64-bit numbers; each text column after its big-endian 32-bit length; and the body.
func (tx *Tx) checksum(r *MessageRow, c *Columns) int64 {
	b := tx.encoded.scratch[:0]
	for _, n := range [...]uint64{uint64(r.Time), r.ID.Ms, r.ID.Seq, uint64(r.Flags)} {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	for _, text := range [...]string{c.Exchange, c.Key, c.Properties, c.Headers} {
		b = append(binary.BigEndian.AppendUint32(b, uint32(len(text))), text...)
	}
	tx.encoded.scratch = b
	return int64(int32(crc32.Update(crc32.Checksum(b, castagnoli), castagnoli, c.Body)))
}

// MessageColumns starts the select list of a statement for ReadRecords. Two integers follow it.
const MessageColumns = `key, time, checksum, flags, exchange, routing_key, properties, headers, body`

// MessageQuery says how to read one table's records.
type MessageQuery struct {
	Statement *Statement
	// Finish stores the two integers that follow RecordColumns.
	Finish func(r *MessageRow, a, b int64)
}

// PageBytes is where a read of many records stops, after at least one.
const PageBytes = 512 << 10

// ReadMessages appends the records that a statement selects, up to PageBytes, from the queue or
// stream called name. A record whose checksum fails has no Message.
func (tx *Tx) ReadMessages(into []MessageRow, how MessageQuery, name string, args ...any) []MessageRow {
	var row [11]driver.Value
	bytes := 0
	tx.scan(how.Statement, args, row[:], func() bool {
		// A value of the wrong type reads as zero, and then fails the checksum.
		into = append(into, MessageRow{RowID: as[int64](row[0]), Time: as[int64](row[1]), Flags: Flags(as[int64](row[3]))})
		r, c := &into[len(into)-1], Columns{
			Checksum: as[int64](row[2]), Exchange: as[string](row[4]), Key: as[string](row[5]),
			Properties: as[string](row[6]), Headers: as[string](row[7]), Body: as[[]byte](row[8]),
		}
		r.Size = len(c.Body)
		how.Finish(r, as[int64](row[9]), as[int64](row[10]))
		r.Message = tx.decode(r, &c, name)
		size := r.Size + len(c.Headers)
		tx.Charge(1, size)
		bytes += size
		return bytes < PageBytes
	})
	return into
}

func as[T any](value driver.Value) T {
	typed, _ := value.(T)
	return typed
}

func (tx *Tx) decode(r *MessageRow, c *Columns, name string) *message.Message {
	m := &message.Message{
		Exchange: c.Exchange, Key: c.Key, Body: c.Body,
		Transient: r.Flags&Transient != 0, Fields: r.Flags&fieldList != 0,
	}
	if r.Flags&keyIsName != 0 {
		m.Key = name
	}
	if tx.checksum(r, c) != c.Checksum || codec.Decode(m, c.Properties, c.Headers) != nil {
		tx.Log.Error("a damaged message was skipped", "name", name, "position", format.Position(r.RowID))
		tx.ReportDamage()
		return nil
	}
	return m
}
