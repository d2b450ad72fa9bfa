package stream

import (
	"maps"
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// storedOffset is where a named consumer resumes.
type storedOffset struct {
	next   int64
	reader *Reader // the last reader with this name; only its acknowledgements move next
	saved  int64   // next as the file has it
	flush  store.Task
	later  store.Piggyback
}

// A lazy reader's offset is written with another commit once it has waited lazyEarliest milliseconds. It gets a commit
// of its own only after lazyLatest, or when it is lazyOffsets ahead of the file.
const (
	lazyEarliest = 3000
	lazyLatest   = 5000
	lazyOffsets  = 1024
)

// moveTo sets the offset, and arranges for it to be written.
func (o *storedOffset) moveTo(tx *store.Tx, next int64, lazy bool) {
	o.next = next
	if lazy && next-o.saved < lazyOffsets {
		tx.WithLaterCommit(&o.later, lazyEarliest, lazyLatest)
	} else {
		tx.BeforeCommit(&o.flush)
	}
}

type offsetRow struct {
	StreamID int64 `db:"stream_id"`
	Next     int64 `db:"next_offset"`
	Name     string
}

var (
	selectOffsets = store.SQL("consumer_offset.load", `SELECT stream_id, name, next_offset FROM consumer_offset`)
	saveOffset    = store.SQL("consumer_offset.save", `INSERT OR REPLACE INTO consumer_offset (stream_id, name, next_offset) VALUES (?, ?, ?)`)
	deleteOffset  = store.SQL("consumer_offset.delete", `DELETE FROM consumer_offset WHERE stream_id = ? AND name = ?`)
	deleteOffsets = store.SQL("consumer_offset.delete-all", `DELETE FROM consumer_offset WHERE stream_id = ?`)
)

func loadOffsets(tx *store.Tx, streams map[int64]*Stream) {
	for _, row := range store.Select[offsetRow](tx, selectOffsets) {
		if s := streams[row.StreamID]; s != nil {
			s.addOffset(row.Name, row.Next)
		}
	}
}

func (s *Stream) addOffset(name string, next int64) *storedOffset {
	o := &storedOffset{next: next, saved: next}
	o.flush.Do = func(tx *store.Tx) {
		tx.CancelPiggyback(&o.later)
		if !s.deleted && s.offsets[name] == o {
			tx.Exec(saveOffset, s.id, name, o.next)
			o.saved = o.next
		}
	}
	o.later.Do = o.flush.Do
	if s.offsets == nil {
		s.offsets = map[string]*storedOffset{}
	}
	s.offsets[name] = o
	return o
}

// CheckIdle returns an error if the named consumer is reading.
func (s *Stream) CheckIdle(name string) error {
	if o := s.offsets[name]; o != nil && o.reader != nil && o.reader.subscribed {
		return fault.New(message.ErrLocked, "consumer %q is reading stream %q now; to share the entries, use a group", name, s.name)
	}
	return nil
}

// SetOffset makes a named consumer resume from a position.
func (s *Stream) SetOffset(tx *store.Tx, name string, from Position) (OffsetInfo, error) {
	if err := s.StoreOffset(tx, name, s.Resolve(tx, from)); err != nil {
		return OffsetInfo{}, err
	}
	info, _ := s.DescribeOffset(tx, name)
	return info, nil
}

// StoreOffset makes a named consumer resume at exactly this offset, even if the stream has not reached it.
func (s *Stream) StoreOffset(tx *store.Tx, name string, next int64) error {
	if err := s.CheckIdle(name); err != nil {
		return err
	}
	o := s.offsets[name]
	if o == nil {
		o = s.addOffset(name, 0)
	}
	o.next, o.reader = next, nil
	tx.BeforeCommit(&o.flush)
	return nil
}

// FindOffset returns the offset at which a named consumer resumes, if one is stored.
func (s *Stream) FindOffset(name string) (next int64, found bool) {
	if o := s.offsets[name]; o != nil {
		return o.next, true
	}
	return 0, false
}

// DeleteOffset deletes a named consumer's stored offset.
func (s *Stream) DeleteOffset(tx *store.Tx, name string) error {
	o := s.offsets[name]
	if o == nil {
		return fault.New(message.ErrNotFound, "stream %q has no consumer named %q", s.name, name)
	}
	if err := s.CheckIdle(name); err != nil {
		return err
	}
	o.reader = nil
	delete(s.offsets, name)
	tx.Cancel(&o.flush)
	tx.Exec(deleteOffset, s.id, name)
	return nil
}

// ConsumerNames returns the names of the named consumers, sorted.
func (s *Stream) ConsumerNames() []string { return slices.Sorted(maps.Keys(s.offsets)) }

// DescribeOffset describes a named consumer, if there is one.
func (s *Stream) DescribeOffset(tx *store.Tx, name string) (info OffsetInfo, found bool) {
	next, found := s.FindOffset(name)
	return OffsetInfo{Consumer: name, Offset: next, Lag: s.entriesFrom(tx, next)}, found
}

// Lag returns how many entries a named consumer has yet to acknowledge. For an unknown name it returns the stream's length.
func (s *Stream) Lag(tx *store.Tx, name string) int64 { return s.entriesFrom(tx, s.StoredOffset(name)) }

// StoredOffset returns a named consumer's stored offset, even if that entry has been dropped. For an unknown name it
// returns the stream's first offset.
func (s *Stream) StoredOffset(name string) int64 {
	if next, found := s.FindOffset(name); found {
		return next
	}
	return s.first
}
