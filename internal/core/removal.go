package core

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/packed"
)

// Deleting a queue, a stream, a list or an exchange makes it unreachable at once. Its rows and bindings are removed in
// the same batch if that batch has room. Otherwise the batch only notes its id in the table "deleted", and later
// batches remove the rest. So one command can delete any number of them, even on a full disk. Likewise, a vhost is
// noted in the table "deleted_vhost" until everything in it has been deleted.

// removal is a deleted destination or exchange whose rows and bindings are yet to be removed.
type removal struct {
	id int64
	// Exactly one of these is set.
	destination *Destination
	exchange    *Exchange
}

// removals is the work of deletion that is left for later batches.
type removals struct {
	unnoted []removal // the removals of this batch, which are not in the table "deleted" yet
	waiting []removal // the removals that are in the table, ordered by batch and then by id
	// noted mirrors the table "deleted". It maps each row's first id to the number of further ids that the row covers.
	noted       packed.Map[struct{}]
	note, sweep store.Task
	vhosts      []*vhost // the deleted vhosts that are being emptied
	unreachable *vhost   // the vhost of the deleted objects that were loaded from the file
}

var (
	selectDeleted = store.SQL("deleted.load", `SELECT first, last FROM deleted`)
	insertDeleted = store.NewInsert("deleted.add", `INSERT INTO deleted (first, last)`)
	deleteDeleted = store.SQL("deleted.remove", `DELETE FROM deleted WHERE first = ?`)

	selectDeletedVhosts = store.SQL("deleted_vhost.load", `SELECT id FROM deleted_vhost`)
	insertDeletedVhost  = store.SQL("deleted_vhost.add", `INSERT INTO deleted_vhost (id) VALUES (?)`)
	deleteDeletedVhost  = store.SQL("deleted_vhost.remove", `DELETE FROM deleted_vhost WHERE id = ?`)
)

// loadRemovals loads the unfinished removals. It adds the deleted vhosts that are not empty yet to the map vhosts.
func (b *Broker) loadRemovals(tx *store.Tx, vhosts map[int64]*vhost) {
	b.removals = &removals{unreachable: b.newVhost(0, "")}
	b.removals.note.Do = b.noteRemovals
	b.removals.sweep.Do = func(tx *store.Tx) { b.sweepRemovals(tx) }
	for _, row := range store.Select[struct{ First, Last int64 }](tx, selectDeleted) {
		b.removals.noted.Put(row.First, struct{}{}, uint32(row.Last-row.First))
	}
	for _, row := range store.Select[namedRow](tx, selectDeletedVhosts) {
		vhosts[row.ID] = b.newVhost(row.ID, "")
		b.removals.vhosts = append(b.removals.vhosts, vhosts[row.ID])
		tx.NextBatch(&b.removals.sweep)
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

// resumeRemovals runs at the end of a load. It makes the objects that were deleted before the load unreachable again.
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
	slices.SortFunc(all.waiting, compareRemovals)
	tx.NextBatch(&all.sweep)
}

func compareRemovals(a, b removal) int { return cmp.Compare(a.id, b.id) }

func (b *Broker) remove(tx *store.Tx, r removal) {
	if tx.BatchOverfull() || !r.erase(tx, b, tx.BatchOverfull) {
		b.removals.unnoted = append(b.removals.unnoted, r)
		tx.BeforeCommit(&b.removals.note)
	}
}

// noteRemovals writes this batch's removals to the table "deleted". To keep the rows few, one row covers a range of ids
// if no other destination or exchange has an id in that range.
func (b *Broker) noteRemovals(tx *store.Tx) {
	all := b.removals
	slices.SortFunc(all.unnoted, compareRemovals)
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

// sweepRemovals does one batch of the remaining work, and reports whether more is left.
func (b *Broker) sweepRemovals(tx *store.Tx) (more bool) {
	all := b.removals
	for len(all.waiting) > 0 && !tx.BatchFull() && all.waiting[0].erase(tx, b, tx.BatchFull) {
		id := all.waiting[0].id
		all.waiting[0], all.waiting = removal{}, all.waiting[1:]
		if first, last, _ := all.rangeOf(id); id == last {
			all.noted.Take(first)
			tx.Exec(deleteDeleted, first)
		}
		tx.ChargeTime()
	}
	for len(all.vhosts) > 0 && b.emptyVhost(tx, all.vhosts[0], tx.BatchFull) {
		tx.Exec(deleteDeletedVhost, all.vhosts[0].id)
		all.vhosts = slices.Delete(all.vhosts, 0, 1)
	}
	if len(all.waiting)+len(all.vhosts) == 0 {
		all.waiting = nil
		return false
	}
	tx.NextBatch(&all.sweep)
	return true
}

// erase removes the bindings, and then all the rows. It stops early when full returns true, and reports whether it
// finished.
func (r removal) erase(tx *store.Tx, b *Broker, full func() bool) bool {
	for next := r.anyBinding(); next != nil; next = r.anyBinding() {
		if full() {
			return false
		}
		next.remove(tx)
	}
	b.schedule.Drop(tx, r.id)
	b.origins.drop(tx, r.id)
	if r.exchange != nil {
		tx.Exec(deleteExchange, r.id)
	} else {
		r.destination.erase(tx)
	}
	return true
}

func (r removal) anyBinding() *binding {
	if r.exchange != nil {
		return cmp.Or(r.exchange.inbound.newest, r.exchange.outbound.newest)
	}
	return r.destination.inbound.newest
}

// emptyVhost deletes the objects of a deleted vhost until full returns true, and reports whether the vhost is now
// empty.
func (b *Broker) emptyVhost(tx *store.Tx, v *vhost, full func() bool) bool {
	for ; !full(); tx.ChargeTime() {
		if d, found := v.ordered.destinations.first(); found {
			d.delete(tx)
		} else if x, found := v.ordered.exchanges.first(); found {
			x.delete(tx)
		} else {
			return true
		}
	}
	return false
}

// removeVhost deletes the objects of a vhost that is being deleted.
func (b *Broker) removeVhost(tx *store.Tx, v *vhost) {
	for _, rule := range slices.Clone(b.forwards.rules) {
		if rule.source.vhost == v {
			b.forwards.remove(tx, rule)
		}
	}
	if !b.emptyVhost(tx, v, tx.BatchOverfull) {
		tx.Exec(insertDeletedVhost, v.id)
		b.removals.vhosts = append(b.removals.vhosts, v)
		tx.NextBatch(&b.removals.sweep)
	}
}
