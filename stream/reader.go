package stream

import (
	"github.com/google/btree"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Sink is where a reader's entries go.
type Sink interface {
	// Ready reports whether the sink can take an entry now. Call [Reader.Wake] when that becomes true.
	Ready() bool
	// TakeEntry delivers r, which is valid only during the call.
	TakeEntry(tx *store.Tx, r *store.MessageRow)
	// CaughtUp tells the sink of a draining reader that nothing is left. The sink must then unsubscribe the reader.
	CaughtUp(tx *store.Tx)
}

// Reader is a subscribed consumer of a stream. It is anonymous, named, or a member of a group.
type Reader struct {
	Sink Sink
	// From is where the reader starts, unless Name or Group already has a stored position.
	From Position
	// Name, without Group, stores the reader's offset as it acknowledges. Group shares the entries among its members. A
	// named member keeps its pending entries while it is disconnected. An unnamed member's entries are released when it
	// leaves.
	Name, Group string
	// Claim takes over a group's entries that have been pending for this many milliseconds.
	Claim int64
	// Filter skips the entries for which it returns false. A member of a group cannot have a filter.
	Filter func(*message.Message) bool
	// Accepts, unless it is nil, is asked before each entry of an anonymous reader. If it returns false, the sink must stop
	// being ready, and the reader stays at that entry.
	Accepts func(*store.MessageRow) bool
	AutoAck bool
	Drain   bool
	// Lazy lets a named reader's offset reach the file a few seconds late, so that it seldom needs a commit of its own.
	Lazy bool

	stream      *Stream
	subscribed  bool
	outstanding int
	work        store.Task
	waiter      waiter
	slot        int // index in stream.readers

	cursor  cursor
	stored  *storedOffset
	unacked *btree.BTreeG[int64] // the offsets that a named reader has not acknowledged
	retries []store.MessageRow   // entries that a named reader asked for again; only RowID and Deliveries are set

	membership *membership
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
		if err := s.CheckIdle(r.Name); err != nil {
			return err
		}
		r.stored = s.offsets[r.Name]
		if r.stored == nil {
			r.stored = s.addOffset(r.Name, s.Resolve(tx, r.From))
			tx.BeforeCommit(&r.stored.flush)
		} else if r.stored.next > s.next { // a client of the stream protocol may store any offset
			r.stored.moveTo(tx, s.next, false)
		}
		r.stored.reader, r.cursor.next, r.unacked = r, r.stored.next, btree.NewOrderedG[int64](16)
	default:
		r.cursor.next = s.Resolve(tx, r.From)
	}
	r.stream, r.subscribed = s, true
	r.work.Do, r.waiter.serve = r.serveWoken, r.serve
	r.slot, s.readers = len(s.readers), append(s.readers, r)
	r.Wake(tx)
	return nil
}

// NextOffset returns the offset at which the reader, or its group, continues.
func (r *Reader) NextOffset(tx *store.Tx) int64 {
	if r.membership != nil {
		return r.membership.group.position(tx)
	}
	return max(r.cursor.next, r.stream.first)
}

// MoveTo makes an anonymous reader continue from another position.
func (r *Reader) MoveTo(tx *store.Tx, from Position) {
	r.cursor.ahead.Clear(tx)
	r.cursor.next = r.stream.Resolve(tx, from)
}

// Unsubscribe stops the deliveries. Entries that were already delivered can still be settled.
func (r *Reader) Unsubscribe(tx *store.Tx) {
	r.subscribed = false
	all := r.stream.readers
	last := len(all) - 1
	all[r.slot], all[last].slot = all[last], r.slot
	all[last], r.stream.readers = nil, all[:last]
	r.waiter.leave()
	if state := r.membership; state != nil {
		delete(state.group.readers, state.member.name)
		delete(state.group.needTimer, r)
	}
	r.cursor.ahead.Clear(tx)
	tx.Cancel(&r.work)
	r.leaveIfDone(tx)
}

// Wake resumes the reader's deliveries after the current command is answered.
func (r *Reader) Wake(tx *store.Tx) {
	if r.subscribed {
		tx.AfterCommand(&r.work)
	}
}

// take returns the next entry to deliver. If it returns no entry and more is true, it has skipped something and should
// be called again.
func (r *Reader) take(tx *store.Tx) (entry store.MessageRow, more bool) {
	if r.membership != nil {
		return r.takeFromGroup(tx)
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
	if r.Accepts != nil && !r.Accepts(next) {
		r.cursor.next = Offset(next)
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
		r.stored.moveTo(tx, next, r.Lazy)
	}
}

// Receipt identifies a delivered entry.
type Receipt struct {
	Offset, Deliveries int64
	ID                 message.ID
}

// Ack acknowledges a delivered entry.
func (r *Reader) Ack(tx *store.Tx, receipt Receipt) {
	if r.membership != nil && !r.membership.group.deleted {
		r.membership.group.Ack(tx, receipt.ID)
	} else if r.stored != nil {
		r.unacked.Delete(receipt.Offset)
		r.storeProgress(tx)
	}
	r.Abandon(tx)
}

// Retry asks for an entry to be delivered again. A named reader gets the entry once more, and a group gives it to any
// member. Any other reader does not get it again.
func (r *Reader) Retry(tx *store.Tx, receipt Receipt) {
	if r.membership != nil && !r.membership.group.deleted {
		if p, ok := r.membership.group.Find(tx, receipt.ID); ok && p.Member == r.membership.member {
			r.membership.group.Release(tx, p)
		}
	} else if r.stored != nil {
		r.retries = append(r.retries, store.MessageRow{RowID: receipt.Offset, Deliveries: receipt.Deliveries + 1})
	}
	r.Abandon(tx)
}

// Abandon stops tracking one delivered entry without acknowledging it, as when the reader's connection has closed.
func (r *Reader) Abandon(tx *store.Tx) {
	r.outstanding--
	r.leaveIfDone(tx)
}

// Lag returns how many entries the reader, or its group, has yet to get.
func (r *Reader) Lag(tx *store.Tx) int64 { return r.stream.entriesFrom(tx, r.NextOffset(tx)) }
