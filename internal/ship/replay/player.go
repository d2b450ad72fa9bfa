package replay

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/coney/coney/internal/offline/reader"
)

// A batch ends at this many entries or bytes of bodies.
const (
	batchEntries = 2048
	batchBytes   = 1 << 20
)

// Options say which messages to play, and how fast.
type Options struct {
	// Keys are topic patterns. A message is played if its routing key matches any of them, or if there are none.
	Keys []string
	// Speed is 1 for the original timing, and 0 for as fast as possible.
	Speed float64
	// MaxPause shortens a longer pause between two messages. Zero is no limit.
	MaxPause time.Duration
	// Progress is called after each batch with the count of confirmed messages. It may be nil.
	Progress func(played int64)
}

// Sink takes entries in order, and returns how many of them, counted from the first, are confirmed.
type Sink func(entries []reader.Entry) (confirmed int, err error)

// Player plays each message of some parts once.
type Player struct {
	// Played counts the confirmed messages.
	Played int64

	options Options
	feed    *feed
	batch   []reader.Entry // taken from the feed, and not confirmed
	next    map[*reader.Destination]int64

	due    time.Time // when the entry that untilDue saw last is due
	latest int64     // the highest time of any entry that untilDue has seen
}

// NewPlayer returns a player of the messages that the parts have now. It does not play those that are added later.
func NewPlayer(ctx context.Context, parts []Part, options Options) (*Player, error) {
	f, err := newFeed(ctx, parts, options.Keys)
	if err != nil {
		return nil, err
	}
	p := &Player{options: options, feed: f, next: map[*reader.Destination]int64{}}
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
			select {
			case <-time.After(wait):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		const headerBytes = 256
		p.batch, bytes = append(p.batch, *e), bytes+len(e.Body)+len(e.Envelope)+headerBytes*len(e.Headers)
		if err := p.feed.advance(ctx); err != nil {
			return err
		}
	}
	return nil
}

// untilDue returns how long to wait before playing an entry. It counts from the start of the replay, so that delays do
// not add up. An entry that is older than an earlier entry is due at once.
func (p *Player) untilDue(e *reader.Entry) time.Duration {
	if p.options.Speed == 0 {
		return 0
	}
	if p.due.IsZero() {
		p.due, p.latest = time.Now(), e.Time
	}
	if e.Time > p.latest {
		pause := time.Duration(min((float64(e.Time)-float64(p.latest))*float64(time.Millisecond)/p.options.Speed, math.MaxInt64/2))
		if p.options.MaxPause > 0 {
			pause = min(pause, p.options.MaxPause)
		}
		p.due, p.latest = p.due.Add(pause), e.Time
	}
	return time.Until(p.due)
}

// Next returns the offset at which to resume a part: its messages from there on are not confirmed.
func (p *Player) Next(from *reader.Destination) int64 { return p.next[from] }

// Damaged counts the messages that were skipped because their checksums fail.
func (p *Player) Damaged() int64 { return p.feed.damaged }

// Overtaken counts the offsets that a live stream's retention dropped before they were read.
func (p *Player) Overtaken() (offsets int64) {
	for _, cursor := range p.feed.cursors {
		offsets += cursor.Overtaken
	}
	return offsets
}
