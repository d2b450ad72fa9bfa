package core

import (
	"github.com/coney/coney/internal/store"
)

// Purge drops a queue's messages that are ready, wait for a retry, or wait to leave as dead letters, and returns
// how many there were. It may return [ErrNotYet].
func (s *Session) Purge(tx *store.Tx, name string) (int64, error) {
	purged := s.purged
	s.purged = 0
	d, err := s.find(MayRead, QueueKind, name)
	if err != nil {
		return 0, err
	}
	count, done := s.broker.schedule.PurgeRetries(tx, d.id)
	purged += count
	if done {
		count, done = d.Queue.Purge(tx)
		purged += count
	}
	if !done {
		s.purged = purged
		return 0, ErrNotYet
	}
	return purged, nil
}

// PurgeStream drops a stream's entries as XTRIM would, and returns how many there were. Offsets go on rising.
func (s *Session) PurgeStream(tx *store.Tx, name string) (int64, error) {
	d, err := s.Key(tx, name, StreamKind, Write)
	if err != nil {
		return 0, err
	} else if d == nil {
		return 0, noDestination(StreamKind, name)
	}
	return d.Stream.Purge(tx), nil
}
