package rabbitstream

import (
	"hash/crc32"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto/amqp10"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/stream"
)

// Entries are delivered in chunks, and each chunk costs the subscription one credit. RabbitMQ stores chunks, but coney
// stores entries, and builds a chunk in the connection's output as its entries are delivered. A chunk gives only its
// first offset and one time. So a chunk ends before a gap in the offsets, and before an entry with another time.

const (
	// largestChunk is the size at which a chunk ends. A larger entry is a chunk of its own.
	largestChunk = 256 << 10
	// mostInChunk keeps one credit a small amount of work, since clients limit their backlog by credits alone.
	mostInChunk = 256

	chunkHeaderBytes = 48
	chunkMagic       = 0x50 // with the version of the chunk's format
)

// chunk is the unfinished Deliver frame at the end of a connection's staged output.
type chunk struct {
	of *subscription // nil if there is no such frame
	// These are indexes of the staged output: the frame, the chunk's header, and the chunk's first entry.
	frame, header, data int

	firstOffset, time int64
	count             int
}

// Congested implements [core.Receiver].
func (s *subscription) Congested() bool {
	return !s.started || s.credit == 0 && s.conn.chunk.of != s || s.conn.Congested()
}

// Overrun implements [core.Receiver].
func (s *subscription) Overrun() bool { return s.conn.Overrun() }

// Accepts implements [core.StreamReceiver].
func (s *subscription) Accepts(entry *store.MessageRow) bool {
	c := s.conn
	if k := &c.chunk; k.of == s {
		follows := stream.Offset(entry) == k.firstOffset+int64(k.count) && entry.Time == k.time
		if follows && k.count < mostInChunk && len(c.Staged)-k.frame+entry.Size < c.chunkBytes {
			return true
		}
		c.closeChunk()
	}
	return s.credit > 0
}

// Deliver implements [core.Receiver].
func (s *subscription) Deliver(tx *store.Tx, d *core.Delivery) {
	c := s.conn
	c.JoinBatch(tx)
	if c.chunk.of != s {
		s.credit--
		c.openChunk(tx, s, d)
	}
	start := len(c.Staged)
	c.Staged = encoder(amqp10.Append(encoder(c.Staged).uint32(0), d.Message)).close(start)
	c.chunk.count++
}

func (c *connection) openChunk(tx *store.Tx, s *subscription, first *core.Delivery) {
	c.closeChunk()
	frame := encoder(c.Staged)
	if c.deliversNewest {
		frame = frame.open(keyDeliver, 2).uint8(s.id).uint64(uint64(first.From.Stream.Info().LastOffset))
	} else {
		frame = frame.open(keyDeliver, 1).uint8(s.id)
	}
	c.chunk = chunk{
		of: s, frame: len(c.Staged), header: len(frame), data: len(frame) + chunkHeaderBytes,
		firstOffset: stream.Offset(&first.MessageRow), time: first.Time,
	}
	frame = append(frame, make([]byte, chunkHeaderBytes)...)
	c.Staged = frame
	tx.BeforeCommit(&c.finishChunk)
}

// closeChunk finishes the unfinished Deliver frame, if there is one.
func (c *connection) closeChunk() {
	k := &c.chunk
	if k.of == nil {
		return
	}
	const userChunk, epoch = 0, 1
	data := c.Staged[k.data:]
	// This writes over the header's place. Its last 8 bytes, the sizes of a trailer and of a filter, stay zero.
	encoder(c.Staged[:k.header]).uint8(chunkMagic).uint8(userChunk).uint16(uint16(k.count)).count(k.count).
		uint64(uint64(k.time)).uint64(epoch).uint64(uint64(k.firstOffset)).uint32(crc32.ChecksumIEEE(data)).count(len(data))
	encoder(c.Staged).close(k.frame)
	c.chunk = chunk{}
}
