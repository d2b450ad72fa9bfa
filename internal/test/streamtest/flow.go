package streamtest

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
)

// A Publisher and a Consumer are the two ends of a flow of numbered messages, for tests that break the broker. The flow
// has its stream to itself, so message n belongs at offset n. Each client resumes on its next connection. One goroutine
// uses a client, but any goroutine may clone it.

// ErrBrokenPromise says that the broker has lost, repeated or reordered something. Any other error is a lost connection.
var ErrBrokenPromise = errors.New("the broker has broken a promise")

func broken(format string, args ...any) error {
	return fmt.Errorf("%w to a stream client: %s", ErrBrokenPromise, fmt.Sprintf(format, args...))
}

// SubBatch returns the part of a Publish frame that follows a sub-batch's publishing id.
func SubBatch(gzipped bool, messages ...[]byte) Fields {
	var data Fields
	for _, m := range messages {
		data = data.Bytes(m)
	}
	if !gzipped {
		return Fields{0x80}.Uint16(uint16(len(messages))).Uint32(uint32(len(data))).Bytes(data)
	}
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = writer.Write(data) // a buffer takes everything
	_ = writer.Close()
	return Fields{0x90}.Uint16(uint16(len(messages))).Uint32(uint32(len(data))).Bytes(compressed.Bytes())
}

// PublishSubBatch sends a frame with one result of [SubBatch]. It does not wait for the confirm.
func (c *Conn) PublishSubBatch(publisher uint8, id uint64, subBatch Fields) error {
	return c.Send(Publish, slices.Concat(Fields{}.Uint8(publisher).Uint32(1).Uint64(id), subBatch))
}

// StoreOffset stores a consumer's offset, and reads it back. Only that tells a client that the offset is kept.
func (c *Conn) StoreOffset(name, stream string, offset uint64) error {
	if err := c.Send(StoreOffset, Fields{}.Text(name).Text(stream).Uint64(offset)); err != nil {
		return err
	}
	stored, err := c.Query(QueryOffset, name, stream)
	if errors.Is(err, NoOffset) || err == nil && stored != offset {
		return broken("offset %d reads back as %d (%v)", offset, stored, err)
	}
	return err
}

// FlowBody returns the body of a flow's message n.
func FlowBody(n int) string { return fmt.Sprint(n, "-", strings.Repeat("x", n%3*300)) }

// MessagesIn returns how many messages a flow's first batches hold. In turn, a batch is a single message, a sub-batch of
// three, a single message and a compressed sub-batch of two.
func MessagesIn(batches int) int { return batches/4*7 + []int{0, 1, 4, 5}[batches%4] }

// idOf returns the publishing id of a batch. The ids skip.
func idOf(batch int) uint64 { return uint64(batch+1) * idStep }

const (
	idStep        = 3
	publisherName = "flow"
)

// Publisher is a named publisher of the batches 0, 1, 2 and so on.
type Publisher struct {
	stream string
	conn   *Conn
	// On this connection, batches below written have been sent, and those below answered are confirmed.
	written, answered int

	mu sync.Mutex
	// These count the same over all connections.
	sent, confirmed int
}

// NewPublisher returns a Publisher that is not connected.
func NewPublisher(stream string) *Publisher { return &Publisher{stream: stream} }

// Clone returns the client as it is now, without its connection.
func (p *Publisher) Clone() *Publisher {
	p.mu.Lock()
	defer p.mu.Unlock()
	return &Publisher{stream: p.stream, sent: p.sent, confirmed: p.confirmed}
}

// Sent returns how many batches the client has begun to publish.
func (p *Publisher) Sent() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sent
}

// Connect declares the publisher. PublishUntil then repeats the last confirmed batch, and all that are unconfirmed.
func (p *Publisher) Connect(socket net.Conn) error {
	p.conn = NewConn(socket)
	if err := p.conn.Handshake("guest", "guest", "/"); err != nil {
		return err
	}
	if stored, err := p.storedBatches(); err != nil {
		return err
	} else if stored < p.confirmed {
		return broken("the sequence covers %d batches, and %d were confirmed", stored, p.confirmed)
	}
	p.written = max(p.confirmed-1, 0)
	p.answered = p.written
	return p.conn.DeclarePublisher(0, publisherName, p.stream)
}

// storedBatches returns how many batches the stream has, according to the publisher's sequence.
func (p *Publisher) storedBatches() (int, error) {
	sequence, err := p.conn.Query(QuerySequence, publisherName, p.stream)
	if errors.Is(err, NoSuchStream) {
		return 0, broken("its stream is gone")
	} else if sequence%idStep != 0 {
		return 0, broken("the sequence is %d, which is not an id", sequence)
	}
	return int(sequence / idStep), err
}

