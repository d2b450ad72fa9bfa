package store

import (
	"time"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store/direct"
	"github.com/coney/coney/message"
)

// MessageRow is a row of any table that holds messages: the message, its key and its times.
type MessageRow struct {
	// Message is shared with caches and other queues, and must not be changed. It is nil when the
	// row is damaged.
	*message.Message
	RowID      int64 // the rowid
	Time       int64 // wall time
	Skew       int64 // steady time minus Time
	ID         message.ID
	Deliveries int64
	Flags      format.Flags
	Size       int // of the body
}

// NewMessageRow returns m as a row of the queue or stream called name, stamped with the batch's time.
func (tx *Tx) NewMessageRow(key int64, m *message.Message, name string) MessageRow {
	return MessageRow{Message: m, RowID: key, Time: tx.Wall(), Skew: tx.Skew(), Flags: format.FlagsOf(m, name), Size: len(m.Body)}
}

func (r *MessageRow) stamp() format.Stamp {
	return format.Stamp{Time: r.Time, ID: r.ID, Flags: r.Flags}
}

// Stored returns r as users see it.
func (r *MessageRow) Stored() message.Stored {
	return message.Stored{Message: r.Clone(), Time: time.UnixMilli(r.Time), ID: r.ID, Deliveries: r.Deliveries}
}

// Null returns text as an argument that binds NULL when it is empty.
func Null(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// Encode returns the columns of a row that is about to be inserted.
func (tx *Tx) Encode(r *MessageRow) format.Columns {
	c := tx.coder.Encode(r.Message, r.stamp())
	tx.NeedSync() // the row must be on disk before any client hears of it
	tx.garbage.added++
	tx.noteAppend(r.RowID)
	tx.bytes += len(c.Body) + len(c.Properties) + len(c.Headers)
	return c
}

// MessageQuery says how to read one table's messages.
type MessageQuery struct {
	Statement *Statement
	// Finish stores the two integer columns that follow [format.MessageColumns].
	Finish func(r *MessageRow, a, b int64)
}

// PageBytes is the size at which a read of many messages stops. A read returns at least one.
const PageBytes = 512 << 10

// ReadMessages appends the rows that a statement selects, up to PageBytes, from the queue or stream called name. A row
// whose checksum fails has no Message.
func (tx *Tx) ReadMessages(into []MessageRow, how MessageQuery, name string, args ...any) []MessageRow {
	bytes := 0
	tx.scan(how.Statement, args, func(row direct.Row) bool {
		// A value of the wrong type reads as zero, and then fails the checksum.
		into = append(into, MessageRow{RowID: row.Integer(0), Time: row.Integer(1), Flags: format.Flags(row.Integer(3))})
		r, c := &into[len(into)-1], format.Columns{
			Checksum: row.Integer(2), Exchange: row.Text(4), Key: row.Text(5),
			Properties: row.Text(6), Headers: row.Text(7), Body: row.Blob(8),
		}
		r.Size = len(c.Body)
		how.Finish(r, row.Integer(9), row.Integer(10))
		r.Message = tx.coder.Decode(&c, r.stamp(), name)
		if r.Message == nil {
			tx.Log.Error("a damaged message was skipped", "name", name, "position", format.Position(r.RowID))
			tx.ReportDamage()
		}
		size := r.Size + len(c.Properties) + len(c.Headers)
		tx.Charge(1, size)
		bytes += size
		return bytes < PageBytes
	})
	return into
}

// Origin says where a message was first stored, if that was in another file.
type Origin struct {
	// Name is for people: a device or a file.
	Name string
	// Stream and Offset identify the message. Stream is the identity of the queue or stream that the message was read
	// from, with its era if it has one. Offset is the message's offset there.
	Stream string
	Offset int64
	// Time is the wall time at which it was stored there.
	Time int64
	// Filter is set if the sender passes on only the entries whose keys match this pattern. Skipped is how many
	// offsets just before Offset will never come with this Stream and Filter. An entry stores neither.
	Filter  string
	Skipped int64
}
