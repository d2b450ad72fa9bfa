package stream

import (
	"container/list"

	"github.com/coney/coney/internal/store"
)

// A reader that can take an entry stands in one line: among those at the end of the stream, among its
// group's idle members, or among those that a batch had no room for. A reader that cannot is in none, and
// costs an append nothing. A group with idle members stands in the stream's lines as one.

const (
	// servedAtOnce is how many readers an append serves in its own batch, however full that is.
	servedAtOnce = 64
	// Once longLine readers are behind, another that must read from the file does not pass them.
	longLine = 16
)

// turn is a reader's or a group's place in a line.
type turn struct {
	serve func(*store.Tx)
	line  *list.List // of *turn; nil when it is in none
	place *list.Element
	seen  int64 // the stream's next offset when it joined the readers at the end
}

// join puts t at the back of a line.
func (t *turn) join(line *list.List) {
	if t.line == line {
		line.MoveToBack(t.place)
		return
	}
	t.leave()
	t.line, t.place = line, line.PushBack(t)
}

func (t *turn) leave() {
	if t.line != nil {
		t.line.Remove(t.place)
		t.line, t.place = nil, nil
	}
}

func front(line *list.List) *turn {
	if line.Len() == 0 {
		return nil
	}
	t, _ := line.Front().Value.(*turn)
	return t
}

func (s *Stream) waitAtEnd(t *turn) {
	t.seen = s.next
	t.join(&s.atEnd)
}

func (s *Stream) waitForBatch(tx *store.Tx, t *turn) {
	if t.line != &s.behind {
		t.join(&s.behind)
	}
	tx.NextBatch(&s.catchUp)
}

// unserved returns the first of those at the end that has not seen the newest entry, or nil.
func (s *Stream) unserved() *turn {
	if t := front(&s.atEnd); t != nil && t.seen < s.next {
		return t
	}
	return nil
}

// serveNew hands new entries to those that wait at the end.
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

// serveLate gives a share of the batch to those that earlier ones had no room for. All the readers of a
// stream take it in turns, so that a thousand of them delay other work no more than one does.
func (s *Stream) serveLate(tx *store.Tx) {
	for first := true; first || !tx.BatchFull(); first = false {
		atEnd, behind := s.unserved(), front(&s.behind)
		if atEnd == nil && behind == nil {
			return
		}
		if atEnd != nil {
			s.waitAtEnd(atEnd)
			atEnd.serve(tx)
		}
		if behind != nil && behind.line == &s.behind {
			behind.leave()
			behind.serve(tx)
		}
		tx.ChargeTime()
	}
	if s.unserved() != nil || s.behind.Len() > 0 {
		tx.NextBatch(&s.catchUp)
	}
}

// wake tells a group's readers, of any protocol, that it may have something for them.
func (g *Group) wake(tx *store.Tx) {
	g.stream.Woken(tx)
	if g.idle.Len() > 0 {
		tx.AfterCommand(&g.work)
	}
}

// serveMembers serves idle members in turn. It stops at one that stays idle, since the group then has nothing left.
func (g *Group) serveMembers(tx *store.Tx) {
	for n, t := 0, front(&g.idle); t != nil; n, t = n+1, front(&g.idle) {
		if n >= servedAtOnce && tx.BatchOverfull() {
			g.stream.waitForBatch(tx, &g.turn)
			return
		}
		t.serve(tx)
		if t.line == &g.idle {
			return
		}
	}
	g.turn.leave()
}

func (r *Reader) serveWoken(tx *store.Tx) {
	if r.stream.behind.Len() >= longLine && r.needsFile() {
		r.stream.waitForBatch(tx, &r.turn)
	} else {
		r.serve(tx)
	}
}

// serve delivers entries for as long as the reader takes them, the stream has them and the batch has room.
func (r *Reader) serve(tx *store.Tx) {
	defer r.storeProgress(tx)
	served := false
	for looked := false; r.subscribed && r.Sink.Ready(); looked = true {
		if looked && tx.BatchFull() && !r.isAtEnd() || !looked && tx.BatchOverfull() && r.needsFile() {
			r.stream.waitForBatch(tx, &r.turn)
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
		case r.share != nil && !r.AutoAck && r.share.member.mustAcknowledge(tx):
			tx.WhenRoom(&r.work)
			r.turn.leave()
			return
		case r.Drain:
			r.Sink.CaughtUp(tx)
		default:
			r.waitForEntries(served)
			return
		}
	}
	r.turn.leave()
}

// waitForEntries puts a reader that has found nothing in line. A member of a group keeps its place unless
// it was served, so that members take turns.
func (r *Reader) waitForEntries(served bool) {
	if r.share == nil {
		r.stream.waitAtEnd(&r.turn)
		return
	}
	g := r.share.group
	if served || r.turn.line != &g.idle {
		r.turn.join(&g.idle)
	}
	r.stream.waitAtEnd(&g.turn)
}

// isAtEnd reports whether it is known that nothing is left for the reader.
func (r *Reader) isAtEnd() bool {
	if sh := r.share; sh != nil {
		return sh.group.isDry() && len(sh.found) == 0 && !sh.rereading && r.Claim == 0
	}
	return r.cursor.next >= r.stream.next && len(r.retries) == 0
}

// needsFile reports whether the reader's next entry may not be among the newest, which are in memory.
func (r *Reader) needsFile() bool {
	inMemory := r.stream.next - int64(len(r.stream.recent.Rows()))
	if sh := r.share; sh != nil {
		return !sh.group.placed || sh.group.cursor.next < inMemory || sh.rereading
	}
	return r.cursor.next < inMemory
}
