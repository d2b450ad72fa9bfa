// Package linkwire is the codec of the link between two coneys, which a connection becomes after the verb LINK.
// docs/link.md describes the format.
//
// Each direction is a sequence of records, cut into compressed blocks.
//
//   - A message is read back as it was written, apart from its deduplication id and its delay.
//   - What a message has in common with the one before it is not sent again.
//   - Between messages, a link keeps only the last few kilobytes of records and the last message without its body.
//   - [Decoder] allocates memory for the bytes that have arrived, not for a length that was only announced.
package linkwire

import (
	"time"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Version is the newest version of the link, which HELLO reports.
const Version = 1

// Kind is the first byte of a record.
type Kind byte

// The kinds of record.
const (
	// Ack says that Count more messages are stored. An Ack of no messages is the receiver's heartbeat.
	Ack Kind = iota + 1
	// Lag says that Count messages wait at the sender. It is also the sender's heartbeat.
	Lag
	// Position has the Text from which a stream goes on after the messages so far.
	Position
	// Notice has a Text for the operator. The link goes on.
	Notice
	// Refused ends the link, because the first message that is not acknowledged cannot be stored. Err says why.
	Refused
	// Closed ends the link for any other cause.
	Closed
	// clock has the sender's milliseconds since the link began. The Decoder uses it, and does not return it.
	clock

	// Message is a message. The lower bits of its first byte say which of its parts follow.
	Message Kind = 0x80
)

// These bits say that a part of a message differs from that of the message before it.
const (
	newOrigin = 1 << iota
	newOffset // the offset is not the next one
	newExchange
	newKey
	newProperties
	newHeaders
	hasAge
)

// These bits stand before a message's properties.
const (
	isTransient = 1 << iota
	isFieldList
)

// maxTextBytes bounds a key, the JSON of properties or headers, and any other text.
const maxTextBytes = 1 << 20

// Record is what a link carries. Its Kind says which of the other fields are set.
type Record struct {
	Kind  Kind
	Count int64
	Text  string
	Err   error

	Message *message.Message
	Origin  store.Origin
	// Age is how much of its TTL the message has used up, including its time on the link.
	Age time.Duration
	// Waiting is how many messages the sender has after this one.
	Waiting int64
	// Size is about how many bytes the message holds.
	Size int
}

// HeartbeatInterval returns how long a side may send nothing, on a link with this timeout.
func HeartbeatInterval(timeout time.Duration) time.Duration { return timeout / 2 }
