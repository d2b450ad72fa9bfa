package store

import "github.com/coney/coney/internal/format"

// Provisional is a range of a keyed heap whose rows are written over several batches and then count all
// at once. Until then the file calls them garbage, so a crash leaves none of them.
type Provisional struct{ row garbageRow }

// Provisional starts such a range, of one owner's keys from first to last. End it with Keep or GiveUp.
func (tx *Tx) Provisional(h *SweptTable, first, last int64) *Provisional {
	g := garbageRow{ID: tx.NewID(), Heap: h.name, First: first, Last: last}
	tx.Exec(insertGarbage, g.ID, g.Heap, g.First, g.Last)
	tx.KeepOwner(format.Owner(first))
	return &Provisional{g}
}

// Keep makes the rows count.
func (p *Provisional) Keep(tx *Tx) {
	tx.Exec(deleteGarbage, p.row.ID)
	tx.FreeOwner(format.Owner(p.row.First))
}

// Abandon leaves the rows to the sweeper.
func (p *Provisional) Abandon(tx *Tx) {
	tx.addGarbage(p.row)
	tx.FreeOwner(format.Owner(p.row.First))
}
