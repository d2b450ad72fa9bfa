// Package selection chooses and redacts the messages that snapshot, export, replay and merge take from a file. They all
// ask the same Selection about each message, so the same options select the same messages in each.
package selection

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/search"
	"github.com/coney/coney/message"
)

// Options are a selection as users write it, in flags, in the native protocol and in a URL. The zero value selects
// everything.
type Options struct {
	Streams []string `opt:"stream" help:"the name of a stream; may be repeated"`
	Queues  []string `opt:"queue" help:"the name of a queue; may be repeated"`
	Since   string   `opt:"since" help:"only messages from this time on, or 2h for that long ago or before until"`
	Until   string   `opt:"until" help:"only messages before this time"`
	After   string   `opt:"after" help:"only what is newer than the snapshot that has this mark"`
	search.Filter
	Where       string   `opt:"where" help:"only messages for which this SQL condition on the views' columns is true"`
	Redact      []string `opt:"redact" help:"remove the value at this JSON path from each body; may be repeated"`
	DropHeaders []string `opt:"drop-header" help:"remove the header of this name from each message; may be repeated"`
}

// Check returns what is wrong with the options, without reading a file.
func (o Options) Check(ctx context.Context) error {
	s, err := New(ctx, o)
	if err != nil {
		return err
	}
	return s.Close()
}

// Selection applies Options. It is for one goroutine.
type Selection struct {
	Options
	Span reader.Span
	// Only lists the chosen destinations, or is nil for all. Resolve sets it.
	Only []reader.Destination
	Tally

	matcher  *search.Matcher
	where    *reader.Condition // nil if there is none
	redactor redactor
	after    *mark // nil if there is none
	// arrivals limits the times at which the selected messages were stored in this file.
	arrivals reader.Span
	// usesClock says that an end of Span is an age, which was counted from the present.
	usesClock bool
	// firstOffsets has, by a stream's id, an offset below which none of its entries is selected.
	firstOffsets map[int64]int64
}

// Tally counts what has become of the messages that Keep was given.
type Tally struct {
	// Seen counts all that are not damaged. Each of the next four counts those that passed one more test.
	Seen, OfKey, OfOrigin, OfText, OfCondition int64
	// Unparsed counts the selected messages that were left out because they could not be redacted.
	Unparsed int64
	Damaged  int64
	// FromPaths and FromHeaders count, for each of Redact and DropHeaders, the messages that it was removed from.
	FromPaths, FromHeaders []int64
}

// invalid names the option that an error is about, in the words of package option.
func invalid(name string, err error) error { return fmt.Errorf("option %s: %w", name, err) }

// New checks the options and returns their Selection, which must be closed.
func New(ctx context.Context, o Options) (_ *Selection, err error) {
	s := &Selection{Options: o}
	s.Restart()
	if err := s.parseSpan(); err != nil {
		return nil, err
	}
	if s.matcher, err = search.NewMatcher(o.Filter); err != nil {
		return nil, err
	}
	if s.redactor, err = newRedactor(o.Redact, o.DropHeaders); err != nil {
		return nil, err
	}
	if o.After != "" {
		if s.after, err = parseMark(o.After); err != nil {
			return nil, invalid("after", err)
		}
	}
	if o.Where != "" {
		if s.where, err = reader.NewCondition(ctx, o.Where); err != nil {
			return nil, invalid("where", err)
		}
	}
	return s, nil
}

// Close frees the selection.
func (s *Selection) Close() error {
	if s.where == nil {
		return nil
	}
	return s.where.Close()
}

// Restart clears the Tally.
func (s *Selection) Restart() {
	s.Tally = Tally{FromPaths: make([]int64, len(s.Redact)), FromHeaders: make([]int64, len(s.DropHeaders))}
}

func (s *Selection) parseSpan() (err error) {
	now, isNow := time.Now(), true
	for _, end := range []struct {
		name, text string
		time       *time.Time
	}{{"until", s.Until, &s.Span.Until}, {"since", s.Since, &s.Span.Since}} {
		if end.text == "" {
			continue
		}
		if age, err := option.ParseDuration(end.text); err == nil {
			*end.time, s.usesClock = now.Add(-age), isNow
			continue
		}
		if *end.time, err = option.ParseTime(end.text); err != nil {
			return invalid(end.name, fmt.Errorf("%w, or an age such as 2h", err))
		}
		now, isNow = *end.time, false // an age in since counts back from a time in until
	}
	if !s.Span.Since.IsZero() && !s.Span.Until.IsZero() && !s.Span.Since.Before(s.Span.Until) {
		return fault.Invalid("option since must be before option until")
	}
	return nil
}

