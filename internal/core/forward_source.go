package core

import (
	"time"

	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// forwardSource is what differs between forwarding a queue and forwarding a stream.
type forwardSource interface {
	// startForwarding is called for a new rule, and for one that is loaded.
	startForwarding()
	// startRule sets the position of a new rule. ruleDeleted is called when a client deletes one.
	startRule(tx *store.Tx, f *forward, from stream.Position) error
	ruleDeleted(tx *store.Tx, f *forward)
	// ruleLag returns how many messages the remote broker has yet to confirm.
	ruleLag(tx *store.Tx, f *forward) int64
	// undelivered returns how many messages a consumer has not been given yet.
	undelivered(tx *store.Tx, c *Consumer) int64
	// outgoing gives a delivered row the origin by which the remote broker recognises a duplicate.
	outgoing(tx *store.Tx, from *sourceReader, r *store.MessageRow) Outgoing
}

// asForwardSource returns nil for a list, which cannot be forwarded.
func (d *Destination) asForwardSource() forwardSource {
	source, _ := d.engine.(forwardSource)
	return source
}

// pushed returns the source of a rule that pushes.
func (f *forward) pushed() forwardSource { return f.destination.asForwardSource() }

// Outgoing is a message on its way to another broker.
type Outgoing struct {
	Message *message.Message
	// Origin is where the message was first stored. It has a name only if that was in another broker. Here is the
	// message's origin as if it had first been stored in this broker.
	Origin, Here store.Origin
	// Joined is when the message joined its queue or stream, on the monotonic clock.
	Joined time.Time
}

// sourceReader is the state of a consumer whose messages go to another broker.
type sourceReader struct {
	consumer *Consumer
	identity string // a queue's identity as an origin

	// The other fields are for a stream.
	pattern string
	next    int64 // the offset after the last entry that was delivered
	skipped int64 // how many entries have been left out since
	// foreign counts the offsets from the last entry that was first stored here up to next. The receiver must not take
	// them for a gap.
	foreign int64
	// missed is called with the first and the last offset of entries that were dropped before they could be read.
	missed func(tx *store.Tx, first, last int64)
	// origins has the origins of the entries from the last one that was delivered up to originsBelow.
	origins      map[int64]store.Origin
	originsBelow int64
}

// filter makes the reader of a stream leave out the entries whose keys do not match a pattern, unless that is empty,
// and those for which wanted is false.
func (r *sourceReader) filter(pattern string, wanted func(*message.Message) bool) {
	matches := func(string) bool { return true }
	if pattern != "" {
		matches = keyMatcher(pattern)
	}
	r.pattern = pattern
	r.consumer.reader.Filter = func(m *message.Message) bool {
		passes := matches(m.Key) && wanted(m)
		if !passes {
			r.skipped++
		}
		return passes
	}
}

func (r *sourceReader) outgoing(tx *store.Tx, d *Delivery) Outgoing {
	return d.From.asForwardSource().outgoing(tx, r, &d.MessageRow)
}

func (r *sourceReader) undelivered(tx *store.Tx) int64 {
	return r.consumer.from.asForwardSource().undelivered(tx, r.consumer)
}

// checkMissed reports the entries below an offset that were dropped before the reader got to them.
func (r *sourceReader) checkMissed(tx *store.Tx, below int64) {
	s := r.consumer.from.Stream
	if s == nil {
		return
	}
	if expected, kept := r.next+r.skipped, min(below, s.Resolve(tx, stream.First())); kept > expected {
		r.missed(tx, expected, kept-1)
		r.next, r.skipped, r.foreign = kept, 0, 0
	}
}

// countForeign sets foreign for a reader that resumes. It looks only at the last few entries.
func (r *sourceReader) countForeign(tx *store.Tx) {
	const most = 1024
	origins := r.consumer.from.Stream.Origins(tx, max(r.next-most, 0), r.next-1)
	for offset := r.next - 1; origins[offset].Stream != ""; offset-- {
		r.foreign++
	}
}

// firstOrigin returns the origin that an entry arrived with, if it came from another broker. Keeping that origin means
// that a ring of brokers, or two paths to one broker, stores nothing twice.
func (r *sourceReader) firstOrigin(tx *store.Tx, offset int64) (origin store.Origin, found bool) {
	const entriesAtOnce = 128
	d := r.consumer.from
	if len(d.vhost.broker.origins.targets) == 0 {
		return origin, false
	}
	if offset >= r.originsBelow {
		r.originsBelow = min(offset+entriesAtOnce, d.Stream.Resolve(tx, stream.Next()))
		r.origins = d.Stream.Origins(tx, offset, r.originsBelow-1)
	}
	origin, found = r.origins[offset]
	return origin, found
}

func millisecondsAgo(age int64) time.Time {
	return time.Now().Add(-time.Duration(min(max(age, 0), LongestWait.Milliseconds())) * time.Millisecond)
}

func (e queueEngine) startForwarding()                                   { e.d.Queue.Forwarded = true }
func (queueEngine) startRule(*store.Tx, *forward, stream.Position) error { return nil }
func (queueEngine) ruleDeleted(*store.Tx, *forward)                      {}
func (e queueEngine) undelivered(*store.Tx, *Consumer) int64             { return e.d.Queue.Ready() }

func (e queueEngine) ruleLag(_ *store.Tx, f *forward) int64 {
	lag := e.d.Queue.Ready() + e.d.Queue.Unacked()
	if f.outflow != nil {
		lag -= int64(len(f.outflow.tagsToAck))
	}
	return lag
}

func (e queueEngine) outgoing(tx *store.Tx, from *sourceReader, r *store.MessageRow) Outgoing {
	q := e.d.Queue
	origin := store.Origin{Stream: format.InEra(from.identity, q.Era(tx, r)), Offset: q.Place(r), Time: r.Time}
	return Outgoing{Message: r.Message, Origin: origin, Here: origin, Joined: millisecondsAgo(tx.Now() - r.Time - r.Skew)}
}

func (streamEngine) startForwarding() {}

func (e streamEngine) startRule(tx *store.Tx, f *forward, from stream.Position) error {
	_, err := e.d.Stream.SetOffset(tx, f.consumer(), from)
	return err
}

func (e streamEngine) ruleDeleted(tx *store.Tx, f *forward) {
	_ = e.d.Stream.DeleteOffset(tx, f.consumer()) // a client may have deleted the offset, or be reading under its name
}

func (e streamEngine) ruleLag(tx *store.Tx, f *forward) int64 {
	return e.d.Stream.Lag(tx, f.consumer())
}
func (streamEngine) undelivered(tx *store.Tx, c *Consumer) int64 { return c.reader.Lag(tx) }

func (e streamEngine) outgoing(tx *store.Tx, from *sourceReader, r *store.MessageRow) Outgoing {
	s, offset := e.d.Stream, stream.Offset(r)
	from.checkMissed(tx, offset)
	here := store.Origin{Stream: s.IdentityAt(tx, offset), Offset: offset, Time: r.Time, Filter: from.pattern, Skipped: from.skipped}
	from.next, from.skipped = offset+1, 0
	out := Outgoing{Message: r.Message, Origin: here, Here: here, Joined: millisecondsAgo(tx.Wall() - r.Time)}
	if first, found := from.firstOrigin(tx, offset); found {
		out.Origin = first
		out.Origin.Filter = from.pattern
		from.foreign += here.Skipped + 1
	} else {
		out.Origin.Skipped += from.foreign
		from.foreign = 0
	}
	return out
}
