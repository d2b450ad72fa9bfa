package core

import (
	"cmp"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/stream"
)

// activity is the part of a session that only the listings use.
type activity struct {
	// Label is the name that the client has given its connection.
	Label string

	since                time.Time
	published, delivered int64
	lastChannel          int64 // the serial of the newest channel
	// readsAs has the consumers of groups that the client has read or claimed as. Their pending entries count as its own.
	readsAs map[*stream.Member]*stream.Group
}

// maxReadsAs is how many consumers of groups a session remembers.
const maxReadsAs = 1024

func (a *activity) noteReadsAs(g *stream.Group, m *stream.Member) {
	if a.readsAs == nil {
		a.readsAs = map[*stream.Member]*stream.Group{}
	}
	if len(a.readsAs) < maxReadsAs {
		a.readsAs[m] = g
	}
}

// pendingEntries also forgets the consumers that have been deleted.
func (a *activity) pendingEntries() (count int) {
	for m, g := range a.readsAs {
		if g.Deleted() || g.Member(m.Name()) != m {
			delete(a.readsAs, m)
		} else {
			count += int(m.PendingCount())
		}
	}
	return count
}

// ConnectionInfo describes a connection at one moment.
type ConnectionInfo struct {
	ID        int64     `opt:"id,always"`
	Protocol  string    `opt:"protocol,always"`
	Address   string    `opt:"address,always"`
	Name      string    `opt:"name"`
	User      string    `opt:"user,always"`
	Vhost     string    `opt:"vhost,always"`
	Since     time.Time `opt:"since,always"`
	Channels  int       `opt:"channels,always"`
	Consumers int       `opt:"consumers,always"`
	Unacked   int       `opt:"unacked,always"`
	Published int64     `opt:"published,always"`
	Delivered int64     `opt:"delivered,always"`
	// Pending is the part of Unacked that a Redis client has read in groups. Those entries belong to a consumer's name,
	// so they stay pending when the connection closes.
	Pending int `opt:"pending"`
	// ExclusiveQueues counts the queues that are deleted when the connection closes.
	ExclusiveQueues int `opt:"exclusive-queues"`

	// Secure says that the client came over TLS.
	Secure bool
}

// Connections describes the connections that the session may see, oldest first.
func Connections() Listing[ConnectionInfo] {
	return newListing(func(w *walk, add func(Item[ConnectionInfo])) error {
		w.eachConnection(func(other *Session) { add(described(w, "", other.describe())) })
		return w.session.RequireLogin()
	})
}

func (w *walk) eachConnection(visit func(*Session)) {
	s := w.session
	walkIndex(w, &s.broker.sessionIndex, "", func(other *Session) {
		if s.seesConnection(other) {
			w.work += len(other.channels) + len(other.readsAs)
			visit(other)
		}
	})
}

func (s *Session) seesConnection(other *Session) bool {
	return s.hasTag(auth.MonitoringTag) || s.Oversees(other)
}

func (s *Session) describe() ConnectionInfo {
	info := ConnectionInfo{
		ID: s.ID, Protocol: s.Protocol, Address: s.Address, Name: s.Label, User: s.User(), Vhost: s.vhostName,
		Since: s.since, Channels: len(s.channels), Published: s.published, Delivered: s.delivered, Secure: s.Secure,
		ExclusiveQueues: len(s.exclusive), Pending: s.pendingEntries(),
	}
	info.Unacked = info.Pending
	for _, ch := range s.channels {
		info.Consumers += len(ch.consumers)
		info.Unacked += ch.unsettled.len()
	}
	return info
}

// NewestConnection returns the id of the most recent connection. It runs on the loop.
func (b *Broker) NewestConnection() int64 { return b.lastSession }

// CloseOptions say why a connection or a consumer is closed, and make sure that it is the one that was listed. Ids start
// from 1 again after a restart or a change of leader.
type CloseOptions struct {
	Reason string    `opt:"reason" help:"what its client is told"`
	Since  time.Time `opt:"since" help:"refuse unless it started at this time, as the list gives it; a restart or a new leader uses the ids again"`
}

func (o CloseOptions) checkStart(kind string, id, startedMs int64) error {
	if o.Since.IsZero() || o.Since.UnixMilli() == startedMs {
		return nil
	}
	return fault.New(message.ErrNotFound, "that %s has ended, and another one now has the id %d", kind, id)
}

func (o CloseOptions) cause() error {
	return fault.New(message.ErrClosed, "%.200s", cmp.Or(o.Reason, "closed by an administrator"))
}

// CloseConnection ends another connection. That connection's unacknowledged messages are requeued.
func (s *Session) CloseConnection(tx *store.Tx, id int64, options CloseOptions) error {
	if err := s.RequireAdmin(); err != nil {
		return err
	}
	other, found := s.broker.sessionIndex.get(indexKey{id: id})
	if !found {
		return fault.New(message.ErrNotFound, "no connection has the id %d", id)
	}
	if err := options.checkStart("connection", id, other.since.UnixMilli()); err != nil {
		return err
	}
	if other == s {
		return fault.New(message.ErrConflict, "connection %d is the one that asks", id)
	}
	other.End(tx, options.cause())
	return nil
}

