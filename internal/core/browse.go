package core

import (
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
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
	From    *Destination
	Records []store.MessageRow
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
	d, err := s.find(MayRead, kind, name)
	if err != nil {
		return Page{}, err
	}
	if from == (stream.Position{}) {
		from = stream.First()
	}
	page := Page{From: d}
	if d.Stream != nil {
		end := min(d.Stream.Resolve(tx, until), d.Stream.Resolve(tx, stream.Next()))
		if page.Records, page.Next = d.Stream.Read(tx, min(d.Stream.Resolve(tx, from), end), end, pageSize(count)); page.Next >= end {
			page.Next = -1
		}
		return page, nil
	}
	place, ok := from.Offset()
	if !ok && from != stream.First() {
		return Page{}, fault.New(message.ErrWrongType, "%q is a %s, which cannot be browsed from %s", name, d.Kind, from)
	}
	if d.List != nil {
		return d.browseList(tx, min(max(place, 0), d.List.Len()), pageSize(count)), nil
	}
	// The queue gives returned messages, and each priority, a page of their own.
	bytes := 0
	for page.Next = max(place, 0); page.Next >= 0 && len(page.Records) < pageSize(count) && bytes < store.PageBytes; {
		var found []store.MessageRow
		found, page.Next = d.Queue.Browse(tx, page.Next, pageSize(count)-len(page.Records))
		for _, r := range found {
			bytes += r.Size
		}
		if page.Records = append(page.Records, found...); tx.BatchFull() {
			break
		}
	}
	return page, nil
}

func (d *Destination) browseList(tx *store.Tx, from int64, count int) Page {
	page := Page{From: d, Next: from}
	for _, item := range d.List.Read(tx, paged.Range{From: from, To: from + int64(count)}) {
		if item.Body != nil {
			m := &message.Message{Key: d.name, Body: item.Body}
			page.Records = append(page.Records, store.MessageRow{Message: m, RowID: page.Next, Time: item.Time, Size: len(m.Body)})
		}
		page.Next++
	}
	if page.Next >= d.List.Len() {
		page.Next = -1
	}
	return page
}

// Stored returns a record of this destination, or of a live subscription if d is nil, as users see it.
func (d *Destination) Stored(r *store.MessageRow) message.Stored {
	stored := r.Stored()
	if d != nil && d.Stream != nil {
		stored.Offset = stream.Offset(r)
	}
	return stored
}
