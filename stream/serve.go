package stream

import (
	"container/list"

	"github.com/coney/coney/internal/store"
)

// A reader that can take an entry waits in one of three lists:
//
//   - Stream.atEnd, if it has read everything;
//   - Group.idle, if it is a member of a group that has nothing left;
//   - Stream.behind, if a batch had no room to serve it.
//
// A reader that cannot take an entry is in no list, so it adds nothing to the cost of an append. A group with idle
// members waits in the stream's lists as a single waiter.

const (
	// servedAtOnce is how many readers an append serves in its own batch, even if the batch is full.
	servedAtOnce = 64
	// Once manyBehind readers are behind, another reader that must read from the file waits its turn after them.
	manyBehind = 16
)

// waiter is a reader's or a group's place in a waiting list.
type waiter struct {
	serve   func(*store.Tx)
	waitsIn *list.List // of *waiter; nil when the waiter is in no list
	place   *list.Element
	seen    int64 // the stream's next offset when the waiter joined Stream.atEnd
}

// join moves t to the back of a list.
func (t *waiter) join(line *list.List) {
	if t.waitsIn == line {
		line.MoveToBack(t.place)
		return
	}
	t.leave()
	t.waitsIn, t.place = line, line.PushBack(t)
}

func (t *waiter) leave() {
	if t.waitsIn != nil {
		t.waitsIn.Remove(t.place)
		t.waitsIn, t.place = nil, nil
	}
}

func front(line *list.List) *waiter {
	if line.Len() == 0 {
		return nil
	}
	t, _ := line.Front().Value.(*waiter)
	return t
}

func (s *Stream) waitAtEnd(t *waiter) {
	t.seen = s.next
	t.join(&s.atEnd)
}

func (s *Stream) waitForBatch(tx *store.Tx, t *waiter) {
	if t.waitsIn != &s.behind {
		t.join(&s.behind)
	}
	tx.NextBatch(&s.catchUp)
}

// unserved returns the first waiter in atEnd if it has not seen the newest entry, or else nil.
func (s *Stream) unserved() *waiter {
	if t := front(&s.atEnd); t != nil && t.seen < s.next {
		return t
	}
	return nil
}

// serveNew delivers new entries to the waiters at the end of the stream.
func (s *Stream) serveNew(tx *store.Tx) {
	for n, t := 0, s.unserved(); t != nil; n, t = n+1, s.unserved() {
		if n >= servedAtOnce && tx.BatchOverfull() {
			tx.NextBatch(&s.catchUp)
			return
		}
		s.waitAtEnd(t)
		t.serve(tx)
	}
}

// serveBehind gives a share of the batch to the waiters that earlier batches had no room for. All the readers of a
// stream take turns within that share, so a thousand readers delay other work no more than one reader does.
func (s *Stream) serveBehind(tx *store.Tx) {
	for first := true; first || !tx.BatchFull(); first = false {
		atEnd, behind := s.unserved(), front(&s.behind)
		if atEnd == nil && behind == nil {
			return
		}
		if atEnd != nil {
			s.waitAtEnd(atEnd)
			atEnd.serve(tx)
		}
		if behind != nil && behind.waitsIn == &s.behind {
			behind.leave()
			behind.serve(tx)
		}
		tx.ChargeTime()
	}
	if s.unserved() != nil || s.behind.Len() > 0 {
		tx.NextBatch(&s.catchUp)
	}
}

// wake tells a group's readers, of any protocol, that the group may have an entry for them.
func (g *Group) wake(tx *store.Tx) {
	g.stream.Woken(tx)
	if g.idle.Len() > 0 {
		tx.AfterCommand(&g.work)
	}
}

// serveMembers serves idle members in turn. It stops at a member that stays idle, since the group then has nothing
// left.
func (g *Group) serveMembers(tx *store.Tx) {
	for n, t := 0, front(&g.idle); t != nil; n, t = n+1, front(&g.idle) {
		if n >= servedAtOnce && tx.BatchOverfull() {
			g.stream.waitForBatch(tx, &g.waiter)
			return
		}
		t.serve(tx)
		if t.waitsIn == &g.idle {
			return
		}
	}
	g.waiter.leave()
}

func (r *Reader) serveWoken(tx *store.Tx) {
	if r.stream.behind.Len() >= manyBehind && r.needsFile() {
		r.stream.waitForBatch(tx, &r.waiter)
	} else {
		r.serve(tx)
	}
}

// serve delivers entries for as long as the reader takes them, the stream has them and the batch has room.
func (r *Reader) serve(tx *store.Tx) {
	defer r.storeProgress(tx)
	served := false
	for looked := false; r.subscribed && r.Sink.Ready(); looked = true {
		mustStop := looked && tx.BatchFull() && !r.isAtEnd()
		mustNotStart := !looked && tx.BatchOverfull() && r.needsFile()
		if mustStop || mustNotStart {
			r.stream.waitForBatch(tx, &r.waiter)
			return
		}
		entry, more := r.take(tx)
		switch {
		case entry.Message != nil:
			served = true
			tx.Charge(1, 0)
			if !r.AutoAck {
				r.outstanding++
			}
			r.Sink.TakeEntry(tx, &entry)
		case more:
			tx.Charge(1, 0)
		case r.membership != nil && !r.AutoAck && r.membership.member.mustAcknowledge(tx):
			tx.WhenRoom(&r.work)
			r.waiter.leave()
			return
		case r.Drain:
			r.Sink.CaughtUp(tx)
		default:
			r.waitForEntries(served)
			return
		}
	}
	r.waiter.leave()
}

// waitForEntries puts a reader that has found nothing in a waiting list. A member of a group keeps its place unless it
// was served, so that members take turns.
func (r *Reader) waitForEntries(served bool) {
	if r.membership == nil {
		r.stream.waitAtEnd(&r.waiter)
		return
	}
	g := r.membership.group
	if served || r.waiter.waitsIn != &g.idle {
		r.waiter.join(&g.idle)
	}
	r.stream.waitAtEnd(&g.waiter)
}

// isAtEnd reports whether the reader is known to have nothing left to read.
func (r *Reader) isAtEnd() bool {
	if state := r.membership; state != nil {
		return state.group.hasNothingLeft() && len(state.found) == 0 && !state.rereading && r.Claim == 0
	}
	return r.cursor.next >= r.stream.next && len(r.retries) == 0
}

// needsFile reports whether the reader's next entry may have to be read from the file, rather than from the recent
// entries in memory.
func (r *Reader) needsFile() bool {
	inMemory := r.stream.next - int64(len(r.stream.recent.Rows()))
	if state := r.membership; state != nil {
		return !state.group.cursorValid || state.group.cursor.next < inMemory || state.rereading
	}
	return r.cursor.next < inMemory
}
