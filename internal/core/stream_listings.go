package core

import (
	"cmp"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// StreamClient says whose a stream publisher or subscription is, and which stream it uses.
type StreamClient struct {
	Connection                   int64
	Address, User, Vhost, Stream string
	// ID is the client's number for the publisher or the subscription.
	ID int
}

func (s *Session) streamClient(d *Destination, id int) StreamClient {
	return StreamClient{s.ID, s.Address, s.User(), s.vhostName, d.name, id}
}

// StreamPublisherInfo describes a [StreamPublisher] at one moment. Its counts are of publishing ids.
type StreamPublisherInfo struct {
	StreamClient
	Name               string
	Confirmed, Refused int64
}

// StreamSubscriptionInfo describes a [StreamSubscription] at one moment.
type StreamSubscriptionInfo struct {
	StreamClient
	Properties            message.Table
	SingleActive, Reading bool
	Credit                int
	// Next is the offset at which the subscription continues.
	Delivered, Next, Lag int64
}

// eachStreamConnection visits the connections of the stream protocol that the session may see in a scope's vhost.
func (w *walk) eachStreamConnection(sc Scope, visit func(*Session)) error {
	vhost, err := sc.permit(w.session)
	if err != nil {
		return err
	}
	w.eachConnection(func(other *Session) {
		if other.Protocol == StreamProtocol && cmp.Or(vhost, other.vhostName) == other.vhostName {
			visit(other)
		}
	})
	return nil
}

// StreamPublishers lists the open stream publishers, by connection. The scope's name, if set, is that of their stream.
func StreamPublishers(sc Scope) Listing[StreamPublisherInfo] {
	return newListing(func(w *walk, add func(Item[StreamPublisherInfo])) error {
		return w.eachStreamConnection(sc, func(other *Session) {
			for _, p := range other.streamPublishers {
				w.work++
				if cmp.Or(sc.Name, p.to.name) == p.to.name {
					add(described(w, "", StreamPublisherInfo{other.streamClient(p.to, p.options.ID), p.options.Name, p.confirmed, p.refused}))
				}
			}
		})
	})
}

// StreamSubscriptions lists the stream subscriptions in a scope's vhost, by connection.
func StreamSubscriptions(sc Scope) Listing[StreamSubscriptionInfo] {
	return newListing(func(w *walk, add func(Item[StreamSubscriptionInfo])) error {
		return w.eachStreamConnection(sc, func(other *Session) {
			for _, ch := range other.channels {
				for _, c := range ch.consumers {
					add(described(w, "", c.streamSubscription.describe(w.tx)))
				}
			}
		})
	})
}

func (sub *StreamSubscription) describe(tx *store.Tx) StreamSubscriptionInfo {
	c, o := sub.consumer, &sub.options
	return StreamSubscriptionInfo{
		StreamClient: c.channel.session.streamClient(c.from, o.ID), Properties: o.Properties, SingleActive: o.SingleActive, Reading: sub.Reading(),
		Credit: sub.receiver.Credit(), Delivered: c.delivered, Next: c.reader.NextOffset(tx), Lag: c.reader.Lag(tx),
	}
}

// PublisherSequence is the highest id that a named publisher has stored in a stream.
type PublisherSequence struct {
	Publisher string
	Sequence  uint64
}

// PublisherSequences lists a stream's named publishers, by name.
func PublisherSequences(name string) Listing[PublisherSequence] {
	var after string
	return newListing(func(w *walk, add func(Item[PublisherSequence])) error {
		d, err := w.session.find(auth.MayRead, StreamKind, name)
		if err != nil {
			return err
		}
		count := 0
		d.Stream.EachSequence(w.tx, after, DescribedAtOnce, func(publisher string, id uint64) {
			add(described(w, publisher, PublisherSequence{publisher, id}))
			after, count = publisher, count+1
		})
		w.paused = count == DescribedAtOnce
		return nil
	})
}

// PartitionInfo describes a partition of a super stream.
type PartitionInfo struct {
	Key string `opt:"key,always"`
	stream.Info
}

// DescribePartitions describes the partitions of a super stream on which the session has any right, in order.
func (s *Session) DescribePartitions(superStream string) (all []PartitionInfo, err error) {
	_, bound, err := s.superStream(superStream)
	for _, b := range bound {
		if s.sees(s.vhostName, b.destination.name) {
			all = append(all, PartitionInfo{b.key.key, b.destination.StreamInfo()})
		}
	}
	return all, err
}

// SuperStreamInfo describes a super stream.
type SuperStreamInfo struct {
	Name       string `opt:"name,always"`
	Partitions int    `opt:"partitions,always"`
	// The counters add up the partitions on which the session has any right.
	Length    int64 `opt:"length,always"`
	Bytes     int64 `opt:"bytes,always"`
	Consumers int   `opt:"consumers,always"`
	Groups    int   `opt:"groups,always"`
	Delayed   int64 `opt:"delayed"`
	// Hashed says that the hash of a key chooses the partition. Otherwise the key must be a partition's binding key.
	Hashed bool `opt:"hashed"`
	// Shadowed says that a queue, a stream or a list has the same name. PUBLISH and DELETE-STREAM then mean that one.
	Shadowed bool `opt:"shadowed"`
}

// SuperStream describes one super stream.
func (s *Session) SuperStream(name string) (SuperStreamInfo, error) {
	x, bound, err := s.superStream(name)
	if err != nil {
		return SuperStreamInfo{}, err
	}
	if !x.isSuperStream() {
		return SuperStreamInfo{}, noSuperStream(name)
	}
	info := SuperStreamInfo{Name: name, Partitions: len(bound), Hashed: areNumbered(bound), Shadowed: !x.vhost.namesSuperStream(name)}
	for _, b := range bound {
		if s.sees(s.vhostName, b.destination.name) {
			p := b.destination.StreamInfo()
			info.Length += p.Length
			info.Bytes += p.Bytes
			info.Consumers += p.Consumers
			info.Groups += p.Groups
			info.Delayed += p.Delayed
		}
	}
	return info, nil
}

// SuperStreams lists the super streams of the session's vhost, by name. As for [Session.Partitions], a right on any
// partition is enough.
func SuperStreams() Listing[SuperStreamInfo] {
	return newListing(func(w *walk, add func(Item[SuperStreamInfo])) error {
		return w.eachVhost(OwnVhost, func(v *vhost) {
			walkIndex(w, &v.ordered.exchanges, "", func(x *Exchange) {
				w.work += len(x.arguments) / bytesPerWork
				if !x.isSuperStream() {
					return
				}
				w.work += len(x.bindings)
				if info, err := w.session.SuperStream(x.name); err == nil {
					add(described(w, x.name, info))
				}
			})
		})
	})
}
