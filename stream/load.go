package stream

import (
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

type streamRow struct {
	ID, Owner, Length, Bytes, Segments int64
	Identity                           string
	First                              int64    `db:"first_offset"`
	Next                               int64    `db:"next_offset"`
	Added                              int64    `db:"entries_added"`
	LastID                             idColumn `db:"last_id"`
	MaxDeletedID                       idColumn `db:"max_deleted_id"`
	Lags                               bool
}

var (
	// This query also reads the table entry. That needs no flush, because no writes are buffered at startup.
	selectStreams = store.SQL("stream.load", format.Expand(`SELECT id, owner, identity, first_offset, next_offset, length, bytes, segments,
		entries_added, last_id, max_deleted_id,
		EXISTS (SELECT 1 FROM entry WHERE key $FROM_POSITION(owner, next_offset)) AS lags
		FROM stream ORDER BY id`))
	countUnsaved = store.SQL("entry.count", `SELECT count(*), coalesce(sum(length(body)), 0) FROM entry WHERE key BETWEEN ? AND ?`)
)

// LoadAll returns the file's streams by id. describe gives each stream's name and options. The only entries that
// LoadAll reads are those that the saved counters do not cover.
func LoadAll(tx *store.Tx, describe func(id int64) (string, Options)) map[int64]*Stream {
	rows := store.Select[streamRow](tx, selectStreams)
	streams := make(map[int64]*Stream, len(rows))
	for _, row := range rows {
		name, options := describe(row.ID)
		s := newStream(row.ID, name, options)
		s.owner, s.identity, s.first, s.discardedBelow, s.next = row.Owner, row.Identity, row.First, row.First, row.Next
		s.length, s.bytes, s.segments, s.added = row.Length, row.Bytes, row.Segments, row.Added
		s.lastID, s.maxDeletedID = message.ID(row.LastID), message.ID(row.MaxDeletedID)
		tx.KeepOwner(s.owner)
		if s.segments > 0 {
			s.active = s.findSegment(tx, latestSegment, format.MaxPosition)
		}
		if s.active == nil && (row.Lags || s.length > 0) {
			tx.Fail(store.Damaged("stream %q has entries and no segment", name))
			return nil
		}
		if row.Lags {
			s.countUnsaved(tx)
		}
		if options != (Options{}) {
			tx.NextBatch(&s.retain)
		}
		streams[row.ID] = s
	}
	loadOffsets(tx, streams)
	loadGroups(tx, streams)
	loadTokens(tx, streams)
	return streams
}

// countUnsaved adds the entries appended since the last save to the counters. They all belong to the active segment,
// because starting a segment forces a save.
func (s *Stream) countUnsaved(tx *store.Tx) {
	var count, bytes int64
	tx.Get(countUnsaved, []any{&count, &bytes}, s.key(s.next), s.key(format.MaxPosition))
	for _, last := range s.readMeta(tx, selectLastMeta, s.next, format.MaxPosition, 1) {
		s.grow(count, bytes, last)
	}
	s.saveAtCommit(tx)
}
