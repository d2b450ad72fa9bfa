// Package paged lets a long reply be read from the file a page at a time, and still show the data as it was when the
// reply began.
//
// Each such reply is a [Snapshot]. Before a stream or list changes a range, it calls [Set.Edit]. If an open snapshot
// has yet to send part of that range, the part is encoded at once and held in memory. All snapshots share a [Budget]
// for that. A snapshot that would exceed the budget is lost, and its reply cannot be finished.
package paged

import (
	"slices"

	"github.com/coney/coney/internal/store"
)

const (
	// maxHeldBytes limits the memory that the snapshots of one Budget hold together.
	maxHeldBytes = 64 << 20
	// chunkOverhead is charged for each held chunk in addition to its content.
	chunkOverhead = 64
	// maxReadsPerBatch limits how many positions the edits of one batch can make the snapshots read.
	maxReadsPerBatch = 1 << 18
	// maxPieces limits how many pieces edits can split one snapshot into.
	maxPieces = 2048
)

// Range is the positions from From up to but not including To.
type Range struct{ From, To int64 }

// Len returns how many positions r has.
func (r Range) Len() int64 { return max(r.To-r.From, 0) }

// Page appends one encoded page of r to into, and returns the rest of r. It reads from the low end of r, or from the
// high end for a backward snapshot.
type Page func(tx *store.Tx, into []byte, r Range) (out []byte, rest Range)

// Budget counts what the snapshots of many streams and lists hold and read together. The zero value is ready to use.
type Budget struct {
	bytes int // held in memory now
	batch int64
	read  int64 // how many positions edits have caused to be read in that batch
}

// spendReads reports whether n more positions may be read in this batch, and counts them if so.
func (b *Budget) spendReads(tx *store.Tx, n int64) bool {
	if b.batch != tx.Batch() {
		b.batch, b.read = tx.Batch(), 0
	}
	if b.read+n > maxReadsPerBatch {
		return false
	}
	b.read += n
	return true
}

// Set is the open snapshots of one stream or list.
type Set struct{ open []*Snapshot }

// Snapshot is what remains to be sent of one range.
type Snapshot struct {
	// Unlimited exempts the snapshot from the limits. Set it while the changes come from the client that reads the
	// snapshot.
	Unlimited bool

	set      *Set
	slot     int // the snapshot's index in set.open
	budget   *Budget
	page     Page
	backward bool
	pieces   []piece // in the order of sending
	held     int
	lost     bool
}

// piece is a part of a snapshot. If head is nil, it is a range that is still in the file. Otherwise it is a list of
// encoded chunks that are held in memory.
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

// Edit must be called before the positions in changed are overwritten or removed. shift is how far the positions after
// them will move. For an insertion, changed is empty.
func (set *Set) Edit(tx *store.Tx, changed Range, shift int64) {
	const piecesPerRow = 64 // looking at this many pieces is charged to the batch as one row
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
	if len(s.pieces) > maxPieces && !s.Unlimited {
		s.lost = true
	}
	if s.lost {
		s.dropPieces()
	}
}

func (s *Snapshot) dropPieces() {
	s.pieces = nil
	s.charge(-s.held)
}

func (s *Snapshot) charge(bytes int) {
	s.held += bytes
	s.budget.bytes += bytes
}

// hold encodes a range into memory. If that exceeds a limit, it marks the snapshot as lost.
func (s *Snapshot) hold(tx *store.Tx, r Range) (p piece) {
	if !s.lost && !s.Unlimited {
		s.lost = !s.budget.spendReads(tx, r.Len())
	}
	for r.Len() > 0 && !s.lost {
		c := &chunk{}
		c.bytes, r = s.page(tx, nil, r)
		if p.head == nil {
			p.head = c
		} else {
			p.tail.next = c
		}
		p.tail = c
		s.charge(len(c.bytes) + chunkOverhead)
		overBudget := s.budget.bytes > maxHeldBytes && !s.Unlimited
		s.lost = overBudget || tx.Failed()
	}
	return p
}

// add appends a piece, unless it is empty. Neighbouring held pieces are joined.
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
		s.charge(-len(c.bytes) - chunkOverhead)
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

// Lost reports whether an edit made the snapshot exceed a limit. A lost snapshot cannot be finished.
func (s *Snapshot) Lost() bool { return s.lost }

// Close ends the snapshot.
func (s *Snapshot) Close() {
	s.dropPieces()
	open := s.set.open
	last := len(open) - 1
	open[s.slot], open[last].slot = open[last], s.slot
	open[last], s.set.open = nil, open[:last]
}
