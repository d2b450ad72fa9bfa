package replay

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/coney/coney/internal/offline/reader"
	"github.com/coney/coney/internal/offline/selection"
)

// A batch ends at this many entries or bytes of bodies.
const (
	batchEntries = 2048
	batchBytes   = 1 << 20
)

// Options say which messages to play, and how fast.
type Options struct {
	// Selection judges and redacts each message, and counts the damaged ones. nil selects all.
	Selection *selection.Selection
	// Speed is 1 for the original timing, and 0 for as fast as possible.
	Speed float64
	// MaxPause shortens a longer pause between two messages. Zero is no limit.
	MaxPause time.Duration
	// Loop starts again after the last message, for ever.
	Loop bool

	// Each of these functions may be nil.

	// Progress is called after each batch with the count of confirmed messages.
	Progress func(played int64)
	// Pausing is called before the player waits for a message.
	Pausing func(pause time.Duration)
	// ClockSet is called with two times, in Unix milliseconds, that are too far apart for the player to wait between them.
	ClockSet func(before, after int64)
}

// Sink takes entries in order, and returns how many of them, counted from the first, are confirmed.
type Sink func(entries []reader.Entry) (confirmed int, err error)

// Player plays the messages of some parts.
type Player struct {
	// Played counts the confirmed messages.
	Played int64

	options Options
	parts   []Part
	feed    *feed
	batch   []reader.Entry // taken from the feed, and not confirmed
	next    map[*reader.Destination]int64

	pacer pacer
	due   time.Time // when the feed's next entry is due; zero until the pacer has seen that entry
}

// NewPlayer returns a player of the messages that the parts have now. It does not play those that are added later.
func NewPlayer(ctx context.Context, parts []Part, options Options) (_ *Player, err error) {
	if options.Selection == nil {
		if options.Selection, err = selection.New(ctx, selection.Options{}); err != nil { // without a condition it needs no Close
			return nil, err
		}
	}
	p := &Player{options: options, parts: parts, next: map[*reader.Destination]int64{}}
	p.pacer.Options = &p.options
	if p.feed, err = newFeed(ctx, parts, options.Selection); err != nil {
		return nil, err
	}
	for _, part := range parts {
		p.next[part.From] = part.First
	}
	return p, nil
}

// Play returns nil once every message is confirmed. After a sink's error it can be called again, and starts with the
// messages that were not confirmed. When ctx ends, Play lets the sink finish its batch.
func (p *Player) Play(ctx context.Context, sink Sink) error {
	for len(p.batch) > 0 || p.feed.peek() != nil {
		if err := ctx.Err(); err != nil {
			return err
		}
		if len(p.batch) == 0 {
			if err := p.gather(ctx); err != nil {
				return err
			}
		}
		confirmed, err := sink(p.batch)
		for i, e := range p.batch[:confirmed] {
			if i+1 == confirmed || p.batch[i+1].From != e.From {
				p.next[e.From] = e.Offset + 1
			}
		}
		p.batch = slices.Delete(p.batch, 0, confirmed)
		p.Played += int64(confirmed)
		if p.options.Progress != nil {
			p.options.Progress(p.Played)
		}
		if err != nil {
			return err
		}
		if p.options.Loop && len(p.batch) == 0 && p.feed.peek() == nil {
			if err := p.rewind(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Player) rewind(ctx context.Context) error {
	next, err := newFeed(ctx, p.parts, p.options.Selection)
	if err != nil {
		return err
	}
	p.feed = next
	if p.options.Speed > 0 {
		p.pacer.nextRound()
		p.options.ClockSet = nil // the first round has reported those
	}
	return nil
}

// gather waits until an entry is due, and then fills the batch with the entries that are due.
func (p *Player) gather(ctx context.Context) error {
	for bytes := 0; len(p.batch) < batchEntries && bytes < batchBytes; {
		e := p.feed.peek()
		if e == nil {
			break
		}
		if wait := p.untilDue(e); wait > 0 && len(p.batch) > 0 {
			break
		} else if wait > 0 {
			if p.options.Pausing != nil {
				p.options.Pausing(wait)
			}
			select {
			case <-time.After(wait):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		const headerBytes = 256
		p.batch, bytes = append(p.batch, *e), bytes+len(e.Body)+len(e.Envelope)+headerBytes*len(e.Headers)
		p.due = time.Time{}
		if err := p.feed.advance(ctx); err != nil {
			return err
		}
	}
	return nil
}

// untilDue returns how long to wait before playing the feed's next entry.
func (p *Player) untilDue(e *reader.Entry) time.Duration {
	if p.options.Speed == 0 {
		return 0
	}
	if p.due.IsZero() {
		p.due = p.pacer.dueAt(e.Time)
	}
	return time.Until(p.due)
}

// Next returns the offset at which to resume a part: its messages from there on are not confirmed.
func (p *Player) Next(from *reader.Destination) int64 { return p.next[from] }

// Overtaken counts the offsets that a live stream's retention dropped before they were read.
func (p *Player) Overtaken() (offsets int64) {
	for _, cursor := range p.feed.cursors {
		offsets += cursor.Overtaken
	}
	return offsets
}

// Notes says, after Play has succeeded, what the redaction has left out. If nothing was played although the parts, which
// must be of one file, were narrowed, it says why.
func (p *Player) Notes(ctx context.Context) ([]string, error) {
	chosen := p.options.Selection
	notes, isNarrow := chosen.RedactionNotes(), chosen.IsNarrow()
	var from []reader.Destination
	for _, part := range p.parts {
		if part.HasOffsets() {
			from = append(from, *part.From)
		}
		isNarrow = isNarrow || part.First > 0 || part.Last < math.MaxInt64
	}
	if p.Played > 0 || chosen.Damaged > 0 || !isNarrow {
		return notes, nil
	}
	why, err := chosen.WhyEmpty(ctx, p.parts[0].File, from)
	if err != nil {
		return nil, err
	}
	return append(notes, why), nil
}
