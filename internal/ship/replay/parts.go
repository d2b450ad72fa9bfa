package replay

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/selection"
	"github.com/coney/coney/message"
)

// Part is some of the messages of one destination.
type Part struct {
	File *reader.File
	From *reader.Destination
	reader.Range
}

// The stages in which parts are played. Only those of the first are merged by time.
const (
	queuesAndStreams = iota
	delayedMessages
	lists
)

func (p *Part) stage() int {
	switch {
	case p.From.Delayed > 0:
		return delayedMessages
	case p.From.Kind == reader.List:
		return lists
	}
	return queuesAndStreams
}

// HasOffsets reports whether the part is a queue or a stream, which can be played from an offset.
func (p *Part) HasOffsets() bool { return p.stage() == queuesAndStreams }

// Parts returns the queues and streams that a selection names. If it names none, Parts returns all that a vhost has, with
// its delayed messages and lists. notes say what is left out.
func Parts(ctx context.Context, f *reader.File, vhost string, s *selection.Selection) (parts []Part, notes []string, err error) {
	if err := s.Resolve(ctx, f, vhost); err != nil {
		return nil, nil, err
	}
	delayed, err := f.Delayed(ctx)
	if err != nil {
		return nil, nil, err
	}
	chosen := s.Only
	if chosen != nil {
		notes = delayedNotes(chosen, delayed)
	} else if chosen, notes, err = wholeVhost(ctx, f, vhost, delayed); err != nil {
		return nil, nil, err
	}
	for i := range chosen {
		parts = append(parts, Part{f, &chosen[i], reader.Range{Last: math.MaxInt64, Span: s.Span}})
	}
	return parts, notes, nil
}

func delayedNotes(chosen, delayed []reader.Destination) (notes []string) {
	counts := map[int64]int64{}
	for _, d := range delayed {
		counts[d.ID] = d.Delayed
	}
	for _, d := range chosen {
		if n := counts[d.ID]; n > 0 {
			notes = append(notes, fmt.Sprintf("left out %s of %q; an export of the whole vhost has those", english.Plural(int(n), "delayed message", ""), d.Name))
		}
	}
	return notes
}

// wholeVhost leaves out MQTT's queues, which no import could create.
func wholeVhost(ctx context.Context, f *reader.File, vhost string, delayed []reader.Destination) (chosen []reader.Destination, notes []string, _ error) {
	all, err := f.Destinations(ctx)
	if err != nil {
		return nil, nil, err
	}
	leftOut := 0
	for _, d := range append(all, delayed...) {
		switch {
		case d.Vhost != vhost:
		case !format.IsMQTTQueue(d.Kind, d.Name):
			chosen = append(chosen, d)
		case d.Delayed == 0:
			leftOut++
		}
	}
	if leftOut > 0 {
		notes = append(notes, fmt.Sprintf("left out %s of MQTT clients; --queue %s.CLIENT-ID exports one, and 'coney snapshot' copies all",
			english.Plural(leftOut, "queue", ""), format.MQTTQueuePrefix))
	}
	if chosen == nil {
		err = fault.New(message.ErrNotFound, "%s has no queue or stream in vhost %q", f.Name(), vhost)
	}
	return chosen, notes, err
}

// HasListsOrDelayed reports whether any part is a list or holds delayed messages.
func HasListsOrDelayed(parts []Part) bool {
	return slices.ContainsFunc(parts, func(p Part) bool { return !p.HasOffsets() })
}
