package core

import "github.com/coney/coney/internal/store"

// VhostContents describes a vhost and counts what is in it. It is also the progress of one call of CountVhost, for which
// the zero value is ready to use.
type VhostContents struct {
	VhostDefinition
	Queues  int `opt:"queues,always"`
	Streams int `opt:"streams,always"`
	Lists   int `opt:"lists,always"`
	// Exchanges leaves out those that every vhost has.
	Exchanges int `opt:"exchanges,always"`
	// Messages counts the queues' messages in every state, the streams' entries and the lists' items.
	Messages     int64 `opt:"messages,always"`
	Policies     int   `opt:"policies,always"`
	Forwards     int   `opt:"forwards,always"`
	Schedules    int   `opt:"schedules,always"`
	MQTTSessions int   `opt:"mqtt-sessions,always"`
	MQTTRetained int64 `opt:"mqtt-retained,always"`

	walk walk
}

// CountVhost fills in what a vhost holds, for an administrator. It may return [ErrNotYet].
func (s *Session) CountVhost(tx *store.Tx, name string, c *VhostContents) error {
	if err := s.RequireAdmin(); err != nil {
		return err
	}
	v, w := s.broker.vhosts[name], &c.walk
	if v == nil {
		return noVhost(name)
	}
	more, err := w.slice(tx, s, func() error {
		w.inTurn(
			func() { walkIndex(w, &v.ordered.destinations, "", c.add) },
			func() { walkIndex(w, &v.mqtt.sessions, "", func(*mqttSession) { c.MQTTSessions++ }) },
		)
		return nil
	})
	if more {
		return ErrNotYet
	}
	c.VhostDefinition, c.Exchanges = v.definition(), len(v.exchanges)-len(standardExchanges)
	c.Policies, c.Schedules, c.MQTTRetained = len(v.policies.named), len(v.schedules), s.broker.retained.counts.Of(v.id)
	for _, rule := range s.broker.forwards.rules {
		if rule.source.vhost == v {
			c.Forwards++
		}
	}
	return err
}

func (c *VhostContents) add(d *Destination) {
	counts := d.engine.counts()
	c.Messages += counts.Ready + counts.Delayed + counts.DeadLetters
	switch d.Kind {
	case QueueKind:
		c.Queues++
		c.Messages += counts.Unacked // a stream's pending entries are among its ready ones
	case ListKind:
		c.Lists++
	default:
		c.Streams++
	}
}
