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

// Pending is an entry that a group has handed out. The entry itself may have been deleted since.
type Pending struct {
	ID         message.ID
	Offset     int64
	Member     *Member // nil: released
	Delivered  int64   // steady time
	Deliveries int64

	turn int64
}

// ReleasedAt is the Delivered of a released entry, which so counts as idle for longest.
const ReleasedAt = 0

// runLength bounds a row of the pending list, and so the work of rewriting one.
const runLength = 128

// longestWindow bounds the entries that wait in memory for the commit, and so the work of changing one.
const longestWindow = 16 * runLength

var lastPossibleID = message.ID{Ms: math.MaxUint64, Seq: math.MaxUint64}

// window is every pending entry with an id from low to high, in order. All changes to the pending
// list are made here, and written back as runs of entries in the same state.
type window struct {
	loaded    bool
	low, high message.ID
	entries   []Pending
	stored    []byte // the key of the one row that the window replaces, if any
	changed   bool

	ceiling    message.ID // no pending id is above this
	hasCeiling bool
	turn       int64 // of the latest Put
	latest     Pending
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

func (g *Group) appendRun(tx *store.Tx, into []Pending, row pendingRow) []Pending {
	before := len(into)
	for name, value := range jsonx.Raw(row.Entries).Members() {
		id, idErr := message.ParseID(name)
		offset, offsetErr := strconv.ParseInt(string(value), 10, 64)
		if idErr != nil || offsetErr != nil {
			break
		}
		into = append(into, Pending{id, offset, g.byID[row.MemberID], row.Delivered, row.Deliveries, row.Turn})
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

// locate moves the window over an id, and returns its place there and whether it is pending.
func (g *Group) locate(tx *store.Tx, id message.ID) (int, bool) {
	w := &g.window
	if !w.loaded || id.Compare(w.low) < 0 || id.Compare(w.high) > 0 {
		g.moveWindow(tx, id)
	}
	if n := len(w.entries); n == 0 || w.entries[n-1].ID.Compare(id) < 0 {
		return n, false
	}
	return slices.BinarySearchFunc(w.entries, id, func(p Pending, id message.ID) int { return p.ID.Compare(id) })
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
		if w.entries, w.stored = g.appendRun(tx, nil, row), row.LastID; len(w.entries) > 0 {
			w.high = w.entries[len(w.entries)-1].ID
			if w.entries[0].ID.Compare(id) < 0 {
				w.low = w.entries[0].ID
			}
		}
	}
}

func sameRun(a, b *Pending) bool {
	return a.Member == b.Member && a.Delivered == b.Delivered && a.Deliveries == b.Deliveries && a.turn == b.turn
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
		tx.Insert(insertPending, g.id, w.stored, member, first.Delivered, first.turn, first.Deliveries, string(json))
		rest = rest[n:]
	}
	if w.changed = false; rows != 1 {
		w.loaded, w.entries, w.stored = false, nil, nil
	}
}

// Find returns the pending entry with this id.
func (g *Group) Find(tx *store.Tx, id message.ID) (Pending, bool) {
	if g.pending > 0 {
		if i, ok := g.locate(tx, id); ok {
			return g.window.entries[i], true
		}
	}
	return Pending{}, false
}

// Put makes p pending, or replaces what was pending under its id.
func (g *Group) Put(tx *store.Tx, p Pending) {
	w := &g.window
	if len(w.entries) >= longestWindow {
		g.writeWindow(tx)
	}
	if len(g.unarmed) > 0 {
		g.armClaims(tx)
	}
	i, found := g.locate(tx, p.ID)
	// Entries of one time are claimed in the order that they were put, which for rising ids is theirs.
	if p.Delivered != w.latest.Delivered || p.ID.Compare(w.latest.ID) <= 0 || w.turn == 0 {
		w.turn = max(w.turn+1, tx.Now()*1000)
	}
	p.turn, w.latest = w.turn, p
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
	if w := &g.window; found {
		g.countPending(tx, w.entries[i].Member, -1)
		g.stream.passed.noteAck(w.entries[i].Offset)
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

// List returns up to limit pending entries from an id on, in order: all, or those of one member.
func (g *Group) List(tx *store.Tx, from message.ID, of *Member, limit int) (found []Pending) {
	g.writeWindow(tx)
	for more := g.pending > 0; more && len(found) < limit; {
		var rows []pendingRow
		if page := min(2+len(found), 64); of == nil {
			rows = store.Select[pendingRow](tx, pendingFrom, g.id, idKey(from), page)
		} else {
			rows = store.Select[pendingRow](tx, pendingOfMember, g.id, of.id, idKey(from), page)
		}
		before := len(found)
		for i := 0; i < len(rows) && len(found) < limit; i++ {
			run := g.appendRun(tx, nil, rows[i])
			found = append(found, slices.DeleteFunc(run, func(p Pending) bool { return p.ID.Compare(from) < 0 })...)
		}
		if more = len(found) > before; more {
			from, more = found[len(found)-1].ID.Next()
		}
	}
	return found[:min(len(found), limit)]
}

// Idle returns up to limit pending entries that were delivered by a steady time, longest idle first.
func (g *Group) Idle(tx *store.Tx, by int64, limit int) (found []Pending) {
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

// idleRuns returns the next runs by age that were delivered by a steady time, without those that end before an id.
func (g *Group) idleRuns(tx *store.Tx, after pendingRow, from message.ID, by int64, limit int) []pendingRow {
	if g.pending == 0 {
		return nil
	}
	g.writeWindow(tx)
	return store.Select[pendingRow](tx, pendingIdle, g.id, after.Delivered, after.Turn, after.LastID, by, idKey(from), limit)
}

// listReleased returns up to limit entries that no member holds, as a rule in the order of their release.
func (g *Group) listReleased(tx *store.Tx, limit int) []Pending {
	// A takeover can date a held entry back as far as a released one.
	found := slices.DeleteFunc(g.Idle(tx, ReleasedAt, limit), func(p Pending) bool { return p.Member != nil })
	if len(found) == 0 {
		found = g.List(tx, message.ID{}, &Member{}, limit) // their rows have the member 0
	}
	return found
}
