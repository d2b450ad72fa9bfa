package core

import (
	"slices"
	"strings"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

func (d *Destination) startRecording() {
	if d.Stream.Records() {
		d.vhost.recorders = append(d.vhost.recorders, d)
	}
}

func (p *plan) record(tx *store.Tx, m *message.Message) {
	if p.vhost != nil {
		p.vhost.record(tx, m, p.destinations...)
	}
}

// record gives the vhost's recorders a copy of m, apart from those that have it by routing.
func (v *vhost) record(tx *store.Tx, m *message.Message, routedTo ...*Destination) {
	for _, r := range v.recorders {
		if !slices.Contains(routedTo, r) && v.broker.admit(tx, r, m, nil) == nil {
			r.add(tx, m, 0)
		}
	}
}

// RecordEntry is for a message that a Redis client has added to this stream, which no exchange sees.
func (d *Destination) RecordEntry(tx *store.Tx, m *message.Message) { d.vhost.record(tx, m, d) }

// RecordItem is for a value that a Redis client has pushed to a list.
func (s *Session) RecordItem(tx *store.Tx, list string, value []byte) {
	if v := s.broker.vhosts[s.vhostName]; len(v.recorders) > 0 {
		v.record(tx, &message.Message{Key: strings.Clone(list), Body: value})
	}
}
