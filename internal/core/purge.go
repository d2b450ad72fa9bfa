package core

import (
	"math"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// PurgeStream drops a stream's entries as XTRIM would, and returns how many there were. Offsets go on rising.
func (s *Session) PurgeStream(tx *store.Tx, name string) (int64, error) {
	d, err := s.Key(tx, name, StreamKind, Write)
	if err != nil {
		return 0, err
	} else if d == nil {
		return 0, noDestination(StreamKind, name)
	}
	return d.Stream.Trim(tx, 0, message.ID{Ms: math.MaxUint64, Seq: math.MaxUint64}, math.MaxInt64), nil
}
