package store

import (
	"cmp"
	"database/sql"
	"fmt"

	"github.com/coney/coney/internal/format"
)

// One slice of a deletion has at most sliceRows rows. It has at most half a batch's bytes, unless a single row is
// larger.
const (
	sliceRows = 2048
	// busySliceRows is for when clients are waiting.
	busySliceRows = 256
)

// SweptTable is a table from which any number of rows can be discarded at once. From that commit on the rows are
// garbage, which the broker ignores. The loop deletes them a slice at a time, and continues after a restart.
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
	UniqueKeys   = sweptTables["unique_key"]
	Schedules    = sweptTables["schedule"]
	Delayed      = sweptTables["delayed"]
	Entries      = sweptTables["entry"]
	Segments     = sweptTables["segment"]
	EntryTokens  = sweptTables["entry_token"]
	Publishers   = sweptTables["stream_publisher"]
	GroupMembers = sweptTables["group_member"]
	GroupPending = sweptTables["group_pending"]
	ListItems    = sweptTables["list_item"]
	OriginRuns   = sweptTables["origin_run"]
	MQTTPackets  = sweptTables["mqtt_packet"]
	MQTTRetained = sweptTables["mqtt_retained"]
	unsortedRows = sweptTables["unsorted"]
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

// Delete removes a keyed table's rows from first to last now. The caller must know that they are few.
func (tx *Tx) Delete(table *SweptTable, first, last int64) { tx.Exec(table.delete, first, last) }

type garbageRow struct {
	ID, First, Last int64
	Table           string `db:"heap"`
}

type garbageList struct {
	rows  []garbageRow
	sweep Task
	added int // message rows written since the last sweep
}

var (
	selectGarbage = SQL("garbage.load", `SELECT id, heap, first, last FROM garbage ORDER BY id`)
	insertGarbage = SQL("garbage.add", `INSERT INTO garbage (id, heap, first, last) VALUES (?, ?, ?, ?)`)
	deleteGarbage = SQL("garbage.remove", `DELETE FROM garbage WHERE id = ?`)
)

func (tx *Tx) loadGarbage() {
	tx.garbage.sweep.Do = (*Tx).sweep
	for _, g := range Select[garbageRow](tx, selectGarbage) {
		if sweptTables[g.Table] == nil {
			tx.Fail(Damaged("garbage in an unknown table %q", g.Table))
			return
		}
		tx.addGarbage(g)
	}
}

func (tx *Tx) addGarbage(g garbageRow) {
	if sweptTables[g.Table].keyed {
		tx.KeepOwner(format.Owner(g.First))
	}
	tx.garbage.rows = append(tx.garbage.rows, g)
	tx.NextBatch(&tx.garbage.sweep)
}

// Discard turns rows into garbage, and deletes them now or later. In a keyed table, whose rowids pack an owner and a
// position, first and last are keys of one owner. In any other table they are ids of what the rows belong to, such as
// the target of delayed messages. No row may be added to that range afterwards.
func (tx *Tx) Discard(table *SweptTable, first, last int64) {
	g := garbageRow{Table: table.name, First: first, Last: last}
	if first > last || !tx.BatchFull() && tx.deleteSlice(&g, sliceRows) {
		return
	}
	g.ID = tx.NewID()
	tx.Exec(insertGarbage, g.ID, g.Table, g.First, g.Last)
	tx.addGarbage(g)
}

// DiscardOwner discards all the rows of one owner.
func (tx *Tx) DiscardOwner(table *SweptTable, owner int64) {
	tx.Discard(table, format.Key(owner, 0), format.Key(owner, format.MaxPosition))
}

func (tx *Tx) sweep() {
	list := &tx.garbage
	limit := sliceRows
	if tx.busy.Load() {
		limit = max(busySliceRows, min(list.added, sliceRows)) // the sweep must keep up with what clients add
	}
	for start := tx.rows; len(list.rows) > 0 && tx.rows-start < limit && !tx.BatchFull(); {
		tx.sweepSlice(limit)
	}
	list.added = 0
	if len(list.rows) > 0 {
		tx.NextBatch(&list.sweep)
	}
}

// sweepSlice deletes up to limit rows of the oldest garbage, of which there must be some.
func (tx *Tx) sweepSlice(limit int) {
	list := &tx.garbage
	if g := &list.rows[0]; tx.deleteSlice(g, limit) {
		tx.Exec(deleteGarbage, g.ID)
		if sweptTables[g.Table].keyed {
			tx.FreeOwner(format.Owner(g.Last))
		}
		list.rows = list.rows[1:]
	}
}

// deleteSlice deletes the first of the rows that g lists, and reports whether none is left.
func (tx *Tx) deleteSlice(g *garbageRow, limit int) (done bool) {
	table, sliceBytes := sweptTables[g.Table], float64(tx.batchEnd.bytes/2)
	limit = min(limit, tx.batchEnd.rows/2)
	for {
		var count int
		var last sql.NullInt64
		var bytes float64
		if !tx.Get(table.measure, []any{&count, &last, &bytes}, g.First, g.Last, limit) || count == 0 {
			return true
		}
		if bytes > sliceBytes && count > 1 {
			limit = max(1, int(float64(count)*sliceBytes/bytes))
			continue
		}
		if table.keyed {
			tx.Delete(table, g.First, last.Int64)
			g.First = last.Int64
		} else {
			tx.Exec(table.delete, g.First, g.Last, count)
		}
		tx.Charge(count, int(bytes))
		tx.sync.scattered += count
		return count < limit
	}
}

// Provisional is a range of a keyed table whose rows are written over several batches, and then all become valid at
// once. Until then the file lists them as garbage, so none of them is left after a crash.
type Provisional struct{ row garbageRow }

// Provisional starts such a range, for one owner's keys from first to last. End the range with Keep or Abandon.
func (tx *Tx) Provisional(table *SweptTable, first, last int64) *Provisional {
	g := garbageRow{ID: tx.NewID(), Table: table.name, First: first, Last: last}
	tx.Exec(insertGarbage, g.ID, g.Table, g.First, g.Last)
	tx.KeepOwner(format.Owner(first))
	return &Provisional{g}
}

// Keep makes the rows valid: they are no longer garbage.
func (p *Provisional) Keep(tx *Tx) {
	tx.Exec(deleteGarbage, p.row.ID)
	tx.FreeOwner(format.Owner(p.row.First))
}

// Abandon has the rows deleted, like any garbage.
func (p *Provisional) Abandon(tx *Tx) {
	tx.addGarbage(p.row)
	tx.FreeOwner(format.Owner(p.row.First))
}
