// Package latest keeps a copy of a stream's newest entry for each key and origin, in the table latest_entry.
//
//   - A copy is written in the same commit as its entry, and only once in a batch.
//   - A copy outlives its entry. Only a newer entry, [Table.Forget], [Table.Delete] or [Table.Drop] removes it.
//   - Memory holds only the copies of the present batch.
package latest

import (
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
)

// Table is the copies of one stream.
type Table struct {
	stream  int64
	pending map[slotKey]*slot
	used    []*slot // the values of pending, in the order of their first use
	flush   store.Task
}

type slotKey struct{ key, origin string }

// slot is the copy of one key and origin.
type slot struct {
	id      int64 // 0 if it has no row
	entry   store.MessageRow
	origin  store.Origin
	changed bool
}

var (
	findCopy = store.SQL("latest_entry.find", `SELECT key, coalesce(origin_stream, ''), coalesce(origin_offset, 0), coalesce(origin_time, time)
		FROM latest_entry WHERE stream_id = ? AND routing_key = ? AND origin = ?`)
	insertCopy = store.NewInsert("latest_entry.add", `INSERT INTO latest_entry (entry_offset, time, checksum, entry_id, flags, exchange, properties,
		headers, origin_stream, origin_offset, origin_time, body, key, stream_id, routing_key, origin)`)
	updateCopy = store.SQL("latest_entry.update", `UPDATE latest_entry SET entry_offset = ?, time = ?, checksum = ?, entry_id = ?, flags = ?, exchange = ?,
		properties = ?, headers = ?, origin_stream = ?, origin_offset = ?, origin_time = ?, body = ? WHERE key = ?`)
	deleteCopy   = store.SQL("latest_entry.delete", `DELETE FROM latest_entry WHERE key = ?`)
	deleteCopyOf = store.SQL("latest_entry.forget", `DELETE FROM latest_entry WHERE stream_id = ? AND routing_key = ? AND origin = ? AND entry_offset = ?`)
)

// New returns the table of the stream with this id.
func New(stream int64) *Table {
	t := &Table{stream: stream}
	t.flush.Do = t.save
	return t
}

// Note keeps an entry that has just been appended, unless a newer one is kept. origin may be nil. copied is as for
// [IsNewer].
func (t *Table) Note(tx *store.Tx, entry *store.MessageRow, origin *store.Origin, copied bool) {
	var from store.Origin
	if origin != nil {
		from = *origin
	}
	key := slotKey{entry.Key, from.Name}
	s := t.pending[key]
	if s == nil {
		s = &slot{}
		tx.Get(findCopy, []any{&s.id, &s.origin.Stream, &s.origin.Offset, &s.origin.Time}, t.stream, key.key, key.origin)
		if t.pending == nil {
			t.pending = map[slotKey]*slot{}
		}
		t.pending[key], t.used = s, append(t.used, s)
		tx.Charge(1, entry.Size)
		tx.BeforeCommit(&t.flush)
	}
	isFirst := s.id == 0 && !s.changed
	if isFirst || origin == nil || IsNewer(origin, &s.origin, copied) {
		s.entry, s.origin, s.changed = *entry, from, true
		if origin == nil {
			s.origin.Time = entry.Time
		}
	}
}

// IsNewer reports whether a message that has just arrived is newer than an earlier arrival from the same device. copied
// says that it was merged or imported, and may be of any age. A link, by contrast, sends in order.
//
// Neither an offset nor a time decides alone. A clock can step back, and a device that is restored from a backup uses
// its offsets again.
func IsNewer(arrived, kept *store.Origin, copied bool) bool {
	identity, _ := format.CutEra(arrived.Stream)
	keptIdentity, _ := format.CutEra(kept.Stream)
	switch {
	case identity != keptIdentity:
		return !copied || arrived.Time >= kept.Time
	case arrived.Offset > kept.Offset:
		return true
	case copied && arrived.Offset < kept.Offset:
		return false
	}
	return arrived.Time > kept.Time
}

func (t *Table) save(tx *store.Tx) {
	for _, s := range t.used {
		if s.changed {
			t.write(tx, s)
		}
	}
	t.pending, t.used = nil, nil
}

func (t *Table) write(tx *store.Tx, s *slot) {
	row := store.MessageRow{Message: s.entry.Message, Time: s.entry.Time, Flags: format.FlagsOf(s.entry.Message, "")}
	c := tx.Encode(&row)
	var originOffset, originTime any
	if s.origin.Stream != "" {
		originOffset, originTime = s.origin.Offset, s.origin.Time
	}
	values := []any{
		format.Position(s.entry.RowID), row.Time, c.Checksum, s.entry.ID.String(), int64(row.Flags), store.Null(c.Exchange),
		store.Null(c.Properties), store.Null(c.Headers), store.Null(s.origin.Stream), originOffset, originTime, c.Body,
	}
	if s.id == 0 {
		tx.Insert(insertCopy, append(values, tx.NewID(), t.stream, c.Key, s.origin.Name)...)
	} else {
		tx.Exec(updateCopy, append(values, s.id)...)
	}
}

// Forget removes the copy of the entry at an offset, if it has one. No older entry takes its place.
func (t *Table) Forget(tx *store.Tx, key, origin string, offset int64) {
	t.save(tx)
	tx.Exec(deleteCopyOf, t.stream, key, origin, offset)
}

// Drop removes all the copies of a stream that is being deleted.
func (t *Table) Drop(tx *store.Tx) {
	t.pending, t.used = nil, nil
	tx.Discard(store.LatestEntries, t.stream, t.stream)
}
