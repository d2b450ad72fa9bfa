package rabbitstream

import (
	"bytes"
	"fmt"
	"io"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/proto/amqp10"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/message"
)

// Everything in this file runs on the connection's goroutine.

const (
	// A Publish frame is cut into commands that hold about commandBytes, so that the loop can end a batch between them.
	commandBytes = 128 << 10
	// messageOverhead is about the memory of a parsed message besides its bytes.
	messageOverhead = 384
	// valueBytes is about the memory of a header, or of a value in one, besides its bytes.
	valueBytes = 80
	// maxSubBatchValues bounds the values in all the sections of a sub-batch, which is stored in one step of the loop.
	maxSubBatchValues = 1 << 18
	// subBatchBit is set in the first byte of a sub-batch. A single message starts with its 31-bit length instead.
	subBatchBit = 0x80
)

// entry is one item of a Publish frame: a message, or a sub-batch of messages. Its slices are parts of the frame.
type entry struct {
	id           uint64
	filter, data []byte

	isSubBatch  bool
	compression compression
	count       int   // of messages
	expanded    int64 // the size that the data is said to have once it is decompressed
}

func (d *decoder) entry(hasFilter bool) entry {
	e := entry{id: d.uint64(), count: 1}
	if hasFilter {
		e.filter = d.textBytes()
	}
	if len(d.rest) > 0 && d.rest[0]&subBatchBit != 0 {
		e.isSubBatch, e.compression = true, compression(d.uint8()>>4&7)
		e.count, e.expanded = int(d.uint16()), int64(d.uint32())
	}
	if e.data = d.take(int(int32(d.uint32()))); e.compression == uncompressed {
		e.expanded = int64(len(e.data))
	}
	return e
}

// readPublish pushes the commands of a Publish frame, or none if the frame is malformed.
func (c *connection) readPublish(r *conn.Reader, d *decoder, hasFilters bool) error {
	memory := commandMemory{conn: c, reader: r, frameBytes: len(d.rest)}
	id, count := d.uint8(), d.uint32()
	trial := *d
	for i := uint32(0); i < count && trial.err == nil; i++ {
		trial.entry(hasFilters)
	}
	if err := trial.finish(); err != nil {
		return fmt.Errorf("command %#x: %w", uint16(keyPublish), err)
	}
	for left := int(count); left > 0; {
		batches := make([]core.StreamBatch, 0, min(left, commandBytes/messageOverhead+1))
		for ; left > 0 && memory.held < commandBytes && !memory.ended; left-- {
			e := d.entry(hasFilters)
			b := core.StreamBatch{ID: e.id}
			b.Messages, b.Refused = c.decodeEntry(&e, &memory)
			batches = append(batches, b)
		}
		if memory.ended {
			return io.EOF
		}
		c.Push(after(opened, publish(id, batches)), memory.held)
		memory.held, memory.awaited = 0, 0
		if left > 0 {
			memory.await()
		}
	}
	return nil
}

// commandMemory counts the memory of the command that is being parsed. Reading the frame has waited for the frame's own
// memory, and what grows out of the frame must wait too.
type commandMemory struct {
	conn       *connection
	reader     *conn.Reader
	frameBytes int
	// held is the command's bytes so far, and awaited is what held was at the last wait.
	held, awaited int
	// ended says that the connection has ended during a wait.
	ended bool
}

// hold counts more bytes, and waits for them once they add up.
func (m *commandMemory) hold(bytes int) {
	m.held += bytes
	if m.held-m.awaited > 2*commandBytes {
		m.await()
	}
}

// await waits until the parser may hold the frame and the command.
func (m *commandMemory) await() {
	m.reader.Mark(m.frameBytes + m.held)
	m.awaited, m.ended = m.held, m.ended || !m.conn.AwaitMemory()
}

// decodeEntry returns an entry's messages, which share no memory with the frame.
func (c *connection) decodeEntry(e *entry, memory *commandMemory) ([]message.Message, error) {
	memory.hold(messageOverhead)
	if e.isSubBatch {
		return c.decodeSubBatch(e, memory)
	}
	one := make([]message.Message, 1)
	values, err := e.decode(&one[0], bytes.Clone(e.data))
	memory.hold(len(e.data) + len(e.filter) + values*valueBytes)
	return one, err
}

func (c *connection) decodeSubBatch(e *entry, memory *commandMemory) ([]message.Message, error) {
	size := e.expanded + int64(e.count)*int64(len(e.filter)) // each message gets a copy of the filter value
	if limit := max(c.config.MaxMessageBytes, c.options.MaxFrameBytes); size > int64(limit) {
		return nil, fault.New(message.ErrTooLarge, "a sub-batch that expands to %d bytes is larger than the limit of %d", size, limit)
	}
	memory.hold(int(size) + e.count*messageOverhead)
	if memory.ended {
		return nil, io.EOF
	}
	data, err := e.compression.expand(e.data, int(e.expanded))
	if err != nil {
		return nil, fault.Invalid("a sub-batch cannot be decompressed: %v", err)
	}
	const lengthBytes = 4
	all, d := make([]message.Message, min(e.count, len(data)/lengthBytes)), decoder{rest: data}
	totalValues := 0
	for i := range all {
		values, err := e.decode(&all[i], d.take(int(int32(d.uint32()))))
		memory.hold(values * valueBytes)
		totalValues += values
		switch {
		case memory.ended:
			return nil, io.EOF
		case err != nil:
			return nil, err
		case totalValues > maxSubBatchValues:
			return nil, fault.New(message.ErrTooLarge, "the sections of a sub-batch's messages hold more than %d values", maxSubBatchValues)
		}
	}
	if d.finish() != nil || len(all) != e.count {
		return nil, fault.Invalid("a sub-batch does not hold the %d messages that it declares", e.count)
	}
	return all, nil
}

// decode is [amqp10.Decode] for one of the entry's messages.
func (e *entry) decode(m *message.Message, data []byte) (values int, err error) {
	values, err = amqp10.Decode(m, data)
	if err == nil && len(e.filter) > 0 {
		m.Headers = m.Headers.With(codec.FilterHeader, message.String(string(e.filter)))
	}
	return values, err
}
