package core

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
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
}

// FeedOptions choose what is pulled from a stream.
type FeedOptions struct {
	From     stream.Position `opt:"from" help:"in a stream, where to start if there is no position"`
	Position string          `opt:"position" help:"in a stream, the last position that the link has sent"`
	Key      string          `opt:"key" help:"in a stream, only the entries whose routing key matches this pattern"`
}

// OpenFeed starts to deliver a queue or a stream to receiver. missed is called with a sentence about the entries that
// were dropped before they could be delivered.
func (s *Session) OpenFeed(tx *store.Tx, name string, options FeedOptions, receiver Receiver, missed func(*store.Tx, string)) (*Feed, error) {
	d, err := s.destination(auth.MayRead, name)
	if err != nil {
		return nil, err
	}
	if d.Queue != nil && options.Key != "" {
		return nil, fault.New(message.ErrWrongType, "%q is a queue, and key is for streams: bind the queue with that pattern instead", name)
	}
	if err := checkShort("key", options.Key); err != nil {
		return nil, err
	}
	f := &Feed{channel: s.OpenChannel(receiver)}
	consume := ConsumeOptions{Prefetch: feedMessages, Attempts: queue.AttemptsFailed, From: options.From}
	if d.Stream != nil {
		f.next = resumeAt(tx, d.Stream, options)
		consume = ConsumeOptions{AutoAck: true, From: stream.AtOffset(f.next)}
	}
	if f.consumer, err = f.channel.Consume(tx, "pull", name, consume); err != nil {
		f.channel.Close(tx)
		return nil, err
	}
	d.asForwardSource().startForwarding()
	f.identity = SparseOrigin + tx.Identity() + "-" + strconv.FormatInt(d.id, 10)
	f.missed = func(tx *store.Tx, first, last int64) {
		missed(tx, fmt.Sprintf("offsets %d to %d were dropped on the remote broker before they could be pulled", first, last))
	}
	if options.Key != "" {
		f.filter(options.Key, func(*message.Message) bool { return true })
	}
	return f, nil
}

// positionAt returns the position before an offset. It names the stream and the era of the entry before that offset.
func positionAt(tx *store.Tx, s *stream.Stream, offset int64) string {
	if offset == 0 {
		return "0" // a stream gets its identity with its first entry
	}
	return strconv.FormatInt(offset, 10) + ":" + s.IdentityAt(tx, offset-1)
}

// resumeAt returns the offset at which a feed starts. A position may belong to another stream, or to entries that this
// stream has lost in a restore. The feed then starts at the first entry, and the other broker drops what it has already.
func resumeAt(tx *store.Tx, s *stream.Stream, options FeedOptions) int64 {
	if options.Position == "" {
		return s.Resolve(tx, cmp.Or(options.From, stream.First()))
	}
	digits, _, _ := strings.Cut(options.Position, ":")
	offset, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || offset < 0 || offset > s.Resolve(tx, stream.Next()) || positionAt(tx, s, offset) != options.Position {
		return s.Resolve(tx, stream.First())
	}
	return offset
}

// Kind says whether the feed reads a queue or a stream.
func (f *Feed) Kind() Kind { return f.consumer.from.Kind }

// Position returns where a stream goes on after the deliveries so far. For a queue it returns "".
func (f *Feed) Position(tx *store.Tx) string {
	if s := f.consumer.from.Stream; s != nil {
		return positionAt(tx, s, f.next)
	}
	return ""
}

// Waiting returns how many messages have not been delivered yet.
func (f *Feed) Waiting(tx *store.Tx) int64 { return f.undelivered(tx) }

// Outgoing returns a delivery as it goes to the other broker. The queue's own TTL goes with the message.
func (f *Feed) Outgoing(tx *store.Tx, d *Delivery) Outgoing {
	out := f.outgoing(tx, d)
	if q := d.From.Queue; q != nil {
		if ttl := q.Options().MessageTTL; ttl != nil && (!codec.HasTTL(d.Message) || *ttl < d.TTL) {
			out.Message = new(*d.Message)
			out.Message.TTL = min(*ttl, longestWait)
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
