package stream

import (
	"container/list"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Group hands each entry of a stream to one of its members, and remembers it as pending until it
// is acknowledged. The pending list stays in the file; memory holds the part in use.
type Group struct {
	stream      *Stream
	id          int64
	name        string
	lastID      message.ID
	entriesRead int64 // UnknownCount, or how many entries the stream had had up to lastID
	cursor      cursor
	placed      bool // the cursor stands just after lastID

	members  map[string]*Member
	byID     map[int64]*Member
	pending  int64
	released int64
	window   window

	reading map[string]*Reader   // by the name of its member
	idle    list.List            // of the turns of readers that wait for an entry
	unarmed map[*Reader]struct{} // readers that claim, and need a timer once anything is pending
	turn    turn

	deleted           bool
	work, flush, save store.Task
}

// UnknownCount stands for a count of entries that deletions have made unknowable.
const UnknownCount = -1

var (
	saveGroup = store.SQL("consumer_group.save",
		`INSERT OR REPLACE INTO consumer_group (id, stream_id, name, last_id, entries_read, released) VALUES (?, ?, ?, ?, ?, ?)`)
	deleteGroup  = store.SQL("consumer_group.delete", `DELETE FROM consumer_group WHERE id = ?`)
	selectGroups = store.SQL("consumer_group.load", `SELECT id, stream_id, name, last_id, entries_read, released FROM consumer_group ORDER BY id`)
	saveMember   = store.SQL("group_member.save",
		`INSERT OR REPLACE INTO group_member (id, group_id, name, pending, seen, active, unnamed) VALUES (?, ?, ?, ?, ?, ?, ?)`)
	deleteMember  = store.SQL("group_member.delete", `DELETE FROM group_member WHERE id = ?`)
	selectMembers = store.SQL("group_member.load", `SELECT id, group_id, name, pending, seen, active, unnamed FROM group_member ORDER BY id`)
)

type groupRow struct {
	ID, Released int64
	Name         string
	StreamID     int64    `db:"stream_id"`
	LastID       idColumn `db:"last_id"`
	EntriesRead  int64    `db:"entries_read"`
}

type memberRow struct {
	ID, Pending, Seen, Active int64
	Name                      string
	Unnamed                   bool
	GroupID                   int64 `db:"group_id"`
}

func loadGroups(tx *store.Tx, streams map[int64]*Stream) {
	groups := map[int64]*Group{}
	for _, row := range store.Select[groupRow](tx, selectGroups) {
		if s := streams[row.StreamID]; s != nil {
			g := s.addGroup(row.ID, row.Name, message.ID(row.LastID), row.EntriesRead)
			g.pending, g.released = row.Released, row.Released
			groups[row.ID] = g
		}
	}
	var departed []func()
	for _, row := range store.Select[memberRow](tx, selectMembers) {
		if g := groups[row.GroupID]; g != nil {
			m := g.addMember(row.ID, row.Name)
			m.pending, m.Seen, m.Active, m.unnamed = row.Pending, row.Seen, row.Active, row.Unnamed
			g.pending += m.pending
			if m.unnamed {
				departed = append(departed, func() { g.dismiss(tx, m) })
			}
		}
	}
	for _, dismiss := range departed {
		dismiss()
	}
}

func (s *Stream) addGroup(id int64, name string, lastID message.ID, entriesRead int64) *Group {
	g := &Group{
		stream: s, id: id, name: name, lastID: lastID, entriesRead: entriesRead,
		members: map[string]*Member{}, byID: map[int64]*Member{},
	}
	g.work.Do, g.turn.serve, g.flush.Do = g.serveMembers, g.serveMembers, g.writeWindow
	g.save.Do = func(tx *store.Tx) {
		tx.Exec(saveGroup, g.id, s.id, g.name, g.lastID.String(), g.entriesRead, g.released)
	}
	if s.groups == nil {
		s.groups = map[string]*Group{}
	}
	s.groups[name] = g
	return g
}

// CreateGroup adds a group, of a name not in use, that starts after an id.
func (s *Stream) CreateGroup(tx *store.Tx, name string, lastID message.ID, entriesRead int64) *Group {
	g := s.addGroup(tx.NewID(), strings.Clone(name), lastID, entriesRead)
	tx.BeforeCommit(&g.save)
	return g
}

// CreateGroupAt is CreateGroup for a position.
func (s *Stream) CreateGroupAt(tx *store.Tx, name string, from Position) *Group {
	offset := s.Resolve(tx, from)
	var lastID message.ID
	if offset == s.next {
		lastID = s.lastID
	} else if before := s.briefs(tx, selectLastBrief, s.first, offset, 1); len(before) > 0 {
		lastID = before[0].ID
	}
	return s.CreateGroup(tx, name, lastID, UnknownCount)
}

// Group returns the group with this name, or nil.
func (s *Stream) Group(name string) *Group { return s.groups[name] }

// Groups returns the stream's groups, by name.
func (s *Stream) Groups() []*Group { return byName(s.groups) }

func byName[T any](named map[string]*T) []*T {
	all := make([]*T, 0, len(named))
	for _, name := range slices.Sorted(maps.Keys(named)) {
		all = append(all, named[name])
	}
	return all
}

// Delete drops the group with its members and pending entries. The caller has removed its readers. To a
// command that is still under way, the group is empty from now on.
func (g *Group) Delete(tx *store.Tx) {
	g.deleted, g.stream.passed = true, passed{}
	delete(g.stream.groups, g.name)
	g.turn.leave()
	tx.Cancel(&g.work)
	tx.Cancel(&g.flush)
	tx.Cancel(&g.save)
	g.cursor.ahead.Clear(tx)
	g.deleteMembers(tx)
	tx.Exec(deleteGroup, g.id)
	if g.pending > 0 || g.window.changed {
		tx.Discard(store.GroupPending, g.id, g.id)
	}
	g.pending, g.released, g.window = 0, 0, window{}
	g.stream.Woken(tx)
}

// Deleted reports whether the group has been deleted.
func (g *Group) Deleted() bool { return g.deleted }

// Info describes the group.
func (g *Group) Info(tx *store.Tx) GroupInfo {
	return GroupInfo{Name: g.name, Consumers: len(g.members), Pending: g.pending, LastID: g.lastID, Lag: g.stream.next - g.position(tx)}
}

// PendingCount returns how many entries are not acknowledged.
func (g *Group) PendingCount() int64 { return g.pending }

// MayHaveNew reports whether the stream has had an entry that the group has not handed out.
func (g *Group) MayHaveNew() bool { return g.lastID.Compare(g.stream.lastID) < 0 }

func (g *Group) isDry() bool { return g.placed && g.cursor.next >= g.stream.next && g.released == 0 }

// position returns the offset of the first entry that the group has not handed out.
func (g *Group) position(tx *store.Tx) int64 {
	s := g.stream
	if !g.placed {
		g.cursor.ahead.Clear(tx)
		g.cursor.next = s.next
		if after, ok := g.lastID.Next(); ok {
			g.cursor.next = s.Seek(tx, after)
		}
		// A group that stands beyond the end must still pass over entries to come.
		g.placed = g.lastID.Compare(s.lastID) <= 0
	}
	return max(g.cursor.next, s.first)
}

// Next hands a member the first entry that no one has had, or returns nil. Unless autoAck, the entry
// becomes pending, so there must be room for that. The record is valid until the stream or the group changes.
func (g *Group) Next(tx *store.Tx, m *Member, autoAck bool) *store.MessageRow {
	if m.deleted || !autoAck && m.mustAcknowledge(tx) {
		return nil
	}
	g.position(tx)
	r := g.cursor.peek(tx, g.stream)
	if r == nil {
		return nil
	}
	g.countRead(tx, r.ID)
	tx.CountDelivery(&g.stream.Traffic, 0)
	g.cursor.next, g.lastID = Offset(r)+1, r.ID
	tx.BeforeCommit(&g.save)
	if !autoAck {
		m.Seen, m.Active = tx.Now(), tx.Now()
		g.Put(tx, Pending{ID: r.ID, Offset: Offset(r), Member: m, Delivered: tx.Now(), Deliveries: 1})
	}
	return r
}

// Claim hands a member a pending entry again. If the entry is gone it stops being pending, and
// Claim returns nil.
func (g *Group) Claim(tx *store.Tx, p Pending, m *Member) *store.MessageRow {
	r := g.Content(tx, p)
	if r == nil {
		g.Ack(tx, p.ID)
		return nil
	}
	r.Deliveries = p.Deliveries
	tx.CountDelivery(&g.stream.Traffic, p.Deliveries)
	m.Seen, m.Active = tx.Now(), tx.Now()
	g.Put(tx, Pending{ID: p.ID, Offset: Offset(r), Member: m, Delivered: tx.Now(), Deliveries: oneMore(p.Deliveries)})
	return r
}

// Release leaves a pending entry for any member to claim at once.
func (g *Group) Release(tx *store.Tx, p Pending) {
	p.Member, p.Delivered = nil, ReleasedAt
	g.Put(tx, p)
	g.wake(tx)
}

// Describe returns p as users see it.
func (g *Group) Describe(tx *store.Tx, p Pending) PendingInfo {
	info := PendingInfo{ID: p.ID, Offset: p.Offset, Deliveries: p.Deliveries}
	if p.Member != nil {
		info.Consumer, info.Idle = p.Member.name, time.Duration(max(tx.Now()-p.Delivered, 0))*time.Millisecond
	}
	return info
}
