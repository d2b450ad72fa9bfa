package stream

import (
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Pending entries and members take room too. When the disk has hardly any left, a member may hold only
// crampedPending entries and a group may have only crampedMembers members. That keeps the room that
// acknowledgements and deletions need, and still lets consumers work.
const (
	crampedPending = 256
	crampedMembers = 256
)

var errCramped = fault.New(message.ErrNoSpace, "there is no room for more pending entries or consumers; acknowledge, delete or trim to make room")

func (m *Member) mustAcknowledge(tx *store.Tx) bool {
	return m.pending >= crampedPending && tx.AlmostOutOfRoom()
}

// CheckRoom says why the member of this name, which need not exist yet, cannot get new pending entries, or returns nil.
func (g *Group) CheckRoom(tx *store.Tx, name string) error {
	if !tx.AlmostOutOfRoom() {
		return nil
	}
	m := g.members[name]
	if m == nil && len(g.members) >= crampedMembers || m != nil && m.mustAcknowledge(tx) && g.MayHaveNew() {
		return errCramped
	}
	return nil
}
