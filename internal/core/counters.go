package core

import (
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/store"
)

// Traffic counts what has happened to messages since the broker started. [store.Event] explains each count.
type Traffic struct {
	Stored      int64 `opt:"stored,always"`
	Delivered   int64 `opt:"delivered,always"`
	Redelivered int64 `opt:"redelivered,always"`
	Acked       int64 `opt:"acked,always"`
	Dead        int64 `opt:"dead,always"`
	Dropped     int64 `opt:"dead-letters-dropped"`
}

// Add adds other's counts to t's.
func (t *Traffic) Add(other Traffic) {
	*t = Traffic{t.Stored + other.Stored, t.Delivered + other.Delivered, t.Redelivered + other.Redelivered, t.Acked + other.Acked, t.Dead + other.Dead, t.Dropped + other.Dropped}
}

func describeTraffic(t *store.Traffic) Traffic {
	return Traffic{
		Stored: t[store.Stored], Delivered: t[store.Delivered], Redelivered: t[store.Redelivered], Acked: t[store.Acked],
		Dead: t[store.Dead], Dropped: t[store.Dropped],
	}
}

// Traffic counts what has happened in a queue, a stream or a list.
func (s *Session) Traffic(name string) (Traffic, error) {
	d, err := s.look(auth.MaySee, AnyKind, name)
	if err != nil {
		return Traffic{}, err
	}
	return describeTraffic(d.traffic()), nil
}

// traffic returns the destination's counters. It returns nil if d is nil, as it is for a live subscription.
func (d *Destination) traffic() *store.Traffic {
	if d == nil {
		return nil
	}
	return d.engine.traffic()
}

// countPublished notes a message that the session's client has published.
func (s *Session) countPublished(tx *store.Tx, routed bool) {
	s.published++
	tx.Count(nil, store.Published)
	if !routed {
		tx.Count(nil, store.Unroutable)
	}
}

func (c *Consumer) countDelivery(tx *store.Tx, r *store.MessageRow) {
	c.channel.session.delivered++
	if c.options.Group == "" { // a group counts its own deliveries, since Redis clients read it without a Consumer
		tx.CountDelivery(c.from.traffic(), r.Deliveries)
	}
}

func (c *Consumer) countSettlement(tx *store.Tx, outcome Outcome) {
	if outcome == Ack && c.options.Group == "" {
		tx.Count(c.from.traffic(), store.Acked)
	}
}

// CountRead counts entries that the session's client has read from a stream without a consumer, as XREAD does.
func (s *Session) CountRead(tx *store.Tx, d *Destination, entries int64) {
	s.delivered += entries
	tx.CountMany(d.traffic(), store.Delivered, entries)
}