// GoByArrival makes since and until mean when a message was stored in this file, and not its original time. Call it
// before Resolve.
func (s *Selection) GoByArrival() { s.arrivals, s.Span = s.Span, reader.Span{} }

// Resolve finds the chosen destinations in a file, and where to start in each stream. Their names are looked up in vhost.
func (s *Selection) Resolve(ctx context.Context, f *reader.File, vhost string) error {
	all, err := f.Destinations(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(s.choose(f, all, vhost, reader.Stream, s.Streams), s.choose(f, all, vhost, reader.Queue, s.Queues)); err != nil {
		return err
	}
	if s.after == nil && s.Span.Since.IsZero() {
		return nil
	}
	if s.Only != nil {
		all = s.Only
	}
	return f.Read(ctx, func(c *reader.Conn) error { return s.findFirstOffsets(ctx, c, f.Name(), all) })
}

func (s *Selection) choose(f *reader.File, all []reader.Destination, vhost, kind string, names []string) error {
	for _, name := range names {
		i := slices.IndexFunc(all, func(d reader.Destination) bool { return d.Name == name && d.Vhost == vhost })
		switch {
		case i < 0:
			return fault.New(message.ErrNotFound, "%s has no %s named %q in vhost %q; 'coney inspect' lists what it has", f.Name(), kind, name, vhost)
		case all[i].Kind != kind:
			return fault.New(message.ErrWrongType, "%q is a %s, not a %s", name, all[i].Kind, kind)
		case !slices.Contains(s.Only, all[i]):
			s.Only = append(s.Only, all[i])
		}
	}
	return nil
}

func (s *Selection) findFirstOffsets(ctx context.Context, c *reader.Conn, name string, all []reader.Destination) (err error) {
	s.firstOffsets = map[int64]int64{}
	if s.after != nil {
		if s.firstOffsets, err = s.after.offsetsIn(ctx, c, name); err != nil {
			return err
		}
	}
	for i := range all {
		if d := &all[i]; d.Kind == reader.Stream && !s.Span.Since.IsZero() {
			first, err := c.FirstOffset(ctx, d, s.Span)
			if err != nil {
				return err
			}
			s.firstOffsets[d.ID] = max(s.firstOffsets[d.ID], first)
		}
	}
	return nil
}

// FirstOffset returns an offset below which no entry of the stream with this id is selected.
func (s *Selection) FirstOffset(streamID int64) int64 { return s.firstOffsets[streamID] }

// ArrivedSince returns the earliest time at which a selected message that is not a stream's entry can have been stored.
// ok is false if there is no such limit.
func (s *Selection) ArrivedSince() (ms int64, ok bool) {
	if s.after == nil {
		return 0, false
	}
	return s.after.time, true
}

// Filters reports whether messages are selected by their content.
func (s *Selection) Filters() bool { return !s.IsZero() || s.where != nil }

// Redacts reports whether Keep may change a message.
func (s *Selection) Redacts() bool { return len(s.Redact)+len(s.DropHeaders) > 0 }

// NeedsState reports whether Keep needs the State and Deliveries of a queue's messages.
func (s *Selection) NeedsState() bool {
	return s.where != nil && (s.where.Names("state") || s.where.Names("deliveries"))
}

// Keep reports whether a message is selected, and redacts it if so. The caller has applied Only, Span and FirstOffset.
func (s *Selection) Keep(ctx context.Context, e *reader.Entry) (bool, error) {
	if e.Message == nil {
		s.Damaged++
		return false, nil
	}
	if s.after != nil && !e.IsIn(reader.Stream) && e.Arrived < s.after.time {
		return false, nil
	}
	if first, last := s.arrivals.Bounds(); e.Arrived < first || e.Arrived > last {
		return false, nil
	}
	s.Seen++
	if !s.matcher.MatchesKey(e.Key) {
		return false, nil
	}
	s.OfKey++
	if !s.matcher.MatchesOrigin(e.OriginName()) {
		return false, nil
	}
	s.OfOrigin++
	if !s.matcher.MatchesText(e.Body) {
		return false, nil
	}
	s.OfText++
	if s.where != nil {
		if holds, err := s.where.Holds(ctx, e); err != nil {
			return false, invalid("where", err)
		} else if !holds {
			return false, nil
		}
	}
	s.OfCondition++
	if s.Redacts() && !s.redactor.redact(e.Message, &s.Tally) {
		s.Unparsed++
		return false, nil
	}
	return true, nil
}
