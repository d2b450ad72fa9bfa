package core

import (
	"cmp"
	"math"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/paged"
	"github.com/coney/coney/stream"
)

const (
	defaultSpans = 60
	// spansPerBatch bounds a timeline's share of the loop: each span costs a binary search.
	spansPerBatch = 8
)

// TimelineOptions choose the time that a timeline covers, and how finely.
type TimelineOptions struct {
	Since time.Time `opt:"since" help:"start at this time (default: that of the oldest entry)"`
	Until time.Time `opt:"until" help:"end before this time (default: just after the newest entry)"`
	Count int       `opt:"count" help:"the most spans to divide that into (default 60, at most 1000)"`
}

// MostSpans returns Count with its default and its limit applied.
func (o TimelineOptions) MostSpans() int { return pageSize(cmp.Or(o.Count, defaultSpans)) }

// Span counts the entries that were appended from Since up to Until. The first of them is at Offset or later.
type Span struct {
	Since  time.Time `opt:"since,always"`
	Until  time.Time `opt:"until,always"`
	Offset int64     `opt:"offset,always"`
	Length int64     `opt:"length,always"`
}

// Timeline is the state of a count of a stream's entries by time.
type Timeline struct {
	Name    string
	Options TimelineOptions
	Spans   []Span

	of              *Destination
	at, until, step int64 // Unix milliseconds
	offset          int64 // the offset of the first entry whose time is at least the field at
}

// Timeline counts a stream's entries in spans of equal time, without reading them. It returns
// [ErrNotYet] until it has them all.
func (s *Session) Timeline(tx *store.Tx, t *Timeline) error {
	d, err := s.find(auth.MayRead, StreamKind, t.Name)
	switch {
	case err != nil:
		return err
	case t.of == nil:
		if err := t.begin(tx, d); err != nil {
			return err
		}
	case t.of != d:
		return noDestination(StreamKind, t.Name)
	}
	for n := 0; t.at < t.until; n++ {
		tx.ChargeTime()
		if n == spansPerBatch || n > 0 && tx.BatchFull() {
			return ErrNotYet
		}
		end := min(t.at+t.step, t.until)
		// Offsets must not fall, even where a clock that was stepped back has made times overlap.
		next := max(d.Stream.Resolve(tx, stream.AtTime(time.UnixMilli(end))), t.offset)
		_, length := d.Stream.Span(tx, paged.Range{From: t.offset, To: next}, math.MaxInt64, false)
		t.Spans = append(t.Spans, Span{time.UnixMilli(t.at), time.UnixMilli(end), t.offset, length})
		t.at, t.offset = end, next
	}
	return nil
}

func (t *Timeline) begin(tx *store.Tx, d *Destination) error {
	o := t.Options
	if !o.Since.IsZero() && !o.Until.IsZero() && !o.Since.Before(o.Until) {
		return fault.Invalid("since must be before until")
	}
	t.of = d
	oldest, newest, found := d.Stream.Times(tx)
	if !found {
		return nil
	}
	if newest.Before(oldest) {
		oldest, newest = newest, oldest
	}
	t.at, t.until = cmp.Or(o.Since, oldest).UnixMilli(), cmp.Or(o.Until, newest.Add(time.Millisecond)).UnixMilli()
	spans := int64(o.MostSpans())
	t.step = (t.until - t.at + spans - 1) / spans
	t.offset = d.Stream.Resolve(tx, stream.First())
	if !o.Since.IsZero() {
		t.offset = d.Stream.Resolve(tx, stream.AtTime(o.Since))
	}
	return nil
}

// SegmentsOptions choose a page of a stream's segments.
type SegmentsOptions struct {
	From  int64 `opt:"from" help:"start with the segment that holds this offset"`
	Count int   `opt:"count" help:"how many segments to show (default 100)"`
}

// Segments describes a stream's segments, oldest first. next is the offset to go on from, or -1.
func (s *Session) Segments(tx *store.Tx, name string, o SegmentsOptions) (all []stream.SegmentInfo, next int64, err error) {
	d, err := s.find(auth.MayRead, StreamKind, name)
	if err != nil {
		return nil, 0, err
	}
	all, next = d.Stream.Segments(tx, o.From, pageSize(o.Count))
	return all, next, nil
}
