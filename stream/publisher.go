package stream

import (
	"maps"
	"slices"

	"github.com/coney/coney/internal/store"
)

// A named publisher gives its messages rising ids, which may skip. The stream remembers the highest one, the publisher's
// sequence, for as long as the stream exists. Sequences stay in the file, and only those that the current batch has
// changed are in memory.

var (
	selectSequence  = store.SQL("stream_publisher.find", `SELECT sequence FROM stream_publisher WHERE stream_id = ? AND name = ?`)
	selectSequences = store.SQL("stream_publisher.list", `SELECT name, sequence FROM stream_publisher WHERE stream_id = ?+0 AND name > ? ORDER BY name LIMIT ?+0`)
	saveSequence    = store.SQL("stream_publisher.save", `INSERT OR REPLACE INTO stream_publisher (stream_id, name, sequence) VALUES (?, ?, ?)`)
)

// Sequence returns the highest id that a named publisher has stored, if it has stored anything.
func (s *Stream) Sequence(tx *store.Tx, publisher string) (id uint64, found bool) {
	if id, found = s.sequences[publisher]; found {
		return id, true
	}
	var stored int64
	found = tx.Get(selectSequence, []any{&stored}, s.id, publisher)
	return uint64(stored), found
}

// SetSequence notes the id of what a named publisher has just appended. It reaches the file in the same commit.
func (s *Stream) SetSequence(tx *store.Tx, publisher string, id uint64) {
	if s.sequences == nil {
		s.sequences = map[string]uint64{}
		tx.BeforeCommit(&store.Task{Do: s.saveSequences})
	}
	s.sequences[publisher] = id
}

func (s *Stream) saveSequences(tx *store.Tx) {
	for _, name := range slices.Sorted(maps.Keys(s.sequences)) {
		tx.Exec(saveSequence, s.id, name, int64(s.sequences[name]))
	}
	s.sequences = nil
}

// EachSequence visits up to limit named publishers whose names come after a name, in order.
func (s *Stream) EachSequence(tx *store.Tx, after string, limit int, visit func(publisher string, id uint64)) {
	s.saveSequences(tx)
	var name string
	var id int64
	tx.Each(selectSequences, []any{&name, &id}, func() bool {
		visit(name, uint64(id))
		return true
	}, s.id, after, int64(limit))
}
