package core

import (
	"cmp"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/search"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

const (
	// A search ends its page once it has examined this many messages or bytes, even if nothing has matched.
	mostSearchedRows  = 100_000
	mostSearchedBytes = 64 << 20
	// searchSlice is how many messages a search reads between two checks of its share of the batch.
	searchSlice = 256
)

// BrowseOptions choose a page of a destination's messages.
type BrowseOptions struct {
	From  stream.Position `opt:"from" help:"in a stream, where to start: first (the default), last, an offset, an id, a time or an age"`
	Until stream.Position `opt:"until" help:"in a stream, stop before this offset, id, time or age"`
	Count int             `opt:"count" help:"how many messages to show (default 100)"`
	search.Filter
	OriginSince time.Time `opt:"origin-since" help:"in a stream, only entries whose original time is this or later"`
	OriginUntil time.Time `opt:"origin-until" help:"in a stream, only entries whose original time is before this"`
	Reverse     bool      `opt:"reverse" help:"in a stream, show the newest entries first"`
}

// IsSearch reports whether the options need [Session.Search], and not just [Session.BrowseRange].
func (o *BrowseOptions) IsSearch() bool { return o.filters() || o.Reverse }

func (o *BrowseOptions) filters() bool {
	filter := o.Filter
	return !filter.IsZero() || !o.OriginSince.IsZero() || !o.OriginUntil.IsZero()
}

// streamOption returns the name of an option that is set and that only a stream accepts, or "".
func (o *BrowseOptions) streamOption() string {
	switch {
	case o.Until != stream.Position{}:
		return "until"
	case len(o.Origins) > 0:
		return "origin"
	case !o.OriginSince.IsZero():
		return "origin-since"
	case !o.OriginUntil.IsZero():
		return "origin-until"
	case o.Reverse:
		return "reverse"
	}
	return ""
}

// Match is a message that a search has found.
type Match struct {
	store.MessageRow
	Whereabouts
}

// Search is a request for one page of the messages that match some options, and its result.
type Search struct {
	BrowseOptions

	In      *Destination
	Matches []Match
	// Next is the From of the next page, or its Until if Reverse is set. It is -1 at the end. A page may be empty before
	// the end.
	Next int64

	matcher                     *search.Matcher
	bound                       int64 // in a stream, the offset at which the search ends
	matchedBytes                int
	examinedRows, examinedBytes int
}

// Search fills in a page of matching messages, without consuming them. It may return [ErrNotYet].
func (s *Session) Search(tx *store.Tx, name string, q *Search) error {
	d, err := s.find(auth.MayRead, AnyKind, name)
	switch {
	case err != nil:
		return err
	case q.In == nil:
		if err := q.begin(tx, d); err != nil {
			return err
		}
	case q.In != d:
		return noDestination(q.In.Kind, name)
	}
	for {
		slice, err := q.readSlice(tx)
		if err != nil {
			return err
		}
		q.examine(tx, slice)
		if q.Next < 0 || q.isFull() || q.examinedRows >= mostSearchedRows || q.examinedBytes >= mostSearchedBytes {
			return nil
		}
		tx.ChargeTime()
		if tx.BatchFull() {
			return ErrNotYet
		}
	}
}

func (q *Search) begin(tx *store.Tx, d *Destination) (err error) {
	if name := q.streamOption(); name != "" && d.Stream == nil {
		return fault.New(message.ErrWrongType, "%q is a %s, and %s is for streams", d.name, d.Kind, name)
	}
	if !q.OriginSince.IsZero() && !q.OriginUntil.IsZero() && !q.OriginSince.Before(q.OriginUntil) {
		return fault.Invalid("origin-since must be before origin-until")
	}
	if q.matcher, err = search.NewMatcher(q.Filter); err != nil {
		return err
	}
	q.In, q.Count = d, pageSize(q.Count)
	from := cmp.Or(q.From, stream.First())
	if d.Stream == nil {
		q.Next, err = d.browseStart(from)
		return err
	}
	q.Next, q.bound = d.Stream.Resolve(tx, from), d.Stream.Resolve(tx, q.Until)
	if q.Reverse {
		q.Next, q.bound = q.bound, q.Next
	}
	return nil
}

func (q *Search) isFull() bool { return len(q.Matches) == q.Count || q.matchedBytes >= store.PageBytes }

// readSlice reads the next messages in the order of the search.
func (q *Search) readSlice(tx *store.Tx) (slice Page, err error) {
	count := searchSlice
	if !q.filters() {
		count = min(count, q.Count-len(q.Matches))
	}
	if !q.Reverse {
		return q.In.engine.browse(tx, stream.AtOffset(q.Next), stream.AtOffset(q.bound), count)
	}
	oldest := q.In.Stream.Resolve(tx, stream.AtOffset(q.bound)) // retention may have passed the bound
	if q.Next > oldest {
		slice.Rows, slice.Next = q.In.Stream.ReadBack(tx, oldest, q.Next, count)
	}
	if slice.Next <= oldest {
		slice.Next = -1
	}
	return slice, nil
}

// examine keeps the matches of a slice until the page is full, and moves Next past the messages that it has examined.
func (q *Search) examine(tx *store.Tx, slice Page) {
	var origins map[int64]store.Origin // read at the first entry that needs them
	q.Next = slice.Next
	for i := range slice.Rows {
		r := &slice.Rows[i]
		if q.isFull() {
			q.Next = q.resumeAt(r)
			return
		}
		size := storedSize(r.Message)
		q.examinedRows++
		q.examinedBytes += size
		if !q.matcher.MatchesKey(r.Key) || !q.matcher.MatchesText(r.Body) {
			continue
		}
		match := Match{MessageRow: *r}
		if q.In.Stream != nil && origins == nil {
			a, b := stream.Offset(r), stream.Offset(&slice.Rows[len(slice.Rows)-1])
			origins = q.In.Stream.Origins(tx, min(a, b), max(a, b))
		}
		if q.In.Queue != nil {
			match.Place = q.In.Queue.Place(r)
		}
		if o, ok := origins[stream.Offset(r)]; ok {
			match.Origin = &message.Origin{Name: o.Name, Offset: o.Offset, Time: time.UnixMilli(o.Time)}
		}
		if q.acceptsOrigin(&match) {
			q.Matches = append(q.Matches, match)
			q.matchedBytes += size
		}
	}
}

// resumeAt returns the Next of a page that ends just before a row.
func (q *Search) resumeAt(r *store.MessageRow) int64 {
	switch {
	case q.Reverse:
		return stream.Offset(r) + 1
	case q.In.Stream != nil:
		return stream.Offset(r)
	case q.In.Queue != nil:
		return q.In.Queue.Place(r)
	}
	return r.RowID // a list's index
}

// acceptsOrigin checks a message's origin and original time. A message without an origin has the time of its row.
func (q *Search) acceptsOrigin(m *Match) bool {
	name, at := "", time.UnixMilli(m.Time)
	if m.Origin != nil {
		name, at = m.Origin.Name, m.Origin.Time
	}
	isEarly := !q.OriginSince.IsZero() && at.Before(q.OriginSince)
	isLate := !q.OriginUntil.IsZero() && !at.Before(q.OriginUntil)
	return !isEarly && !isLate && q.matcher.MatchesOrigin(name)
}
