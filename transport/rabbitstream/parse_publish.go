package rabbitstream

import (
	"bytes"
	"fmt"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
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
	frameBytes, id, count := len(d.rest), d.uint8(), d.uint32()
	trial := *d
	for i := uint32(0); i < count && trial.err == nil; i++ {
		trial.entry(hasFilters)
	}
	if err := trial.finish(); err != nil {
		return fmt.Errorf("command %#x: %w", uint16(keyPublish), err)
	}
	for left := int(count); left > 0; {
		batches, held := make([]core.StreamBatch, 0, min(left, commandBytes/messageOverhead+1)), 0
		for ; left > 0 && held < commandBytes; left-- {
			e := d.entry(hasFilters)
			b := core.StreamBatch{ID: e.id, Refused: c.checkExpansion(&e)}
			if b.Refused != nil {
				e = entry{}
			}
			held += int(e.expanded) + max(e.count, 1)*(messageOverhead+len(e.filter))
			// Reading the frame has waited for the frame's own memory. What grows out of it must wait too.
			if e.isSubBatch || left < int(count) && len(batches) == 0 {
				if err := c.awaitMemory(r, frameBytes+held); err != nil {
					return err
				}
			}
			if b.Refused == nil {
				b.Messages, b.Refused = e.messages()
			}
			batches = append(batches, b)
		}
		c.Push(after(opened, publish(id, batches)), held)
	}
	return nil
}

// checkExpansion refuses a sub-batch that says it is too large. Each of its messages gets a copy of its filter value.
func (c *connection) checkExpansion(e *entry) error {
	size, limit := e.expanded+int64(e.count)*int64(len(e.filter)), max(c.config.MaxMessageBytes, c.options.MaxFrameBytes)
	if e.isSubBatch && size > int64(limit) {
		return fault.New(message.ErrTooLarge, "a sub-batch that expands to %d bytes is larger than the limit of %d", size, limit)
	}
	return nil
}

// messages decodes the entry's messages. They share no memory with the frame.
func (e *entry) messages() ([]message.Message, error) {
	if !e.isSubBatch {
		one := make([]message.Message, 1)
		return one, e.decode(&one[0], bytes.Clone(e.data))
	}
	data, err := e.compression.expand(e.data, int(e.expanded))
	if err != nil {
		return nil, fault.Invalid("a sub-batch cannot be decompressed: %v", err)
	}
	const lengthBytes = 4
	all, d := make([]message.Message, min(e.count, len(data)/lengthBytes)), decoder{rest: data}
	for i := range all {
		if err := e.decode(&all[i], d.take(int(int32(d.uint32())))); err != nil {
			return nil, err
		}
	}
	if d.finish() != nil || len(all) != e.count {
		return nil, fault.Invalid("a sub-batch does not hold the %d messages that it declares", e.count)
	}
	return all, nil
}

func (e *entry) decode(m *message.Message, data []byte) error {
	err := amqp10.Decode(m, data)
	if err == nil && len(e.filter) > 0 {
		m.Headers = m.Headers.With(core.FilterHeader, message.String(string(e.filter)))
	}
	return err
}
