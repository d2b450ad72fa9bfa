package dedup

import (
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// producerLifetime is how many milliseconds a producer's sequence number is kept after its last message.
// A producer's row expires up to expirySlack later. Most commits can then leave the index of expiries alone, which saves
// writing a page.
const (
	producerLifetime = 24 * 3600 * 1000
	expirySlack      = 10 * 60 * 1000
)

// Producer is a publisher that numbers its messages 1, 2, 3, …, so that it can resend any of them.
type Producer struct {
	vhost   int64
	name    string
	seq     int64 // of the last message that was stored
	expires int64 // as its row has it; 0 if it has no row
}

// Advance notes that the producer's next message has been stored.
func (p *Producer) Advance() { p.seq++ }

var (
	selectProducer      = store.SQL("producer.find", `SELECT seq, expires FROM producer WHERE vhost_id = ? AND name = ?`)
	advanceProducer     = store.SQL("producer.advance", `UPDATE producer SET seq = ? WHERE vhost_id = ? AND name = ?`)
	saveProducer        = store.SQL("producer.save", `INSERT OR REPLACE INTO producer (vhost_id, name, seq, expires) VALUES (?, ?, ?, ?)`)
	firstProducerExpiry = store.SQL("producer.oldest", `SELECT min(expires) FROM producer`)
	sweepProducers      = store.SQL("producer.sweep-some", `DELETE FROM producer WHERE (vhost_id, name) IN
		(SELECT vhost_id, name FROM producer WHERE expires <= ?+0 ORDER BY expires, vhost_id, name LIMIT ?+0)`)
)

// CheckSeq reports whether a producer's message has been stored before, and refuses a message that skips a number.
// So after one message is refused, all later ones are refused too, and a resend is never mistaken for a repeat.
func (h *History) CheckSeq(tx *store.Tx, vhost int64, name string, seq int64) (p *Producer, repeat bool, err error) {
	if err := codec.CheckName("producer", name); err != nil {
		return nil, false, err
	}
	if seq < 1 {
		return nil, false, fault.Invalid("producer needs seq, which counts from 1")
	}
	p = h.producer(tx, vhost, name, seq)
	if seq > p.seq+1 {
		return nil, false, fault.New(message.ErrConflict, "producer %q sent seq %d, but %d comes next", name, seq, p.seq+1)
	}
	return p, seq <= p.seq, nil
}

// producer finds a producer. One that is new, or has been forgotten, starts at firstSeq.
func (h *History) producer(tx *store.Tx, vhost int64, name string, firstSeq int64) *Producer {
	for i := len(h.producers) - 1; i >= 0; i-- {
		if known := h.producers[i]; known.name == name && known.vhost == vhost {
			return known
		}
	}
	p := &Producer{vhost: vhost, name: name, seq: firstSeq - 1}
	tx.Get(selectProducer, []any{&p.seq, &p.expires}, vhost, name)
	h.producers = append(h.producers, p)
	tx.BeforeCommit(&h.saveProducers)
	return p
}

func (h *History) saveSequenceNumbers(tx *store.Tx) {
	for _, p := range h.producers {
		if p.expires >= tx.Now()+producerLifetime {
			tx.Exec(advanceProducer, p.seq, p.vhost, p.name)
		} else {
			tx.Exec(saveProducer, p.vhost, p.name, p.seq, tx.Now()+producerLifetime+expirySlack)
		}
	}
	h.producers = nil
	tx.NoLaterThan(&h.sweep, tx.Now()+producerLifetime+expirySlack+sweepDelay)
}
