package core

import (
	"cmp"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/latest"
	"github.com/coney/coney/message"
)

// LatestFilter chooses among the newest entries that a stream keeps. The zero value chooses all.
type LatestFilter struct {
	Key    string `opt:"key" help:"only the keys that match this topic pattern, such as eu.*.temp or eu.#"`
	Origin string `opt:"origin" help:"only the entries of this origin"`
}

// LatestRead is a request for one page of a stream's newest entries, and its result.
type LatestRead struct {
	LatestFilter
	From  string `opt:"from" help:"go on from here: the next of an earlier page"`
	Count int    `opt:"count" help:"show at most this many"`

	Page latest.Page
	// Next is the From of the next page, or empty after the last page.
	Next   string
	cursor *latest.Cursor
}

// LatestDeletion is a request to delete some of a stream's newest entries, and its result.
type LatestDeletion struct {
	LatestFilter
	Deleted int64
	cursor  *latest.Cursor
}

// streamKey finds a stream, which must exist.
func (s *Session) streamKey(tx *store.Tx, name string, access Access) (*Destination, error) {
	d, err := s.Key(tx, name, StreamKind, access)
	if err == nil && d == nil {
		err = noDestination(StreamKind, name)
	}
	return d, err
}

func (s *Session) latestOf(tx *store.Tx, name string, access Access) (*latest.Table, error) {
	d, err := s.streamKey(tx, name, access)
	if err != nil {
		return nil, err
	}
	if !d.keepsLatest() {
		return nil, fault.New(message.ErrConflict, "stream %q was created without the option latest", name)
	}
	return d.Stream.LatestTable(tx), nil
}

func (d *Destination) keepsLatest() bool { return d.Stream != nil && d.Stream.KeepsLatest() }

// countLatestCopies returns how many of these destinations may store a second copy of a message.
func countLatestCopies(all ...*Destination) (n int) {
	for _, d := range all {
		if d.keepsLatest() {
			n++
		}
	}
	return n
}

func (f LatestFilter) newCursor(from string) (*latest.Cursor, error) {
	if err := checkShort("key", f.Key); err != nil {
		return nil, err
	}
	return latest.NewCursor(f.Key, f.Origin, from)
}

// ReadLatest fills in a page of the newest entries of each key and origin. It may return [ErrNotYet].
func (s *Session) ReadLatest(tx *store.Tx, name string, r *LatestRead) error {
	table, err := s.latestOf(tx, name, Read)
	if err == nil && r.cursor == nil {
		r.cursor, err = r.newCursor(r.From)
		r.Page.Count = pageSize(cmp.Or(r.Count, MaxPage))
	}
	if err != nil {
		return err
	}
	table.Read(tx, r.cursor, &r.Page)
	switch {
	case r.cursor.Done:
	case r.Page.IsFull():
		r.Next = r.cursor.Position()
	default:
		return ErrNotYet
	}
	return nil
}

// DeleteLatest makes a stream forget the newest entries that a filter chooses. The stream's own entries stay. It may
// return [ErrNotYet].
func (s *Session) DeleteLatest(tx *store.Tx, name string, d *LatestDeletion) error {
	if err := s.Permit(auth.MayConfigure, name); err != nil {
		return err
	}
	if d.LatestFilter == (LatestFilter{}) {
		return fault.Invalid("give a key or an origin; the key # deletes all")
	}
	table, err := s.latestOf(tx, name, Look)
	if err == nil && d.cursor == nil {
		d.cursor, err = d.newCursor("")
	}
	if err != nil {
		return err
	}
	d.Deleted += table.Delete(tx, d.cursor)
	if !d.cursor.Done {
		return ErrNotYet
	}
	return nil
}
