package core

import (
	"math"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// NewEntry is an entry that a client appends directly to a stream, without an exchange, as XADD does.
type NewEntry struct {
	// Message has the stream's name as its key. The broker keeps it, so the caller must not change it afterwards.
	Message message.Message
	// ID is the id that the client asks for. HasMs and HasSeq say which of its parts the client gave.
	// The stream chooses the others.
	ID            message.ID
	HasMs, HasSeq bool
	// Token, unless nil, makes the stream drop the entry if it remembers another with the same token.
	Token *stream.Token
	// OnlyIfExists keeps a missing stream from being created.
	OnlyIfExists bool
	// Trims says that the caller will trim the stream afterwards.
	Trims bool
}

// AddedEntry is the result of [Session.AddEntry].
type AddedEntry struct {
	// To is nil if the stream is missing and was not to be created.
	To *Destination
	ID message.ID
	// Duplicate says that nothing was added. ID is then that of the earlier entry with the same token.
	Duplicate bool
}

// AddEntry appends an entry to a stream, and creates the stream if it is missing.
func (s *Session) AddEntry(tx *store.Tx, e *NewEntry) (AddedEntry, error) {
	m := &e.Message
	if err := s.broker.CheckSize(int64(len(m.Body))); err != nil { // before the room, so that the error names the real cause
		return AddedEntry{}, err
	}
	if e.HasSeq && e.ID == (message.ID{}) {
		return AddedEntry{}, fault.ErrIDNotAboveLast
	}
	if err := s.roomInKey(tx, m.Key, 1, len(m.Body)); err != nil {
		return AddedEntry{}, err
	}
	d, err := s.Key(tx, m.Key, StreamKind, Add)
	if err != nil || d == nil && e.OnlyIfExists {
		return AddedEntry{}, err
	}
	if e.Trims || e.HasMs { // a high id would leave none for the other devices
		if err := s.permitRewriting(d); err != nil {
			return AddedEntry{}, err
		}
	}
	if err := s.broker.checkStorable(m); err != nil {
		return AddedEntry{}, err
	}
	if d == nil {
		if d, err = s.createKey(tx, m.Key, StreamKind); err != nil {
			return AddedEntry{}, err
		}
	}
	if e.Token != nil {
		if id, seen := d.Stream.FindToken(tx, *e.Token); seen {
			d.Stream.CountDuplicate(tx)
			return AddedEntry{To: d, ID: id, Duplicate: true}, nil
		}
	}
	id, err := e.chooseID(tx, d.Stream)
	if err != nil {
		return AddedEntry{}, err
	}
	d.Stream.Append(tx, m, id, s.ownOrigin(tx, d))
	if e.Token != nil {
		d.Stream.AddToken(tx, *e.Token, id)
	}
	s.countPublished(tx, true)
	d.vhost.record(tx, m, d)
	return AddedEntry{To: d, ID: id}, nil
}

// chooseID returns the id that the entry gets in a stream.
func (e *NewEntry) chooseID(tx *store.Tx, s *stream.Stream) (message.ID, error) {
	last, id := s.History().LastID, e.ID
	switch _, hasNext := last.Next(); {
	case !hasNext:
		return id, fault.ErrNoIDLeft
	case !e.HasMs:
		id = s.NextID(tx)
	case !e.HasSeq && id.Ms == last.Ms && last.Seq < math.MaxUint64:
		id.Seq = last.Seq + 1
	}
	if id.Compare(last) <= 0 {
		return id, fault.ErrIDNotAboveLast
	}
	return id, s.Admit(1)
}
