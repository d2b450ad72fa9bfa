package core

import (
	"cmp"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// A read that is not a consumer's returns one page. These are its default and its largest size.
const (
	defaultPage = 100
	MaxPage     = 1000
)

func pageSize(asked int) int {
	if asked <= 0 {
		return defaultPage
	}
	return min(asked, MaxPage)
}

// Page is some of a destination's messages.
type Page struct {
	From *Destination
	Rows []store.MessageRow
	// Next is the offset to go on from, or -1 at the end. A page may be empty before the end.
	Next int64
}

// Browse reads ready messages without consuming them. It starts at the first unless told otherwise.
// In a queue, the only other start is an offset that an earlier page gave as Next. In a list, an
// offset is an index from the left.
func (s *Session) Browse(tx *store.Tx, name string, from stream.Position, count int) (Page, error) {
	return s.BrowseRange(tx, name, from, stream.Position{}, count)
}

// BrowseRange is Browse that stops before a position in a stream, unless that is zero.
func (s *Session) BrowseRange(tx *store.Tx, name string, from, until stream.Position, count int) (Page, error) {
	kind := StreamKind
	if until == (stream.Position{}) {
		kind, until = AnyKind, stream.Next()
	}
	d, err := s.find(auth.MayRead, kind, name)
	if err != nil {
		return Page{}, err
	}
	return d.engine.browse(tx, cmp.Or(from, stream.First()), until, pageSize(count))
}

// Stored returns a record of this destination, or of a live subscription if d is nil, as users see it.
func (d *Destination) Stored(r *store.MessageRow) message.Stored {
	stored := r.Stored()
	if d != nil && d.Stream != nil {
		stored.Offset = stream.Offset(r)
	}
	return stored
}
