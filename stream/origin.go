package stream

import (
	"strings"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
)

var (
	insertAdopted = store.NewInsert("entry.adopt", `INSERT INTO entry (key, time, checksum, id_ms, id_seq, flags, exchange, routing_key,
		properties, headers, origin, origin_stream, origin_offset, origin_time, body)`)
	selectOrigins = store.SQL("entry.origins", `SELECT key, coalesce(origin, '') AS name, coalesce(origin_stream, '') AS stream,
		origin_offset AS offset, coalesce(origin_time, time) AS time FROM entry WHERE key BETWEEN ? AND ? AND origin_offset IS NOT NULL`)
)

func insertWithOrigin(tx *store.Tx, r *store.MessageRow, c *format.Columns, o *store.Origin) {
	tx.Insert(insertAdopted, r.RowID, r.Time, c.Checksum, int64(r.ID.Ms), int64(r.ID.Seq), int64(r.Flags), store.Null(c.Exchange), store.Null(c.Key),
		store.Null(c.Properties), store.Null(c.Headers), o.Name, o.Stream, o.Offset, o.Time, c.Body)
}

type originRow struct {
	Key int64
	store.Origin
}

// Origins returns the origins of the entries from offset first to last, keyed by offset. Entries that were first stored
// in this stream have no origin.
func (s *Stream) Origins(tx *store.Tx, first, last int64) map[int64]store.Origin {
	origins := map[int64]store.Origin{}
	for _, row := range store.Select[originRow](tx, selectOrigins, s.key(first), s.key(last)) {
		origins[format.Position(row.Key)] = row.Origin
	}
	return origins
}

// IdentityAt returns the stream's identity with the era of the entry at an offset. That distinguishes this stream from
// others of the same name, and from its copies.
func (s *Stream) IdentityAt(tx *store.Tx, offset int64) string {
	return format.InEra(s.identity, s.eras.Of(tx, s.key(offset)))
}

// HasEra reports whether the stream has had entries in an era.
func (s *Stream) HasEra(tx *store.Tx, era string) bool { return tx.HasEra(s.owner, era) }

// IsOwn reports whether an origin names an entry that this stream itself has or had. It compares times too, because a
// restored backup can reuse an offset within the same era.
func (s *Stream) IsOwn(tx *store.Tx, origin *store.Origin) bool {
	mayBeOwn := origin.Offset < s.next && strings.HasPrefix(origin.Stream, s.identity)
	if !mayBeOwn || origin.Stream != s.IdentityAt(tx, origin.Offset) {
		return false
	}
	found := s.readMeta(tx, selectMeta, origin.Offset, s.next, 1)
	return len(found) == 0 || found[0].Offset != origin.Offset || found[0].Time == origin.Time
}
