package queue

import (
	"slices"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
)

// BulkPush writes many values over several batches, and then adds them to a list all at once.
type BulkPush struct {
	list *List // nil if the list does not exist yet
	run  itemRun
	next int64 // the key of the next value
	rows *store.Provisional
}

// NewBulkPush reserves keys for n values at one end of l, or of a new list if l is nil. The caller has checked
// l.Admit(n), and must end the push with Finish or Abandon.
func NewBulkPush(tx *store.Tx, l *List, end End, n int) (*BulkPush, error) {
	var first int64
	switch {
	case l != nil:
		first = l.next[end]
		l.next[end] += int64(n)
		tx.BeforeCommit(&l.save)
	case tx.HasOwners(1):
		owner := tx.NewOwner()
		defer tx.FreeOwner(owner) // the provisional rows keep the owner id from being reused
		first = format.FirstListKeys(owner)[end]
	default:
		return nil, store.ErrNoOwner
	}
	run := itemRun{first: first, last: first + int64(n) - 1, falling: end == Left}
	return &BulkPush{list: l, run: run, next: first, rows: tx.Provisional(store.ListItems, run.first, run.last)}, nil
}

// Write stores the next value. The caller must not change body afterwards.
func (p *BulkPush) Write(tx *store.Tx, body []byte) {
	insertItemAt(tx, p.next, Item{tx.Wall(), notNil(body)})
	p.next++
}

// IsFor reports whether the push was started for l, or for a new list if l is nil. The list may have been created or
// deleted since the push started.
func (p *BulkPush) IsFor(l *List) bool { return p.list == l }

// Finish adds the values to l. All of them must have been written. l is the list that the push was started for or, if
// that was nil, a list that NewList has just returned.
func (p *BulkPush) Finish(tx *store.Tx, l *List) {
	if p.list == nil {
		tx.FreeOwner(l.owner)
		l.owner = format.Owner(p.run.first)
		tx.KeepOwner(l.owner)
		l.next = format.FirstListKeys(l.owner)
		l.next[regionOf(p.run.first)] = p.run.last + 1
	}
	p.rows.Keep(tx)
	index, at := l.length, len(l.runs)
	if p.run.falling {
		index, at = 0, 0
	}
	l.Snapshots.Edit(tx, paged.Range{From: index, To: index}, p.run.len())
	switch {
	case p.run.falling && len(l.runs) > 0 && l.runs[0].last+1 == p.run.first:
		l.runs[0].last = p.run.last
	case p.run.falling:
		l.runs = slices.Insert(l.runs, at, p.run)
	default:
		l.insertRun(at, p.run)
	}
	l.length += p.run.len()
	l.ahead = nil
	l.recent.Clear(tx)
	tx.CountMany(&l.Traffic, store.Stored, p.run.len())
	l.changed(tx)
}

// Abandon ends the push and discards its values.
func (p *BulkPush) Abandon(tx *store.Tx) { p.rows.Abandon(tx) }