// PublishUntil returns once this many batches in all are confirmed on this connection.
func (p *Publisher) PublishUntil(count int) error {
	for ; p.written < count; p.written++ {
		p.mu.Lock()
		p.sent = max(p.sent, p.written+1)
		p.mu.Unlock()
		if err := p.write(p.written); err != nil {
			return err
		}
	}
	for p.answered < count {
		ids, err := p.conn.Confirmed()
		if err != nil && len(ids) > 0 {
			return broken("id %d was refused with %v", ids[0], err)
		} else if err != nil {
			return err
		}
		for _, id := range ids {
			if id != idOf(p.answered) {
				return broken("id %d was confirmed where %d was due", id, idOf(p.answered))
			}
			p.answered++
		}
		p.mu.Lock()
		p.confirmed = max(p.confirmed, p.answered)
		p.mu.Unlock()
	}
	return nil
}

func (p *Publisher) write(batch int) error {
	var messages [][]byte
	for n := MessagesIn(batch); n < MessagesIn(batch+1); n++ {
		messages = append(messages, Data(FlowBody(n)))
	}
	if len(messages) == 1 {
		return p.conn.Publish(0, idOf(batch), messages[0])
	}
	return p.conn.PublishSubBatch(0, idOf(batch), SubBatch(len(messages) == 2, messages...))
}

// CheckSequence checks that the stream ends exactly with the batch that the sequence names. Call it after Connect, while
// nothing is being published.
func (p *Publisher) CheckSequence() error {
	stored, err := p.storedBatches()
	length, lengthErr := p.conn.length(p.stream)
	if err := cmp.Or(err, lengthErr); err != nil {
		return err
	} else if length != MessagesIn(stored) {
		return broken("the stream has %d messages, and its sequence stands for %d", length, MessagesIn(stored))
	}
	return nil
}

// length returns the offset that follows a stream's newest entry.
func (c *Conn) length(stream string) (int, error) {
	f, err := c.Call(StreamStats, Fields{}.Text(stream))
	if err != nil {
		return 0, err
	}
	for range f.Uint32() {
		if name, value := f.Text(), f.Uint64(); name == "last_chunk_id" {
			return int(value + 1), nil
		}
	}
	return 0, broken("the statistics lack the newest offset")
}

// Consumer reads a flow, and stores its offset after each chunk. It takes a new name on each connection, since a frame
// from an earlier connection may arrive late and set the offset back.
type Consumer struct {
	stream string
	conn   *Conn

	mu sync.Mutex
	progress
}

type progress struct {
	connections, received int
	// storedOffset was the last to be read back, under the name storedAs.
	storedAs     string
	storedOffset uint64
}

// NewConsumer returns a Consumer that is not connected.
func NewConsumer(stream string) *Consumer { return &Consumer{stream: stream} }

// Clone returns the client as it is now, without its connection.
func (c *Consumer) Clone() *Consumer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return &Consumer{stream: c.stream, progress: c.progress}
}

func (c *Consumer) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// Connect checks that the broker still has all that the consumer has seen, and subscribes after that.
func (c *Consumer) Connect(socket net.Conn) error {
	c.conn = NewConn(socket)
	c.update(func() { c.connections++ })
	if err := c.conn.Handshake("guest", "guest", "/"); err != nil {
		return err
	}
	if c.storedAs != "" {
		offset, err := c.conn.Query(QueryOffset, c.storedAs, c.stream)
		if errors.Is(err, NoOffset) || errors.Is(err, NoSuchStream) || err == nil && offset < c.storedOffset {
			return broken("the stored offset %d has become %d (%v)", c.storedOffset, offset, err)
		}
	}
	if length, err := c.conn.length(c.stream); err != nil {
		return err
	} else if length < c.received {
		return broken("the stream has %d messages, and %d were delivered", length, c.received)
	}
	const credit = 2
	return c.conn.Subscribe(0, c.stream, FromOffset(uint64(c.received)), credit)
}

// ReceiveUntil returns once at least this many messages in all have arrived.
func (c *Consumer) ReceiveUntil(count int) error {
	for c.received < count {
		f, err := c.conn.Expect(Deliver)
		if err != nil {
			return err
		}
		chunk, err := f.Chunk()
		if err != nil {
			return broken("%v", err)
		}
		for i, m := range chunk.Messages {
			if offset := int(chunk.FirstOffset) + i; offset != c.received || !bytes.Equal(m, Data(FlowBody(offset))) {
				return broken("got %.20q at offset %d, where message %d was due", m, offset, c.received)
			}
			c.update(func() { c.received++ })
		}
		name, offset := fmt.Sprint("reader", c.connections), uint64(c.received-1)
		if err := cmp.Or(c.conn.Credit(0, 1), c.conn.StoreOffset(name, c.stream, offset)); err != nil {
			return err
		}
		c.update(func() { c.storedAs, c.storedOffset = name, offset })
	}
	return nil
}
