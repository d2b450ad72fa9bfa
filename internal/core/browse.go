package core

import (
	"cmp"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// Browsing and similar reads return one page at a time. These are a page's default and largest size.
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

// Browse reads ready messages without consuming them. By default it starts at the first message. In a queue, the only
// other valid start is the Next of an earlier page. In a list, an offset is an index from the left.
func (s *Session) Browse(tx *store.Tx, name string, from stream.Position, count int) (Page, error) {
	return s.BrowseRange(tx, name, from, stream.Position{}, count)
}

// BrowseRange is Browse, but stops before the position until. Only a stream accepts an until that is not zero.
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

// PermitReading refuses a session that may not read the queue or stream of this name, or if there is none.
func (s *Session) PermitReading(name string) error {
	_, err := s.find(auth.MayRead, AnyKind, name)
	return err
}

// Stored returns a row of this destination as users see it. d is nil for a message of a live subscription.
func (d *Destination) Stored(r *store.MessageRow) message.Stored {
	stored := r.Stored()
	if d != nil && d.Stream != nil {
		stored.Offset = stream.Offset(r)
	}
	return stored
}

// Whereabouts are the details of a message that its row does not hold.
type Whereabouts struct {
	// Place is the message's place in a queue.
	Place int64
	// Origin is nil unless the message is a stream's entry that was first stored elsewhere.
	Origin *message.Origin
}

// Whereabouts looks up the details of a row that was read in this batch. d may be nil.
func (d *Destination) Whereabouts(tx *store.Tx, r *store.MessageRow) Whereabouts {
	if d != nil && d.Queue != nil {
		return Whereabouts{Place: d.Queue.Place(r)}
	}
	return Whereabouts{Origin: d.Origin(tx, r)}
}
