package stream

import (
	"container/list"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/message"
)

// recentBytes is how much of its end a stream keeps in memory while someone reads there.
const recentBytes = 2 << 20

// Stream is the engine's state for one stream.
type Stream struct {
	// Changed is called when entries are added or removed, and Woken when a reader may have something new.
	Changed, Woken func(*store.Tx)
	// Snapshots are of ranges of offsets.
	Snapshots paged.Set
	Traffic   store.Traffic

	id, owner int64
	name      string
	identity  string
	eras      store.Eras
	options   Options // in force
	declared  Options
	policy    string

	first, next   int64 // offsets; there may be holes between them
	length, bytes int64
	added         int64
	lastID        message.ID
	maxDeletedID  message.ID

	segments int64
	active   *segment // the newest; nil when there are none
	oldest   *segment // nil until it is needed
	heads    []brief  // the oldest entries, read ahead for trimming
	passed   passed
	swept    int64 // rows below this offset have been discarded

	recent      store.Cache // consecutive entries up to next
	recentUntil int64       // until when it is kept up with no reader subscribed
	epoch       int64       // rises with a change that spoils every cursor's cache
	hint        brief       // the last entry that Read returned, where the next read is likely to start

	readers       []*Reader
	atEnd, behind list.List // of turns
	offsets       map[string]*storedOffset
	groups        map[string]*Group
	tokens        *tokens // nil until a producer uses one

	deleted                           bool
	work, catchUp, retain, checkpoint store.Task
}

func newStream(id int64, name string, options Options) *Stream {
	s := &Stream{id: id, name: name, options: options, declared: options, hint: brief{Offset: -1}}
	s.Changed, s.Woken = func(*store.Tx) {}, func(*store.Tx) {}
	s.work.Do, s.catchUp.Do, s.retain.Do, s.checkpoint.Do = s.serveNew, s.serveLate, s.applyRetention, s.save
	return s
}

// Create adds an empty stream to the file, or says what is wrong with its options.
func Create(tx *store.Tx, id int64, name string, options Options) (*Stream, error) {
	if err := options.Check(); err != nil {
		return nil, err
	}
	if !tx.HasOwners(1) {
		return nil, store.ErrNoOwner
	}
	s := newStream(id, name, options)
	s.owner, s.identity = tx.NewOwner(), store.NewIdentity()
	s.saveAtCommit(tx)
	return s, nil
}

// Info returns the stream's counters and settings.
func (s *Stream) Info() Info {
	return Info{
		Name: s.name, Length: s.length, Bytes: s.bytes, FirstOffset: s.first, LastOffset: s.next - 1, LastID: s.lastID,
		Segments: s.segments, Consumers: len(s.readers), Groups: len(s.groups),
		Policy: s.policy, Options: s.options, Declared: s.declared,
	}
}

// Admit says why n more entries cannot be appended with ids of the stream's choosing, or returns nil.
func (s *Stream) Admit(n int64) error {
	if s.next+n >= format.MaxPosition || s.lastID.Ms == ^uint64(0) && s.lastID.Seq > ^uint64(0)-uint64(n) {
		return fault.New(message.ErrLimit, "stream %q has used all its offsets or ids", s.name)
	}
	return nil
}

// NextID returns the id for an entry appended now.
func (s *Stream) NextID(tx *store.Tx) message.ID {
	if now := uint64(max(tx.Wall(), 0)); now > s.lastID.Ms {
		return message.ID{Ms: now}
	}
	id, _ := s.lastID.Next()
	return id
}

var (
	insertBare = store.NewInsert("entry.add-bare", `INSERT INTO entry (key, time, checksum, id_seq, flags, body)`)
	insertFull = store.NewInsert("entry.add",
		`INSERT INTO entry (key, time, checksum, id_ms, id_seq, flags, exchange, routing_key, properties, headers, body)`)
)

// Append adds m, which must not change afterwards, and returns its offset. id must be above the
// stream's last.
func (s *Stream) Append(tx *store.Tx, m *message.Message, id message.ID) int64 {
	return s.Adopt(tx, m, id, nil)
}

