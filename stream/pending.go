package stream

import (
	"encoding/binary"
	"math"
	"slices"
	"strconv"

	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// PendingEntry is an entry that a group has delivered and that is not yet acknowledged. The entry itself may have been
// deleted from the stream since.
type PendingEntry struct {
	ID         message.ID
	Offset     int64
	Member     *Member // nil if the entry was released
	Delivered  int64   // steady time
	Deliveries int64

	sequence int64 // orders entries with the same Delivered; it is the column turn
}

// ReleasedAt is the Delivered time of a released entry. It makes released entries count as the longest idle.
const ReleasedAt = 0

// runLength is the most entries in one row of the pending list. It bounds the work of rewriting a row.
const runLength = 128

// longestWindow is the most entries that wait in memory for the commit. It bounds the work of changing the window.
const longestWindow = 16 * runLength

var lastPossibleID = message.ID{Ms: math.MaxUint64, Seq: math.MaxUint64}

// window is the part of a pending list that is in memory: every pending entry with an id from low to high, in order.
// All changes to the list are made here. They are written back as runs of entries in the same state, one row for each
// run.
type window struct {
	loaded    bool
	low, high message.ID
	entries   []PendingEntry
	stored    []byte // the key of the one row that the window replaces, if any
	changed   bool

	ceiling    message.ID // no pending id is above this
	hasCeiling bool
	sequence   int64 // the sequence of the latest Put
	latest     PendingEntry
}

type pendingRow struct {
	LastID                      []byte `db:"last_id"`
	MemberID                    int64  `db:"member_id"`
	Delivered, Turn, Deliveries int64
	Entries                     string
}

const selectPending = `SELECT last_id, member_id, delivered, turn, deliveries, entries FROM group_pending WHERE group_id = ?+0 `

var (
	insertPending = store.NewInsert("group_pending.add",
		`INSERT INTO group_pending (group_id, last_id, member_id, delivered, turn, deliveries, entries)`)
	deletePending   = store.SQL("group_pending.delete", `DELETE FROM group_pending WHERE group_id = ? AND last_id = ?`)
	pendingFrom     = store.SQL("group_pending.from", selectPending+`AND last_id >= ? ORDER BY last_id LIMIT ?+0`)
	pendingOfMember = store.SQL("group_pending.of-member", selectPending+`AND member_id = ?+0 AND last_id >= ? ORDER BY last_id LIMIT ?+0`)
	pendingLast     = store.SQL("group_pending.last", selectPending+`ORDER BY last_id DESC LIMIT 1`)
	pendingIdle     = store.SQL("group_pending.idle", selectPending+
		`AND (delivered, turn, last_id) > (?+0, ?+0, ?) AND delivered <= ?+0 AND +last_id >= ? ORDER BY delivered, turn, last_id LIMIT ?+0`)
)

func idKey(id message.ID) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 16), id.Ms), id.Seq)
}

func (g *Group) appendRun(tx *store.Tx, into []PendingEntry, row pendingRow) []PendingEntry {
	before := len(into)
	for name, value := range jsonx.Raw(row.Entries).Members() {
		id, idErr := message.ParseID(name)
		offset, offsetErr := strconv.ParseInt(string(value), 10, 64)
		if idErr != nil || offsetErr != nil {
			break
		}
		into = append(into, PendingEntry{id, offset, g.byID[row.MemberID], row.Delivered, row.Deliveries, row.Turn})
	}
	if len(into) == before {
		tx.Fail(store.Damaged("the pending list of group %q cannot be read", g.name))
	}
	tx.Charge(0, len(row.Entries))
	return into
}

// LastPending returns the highest pending id, if there is one.
func (g *Group) LastPending(tx *store.Tx) (id message.ID, ok bool) {
	g.writeWindow(tx)
	for _, row := range store.Select[pendingRow](tx, pendingLast, g.id) {
		if run := g.appendRun(tx, nil, row); len(run) > 0 {
			return run[len(run)-1].ID, true
		}
	}
	return id, false
}

