// Package message holds what every part of coney shares: the message, its typed headers, stream
// ids, and the errors that callers can test for with [errors.Is].
package message

import (
	"bytes"
	"time"
)

// Message is what a publisher sends and a consumer receives. Only Body is required. The other fields reach the consumer
// as they were sent, over any protocol.
type Message struct {
	// Exchange is the exchange that the message is published to. Empty is the default exchange,
	// which sends a message to the queue or stream that Key names.
	Exchange string
	// Key is the routing key.
	Key     string
	Body    []byte
	Headers Table

	// The broker stores these properties, and does not act on them.
	ContentType     string
	ContentEncoding string
	CorrelationID   string
	ReplyTo         string
	MessageID       string
	Type            string
	UserID          string
	AppID           string
	ClusterID       string
	Timestamp       int64 // Unix seconds, by the publisher's clock

	// TTL is how long the message may wait in a queue, in whole milliseconds.
	TTL time.Duration
	// Priority orders the message in a queue that has priorities; higher goes first.
	Priority uint8
	// Transient lets a classic queue drop the message when the broker restarts.
	Transient bool
	// Fields says that Body is a list of fields, as Redis's XADD sends, written as a JSON object.
	Fields bool
	// Explicit marks properties that are present although their value is zero, such as a TTL of 0.
	Explicit Property
	// Envelope is set on a message that a client of RabbitMQ's stream protocol published. It is opaque binary data that
	// lets such clients receive the message's AMQP 1.0 sections exactly as they were sent. Copy it with the message, or
	// leave it empty. It is ignored once the body, a property or a header has changed, and those clients then get
	// sections that are converted from the other fields.
	Envelope string

	// DedupID makes a queue or stream drop later messages with the same id, for as long as the
	// broker's deduplication window. It is not delivered.
	DedupID string
	// Delay holds the message back for this long before it joins a queue or stream.
	Delay time.Duration
	// At holds the message back until this time, by the wall clock. A past time means now. A message cannot have both
	// At and Delay.
	At time.Time
	// Unique is a job's key. A queue drops the message as a duplicate while another message with that key waits or is
	// being worked on. The key is stored and delivered as the header [UniqueHeader].
	Unique string
}

// Headers that the broker acts on or sets.
const (
	// UniqueHeader holds a job's key; see [Message.Unique]. A client of any protocol may set it.
	UniqueHeader = "x-coney-unique"
	// ErrorHeader says why the last attempt at a dead letter failed, if its consumer gave a reason.
	ErrorHeader = "x-coney-error"
)

// Property is a set of a message's optional properties.
type Property uint16

// The properties that [Message.Explicit] can mark.
const (
	ContentType Property = 1 << iota
	ContentEncoding
	CorrelationID
	ReplyTo
	MessageID
	Type
	UserID
	AppID
	ClusterID
	Timestamp
	TTL
	Priority
	// Transient marks a message whose publisher explicitly said that it is transient, as opposed to giving no delivery
	// mode.
	Transient
)

// Clone returns a copy of m whose body and list of headers can be changed without changing m.
func (m Message) Clone() Message {
	m.Body = bytes.Clone(m.Body)
	m.Headers = m.Headers.clone()
	return m
}

// Stored is a message as a queue or stream holds it.
type Stored struct {
	Message
	// Time is when the message joined its queue or stream.
	Time time.Time
	// Offset and ID place an entry in its stream. They are zero in a queue.
	Offset int64
	ID     ID
	// Deliveries counts the times that the message was, or may have been, delivered before.
	Deliveries int64
	// Origin is nil except for a stream entry that was forwarded, merged or imported.
	Origin *Origin
}

// Origin says where and when an entry was first stored.
type Origin struct {
	// Name is the name of the device or file that the entry came from.
	Name   string
	Offset int64
	Time   time.Time
}

// Redelivered reports whether a consumer may have seen the message before.
func (s Stored) Redelivered() bool { return s.Deliveries > 0 }
