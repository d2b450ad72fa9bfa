package linkwire

import (
	"encoding/binary"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Encoder appends the records of a link's sender, which are then written through a [Writer].
type Encoder struct {
	// Began is when the link began.
	Began time.Time

	// These are the parts of the last message.
	origin                             store.Origin
	exchange, key, properties, headers string
	flags                              byte
	// waiting is how many messages the receiver believes to be waiting. It subtracts one for each message.
	waiting int64
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

// AppendAck appends an Ack.
func AppendAck(b []byte, count int) []byte {
	return binary.AppendUvarint(append(b, byte(Ack)), uint64(count))
}

// AppendText appends a Position or a Notice.
func AppendText(b []byte, kind Kind, text string) []byte {
	return appendText(append(b, byte(kind)), text)
}

// AppendEnd appends a Refused or a Closed.
func AppendEnd(b []byte, kind Kind, cause error) []byte {
	return appendText(AppendText(b, kind, fault.Code(cause)), cause.Error())
}

// AppendClock appends the sender's clock, from which the receiver can tell how long later messages were on their way. A
// sender calls it at the start and with each heartbeat. Any goroutine may call it.
func (e *Encoder) AppendClock(b []byte) []byte {
	return binary.AppendUvarint(append(b, byte(clock)), uint64(time.Since(e.Began).Milliseconds()))
}

// Waiting returns how many messages the receiver believes to be waiting.
func (e *Encoder) Waiting() int64 { return e.waiting }

// AppendLag appends a Lag.
func (e *Encoder) AppendLag(b []byte, waiting int64) []byte {
	e.waiting = waiting
	return binary.AppendUvarint(append(b, byte(Lag)), uint64(waiting))
}

// AppendHead appends all of a message but its body, which the caller appends next. waiting is how many messages the
// sender has after this one. age is zero if no TTL is running.
func (e *Encoder) AppendHead(b []byte, m *message.Message, origin *store.Origin, age time.Duration, waiting int64) []byte {
	// A long message may be on its way for a long time, and counts as waiting meanwhile.
	if max(e.waiting-1, 0) != waiting || len(m.Body) > pieceBytes {
		b = e.AppendLag(b, waiting+1)
	}
	e.waiting = waiting

	if age >= time.Millisecond {
		b = e.AppendClock(b)
	}
	start := len(b)
	b = e.appendOrigin(append(b, byte(Message)), start, origin)
	appendIfNew := func(bit byte, last *string, text string) {
		if text != *last {
			b[start] |= bit
			b, *last = appendText(b, text), text
		}
	}
	appendIfNew(newExchange, &e.exchange, m.Exchange)
	appendIfNew(newKey, &e.key, m.Key)
	properties, headers := codec.Encode(m)
	if flags := flagsOf(m); flags != e.flags || properties != e.properties {
		b[start] |= newProperties
		b, e.flags, e.properties = appendText(append(b, flags), properties), flags, properties
	}
	appendIfNew(newHeaders, &e.headers, headers)
	if age >= time.Millisecond {
		b[start] |= hasAge
		b = binary.AppendUvarint(b, uint64(age.Milliseconds()))
	}
	return binary.AppendUvarint(b, uint64(len(m.Body)))
}

// appendOrigin appends what is new in an origin, and marks that in b[start].
func (e *Encoder) appendOrigin(b []byte, start int, origin *store.Origin) []byte {
	last := e.origin
	e.origin = *origin
	if origin.Name != last.Name || origin.Stream != last.Stream || origin.Filter != last.Filter {
		b[start] |= newOrigin
		b = appendText(appendText(appendText(b, origin.Name), origin.Stream), origin.Filter)
	}
	if origin.Offset != last.Offset+1 || origin.Skipped != 0 {
		b[start] |= newOffset
		b = binary.AppendUvarint(binary.AppendVarint(b, origin.Offset-last.Offset), uint64(origin.Skipped))
	}
	return binary.AppendVarint(b, origin.Time-last.Time)
}

func flagsOf(m *message.Message) (flags byte) {
	if m.Transient {
		flags |= isTransient
	}
	if m.Fields {
		flags |= isFieldList
	}
	return flags
}