// locate moves the window to cover an id. It returns the id's index in the window, and whether the id is pending.
func (g *Group) locate(tx *store.Tx, id message.ID) (int, bool) {
	w := &g.window
	if !w.loaded || id.Compare(w.low) < 0 || id.Compare(w.high) > 0 {
		g.moveWindow(tx, id)
	}
	if n := len(w.entries); n == 0 || w.entries[n-1].ID.Compare(id) < 0 {
		return n, false
	}
	return slices.BinarySearchFunc(w.entries, id, func(p PendingEntry, id message.ID) int { return p.ID.Compare(id) })
}

func (g *Group) moveWindow(tx *store.Tx, id message.ID) {
	w := &g.window
	g.writeWindow(tx)
	if !w.hasCeiling {
		w.ceiling, _ = g.LastPending(tx)
		w.hasCeiling = true
	}
	w.loaded, w.low, w.high, w.entries, w.stored = true, id, lastPossibleID, nil, nil
	if id.Compare(w.ceiling) > 0 {
		return
	}
	for _, row := range store.Select[pendingRow](tx, pendingFrom, g.id, idKey(id), 1) {
		w.entries, w.stored = g.appendRun(tx, nil, row), row.LastID
		if len(w.entries) > 0 {
			w.high = w.entries[len(w.entries)-1].ID
			if w.entries[0].ID.Compare(id) < 0 {
				w.low = w.entries[0].ID
			}
		}
	}
}

func sameRun(a, b *PendingEntry) bool {
	return a.Member == b.Member && a.Delivered == b.Delivered && a.Deliveries == b.Deliveries && a.sequence == b.sequence
}

// writeWindow stores the window's changes. The window stays loaded if it is then exactly one row.
func (g *Group) writeWindow(tx *store.Tx) {
	w := &g.window
	if !w.changed {
		return
	}
	if w.stored != nil {
		tx.Exec(deletePending, g.id, w.stored)
	}
	rows := 0
	for rest := w.entries; len(rest) > 0; rows++ {
		first, json, n := &rest[0], []byte{'{'}, 0
		for ; n < min(len(rest), runLength) && sameRun(first, &rest[n]); n++ {
			json, _ = rest[n].ID.AppendText(append(json, '"'))
			json = append(strconv.AppendInt(append(json, '"', ':'), rest[n].Offset, 10), ',')
		}
		json[len(json)-1] = '}'
		var member int64
		if first.Member != nil {
			member = first.Member.id
		}
		tx.Charge(0, len(json))
		w.high, w.stored = rest[n-1].ID, idKey(rest[n-1].ID)
		tx.Insert(insertPending, g.id, w.stored, member, first.Delivered, first.sequence, first.Deliveries, string(json))
		rest = rest[n:]
	}
	w.changed = false
	if rows != 1 {
		w.loaded, w.entries, w.stored = false, nil, nil
	}
}

// Find returns the pending entry with this id.
func (g *Group) Find(tx *store.Tx, id message.ID) (PendingEntry, bool) {
	if g.pending > 0 {
		if i, ok := g.locate(tx, id); ok {
			return g.window.entries[i], true
		}
	}
	return PendingEntry{}, false
}

// Put makes p pending. It replaces any pending entry with the same id.
func (g *Group) Put(tx *store.Tx, p PendingEntry) {
	w := &g.window
	if len(w.entries) >= longestWindow {
		g.writeWindow(tx)
	}
	if len(g.needTimer) > 0 {
		g.startClaimTimers(tx)
	}
	i, found := g.locate(tx, p.ID)
	// Entries with the same delivery time are claimed in the order of their Puts. While the ids rise, they give that
	// order, so the entries can share a sequence number and a row.
	if p.Delivered != w.latest.Delivered || p.ID.Compare(w.latest.ID) <= 0 || w.sequence == 0 {
		w.sequence = max(w.sequence+1, tx.Now()*1000)
	}
	p.sequence, w.latest = w.sequence, p
	if found {
		g.countPending(tx, w.entries[i].Member, -1)
		w.entries[i] = p
	} else {
		w.entries = slices.Insert(w.entries, i, p)
	}
	if p.ID.Compare(w.ceiling) > 0 {
		w.ceiling = p.ID
	}
	g.countPending(tx, p.Member, 1)
}

