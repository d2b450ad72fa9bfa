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

// Origins returns where the adopted entries from one offset to another came from, by offset.
func (s *Stream) Origins(tx *store.Tx, first, last int64) map[int64]store.Origin {
	origins := map[int64]store.Origin{}
	for _, row := range store.Select[originRow](tx, selectOrigins, s.key(first), s.key(last)) {
		origins[format.Position(row.Key)] = row.Origin
	}
	return origins
}

// IdentityAt tells the stream that added an entry from any other of the same name, and from its copies.
func (s *Stream) IdentityAt(tx *store.Tx, offset int64) string {
	return format.InEra(s.identity, s.eras.Of(tx, s.key(offset)))
}

// IsOwn reports whether an origin names an entry that this very stream has or had. The time tells it
// from one that was added at the same offset, and in the same era, before a backup was restored.
func (s *Stream) IsOwn(tx *store.Tx, origin *store.Origin) bool {
	if origin.Offset >= s.next || !strings.HasPrefix(origin.Stream, s.identity) || origin.Stream != s.IdentityAt(tx, origin.Offset) {
		return false
	}
	found := s.briefs(tx, selectBriefs, origin.Offset, s.next, 1)
	return len(found) == 0 || found[0].Offset != origin.Offset || found[0].Time == origin.Time
}

// Records reports whether the stream gets a copy of all that is published in its vhost.
func (s *Stream) Records() bool { return s.options.Record }

// Thaw applies the retention that was held while the file was frozen.
func (s *Stream) Thaw(tx *store.Tx) { tx.NextBatch(&s.retain) }
