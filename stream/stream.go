package stream

import (
	"cmp"
	"container/list"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/latest"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/message"
)

// recentBytes is how many bytes of its newest entries a stream keeps in memory while they are being read.
const recentBytes = 2 << 20

// Stream is the engine's state for one stream.
type Stream struct {
	// Changed is called when entries are added or removed, and Woken when a reader may have something new.
	Changed, Woken func(*store.Tx)
	// Snapshots are the long replies that are being sent. Their ranges are offsets.
	Snapshots paged.Set
	Traffic   store.Traffic

	id, owner int64
	name      string
	identity  string
	eras      store.Eras
	options   Options // the settings in force, with the policy applied
	declared  Options
	policy    string

	first, next   int64 // offsets; there may be holes between them
	length, bytes int64
	added         int64
	lastID        message.ID
	maxDeletedID  message.ID

	segments       int64
	active         *segment    // the newest; nil when there are none
	oldest         *segment    // nil until it is needed
	oldestEntries  []entryMeta // the oldest entries, read ahead for trimming
	skips          trimSkips
	discardedBelow int64      // rows below this offset have been discarded
	marks          []holeMark // by offset; see holes.go
	counted        int64

	recent       store.Cache // consecutive entries up to next
	recentUntil  int64       // until this time, recent is filled even if no reader is subscribed
	cacheVersion int64       // rises with each change that invalidates every cursor's cache
	hint         entryMeta   // the last entry that Read returned, where the next read is likely to start

	readers       []*Reader
	atEnd, behind list.List // of *waiter; see serve.go
	offsets       map[string]*storedOffset
	groups        map[string]*Group
	sequences     map[string]uint64 // those of named publishers that this batch has changed
	tokens        *tokens           // nil until a producer uses one
	latest        *latest.Table     // nil unless the option Latest is set

	deleted                         bool
	work, catchUp, retain, saveTask store.Task
}

func newStream(id int64, name string, options Options) *Stream {
	s := &Stream{id: id, name: name, options: options, declared: options, hint: entryMeta{Offset: -1}}
	s.Changed, s.Woken = func(*store.Tx) {}, func(*store.Tx) {}
	s.work.Do, s.catchUp.Do, s.retain.Do, s.saveTask.Do = s.serveNew, s.serveBehind, s.applyRetention, s.save
	if options.Latest {
		s.latest = latest.New(id)
	}
	return s
}

// Create adds an empty stream to the file. It returns an error if the options are not valid.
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

