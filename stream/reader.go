package stream

import (
	"github.com/google/btree"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Sink is where a reader's entries go.
type Sink interface {
	// Ready reports whether it can take an entry now. Call [Reader.Wake] when that becomes true.
	Ready() bool
	// TakeEntry delivers r, which is valid only during the call.
	TakeEntry(tx *store.Tx, r *store.MessageRow)
	// CaughtUp tells a draining reader that nothing is left. It must then unsubscribe.
	CaughtUp(tx *store.Tx)
}

// Reader is a subscribed consumer of a stream: alone, under a name, or as a member of a group.
type Reader struct {
	Sink Sink
	// From is where it starts, unless Name or Group has a place already.
	From Position
	// Name stores its offset as it acknowledges. In a Group, which shares the entries, a name keeps
	// its pending entries for it while it is away; without one they are released when it goes.
	Name, Group string
	// Claim takes over a group's entries that have been pending for this many milliseconds.
	Claim int64
	// Filter passes over entries that it returns false for. A group cannot have one.
	Filter  func(*message.Message) bool
	AutoAck bool
	Drain   bool

	stream      *Stream
	subscribed  bool
	outstanding int
	work        store.Task
	turn        turn
	slot        int // its place among the stream's readers

	cursor  cursor
	stored  *storedOffset
	unacked *btree.BTreeG[int64] // of a named reader
	retries []store.MessageRow   // Row and Deliveries of what a named reader asked for again

	share *share
}

// Subscribe starts a reader.
func (s *Stream) Subscribe(tx *store.Tx, r *Reader) error {
	switch {
	case r.Group != "" && r.Filter != nil:
		return fault.Invalid("a consumer in a group cannot have a filter")
	case r.Group == "" && r.Claim != 0:
		return fault.Invalid("claim needs a group")
	case r.Group != "":
		if err := s.joinGroup(tx, r); err != nil {
			return err
		}
	case r.Name != "":
		if err := s.checkIdle(r.Name); err != nil {
			return err
		}
		if r.stored = s.offsets[r.Name]; r.stored == nil {
			r.stored = s.addOffset(r.Name, s.Resolve(tx, r.From))
			tx.BeforeCommit(&r.stored.flush)
		}
		r.stored.reader, r.cursor.next, r.unacked = r, r.stored.next, btree.NewOrderedG[int64](16)
	default:
		r.cursor.next = s.Resolve(tx, r.From)
	}
	r.stream, r.subscribed = s, true
	r.work.Do, r.turn.serve = r.serveWoken, r.serve
	r.slot, s.readers = len(s.readers), append(s.readers, r)
	r.Wake(tx)
	return nil
}

// Start returns the offset from which a reader that has just subscribed goes on.
func (r *Reader) Start(tx *store.Tx) int64 {
	if r.share != nil {
		return r.share.group.position(tx)
	}
	return max(r.cursor.next, r.stream.first)
}

// Unsubscribe stops the deliveries. What was delivered can still be settled.
func (r *Reader) Unsubscribe(tx *store.Tx) {
	r.subscribed = false
	all := r.stream.readers
	last := len(all) - 1
	all[r.slot], all[last].slot = all[last], r.slot
	all[last], r.stream.readers = nil, all[:last]
	r.turn.leave()
	if sh := r.share; sh != nil {
		delete(sh.group.reading, sh.member.name)
		delete(sh.group.unarmed, r)
	}
	r.cursor.ahead.Clear(tx)
	tx.Cancel(&r.work)
	r.leaveIfDone(tx)
}

// Wake makes the reader go on once the current command is answered.
func (r *Reader) Wake(tx *store.Tx) {
	if r.subscribed {
		tx.AfterCommand(&r.work)
	}
}

// take returns the next entry to deliver. With none, more says that it passed over something and
// should be called again.
func (r *Reader) take(tx *store.Tx) (entry store.MessageRow, more bool) {
	if r.share != nil {
		return r.takeShared(tx)
	}
	if len(r.retries) > 0 {
		retry := r.retries[0]
		r.retries = r.retries[1:]
		found := r.stream.Entry(tx, Offset(&retry))
		if found == nil {
			r.unacked.Delete(Offset(&retry))
			return store.MessageRow{}, true
		}
		found.Deliveries = retry.Deliveries
		return *found, true
	}
	next := r.cursor.peek(tx, r.stream)
	if next == nil {
		return store.MessageRow{}, false
	}
	r.cursor.next = Offset(next) + 1
	if r.Filter != nil && !r.Filter(next.Message) {
		return store.MessageRow{}, true
	}
	if r.stored != nil && !r.AutoAck {
		r.unacked.ReplaceOrInsert(Offset(next))
	}
	return *next, true
}

// storeProgress moves a named reader's offset up to the first entry that it has not acknowledged.
func (r *Reader) storeProgress(tx *store.Tx) {
	if r.stored == nil || r.stored.reader != r || r.stream.deleted {
		return
	}
	next, waiting := r.unacked.Min()
	if !waiting {
		next = r.cursor.next
	}
	if next != r.stored.next {
		r.stored.next = next
		tx.BeforeCommit(&r.stored.flush)
	}
}

// Receipt identifies a delivered entry.
type Receipt struct {
	Offset, Deliveries int64
	ID                 message.ID
}

// Ack says that the reader is done with an entry.
func (r *Reader) Ack(tx *store.Tx, receipt Receipt) {
	if r.share != nil && !r.share.group.deleted {
		r.share.group.Ack(tx, receipt.ID)
	} else if r.stored != nil {
		r.unacked.Delete(receipt.Offset)
		r.storeProgress(tx)
	}
	r.Abandon(tx)
}

// Retry asks for an entry again: a named reader gets it once more, and a group gives it to any member.
// Any other reader just goes on.
func (r *Reader) Retry(tx *store.Tx, receipt Receipt) {
	if r.share != nil && !r.share.group.deleted {
		if p, ok := r.share.group.Find(tx, receipt.ID); ok && p.Member == r.share.member {
			r.share.group.Release(tx, p)
		}
	} else if r.stored != nil {
		r.retries = append(r.retries, store.MessageRow{RowID: receipt.Offset, Deliveries: receipt.Deliveries + 1})
	}
	r.Abandon(tx)
}

// Abandon leaves one delivered entry unacknowledged, because the reader's connection has gone.
func (r *Reader) Abandon(tx *store.Tx) {
	r.outstanding--
	r.leaveIfDone(tx)
}
