package core

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

// feedMessages is how many of a queue's messages a Feed sends ahead of the confirms.
const feedMessages = 512

// Feed is the consumer through which another broker pulls a queue or a stream. That broker keeps its own position in a
// stream, so the stream stores nothing for it. Only the loop uses a Feed.
type Feed struct {
	sourceReader
	channel   *Channel
	confirmed uint64 // the tag of the last delivery that was confirmed
	start     feedStart
}

// FeedOptions choose what is pulled, and say who pulls.
type FeedOptions struct {
	From     stream.Position `opt:"from" help:"in a stream, where to start if there is no position"`
	Position string          `opt:"position" help:"in a stream, the last position that the link has sent"`
	Key      string          `opt:"key" help:"in a stream, only the entries whose routing key matches this pattern"`
	Puller   string          `opt:"puller" help:"in a queue, end the user's earlier link that has the same puller"`
}

// OpenFeed starts to deliver a queue or a stream to receiver. missed is called with a sentence about the entries that
// were dropped before they could be delivered.
func (s *Session) OpenFeed(tx *store.Tx, name string, options FeedOptions, receiver Receiver, missed func(*store.Tx, string)) (*Feed, error) {
	d, err := s.destination(auth.MayRead, name)
	if err != nil {
		return nil, err
	}
	if d.Queue != nil && options.Key != "" {
		return nil, errKeyOnQueue(name)
	}
	if err := cmp.Or(checkShort("key", options.Key), CheckKeyName("puller", options.Puller)); err != nil {
		return nil, err
	}
	f := &Feed{channel: s.OpenChannel(receiver)}
	consume := ConsumeOptions{Prefetch: feedMessages, Attempts: queue.AttemptsFailed, From: options.From}
	tag := strings.TrimSpace("pull " + options.Puller)
	if d.Stream != nil {
		f.next, f.start = resumeAt(tx, d.Stream, options)
		consume = ConsumeOptions{AutoAck: true, From: stream.AtOffset(f.next)}
	} else if options.Puller != "" {
		s.endEarlierFeed(tx, d, tag)
	}
	if f.consumer, err = f.channel.Consume(tx, tag, name, consume); err != nil {
		f.channel.Close(tx)
		return nil, err
	}
	if d.Queue != nil {
		d.Queue.StartPulling(tx)
	}
	f.identity = SparseOrigin + tx.Identity() + "-" + strconv.FormatInt(d.id, 10)
	d.addSender(nil, f.identity)
	f.missed = func(tx *store.Tx, first, last int64) {
		missed(tx, fmt.Sprintf("offsets %d to %d were dropped on the remote broker before they could be pulled", first, last))
	}
	if options.Key != "" {
		f.filter(options.Key, func(*message.Message) bool { return true })
	}
	return f, nil
}

// endEarlierFeed ends a link that its client has given up without this broker noticing. The messages that it holds would
// otherwise be overtaken.
func (s *Session) endEarlierFeed(tx *store.Tx, d *Destination, tag string) {
	for _, c := range slices.Clone(d.consumers) {
		if other := c.channel.session; c.Tag == tag && other != s && other.userID == s.userID {
			other.End(tx, fault.New(message.ErrClosed, "the same rule has connected again"))
		}
	}
}

// feedStart is the offset at which a rule first began to pull a stream, and the wall time from which it wants the entries.
type feedStart struct{ offset, time int64 }

// positionFormat is a feed's position as text: the next offset, the feedStart, and the time, identity and era of
// the entry before the next offset. That time is 0 if the entry is gone.
const positionFormat = "%d %d %d %d %s"

func identityBefore(tx *store.Tx, s *stream.Stream, offset int64) string {
	if offset == 0 {
		return "-" // a stream gets its identity with its first entry
	}
	return s.IdentityAt(tx, offset-1)
}

// resumeAt returns the offset at which a feed goes on.
func resumeAt(tx *store.Tx, s *stream.Stream, options FeedOptions) (next int64, start feedStart) {
	if options.Position == "" {
		next = s.Resolve(tx, cmp.Or(options.From, stream.First()))
		return next, feedStart{next, cmp.Or(s.TimeAt(tx, next), tx.Wall())}
	}
	var identity string
	var lastTime int64
	_, err := fmt.Sscanf(options.Position, positionFormat, &next, &start.offset, &start.time, &lastTime, &identity)
	if err == nil && next >= 0 && next <= s.Resolve(tx, stream.Next()) && identity == identityBefore(tx, s, next) {
		// A backup that is restored within an era gives old offsets to entries with other times.
		if found := s.TimeAt(tx, next-1); found == lastTime || found == 0 || lastTime == 0 {
			return next, start
		}
	}
	theirs, _ := format.CutEra(identity)
	if ours, _ := format.CutEra(s.IdentityAt(tx, 0)); theirs != ours { // the position is of another stream, so all is new
		return s.Resolve(tx, stream.First()), feedStart{}
	}
	// The stream has lost entries, as in a restore, and may have given their offsets to others. The feed starts again, and
	// the other broker drops what it has already.
	return min(s.Resolve(tx, stream.AtOffset(start.offset)), s.Resolve(tx, stream.AtTime(time.UnixMilli(start.time)))), start
}

// Kind says whether the feed reads a queue or a stream.
func (f *Feed) Kind() Kind { return f.consumer.from.Kind }

// Position returns where a stream goes on after the deliveries so far. For a queue it returns "".
func (f *Feed) Position(tx *store.Tx) string {
	if s := f.consumer.from.Stream; s != nil {
		next := f.next + f.skipped
		return fmt.Sprintf(positionFormat, next, f.start.offset, f.start.time, s.TimeAt(tx, next-1), identityBefore(tx, s, next))
	}
	return ""
}

// NoteMissed reports the entries that have been dropped since the last delivery.
func (f *Feed) NoteMissed(tx *store.Tx) { f.checkMissed(tx, math.MaxInt64) }

// AwaitsConfirms reports whether some of a queue's messages are delivered and not confirmed.
func (f *Feed) AwaitsConfirms() bool { return f.consumer.unsettledCount > 0 }

// Waiting returns how many messages have not been delivered yet.
func (f *Feed) Waiting(tx *store.Tx) int64 { return f.undelivered(tx) }

// Outgoing returns a delivery as it goes to the other broker. The queue's own TTL goes with the message.
func (f *Feed) Outgoing(tx *store.Tx, d *Delivery) Outgoing {
	out := f.outgoing(tx, d)
	if q := d.From.Queue; q != nil {
		if ttl := q.Options().MessageTTL; ttl != nil && (!codec.HasTTL(d.Message) || *ttl < d.TTL) {
			out.Message = new(*d.Message)
			out.Message.TTL = min(*ttl, LongestWait)
			codec.MarkIfZero(out.Message, message.TTL, *ttl == 0)
		}
	}
	return out
}

// Confirm says that the other broker has stored count more of a queue's messages.
func (f *Feed) Confirm(tx *store.Tx, count int64) error {
	for range count {
		if f.confirmed == f.channel.lastTag {
			return fault.Invalid("the link acknowledged more messages than were sent")
		}
		f.confirmed++
		if err := f.channel.Settle(tx, Settlement{Tag: f.confirmed}); err != nil {
			return err
		}
	}
	return nil
}
