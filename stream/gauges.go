package stream

import "github.com/coney/coney/internal/store"

// GreatestLag returns how many offsets the furthest behind of the groups and named consumers has left.
func (s *Stream) GreatestLag(tx *store.Tx) (lag int64) {
	for _, g := range s.groups {
		lag = max(lag, g.Info(tx).Lag)
	}
	for name := range s.offsets {
		lag = max(lag, s.offsetInfo(name).Lag)
	}
	return lag
}

// Lag returns how many offsets the reader, or its group, has yet to get.
func (r *Reader) Lag(tx *store.Tx) int64 { return max(r.stream.next-r.Start(tx), 0) }
