package stream

import (
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// A group counts the entries that it has read as Redis does, so that XINFO gives the same answers. The count is unknown
// while a deleted entry may lie in the range to be counted.

// countRead counts the entry with this id, which the group is about to deliver.
func (g *Group) countRead(tx *store.Tx, id message.ID) {
	s := g.stream
	first, _ := s.firstEntry(tx)
	if g.entriesRead != UnknownCount && g.lastID.Compare(first.ID) >= 0 && !s.hasDeletedFrom(g.lastID) {
		g.entriesRead++
	} else {
		g.entriesRead = s.addedUpTo(tx, id)
	}
}

func (s *Stream) hasDeletedFrom(id message.ID) bool {
	return s.length > 0 && s.maxDeletedID != (message.ID{}) && id.Compare(s.maxDeletedID) <= 0
}

// addedUpTo returns how many entries were ever added with ids up to id, or UnknownCount.
func (s *Stream) addedUpTo(tx *store.Tx, id message.ID) int64 {
	switch toLast := id.Compare(s.lastID); {
	case s.added == 0:
		return 0
	case s.length == 0 && toLast <= 0:
		return s.added
	case id != (message.ID{}) && id.Compare(s.maxDeletedID) < 0, toLast > 0:
		return UnknownCount
	case toLast == 0:
		return s.added
	}
	first, _ := s.firstEntry(tx)
	switch toFirst := id.Compare(first.ID); {
	case toFirst > 0 || s.maxDeletedID.Compare(first.ID) >= 0:
		return UnknownCount
	case toFirst == 0:
		return s.added - s.length + 1
	}
	return s.added - s.length
}

// Lag returns how many entries the group has yet to deliver as Redis works it out, and whether Redis would know that
// number. [Group.Info] always has the exact number.
func (g *Group) Lag(tx *store.Tx) (lag int64, known bool) {
	s := g.stream
	switch first := s.FirstID(tx); {
	case s.added == 0 || s.length == 0:
		return 0, true
	case g.lastID.Compare(first) < 0 && s.maxDeletedID.Compare(first) < 0:
		return s.length, true
	case g.entriesRead != UnknownCount && !s.hasDeletedFrom(g.lastID):
		return s.added - g.entriesRead, true
	}
	read := s.addedUpTo(tx, g.lastID)
	return s.added - read, read != UnknownCount
}
