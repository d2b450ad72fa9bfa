package store

import (
	"fmt"
	"log/slog"

	"github.com/coney/coney/message"
)

// What follows is for code that reads or makes a file without the loop.

// CreationScript returns the SQL that makes a blank database an empty coney file.
func CreationScript() string {
	return fmt.Sprintf("PRAGMA page_size = %d; PRAGMA auto_vacuum = INCREMENTAL; BEGIN;\n%s\nPRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
		pageSize, schema, applicationID, Format)
}

// ApplicationID marks a SQLite database as a coney file.
const ApplicationID = applicationID

// Describe names the file in an error from SQLite, and gives it a kind.
func Describe(path string, err error) error { return describe(path, err) }

// Decoder turns rows into messages. It is for one goroutine.
type Decoder struct{ tx Tx }

// NewDecoder returns a Decoder.
func NewDecoder() *Decoder { return &Decoder{Tx{Log: slog.New(slog.DiscardHandler)}} }

// Decode returns the message in a row of the queue or stream called name, or nil if the row is
// damaged. r needs its Time, ID and Flags.
func (d *Decoder) Decode(r *MessageRow, c *Columns, name string) *message.Message {
	return d.tx.decode(r, c, name)
}

// Origin says where a message was first stored, if that was in another file.
type Origin struct {
	// Name is for people: a device or a file.
	Name string
	// Stream and Offset tell the message from every other: the identity of what it was read from,
	// with its era if it has one, and its place there.
	Stream string
	Offset int64
	// Time is the wall time at which it was stored there.
	Time int64
}