// Admit returns an error if the stream has too few offsets or ids left for n more entries with generated ids.
func (s *Stream) Admit(n int64) error {
	outOfOffsets := s.next+n >= format.MaxPosition
	outOfIDs := s.lastID.Ms == ^uint64(0) && s.lastID.Seq > ^uint64(0)-uint64(n)
	if outOfOffsets || outOfIDs {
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

// Append adds m, which must not change afterwards, and returns its offset. id must be above the stream's last id.
// origin says where m was first stored, and may be nil. An origin that has only a name is that of a publisher: its stream,
// offset and time are the entry's own.
func (s *Stream) Append(tx *store.Tx, m *message.Message, id message.ID, origin *store.Origin) int64 {
	return s.append(tx, m, id, origin, false)
}

// AppendCopy is like Append, for a message that is merged or imported, and so may be older than the entries
// that the stream has from its origin.
func (s *Stream) AppendCopy(tx *store.Tx, m *message.Message, id message.ID, origin *store.Origin) int64 {
	return s.append(tx, m, id, origin, true)
}

func (s *Stream) append(tx *store.Tx, m *message.Message, id message.ID, origin *store.Origin, copied bool) int64 {
	// The identity is chosen at the first append, so that devices which start from copies of one prepared file do not
	// share it.
	if s.next == 0 {
		s.identity = store.NewIdentity()
	}
	s.eras.Enter(tx, s.key(s.next))
	r := tx.NewMessageRow(s.key(s.next), m, s.name)
	r.ID = id
	if origin != nil && origin.Stream == "" {
		origin = &store.Origin{Name: origin.Name, Stream: s.IdentityAt(tx, s.next), Offset: s.next, Time: r.Time}
	}
	if s.latest != nil {
		s.latest.Note(tx, &r, origin, copied)
	}
	c := tx.Encode(&r)
	switch {
	case origin != nil:
		insertWithOrigin(tx, &r, &c, origin)
	case c.Bare() && int64(id.Ms) == r.Time:
		tx.Insert(insertBare, r.RowID, r.Time, c.Checksum, int64(id.Seq), int64(r.Flags), c.Body)
	default:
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
	s.grow(1, int64(r.Size), entryMeta{Offset: s.next, ID: id, Time: r.Time})
	tx.AtCounterSave(&s.saveTask, r.Size)
	tx.Count(&s.Traffic, store.Stored)
	s.cacheRecent(tx, r)
	if s.options != (Options{}) {
		tx.BeforeCommit(&s.retain)
	}
	s.Changed(tx)
	if s.atEnd.Len() > 0 {
		tx.AfterCommand(&s.work)
	}
	return s.next - 1
}

// grow counts entries that were added to the active segment. last is the newest of them.
func (s *Stream) grow(count, bytes int64, last entryMeta) {
	s.next, s.lastID = last.Offset+1, last.ID
	s.length += count
	s.added += count
	s.bytes += bytes
	a := s.active
	a.next, a.lastID, a.lastTime = s.next, last.ID, last.Time
	a.count += count
	a.bytes += bytes
}

func (s *Stream) cacheRecent(tx *store.Tx, r store.MessageRow) {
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

// saveAtCommit saves the stream's row in this commit. Every change needs that except a plain append, which LoadAll can
// recover from the entries' rows.
func (s *Stream) saveAtCommit(tx *store.Tx) { tx.BeforeCommit(&s.saveTask) }

func (s *Stream) save(tx *store.Tx) {
	tx.Exec(saveStream, s.id, s.owner, s.identity, s.first, s.next, s.length, s.bytes, s.segments, s.added,
		s.lastID.String(), s.maxDeletedID.String())
	if s.active != nil {
		s.saveSegment(tx, s.active)
	}
	if s.oldest != nil && s.oldest.changed {
		s.saveSegment(tx, s.oldest)
	}
	tx.Discard(store.Entries, s.key(s.discardedBelow), s.key(s.first)-1)
	s.discardedBelow = s.first
}

// Delete drops the stream with its offsets and groups. The caller must have removed the readers, and settling the
// entries that they still hold does nothing. A command that is still running sees an empty stream from now on.
func (s *Stream) Delete(tx *store.Tx) {
	s.Snapshots.Edit(tx, paged.Range{From: s.first, To: s.next}, 0)
	s.deleted = true
	s.deleteTokens(tx)
	s.sequences = nil
	tx.Discard(store.Publishers, s.id, s.id)
	if s.latest != nil {
		s.latest.Drop(tx)
	}
	tx.Cancel(&s.work)
	tx.Cancel(&s.catchUp)
	tx.Cancel(&s.retain)
	tx.Cancel(&s.saveTask)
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
	tx.Discard(store.Entries, s.key(s.discardedBelow), s.key(s.next)-1)
	tx.FreeOwner(s.owner)
	s.forgetEntries()
}

// SetPolicy applies a policy, whose settings override the declared ones, as in RabbitMQ. An empty name means no policy.
// The new retention applies from the next batch on.
func (s *Stream) SetPolicy(tx *store.Tx, name string, policy Options) {
	o := s.declared
	o.MaxAge, o.MaxBytes = cmp.Or(policy.MaxAge, o.MaxAge), cmp.Or(policy.MaxBytes, o.MaxBytes)
	o.MaxLength, o.SegmentBytes = cmp.Or(policy.MaxLength, o.MaxLength), cmp.Or(policy.SegmentBytes, o.SegmentBytes)
	s.policy, s.options = name, o
	if s.length > 0 {
		tx.NextBatch(&s.retain)
	}
}

// Update replaces the stream's declared options, or changes nothing and says why. Call SetPolicy next, which puts the
// options into force.
func (s *Stream) Update(_ *store.Tx, options Options) error {
	if s.latest != nil && !options.Latest {
		return fault.New(message.ErrConflict, "stream %q cannot be updated: latest cannot be turned off", s.name)
	}
	if s.latest == nil && options.Latest {
		s.latest = latest.New(s.id)
	}
	s.declared = options
	return nil
}

// History is what a stream remembers about all the entries that it has ever had.
type History struct {
	LastID message.ID
	// MaxDeletedID is the highest id that was deleted individually, as by XDEL, rather than trimmed.
	MaxDeletedID message.ID
	Added        int64
}

// History returns the stream's history.
func (s *Stream) History() History { return History{s.lastID, s.maxDeletedID, s.added} }

// Len returns how many entries the stream has.
func (s *Stream) Len() int64 { return s.length }

// FirstID returns the id of the oldest entry, or the zero id.
func (s *Stream) FirstID(tx *store.Tx) message.ID {
	first, _ := s.firstEntry(tx)
	return first.ID
}

// NewestID returns the id of the newest entry that has not been deleted, or the zero id.
func (s *Stream) NewestID(tx *store.Tx) message.ID {
	if s.length > 0 && s.knownToHave(s.next-1) {
		return s.active.lastID
	}
	for _, top := range s.readMeta(tx, selectLastMeta, s.first, s.next, 1) {
		return top.ID
	}
	return message.ID{}
}

// SetHistory replaces the history. It returns an error if h contradicts the entries.
func (s *Stream) SetHistory(tx *store.Tx, h History) error {
	switch {
	case h.LastID.Compare(s.maxDeletedID) < 0:
		return fault.ErrIDBelowDeleted
	case h.LastID.Compare(s.NewestID(tx)) < 0:
		return fault.ErrIDBelowNewest
	case h.Added < s.length:
		return fault.ErrAddedBelowLen
	}
	s.lastID, s.maxDeletedID, s.added = h.LastID, h.MaxDeletedID, h.Added
	// New entries may now reuse the ids of deleted entries, so whatever was cached by id is invalid.
	s.forgetCached(tx)
	s.skips = trimSkips{}
	for _, g := range s.groups {
		g.cursorValid = false
	}
	s.saveAtCommit(tx)
	return nil
}

// Rename changes the stream's name. Cached entries are dropped, because most have that name as their routing key.
func (s *Stream) Rename(tx *store.Tx, name string) {
	s.name = name
	s.forgetCached(tx)
}

func (s *Stream) forgetCached(tx *store.Tx) {
	s.recent.Clear(tx)
	s.hint = entryMeta{Offset: -1}
	s.cacheVersion++
}

// Records reports whether the stream is a recorder, which gets a copy of everything that is published in its vhost.
func (s *Stream) Records() bool { return s.options.Record }

// KeepsLatest reports whether the stream keeps the newest entry of each key and origin.
func (s *Stream) KeepsLatest() bool { return s.latest != nil }

// LatestTable returns those entries, or nil.
func (s *Stream) LatestTable(*store.Tx) *latest.Table { return s.latest }

// Thaw applies the retention that was suspended while the file was frozen.
func (s *Stream) Thaw(tx *store.Tx) { tx.NextBatch(&s.retain) }
