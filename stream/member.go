package stream

import (
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Member is one consumer of a group.
type Member struct {
	// Seen is the steady time of its last request, which is saved only with other changes. Active is
	// that of the last entry it got, or -1.
	Seen, Active int64

	id      int64
	name    string
	pending int64
	unnamed bool
	deleted bool
	save    store.Task
}

func (g *Group) addMember(id int64, name string) *Member {
	m := &Member{id: id, name: name, Active: -1}
	m.save.Do = func(tx *store.Tx) { tx.Exec(saveMember, m.id, g.id, m.name, m.pending, m.Seen, m.Active, m.unnamed) }
	g.members[name], g.byID[id] = m, m
	return m
}

// AddMember adds a member of a name not in use.
func (g *Group) AddMember(tx *store.Tx, name string) *Member {
	m := g.addMember(tx.NewID(), strings.Clone(name))
	m.Seen = tx.Now()
	tx.BeforeCommit(&m.save)
	return m
}

func (g *Group) addUnnamedMember(tx *store.Tx) *Member {
	for {
		if name := "unnamed-" + strconv.FormatInt(tx.NewID(), 10); g.members[name] == nil {
			m := g.AddMember(tx, name)
			m.unnamed = true
			return m
		}
	}
}

// Rejoin returns the member that stands for one which was deleted while it was reading.
func (g *Group) Rejoin(tx *store.Tx, old *Member) *Member {
	m := g.members[old.name]
	if m == nil {
		m = g.AddMember(tx, old.name)
		m.unnamed = old.unnamed
	}
	return m
}

// Member returns the member with this name, or nil.
func (g *Group) Member(name string) *Member { return g.members[name] }

// Members returns the group's members, by name.
func (g *Group) Members() []*Member { return byName(g.members) }

func (g *Group) forgetMember(tx *store.Tx, m *Member) {
	if m.deleted {
		return
	}
	m.deleted = true
	delete(g.members, m.name)
	delete(g.byID, m.id)
	tx.Cancel(&m.save)
	tx.Exec(deleteMember, m.id)
}

// Greet returns the member with this name, which it adds if need be, and notes that it was seen.
func (g *Group) Greet(tx *store.Tx, name string) *Member {
	m := g.members[name]
	if m == nil {
		return g.AddMember(tx, name)
	}
	m.Seen = tx.Now()
	tx.AtCounterSave(&m.save, 0)
	return m
}

// Name returns the member's name.
func (m *Member) Name() string { return m.name }

// PendingCount returns how many entries the member holds.
func (m *Member) PendingCount() int64 { return m.pending }

// Holders returns the members that hold pending entries, by name.
func (g *Group) Holders() (holders []*Member) {
	for _, m := range g.members {
		if m.pending > 0 {
			holders = append(holders, m)
		}
	}
	slices.SortFunc(holders, func(a, b *Member) int { return strings.Compare(a.name, b.name) })
	return holders
}

// settleSome calls settle with the first entries that a member holds: at least one, and no more than the
// batch has room for. It reports whether the member may hold more.
func (g *Group) settleSome(tx *store.Tx, m *Member, settle func(Pending)) (more bool) {
	if m.deleted || m.pending == 0 {
		return false
	}
	held := g.List(tx, message.ID{}, m, runLength)
	for i, p := range held {
		if i > 0 && !sameRun(&held[i-1], &p) && tx.BatchFull() {
			break
		}
		settle(p)
	}
	tx.ChargeTime()
	return len(held) > 0 && m.pending > 0
}

// DeleteMember forgets some of what a member holds, and removes the member once it holds nothing. Call it
// until it reports that it is done.
func (g *Group) DeleteMember(tx *store.Tx, m *Member) (done bool) {
	if g.settleSome(tx, m, func(p Pending) { g.Ack(tx, p.ID) }) {
		return false
	}
	g.forgetMember(tx, m)
	return true
}

// dismiss releases what a member holds, and removes it. What the batch has no room for is left to later
// ones, or after a crash to the next start.
func (g *Group) dismiss(tx *store.Tx, m *Member) {
	release := func(p Pending) { g.Release(tx, p) }
	for enough := tx.BatchOverfull; m.pending == 0 || !enough(); enough = tx.BatchFull {
		if !g.settleSome(tx, m, release) {
			g.forgetMember(tx, m)
			return
		}
	}
	tx.NextBatch(&store.Task{Do: func(tx *store.Tx) { g.dismiss(tx, m) }})
}

// The rows of more than fewMembers are left to the store's sweeper. That has no index to find them by, so
// it is not worth its while for fewer.
const fewMembers = 256

func (g *Group) deleteMembers(tx *store.Tx) {
	if len(g.members) <= fewMembers {
		for _, m := range g.Members() {
			g.forgetMember(tx, m)
		}
		return
	}
	for _, m := range g.members {
		m.deleted = true
		tx.Cancel(&m.save)
	}
	g.members, g.byID = nil, nil
	tx.Discard(store.GroupMembers, g.id, g.id)
}