// Adopt is Append for a message that was first stored elsewhere. A nil origin is none.
func (s *Stream) Adopt(tx *store.Tx, m *message.Message, id message.ID, origin *store.Origin) int64 {
	if s.next == 0 { // so that devices which start from copies of one prepared file do not share it
		s.identity = store.NewIdentity()
	}
	s.eras.Enter(tx, s.key(s.next))
	r := tx.NewMessageRow(s.key(s.next), m, s.name)
	r.ID = id
	if c := tx.Encode(&r); origin != nil {
		insertWithOrigin(tx, &r, &c, origin)
	} else if c.Bare() && int64(id.Ms) == r.Time {
		tx.Insert(insertBare, r.RowID, r.Time, c.Checksum, int64(id.Seq), int64(r.Flags), c.Body)
	} else {
		var ms any
		if int64(id.Ms) != r.Time {
			ms = int64(id.Ms)
		}
		tx.Insert(insertFull, r.RowID, r.Time, c.Checksum, ms, int64(id.Seq), int64(r.Flags),
			store.Null(c.Exchange), store.Null(c.Key), store.Null(c.Properties), store.Null(c.Headers), c.Body)
	}
	if s.active == nil || s.endsSegment(&r) {
		s.startSegment(tx, &r)
	}
	s.grow(1, int64(r.Size), brief{Offset: s.next, ID: id, Time: r.Time})
	tx.AtCounterSave(&s.checkpoint, r.Size)
	tx.Count(&s.Traffic, store.Stored)
	s.remember(tx, r)
	if s.options != (Options{}) {
		tx.BeforeCommit(&s.retain)
	}
	s.Changed(tx)
	if s.atEnd.Len() > 0 {
		tx.AfterCommand(&s.work)
	}
	return s.next - 1
}

// grow counts entries that were added to the active segment, up to last.
func (s *Stream) grow(count, bytes int64, last brief) {
	s.next, s.lastID = last.Offset+1, last.ID
	s.length += count
	s.added += count
	s.bytes += bytes
	a := s.active
	a.next, a.lastID, a.lastTime = s.next, last.ID, last.Time
	a.count += count
	a.bytes += bytes
}

func (s *Stream) remember(tx *store.Tx, r store.MessageRow) {
	if len(s.readers) == 0 && tx.Now() >= s.recentUntil {
		s.recent.Clear(tx)
		return
	}
	for s.recent.Bytes() > recentBytes {
		s.recent.Pop(tx)
	}
	s.recent.Push(tx, r)
}

func (s *Stream) key(offset int64) int64 { return format.Key(s.owner, offset) }

var (
	saveStream = store.SQL("stream.save", `INSERT OR REPLACE INTO stream
		(id, owner, identity, first_offset, next_offset, length, bytes, segments, entries_added, last_id, max_deleted_id)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`)
	deleteStream = store.SQL("stream.delete", `DELETE FROM stream WHERE id = ?`)
)

// saveAtCommit is for any change but a plain append, which the start can find from the rows.
func (s *Stream) saveAtCommit(tx *store.Tx) { tx.BeforeCommit(&s.checkpoint) }

func (s *Stream) save(tx *store.Tx) {
	tx.Exec(saveStream, s.id, s.owner, s.identity, s.first, s.next, s.length, s.bytes, s.segments, s.added,
		s.lastID.String(), s.maxDeletedID.String())
	if s.active != nil {
		s.saveSegment(tx, s.active)
	}
	if s.oldest != nil && s.oldest.changed {
		s.saveSegment(tx, s.oldest)
	}
	tx.Discard(store.Entries, s.key(s.swept), s.key(s.first)-1)
	s.swept = s.first
}

// Delete drops the stream with its offsets and groups. The caller has removed the readers; settling
// what they still hold does nothing. To a command that is still under way, the stream is empty from now on.
func (s *Stream) Delete(tx *store.Tx) {
	s.Snapshots.Edit(tx, paged.Range{From: s.first, To: s.next}, 0)
	s.deleted = true
	s.deleteTokens(tx)
	tx.Cancel(&s.work)
	tx.Cancel(&s.catchUp)
	tx.Cancel(&s.retain)
	tx.Cancel(&s.checkpoint)
	s.recent.Clear(tx)
	for _, o := range s.offsets {
		tx.Cancel(&o.flush)
	}
	if len(s.offsets) > 0 {
		tx.Exec(deleteOffsets, s.id)
	}
	for _, g := range s.Groups() {
		g.Delete(tx)
	}
	tx.Exec(deleteStream, s.id)
	tx.DiscardOwner(store.Segments, s.owner)
	tx.DiscardEras(s.owner)
	tx.Discard(store.Entries, s.key(s.swept), s.key(s.next)-1)
	tx.FreeOwner(s.owner)
	s.forgetEntries()
}
