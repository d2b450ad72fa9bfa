package core

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/packed"
	"github.com/coney/coney/internal/store"
)

// Deleting a queue, a stream, a list or an exchange takes it out of reach at once. Its rows and bindings go in the
// same batch if that has room. Otherwise the batch only notes its id in the table "deleted", and later batches
// remove the rest. So one command can delete any number of them, also on a full disk.

// remains is what is left of a deleted destination or exchange.
type remains struct {
	*target
	// Exactly one of these is set.
	destination *Destination
	exchange    *exchange
	// bindings is nil until its removal has begun.
	bindings []numberedBinding
}

// numberedBinding sorts without a look at the binding.
type numberedBinding struct {
	id int64
	*binding
}

// removals holds the remains that later batches remove.
type removals struct {
	unnoted []*remains // those of this batch
	waiting []*remains // by batch, and then by id
	// noted mirrors the table: by its first id, how many more ids each row covers.
	noted       packed.Map[struct{}]
	note, sweep store.Task
	vhost       *vhost // of those that were loaded from the file
}

var (
	selectDeleted = store.SQL("deleted.load", `SELECT first, last FROM deleted`)
	insertDeleted = store.NewInsert("deleted.add", `INSERT INTO deleted (first, last)`)
	deleteDeleted = store.SQL("deleted.remove", `DELETE FROM deleted WHERE first = ?`)
)

func (b *Broker) loadRemovals(tx *store.Tx) {
	b.removals = &removals{vhost: b.newVhost(0, "")}
	b.removals.note.Do = b.noteRemains
	b.removals.sweep.Do = func(tx *store.Tx) { b.sweepRemains(tx) }
	for _, row := range store.Select[struct{ First, Last int64 }](tx, selectDeleted) {
		b.removals.noted.Put(row.First, struct{}{}, uint32(row.Last-row.First))
	}
}

// rangeOf returns the row of the table that covers an id.
func (all *removals) rangeOf(id int64) (first, last int64, found bool) {
	e, found := all.noted.Previous(id)
	last = e.Key + int64(e.Number)
	return e.Key, last, found && id <= last
}

func (all *removals) covers(id int64) bool {
	_, _, found := all.rangeOf(id)
	return found
}

// resumeRemovals takes what was deleted before the start out of reach again, once all has been loaded.
func (b *Broker) resumeRemovals(tx *store.Tx) {
	all := b.removals
	if all.noted.Len() == 0 {
		return
	}
	for id, d := range b.destinations {
		if all.covers(id) {
			all.waiting = append(all.waiting, d.unlink(tx))
		}
	}
	for id, x := range b.exchanges {
		if all.covers(id) {
			all.waiting = append(all.waiting, x.unlink(tx))
		}
	}
	slices.SortFunc(all.waiting, compareRemains)
	tx.NextBatch(&all.sweep)
}

func compareRemains(a, b *remains) int { return cmp.Compare(a.id, b.id) }

func (b *Broker) remove(tx *store.Tx, r *remains) {
	if tx.Overfull() || !r.erase(tx, tx.Overfull) {
		b.removals.unnoted = append(b.removals.unnoted, r)
		tx.BeforeCommit(&b.removals.note)
	}
}

// noteRemains writes as few rows as it can find cheaply: one covers ids with no other destination or exchange among them.
func (b *Broker) noteRemains(tx *store.Tx) {
	all := b.removals
	slices.SortFunc(all.unnoted, compareRemains)
	for rest := all.unnoted; len(rest) > 0; {
		n := 1
		for n < len(rest) && b.isUnusedBetween(rest[n-1].id, rest[n].id) {
			n++
		}
		first, last := rest[0].id, rest[n-1].id
		tx.Insert(insertDeleted, first, last)
		all.noted.Put(first, struct{}{}, uint32(last-first))
		rest = rest[n:]
	}
	all.waiting, all.unnoted = append(all.waiting, all.unnoted...), nil
	tx.NextBatch(&all.sweep)
}

func (b *Broker) isUnusedBetween(low, high int64) bool {
	const widestGap = 16
	for id := low + 1; id < high; id++ {
		if high-low > widestGap || b.destinations[id] != nil || b.exchanges[id] != nil || b.removals.covers(id) {
			return false
		}
	}
	return true
}

// sweepRemains removes a batch's worth, and reports whether more is left.
func (b *Broker) sweepRemains(tx *store.Tx) (more bool) {
	all := b.removals
	for len(all.waiting) > 0 && !tx.Full() && all.waiting[0].erase(tx, tx.Full) {
		id := all.waiting[0].id
		all.waiting[0], all.waiting = nil, all.waiting[1:]
		if first, last, _ := all.rangeOf(id); id == last {
			all.noted.Take(first)
			tx.Exec(deleteDeleted, first)
		}
		tx.ChargeTime()
	}
	if len(all.waiting) == 0 {
		all.waiting = nil
		return false
	}
	tx.NextBatch(&all.sweep)
	return true
}

// erase removes the bindings until full says to stop, and then all the rows. It reports whether it got that far.
func (r *remains) erase(tx *store.Tx, full func() bool) bool {
	if r.bindings == nil {
		r.listBindings()
	}
	for ; len(r.bindings) > 0; r.bindings = r.bindings[1:] {
		if full() {
			return false
		}
		r.bindings[0].remove(tx)
	}
	b := r.vhost.broker
	b.schedule.Drop(tx, r.id)
	b.origins.drop(tx, r.id)
	if r.exchange != nil {
		tx.Exec(deleteExchange, r.id)
	} else {
		r.destination.erase(tx)
	}
	return true
}

// listBindings puts them in the order of their rows, so that each batch changes few pages.
func (r *remains) listBindings() {
	for b := range r.inbound {
		r.bindings = append(r.bindings, numberedBinding{b.id, b})
	}
	if r.exchange != nil {
		for _, b := range r.exchange.bindings {
			r.bindings = append(r.bindings, numberedBinding{b.id, b})
		}
	}
	slices.SortFunc(r.bindings, func(a, b numberedBinding) int { return cmp.Compare(a.id, b.id) })
}