// ConsumerInfo describes a consumer at one moment.
type ConsumerInfo struct {
	ID int64 `opt:"id,always"`
	// Source is a queue, a stream or, for a live subscription, an exchange. Kind says which.
	Source     string `opt:"source,always"`
	Kind       Kind   `opt:"kind,always"`
	Tag        string `opt:"tag,always"`
	Connection int64  `opt:"connection,always"`
	Protocol   string `opt:"protocol,always"`
	Address    string `opt:"address,always"`
	User       string `opt:"user,always"`
	Prefetch   int    `opt:"prefetch,always"`
	Unacked    int    `opt:"unacked,always"`
	Delivered  int64  `opt:"delivered,always"`
	// Lag is how many entries of a stream the consumer, or its group, has not received yet.
	Lag       *int64 `opt:"lag"`
	Consumer  string `opt:"consumer"`
	Group     string `opt:"group"`
	AutoAck   bool   `opt:"auto-ack"`
	Exclusive bool   `opt:"exclusive"`
	Priority  int64  `opt:"priority"`
	// Standby says that the consumer waits for its turn as a single active consumer.
	Standby bool      `opt:"standby"`
	Since   time.Time `opt:"since,always"`

	Vhost string
	// Channel is the number of the consumer's channel.
	Channel int
	// AckTimeout is how long the consumer may hold a delivery. Zero is no limit.
	AckTimeout time.Duration
	// SingleActive says that the consumer takes turns with others.
	SingleActive bool
}

// exchangeKind is the Kind in the ConsumerInfo of a live subscription.
const exchangeKind Kind = "exchange"

// ConsumerOptions choose consumers.
type ConsumerOptions struct {
	Source string `opt:"source" help:"only those of this queue, stream or exchange"`
}

// addToListings gives a consumer that has started an id, and adds it to its vhost's index.
func (c *Consumer) addToListings() {
	b := c.channel.session.broker
	b.lastConsumer++
	c.id, c.sinceMs = b.lastConsumer, time.Now().UnixMilli()
	c.source().vhost.ordered.consumers.add(c)
}

func (c *Consumer) removeFromListings() {
	if c.id != 0 {
		c.source().vhost.ordered.consumers.remove(c)
	}
}

// source returns the queue, the stream or the exchange of a consumer that has an id.
func (c *Consumer) source() *target {
	if c.from != nil {
		return &c.from.target
	}
	return &c.subscription[0].source.target
}

func (c *Consumer) describe(tx *store.Tx) ConsumerInfo {
	s, o := c.channel.session, &c.options
	info := ConsumerInfo{
		ID: c.id, Since: time.UnixMilli(c.sinceMs), Tag: c.Tag, Connection: s.ID, Protocol: s.Protocol, Address: s.Address, User: s.User(),
		Prefetch: cmp.Or(o.Prefetch, c.channel.prefetch), Unacked: c.unsettledCount, Delivered: c.delivered,
		Consumer: o.Consumer, Group: o.Group, AutoAck: o.AutoAck, Exclusive: o.Exclusive, Priority: o.Priority,
		Vhost: s.vhostName, Channel: c.channel.mode().Number, AckTimeout: time.Duration(c.ackTimeout) * time.Millisecond,
	}
	if c.from == nil {
		info.Source, info.Kind = c.subscription[0].source.name, exchangeKind
		return info
	}
	info.Source, info.Kind = c.from.name, c.from.Kind
	if c.reader != nil {
		info.Lag, info.Standby = new(c.reader.Lag(tx)), c.standsBy()
		info.SingleActive = c.streamSubscription != nil && c.streamSubscription.options.SingleActive
	} else {
		info.Standby, info.SingleActive = c.from.Queue.StandsBy(c.queueConsumer), c.from.Queue.Options().SingleActive
	}
	return info
}

// CloseConsumer ends one of the vhost's consumers. The consumer's connection can still settle its deliveries.
func (s *Session) CloseConsumer(tx *store.Tx, id int64, options CloseOptions) error {
	v, err := s.vhost()
	if err := cmp.Or(s.RequireAdmin(), err); err != nil {
		return err
	}
	c, found := v.ordered.consumers.get(indexKey{id: id})
	if !found {
		return fault.New(message.ErrNotFound, "no consumer in vhost %q has the id %d", v.name, id)
	}
	if err := options.checkStart("consumer", id, c.sinceMs); err != nil {
		return err
	}
	c.end(tx, options.cause())
	return nil
}

// OwnConsumers lists the consumers in the session's vhost, oldest first.
func OwnConsumers(options ConsumerOptions) Listing[ConsumerInfo] {
	return Consumers(Scope{own: true, Name: options.Source})
}
