// Package paged lets a long reply be read from the file a page at a time, and still show one moment.
//
// An engine tells its [Set] before it changes anything. Whatever an open snapshot has yet to send of
// that part is encoded at once and held in memory, up to a limit that all snapshots share. A
// snapshot that would pass it is lost.
package paged

import (
	"slices"

	"github.com/coney/coney/internal/store"
)

const (
	heldBytes = 64 << 20
	// chunkBytes is charged for each held chunk besides its content.
	chunkBytes = 64
	// heldAtOnce bounds the reading that the changes of one batch can cause.
	heldAtOnce = 1 << 18
	maxPieces  = 2048
)

// Range is the positions from From up to but not including To.
type Range struct{ From, To int64 }

// Len returns how many positions r has.
func (r Range) Len() int64 { return max(r.To-r.From, 0) }

// Page encodes one page from the leading end of a range, and returns the rest of the range.
type Page func(tx *store.Tx, into []byte, r Range) (out []byte, rest Range)

// Budget is what the snapshots of many streams and lists may hold together.
type Budget struct {
	bytes int
	batch int64
	read  int64 // positions that were held in that batch
}

// admits reports whether n more positions may be read in this batch, and counts them if so.
func (b *Budget) admits(tx *store.Tx, n int64) bool {
	if b.batch != tx.Batch() {
		b.batch, b.read = tx.Batch(), 0
	}
	if b.read+n > heldAtOnce {
		return false
	}
	b.read += n
	return true
}

// Set is the open snapshots of one stream or list.
type Set struct{ open []*Snapshot }

// Snapshot is what remains to be sent of one range.
type Snapshot struct {
	// Unlimited lifts the limits, for as long as the reader itself makes the changes.
	Unlimited bool

	set      *Set
	slot     int // its place in the set
	budget   *Budget
	page     Page
	backward bool
	pieces   []piece // in the order of sending
	held     int
	lost     bool
}

// piece is a range that is still in the file, or else a list of chunks that were held.
type piece struct {
	Range
	head, tail *chunk
}

type chunk struct {
	bytes []byte
	next  *chunk
}

// Open starts a snapshot. backward says that page reads from the high end.
func (set *Set) Open(budget *Budget, r Range, backward bool, page Page) *Snapshot {
	s := &Snapshot{set: set, slot: len(set.open), budget: budget, page: page, backward: backward}
	s.add(piece{Range: r})
	set.open = append(set.open, s)
	return s
}

// Edit must be called before the positions of a range change or go, and those after it move by shift.
// An insertion is an empty range.
func (set *Set) Edit(tx *store.Tx, changed Range, shift int64) {
	const piecesPerRow = 64
	pieces := 0
	for _, s := range set.open {
		pieces += 1 + len(s.pieces)
		if slices.ContainsFunc(s.pieces, func(p piece) bool { return p.head == nil && p.To > changed.From }) {
			s.edit(tx, changed, shift)
		}
	}
	tx.Charge(pieces/piecesPerRow, 0)
}

func (s *Snapshot) edit(tx *store.Tx, changed Range, shift int64) {
	old := s.pieces
	s.pieces = make([]piece, 0, len(old)+2)
	for _, p := range old {
		if p.head != nil {
			s.add(p)
			continue
		}
		parts := [...]piece{
			{Range: Range{p.From, min(p.To, changed.From)}},
			s.hold(tx, Range{max(p.From, changed.From), min(p.To, changed.To)}),
			{Range: Range{max(p.From, changed.To) + shift, p.To + shift}},
		}
		if s.backward {
			slices.Reverse(parts[:])
		}
		for _, part := range parts {
			s.add(part)
		}
	}
	if s.lost = s.lost || len(s.pieces) > maxPieces && !s.Unlimited; s.lost {
		s.letGo()
	}
}

func (s *Snapshot) letGo() {
	s.pieces = nil
	s.count(-s.held)
}

func (s *Snapshot) count(bytes int) {
	s.held += bytes
	s.budget.bytes += bytes
}

func (s *Snapshot) hold(tx *store.Tx, r Range) (p piece) {
	s.lost = s.lost || !s.Unlimited && !s.budget.admits(tx, r.Len())
	for r.Len() > 0 && !s.lost {
		c := &chunk{}
		if c.bytes, r = s.page(tx, nil, r); p.head == nil {
			p.head = c
		} else {
			p.tail.next = c
		}
		p.tail = c
		s.count(len(c.bytes) + chunkBytes)
		s.lost = tx.Failed() || s.budget.bytes > heldBytes && !s.Unlimited
	}
	return p
}

func (s *Snapshot) add(p piece) {
	switch last := len(s.pieces) - 1; {
	case p.head != nil && last >= 0 && s.pieces[last].head != nil:
		s.pieces[last].tail.next, s.pieces[last].tail = p.head, p.tail
	case p.head != nil || p.Len() > 0:
		s.pieces = append(s.pieces, p)
	}
}

// Next appends the next page. Call it only while More is true.
func (s *Snapshot) Next(tx *store.Tx, into []byte) []byte {
	p := &s.pieces[0]
	if c := p.head; c != nil {
		into, p.head = append(into, c.bytes...), c.next
		s.count(-len(c.bytes) - chunkBytes)
		tx.Charge(1, len(c.bytes))
	} else {
		into, p.Range = s.page(tx, into, p.Range)
	}
	if p.head == nil && p.Len() == 0 {
		s.pieces = slices.Delete(s.pieces, 0, 1)
	}
	return into
}

// More reports whether there is another page.
func (s *Snapshot) More() bool { return len(s.pieces) > 0 }

// Lost reports whether too much changed before it was sent, so that the reply cannot be finished.
func (s *Snapshot) Lost() bool { return s.lost }

// Close ends the snapshot.
func (s *Snapshot) Close() {
	s.letGo()
	open := s.set.open
	last := len(open) - 1
	open[s.slot], open[last].slot = open[last], s.slot
	open[last], s.set.open = nil, open[:last]
}
