package stream

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Member is one consumer of a group.
type Member struct {
	// Seen is the steady time of the member's last request. It is saved only along with other changes. Active is the
	// steady time at which the member last got an entry, or -1.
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

// AddMember adds a member. The name must not be in use.
func (g *Group) AddMember(tx *store.Tx, name string) *Member {
	m := g.addMember(tx.NewID(), strings.Clone(name))
	m.Seen = tx.Now()
	tx.BeforeCommit(&m.save)
	return m
}

func (g *Group) addUnnamedMember(tx *store.Tx) *Member {
	for {
		name := "unnamed-" + strconv.FormatInt(tx.NewID(), 10)
		if g.members[name] == nil {
			m := g.AddMember(tx, name)
			m.unnamed = true
			return m
		}
	}
}

// Rejoin returns the replacement for a member that was deleted while it was reading, and adds that replacement if
// needed.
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

// Members returns the group's members, sorted by name.
func (g *Group) Members() []*Member { return byName(g.members) }

// MemberNames returns the names of the group's members, sorted.
func (g *Group) MemberNames() []string { return slices.Sorted(maps.Keys(g.members)) }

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

// EnsureMember returns the member with this name, adds the member if it is missing, and updates its Seen time.
func (g *Group) EnsureMember(tx *store.Tx, name string) *Member {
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

// IsReading reports whether a member is subscribed now. A Redis client never is, since it asks for entries each time.
func (g *Group) IsReading(m *Member) bool { return g.readers[m.name] != nil }

// MembersWithPending returns the members that hold pending entries, sorted by name.
func (g *Group) MembersWithPending() (holders []*Member) {
	for _, m := range g.members {
		if m.pending > 0 {
			holders = append(holders, m)
		}
	}
	slices.SortFunc(holders, func(a, b *Member) int { return strings.Compare(a.name, b.name) })
	return holders
}

// visitSomePending calls visit for the first entries that a member holds: at least one, and no more than the batch has
// room for. visit must take each entry from the member. The result is true if the member may hold more.
func (g *Group) visitSomePending(tx *store.Tx, m *Member, visit func(PendingEntry)) (more bool) {
	if m.deleted || m.pending == 0 {
		return false
	}
	held := g.List(tx, message.ID{}, m, runLength)
	for i, p := range held {
		if i > 0 && !sameRun(&held[i-1], &p) && tx.BatchFull() {
			break
		}
		visit(p)
	}
	tx.ChargeTime()
	return len(held) > 0 && m.pending > 0
}

// DeleteMember drops some of a member's pending entries, and removes the member once it has none. Call it until it
// returns true.
func (g *Group) DeleteMember(tx *store.Tx, m *Member) (done bool) {
	if g.visitSomePending(tx, m, func(p PendingEntry) { g.Ack(tx, p.ID) }) {
		return false
	}
	g.forgetMember(tx, m)
	return true
}

// releaseAndRemove releases a member's pending entries, and then removes the member. Work that does not fit in this
// batch continues in later batches, or at the next start after a crash.
func (g *Group) releaseAndRemove(tx *store.Tx, m *Member) {
	release := func(p PendingEntry) { g.Release(tx, p) }
	for enough := tx.BatchOverfull; m.pending == 0 || !enough(); enough = tx.BatchFull {
		if !g.visitSomePending(tx, m, release) {
			g.forgetMember(tx, m)
			return
		}
	}
	tx.NextBatch(&store.Task{Do: func(tx *store.Tx) { g.releaseAndRemove(tx, m) }})
}

// When a group with more than fewMembers members is deleted, their rows become garbage, which the store deletes later.
// The store has no index to find those rows, so the rows of a smaller group are deleted directly.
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

// Pending entries and members take disk space too. When the disk is almost completely full, a member may hold only
// lowSpacePending entries, and a group may have only lowSpaceMembers members. That keeps the room that acknowledgements
// and deletions need, and still lets consumers work.
const (
	lowSpacePending = 256
	lowSpaceMembers = 256
)

var errLowSpace = fault.New(message.ErrNoSpace, "there is no room for more pending entries or consumers; acknowledge, delete or trim to make room")

func (m *Member) mustAcknowledge(tx *store.Tx) bool {
	return m.pending >= lowSpacePending && tx.AlmostOutOfRoom()
}

// CheckRoomToJoin returns an error if the named member is new, and the disk is too full for another.
func (g *Group) CheckRoomToJoin(tx *store.Tx, name string) error {
	if tx.AlmostOutOfRoom() && g.members[name] == nil && len(g.members) >= lowSpaceMembers {
		return errLowSpace
	}
	return nil
}

// CheckRoom returns an error if the disk is too full for the named member to get new pending entries. The member need
// not exist yet.
func (g *Group) CheckRoom(tx *store.Tx, name string) error {
	m := g.members[name]
	if tx.AlmostOutOfRoom() && m != nil && m.mustAcknowledge(tx) && g.MayHaveNew() {
		return errLowSpace
	}
	return g.CheckRoomToJoin(tx, name)
}
