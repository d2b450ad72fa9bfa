package stream

import (
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// History is what a stream remembers of the entries that it has had.
type History struct {
	LastID message.ID
	// MaxDeletedID is the highest id that was deleted by itself rather than trimmed.
	MaxDeletedID message.ID
	Added        int64
}

// History returns the stream's history.
func (s *Stream) History() History { return History{s.lastID, s.maxDeletedID, s.added} }

// Len returns how many entries the stream has.
func (s *Stream) Len() int64 { return s.length }

// FirstID returns the id of the oldest entry, or the zero id.
func (s *Stream) FirstID(tx *store.Tx) message.ID {
	first, _ := s.firstEntry(tx)
	return first.ID
}

// TopID returns the id of the newest entry that is still there, or the zero id.
func (s *Stream) TopID(tx *store.Tx) message.ID {
	if s.length > 0 && s.surelyHas(s.next-1) {
		return s.active.lastID
	}
	for _, top := range s.briefs(tx, selectLastBrief, s.first, s.next, 1) {
		return top.ID
	}
	return message.ID{}
}

// SetHistory replaces the history, or says how it contradicts the entries.
func (s *Stream) SetHistory(tx *store.Tx, h History) error {
	switch {
	case h.LastID.Compare(s.maxDeletedID) < 0:
		return fault.ErrIDBelowDeleted
	case h.LastID.Compare(s.TopID(tx)) < 0:
		return fault.ErrIDBelowNewest
	case h.Added < s.length:
		return fault.ErrAddedBelowLen
	}
	s.lastID, s.maxDeletedID, s.added = h.LastID, h.MaxDeletedID, h.Added
	// Ids may now repeat those of entries that are gone.
	s.forgetCached(tx)
	s.passed = passed{}
	for _, g := range s.groups {
		g.placed = false
	}
	s.saveAtCommit(tx)
	return nil
}

// Rename gives the stream another name, which is the routing key of most entries.
func (s *Stream) Rename(tx *store.Tx, name string) {
	s.name = name
	s.forgetCached(tx)
}

func (s *Stream) forgetCached(tx *store.Tx) {
	s.recent.Clear(tx)
	s.hint = brief{Offset: -1}
	s.epoch++
}

// Place returns the last id that the group has handed out, and its count of entries read.
func (g *Group) Place() (lastID message.ID, entriesRead int64) { return g.lastID, g.entriesRead }

// SetPlace makes the group go on after another id.
func (g *Group) SetPlace(tx *store.Tx, lastID message.ID, entriesRead int64) {
	g.lastID, g.entriesRead, g.placed = lastID, entriesRead, false
	tx.BeforeCommit(&g.save)
	g.wake(tx)
}

// Name returns the group's name.
func (g *Group) Name() string { return g.name }

// MemberCount returns how many members the group has.
func (g *Group) MemberCount() int { return len(g.members) }

// ReleasedCount returns how many pending entries no member holds.
func (g *Group) ReleasedCount() int64 { return g.released }