// Ack takes an entry off the pending list, and reports whether it was there.
func (g *Group) Ack(tx *store.Tx, id message.ID) bool {
	if g.pending == 0 {
		return false
	}
	i, found := g.locate(tx, id)
	if found {
		w := &g.window
		g.countPending(tx, w.entries[i].Member, -1)
		g.stream.skips.noteAck(w.entries[i].Offset)
		tx.Count(&g.stream.Traffic, store.Acked)
		if i == 0 {
			w.entries = w.entries[1:]
		} else {
			w.entries = slices.Delete(w.entries, i, i+1)
		}
	}
	return found
}

func (g *Group) countPending(tx *store.Tx, m *Member, n int64) {
	g.pending += n
	if m == nil {
		g.released += n
		tx.BeforeCommit(&g.save)
	} else {
		m.pending += n
		tx.BeforeCommit(&m.save)
	}
	g.window.changed = true
	tx.BeforeCommit(&g.flush)
}

// List returns up to limit pending entries with ids of at least from, sorted by id. If of is not nil, it lists only
// that member's entries.
func (g *Group) List(tx *store.Tx, from message.ID, of *Member, limit int) (found []PendingEntry) {
	g.writeWindow(tx)
	for more := g.pending > 0; more && len(found) < limit; {
		var rows []pendingRow
		page := min(2+len(found), 64)
		if of == nil {
			rows = store.Select[pendingRow](tx, pendingFrom, g.id, idKey(from), page)
		} else {
			rows = store.Select[pendingRow](tx, pendingOfMember, g.id, of.id, idKey(from), page)
		}
		before := len(found)
		for i := 0; i < len(rows) && len(found) < limit; i++ {
			run := g.appendRun(tx, nil, rows[i])
			found = append(found, slices.DeleteFunc(run, func(p PendingEntry) bool { return p.ID.Compare(from) < 0 })...)
		}
		more = len(found) > before
		if more {
			from, more = found[len(found)-1].ID.Next()
		}
	}
	return found[:min(len(found), limit)]
}

// Idle returns up to limit pending entries that were delivered no later than the steady time by, longest idle first.
func (g *Group) Idle(tx *store.Tx, by int64, limit int) (found []PendingEntry) {
	for after := beforeAllRuns; len(found) < limit; {
		rows := g.idleRuns(tx, after, message.ID{}, by, min(1+len(found), 64))
		if len(rows) == 0 {
			break
		}
		for i := 0; i < len(rows) && len(found) < limit; i++ {
			found, after = g.appendRun(tx, found, rows[i]), rows[i]
		}
	}
	return found[:min(len(found), limit)]
}

var beforeAllRuns = pendingRow{Delivered: math.MinInt64, LastID: []byte{}}

// idleRuns returns the runs that follow the run after, in order of delivery time. It leaves out runs that were
// delivered later than the steady time by, and runs that end before the id from.
func (g *Group) idleRuns(tx *store.Tx, after pendingRow, from message.ID, by int64, limit int) []pendingRow {
	if g.pending == 0 {
		return nil
	}
	g.writeWindow(tx)
	return store.Select[pendingRow](tx, pendingIdle, g.id, after.Delivered, after.Turn, after.LastID, by, idKey(from), limit)
}

// listReleased returns up to limit entries that no member holds, usually in the order of their release.
func (g *Group) listReleased(tx *store.Tx, limit int) []PendingEntry {
	// A Takeover can set the delivery time of a held entry to ReleasedAt, so the time alone does not prove a release.
	found := slices.DeleteFunc(g.Idle(tx, ReleasedAt, limit), func(p PendingEntry) bool { return p.Member != nil })
	if len(found) == 0 {
		found = g.List(tx, message.ID{}, &Member{}, limit) // the rows of released entries have the member id 0
	}
	return found
}
