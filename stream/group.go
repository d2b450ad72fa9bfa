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

// Group delivers each entry of a stream to one of its members. The entry is then pending until it is acknowledged. The
// pending list stays in the file, and memory holds only the part that is in use.
type Group struct {
	stream      *Stream
	id          int64
	name        string
	lastID      message.ID
	entriesRead int64 // how many entries were ever added up to lastID, or UnknownCount
	cursor      cursor
	cursorValid bool // the cursor is just after lastID

	members  map[string]*Member
	byID     map[int64]*Member
	pending  int64
	released int64
	window   window

	readers   map[string]*Reader   // by member name
	idle      list.List            // of *waiter: the readers that wait for an entry
	needTimer map[*Reader]struct{} // readers that claim, and need a timer once any entry is pending
	waiter    waiter

	deleted           bool
	work, flush, save store.Task
}

// UnknownCount replaces a count of entries that cannot be known, because entries were deleted.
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
				departed = append(departed, func() { g.releaseAndRemove(tx, m) })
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
	g.work.Do, g.waiter.serve, g.flush.Do = g.serveMembers, g.serveMembers, g.writeWindow
	g.save.Do = func(tx *store.Tx) {
		tx.Exec(saveGroup, g.id, s.id, g.name, g.lastID.String(), g.entriesRead, g.released)
	}
	if s.groups == nil {
		s.groups = map[string]*Group{}
	}
	s.groups[name] = g
	return g
}

// CreateGroup adds a group that starts after lastID. The name must not be in use.
func (s *Stream) CreateGroup(tx *store.Tx, name string, lastID message.ID, entriesRead int64) *Group {
	g := s.addGroup(tx.NewID(), strings.Clone(name), lastID, entriesRead)
	tx.BeforeCommit(&g.save)
	return g
}

// CreateGroupAt is like CreateGroup, but starts the group at a position.
func (s *Stream) CreateGroupAt(tx *store.Tx, name string, from Position) *Group {
	offset := s.Resolve(tx, from)
	var lastID message.ID
	if offset == s.next {
		lastID = s.lastID
	} else if before := s.readMeta(tx, selectLastMeta, s.first, offset, 1); len(before) > 0 {
		lastID = before[0].ID
	}
	return s.CreateGroup(tx, name, lastID, UnknownCount)
}

// Group returns the group with this name, or nil.
func (s *Stream) Group(name string) *Group { return s.groups[name] }

// Groups returns the stream's groups, sorted by name.
func (s *Stream) Groups() []*Group { return byName(s.groups) }

// GroupNames returns the names of the stream's groups, sorted.
func (s *Stream) GroupNames() []string { return slices.Sorted(maps.Keys(s.groups)) }

func byName[T any](named map[string]*T) []*T {
	all := make([]*T, 0, len(named))
	for _, name := range slices.Sorted(maps.Keys(named)) {
		all = append(all, named[name])
	}
	return all
}

// Delete drops the group with its members and pending entries. The caller must have removed its readers. A command that
// is still running sees an empty group from now on.
func (g *Group) Delete(tx *store.Tx) {
	g.deleted, g.stream.skips = true, trimSkips{}
	delete(g.stream.groups, g.name)
	g.waiter.leave()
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
	return GroupInfo{Name: g.name, Consumers: len(g.members), Pending: g.pending, LastID: g.lastID, Lag: g.stream.entriesFrom(tx, g.position(tx))}
}

// PendingCount returns how many entries are not acknowledged.
func (g *Group) PendingCount() int64 { return g.pending }

// MayHaveNew reports whether the group has yet to deliver an entry that was added. That entry may have been deleted
// since.
func (g *Group) MayHaveNew() bool { return g.lastID.Compare(g.stream.lastID) < 0 }

func (g *Group) hasNothingLeft() bool {
	return g.cursorValid && g.cursor.next >= g.stream.next && g.released == 0
}

// position returns the offset of the first entry that the group has not delivered.
func (g *Group) position(tx *store.Tx) int64 {
	s := g.stream
	if !g.cursorValid {
		g.cursor.ahead.Clear(tx)
		g.cursor.next = s.next
		if after, ok := g.lastID.Next(); ok {
			g.cursor.next = s.Seek(tx, after)
		}
		// If lastID is beyond the stream's last id, future entries up to lastID must be skipped too. The cursor then
		// stays invalid, so that the next call seeks again.
		g.cursorValid = g.lastID.Compare(s.lastID) <= 0
	}
	return max(g.cursor.next, s.first)
}

// Next delivers the group's next new entry to a member, or returns nil. Unless autoAck is set, the entry becomes
// pending, which needs room in the file. The row is valid until the stream or the group changes.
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
		g.Put(tx, PendingEntry{ID: r.ID, Offset: Offset(r), Member: m, Delivered: tx.Now(), Deliveries: 1})
	}
	return r
}

// Claim delivers a pending entry again, to m. If the entry has been deleted, Claim removes it from the pending list and
// returns nil.
func (g *Group) Claim(tx *store.Tx, p PendingEntry, m *Member) *store.MessageRow {
	r := g.EntryOf(tx, p)
	if r == nil {
		g.Ack(tx, p.ID)
		return nil
	}
	r.Deliveries = p.Deliveries
	tx.CountDelivery(&g.stream.Traffic, p.Deliveries)
	m.Seen, m.Active = tx.Now(), tx.Now()
	g.Put(tx, PendingEntry{ID: p.ID, Offset: Offset(r), Member: m, Delivered: tx.Now(), Deliveries: oneMore(p.Deliveries)})
	return r
}

// Release takes a pending entry from its member, so that any member can claim it at once.
func (g *Group) Release(tx *store.Tx, p PendingEntry) {
	p.Member, p.Delivered = nil, ReleasedAt
	g.Put(tx, p)
	g.wake(tx)
}

// Describe returns p as users see it.
func (g *Group) Describe(tx *store.Tx, p PendingEntry) PendingInfo {
	info := PendingInfo{ID: p.ID, Offset: p.Offset, Deliveries: p.Deliveries}
	if p.Member != nil {
		info.Consumer, info.Idle = p.Member.name, time.Duration(max(tx.Now()-p.Delivered, 0))*time.Millisecond
	}
	return info
}

// Progress returns the last id that the group has delivered, and its count of entries read.
func (g *Group) Progress() (lastID message.ID, entriesRead int64) { return g.lastID, g.entriesRead }

// SetProgress makes the group continue after lastID.
func (g *Group) SetProgress(tx *store.Tx, lastID message.ID, entriesRead int64) {
	g.lastID, g.entriesRead, g.cursorValid = lastID, entriesRead, false
	tx.BeforeCommit(&g.save)
	g.wake(tx)
}

// Name returns the group's name.
func (g *Group) Name() string { return g.name }

// MemberCount returns how many members the group has.
func (g *Group) MemberCount() int { return len(g.members) }

// ReleasedCount returns how many pending entries no member holds.
func (g *Group) ReleasedCount() int64 { return g.released }
