package store

import (
	"cmp"
	"database/sql"
	"fmt"

	"github.com/coney/coney/internal/format"
)

// One slice of deletion takes at most this many rows, and half a batch's bytes unless a single row is larger.
const (
	sliceRows = 2048
	// busySliceRows is for when clients are waiting.
	busySliceRows = 256
)

// SweptTable is a table whose rows can be discarded in any number at once: they stop counting at the
// commit, and the loop deletes them a slice at a time, across restarts.
type SweptTable struct {
	name            string
	keyed           bool
	measure, delete *Statement
}

// sweptTables has every swept table of [format.Tables] by its name.
var sweptTables = declareSweptTables()

// The swept tables whose rows the engines discard.
var (
	Messages     = sweptTables["message"]
	Deliveries   = sweptTables["delivery"]
	Delayed      = sweptTables["delayed"]
	Entries      = sweptTables["entry"]
	Segments     = sweptTables["segment"]
	EntryTokens  = sweptTables["entry_token"]
	GroupMembers = sweptTables["group_member"]
	GroupPending = sweptTables["group_pending"]
	ListItems    = sweptTables["list_item"]
	OriginRuns   = sweptTables["origin_run"]
	eraRows      = sweptTables["era"]
)

func declareSweptTables() map[string]*SweptTable {
	all := map[string]*SweptTable{}
	for i := range format.Tables {
		if table := &format.Tables[i]; table.IsSwept() {
			all[table.Name] = newSweptTable(table)
		}
	}
	return all
}

func newSweptTable(table *format.Table) *SweptTable {
	name, column, order := table.Name, table.SweptBy(), cmp.Or(table.Sweep.Order, "key")
	swept := &SweptTable{name: name, keyed: table.IsKeyed(), measure: SQL(name+".measure", fmt.Sprintf(
		`SELECT count(*), max(k), total(size) FROM (SELECT %[2]s AS k, %[4]s AS size FROM %[1]s WHERE %[2]s BETWEEN ? AND ? ORDER BY %[3]s LIMIT ?+0)`,
		name, column, order, table.Sweep.Size))}
	if swept.keyed {
		swept.delete = SQL(name+".delete-range", `DELETE FROM `+name+` WHERE key BETWEEN ? AND ?`)
	} else {
		swept.delete = SQL(name+".delete-some", fmt.Sprintf(
			`DELETE FROM %[1]s WHERE (%[2]s) IN (SELECT %[2]s FROM %[1]s WHERE %[3]s BETWEEN ? AND ? ORDER BY %[4]s LIMIT ?+0)`,
			name, table.Sweep.Row, column, order))
	}
	return swept
}

// Delete removes a keyed heap's rows from first to last now. The caller knows that they are few.
func (tx *Tx) Delete(h *SweptTable, first, last int64) { tx.Exec(h.delete, first, last) }

type garbageRow struct {
	ID, First, Last int64
	Heap            string
}

type garbageList struct {
	rows  []garbageRow
	sweep Task
	added int // records written since the last sweep
}

var (
	selectGarbage = SQL("garbage.load", `SELECT id, heap, first, last FROM garbage ORDER BY id`)
	insertGarbage = SQL("garbage.add", `INSERT INTO garbage (id, heap, first, last) VALUES (?, ?, ?, ?)`)
	deleteGarbage = SQL("garbage.remove", `DELETE FROM garbage WHERE id = ?`)
)

func (tx *Tx) loadGarbage() {
	tx.garbage.sweep.Do = (*Tx).sweep
	for _, g := range Select[garbageRow](tx, selectGarbage) {
		if sweptTables[g.Heap] == nil {
			tx.Fail(Damaged("garbage in an unknown table %q", g.Heap))
			return
		}
		tx.addGarbage(g)
	}
}

func (tx *Tx) addGarbage(g garbageRow) {
	if sweptTables[g.Heap].keyed {
		tx.KeepOwner(format.Owner(g.First))
	}
	tx.garbage.rows = append(tx.garbage.rows, g)
	tx.NextBatch(&tx.garbage.sweep)
}

// Discard gives up the rows whose keys, all of one owner, or whose parents lie from first to last.
// No row may be added to that range afterwards.
func (tx *Tx) Discard(h *SweptTable, first, last int64) {
	g := garbageRow{Heap: h.name, First: first, Last: last}
	if first > last || !tx.BatchFull() && tx.deleteSlice(&g, sliceRows) {
		return
	}
	g.ID = tx.NewID()
	tx.Exec(insertGarbage, g.ID, g.Heap, g.First, g.Last)
	tx.addGarbage(g)
}

// DiscardOwner gives up all the rows of one owner.
func (tx *Tx) DiscardOwner(h *SweptTable, owner int64) {
	tx.Discard(h, format.Key(owner, 0), format.Key(owner, format.MaxPosition))
}

func (tx *Tx) sweep() {
	list := &tx.garbage
	limit := sliceRows
	if tx.busy.Load() {
		limit = max(busySliceRows, min(list.added, sliceRows)) // it must keep up with what clients add
	}
	for start := tx.rows; len(list.rows) > 0 && tx.rows-start < limit && !tx.BatchFull(); {
		if g := &list.rows[0]; tx.deleteSlice(g, limit) {
			tx.Exec(deleteGarbage, g.ID)
			if sweptTables[g.Heap].keyed {
				tx.FreeOwner(format.Owner(g.Last))
			}
			list.rows = list.rows[1:]
		}
	}
	if list.added = 0; len(list.rows) > 0 {
		tx.NextBatch(&list.sweep)
	}
}

// deleteSlice deletes the first of g's rows, and reports whether that was all of them.
func (tx *Tx) deleteSlice(g *garbageRow, limit int) (done bool) {
	h, sliceBytes := sweptTables[g.Heap], float64(tx.batchEnd.bytes/2)
	limit = min(limit, tx.batchEnd.rows/2)
	for {
		var count int
		var last sql.NullInt64
		var bytes float64
		if !tx.Get(h.measure, []any{&count, &last, &bytes}, g.First, g.Last, limit) || count == 0 {
			return true
		}
		if bytes > sliceBytes && count > 1 {
			limit = max(1, int(float64(count)*sliceBytes/bytes))
			continue
		}
		if h.keyed {
			tx.Delete(h, g.First, last.Int64)
			g.First = last.Int64
		} else {
			tx.Exec(h.delete, g.First, g.Last, count)
		}
		tx.Charge(count, int(bytes))
		tx.sync.scattered += count
		return count < limit
	}
}
