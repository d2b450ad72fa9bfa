package core

import (
	"github.com/coney/coney/internal/store"
)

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
