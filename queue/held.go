package queue

import (
	"github.com/coney/coney/internal/store"
)

// Held is a message that was delivered and is not settled: with a consumer, or back in the queue.
type Held struct {
	run        *run
	position   int64
	size       int64
	deliveries int64
	consumer   *Consumer // nil once returned
}

// runLength bounds a run, and so the work of rewriting one.
const runLength = 256

// run is neighbouring messages in the same state, which share one delivery row. Settling one does
// not change the row, since the message's own row goes; the row goes with the last of them.
type run struct {
	lane   *lane
	first  int64
	held   []*Held // by position from first; nil once settled
	live   int
	time   int64
	stored bool // it has a row
	listed bool // it is in lane.changed
}

// hold records the first delivery of the message at this position.
func (l *lane) hold(tx *store.Tx, r *store.Record, c *Consumer) *Held {
	position := store.Position(r.Row)
	if open := l.open; open == nil || open.first+int64(len(open.held)) != position || len(open.held) == runLength {
		l.open = &run{lane: l, first: position, time: tx.Wall()}
		l.open.change(tx)
	}
	h := &Held{run: l.open, position: position, size: int64(r.Size), deliveries: r.Deliveries + 1, consumer: c}
	l.open.held = append(l.open.held, h)
	l.open.live++
	return h
}

func (r *run) change(tx *store.Tx) {
	if !r.listed {
		r.listed = true
		r.lane.changed = append(r.lane.changed, r)
		tx.BeforeCommit(&r.lane.flush)
	}
}

var (
	deliveryHeap   = store.KeyedHeap("delivery", "0")
	insertDelivery = store.NewInsert("delivery.add", `INSERT INTO delivery (key, last_key, consumer, time, deliveries)`)
	deleteDelivery = store.SQL("delivery.delete", `DELETE FROM delivery WHERE key = ?`)
)

// write replaces the run by one run, and one row, for each stretch of it that is in one state.
func (r *run) write(tx *store.Tx) {
	l := r.lane
	if r.stored {
		tx.Exec(deleteDelivery, l.key(r.first))
	}
	for start := 0; start < len(r.held); {
		first := r.held[start]
		if first == nil {
			start++
			continue
		}
		piece := &run{lane: l, first: first.position, time: r.time, stored: true}
		end := start
		for i, h := range r.held[start:] {
			if h == nil {
				continue
			}
			if h.consumer != first.consumer || h.deliveries != first.deliveries {
				break
			}
			h.run, end = piece, start+i+1
			piece.live++
		}
		piece.held = r.held[start:end:end]
		var consumer any
		if first.consumer != nil {
			consumer = first.consumer.Name
		}
		tx.Insert(insertDelivery, l.key(piece.first), l.key(r.first+int64(end)-1), consumer, piece.time, first.deliveries)
		start = end
	}
}

// read returns the message's record, which has no Message if the row is damaged or gone.
func (h *Held) read(tx *store.Tx) store.Record {
	if records := h.run.lane.read(tx, h.position, h.position, 1); len(records) > 0 {
		return records[0]
	}
	return store.Record{}
}

// forget takes the message out of its run.
func (h *Held) forget(tx *store.Tx) {
	r := h.run
	r.held[h.position-r.first] = nil
	if r.live--; r.live == 0 {
		r.change(tx)
	}
}

// Ack removes the message from its queue.
func (h *Held) Ack(tx *store.Tx) {
	if l := h.run.lane; !l.queue.deleted {
		l.queue.unacked--
		h.consumer.holding--
		h.forget(tx)
		l.remove(tx, h.position)
		tx.Charge(0, int(h.size))
	}
}

// Reject dead-letters the message, or drops it if the queue has no dead-letter exchange.
func (h *Held) Reject(tx *store.Tx) { h.kill(tx, reasonRejected) }

func (h *Held) kill(tx *store.Tx, reason string) {
	if q := h.run.lane.queue; !q.deleted && q.options.DeadLetterExchange != nil {
		q.deadLetter(tx, h.read(tx).Message, reason)
	} else if !q.deleted {
		tx.Count(&q.Traffic, store.Dead)
	}
	h.Ack(tx)
}

// Retry is Return for a message that its consumer failed at, so the queue's retry delay applies.
func (h *Held) Retry(tx *store.Tx) {
	q := h.run.lane.queue
	if q.deleted || q.options.RetryDelay == 0 || q.overLimit(h.deliveries) {
		h.Return(tx)
		return
	}
	if r := h.read(tx); r.Message != nil {
		r.Deliveries = h.deliveries
		q.host.Delay(tx, &r, tx.Now()+q.options.retryDelay(h.deliveries))
	}
	h.Ack(tx)
}

// Return puts the message back in its original place, unless it is past the delivery limit.
func (h *Held) Return(tx *store.Tx) {
	l := h.run.lane
	switch q := l.queue; {
	case q.deleted:
	case q.overLimit(h.deliveries):
		h.kill(tx, reasonDeliveryLimit)
	default:
		q.unacked--
		h.consumer.holding--
		h.consumer = nil
		h.run.change(tx)
		l.addReturned(h)
		q.Wake(tx)
	}
}

// Unsend is Return for a message that its consumer vouches was never looked at, so that the
// delivery does not count.
func (h *Held) Unsend(tx *store.Tx) {
	h.deliveries--
	h.Return(tx)
}

func (q *Queue) overLimit(deliveries int64) bool {
	limit, limited := q.options.deliveryLimit()
	return limited && deliveries > limit
}
