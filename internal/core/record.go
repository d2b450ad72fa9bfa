package core

import (
	"strings"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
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
	if len(v.recorders) == 0 {
		return
	}
	routing := &v.broker.routing
	routing.stamp++
	for _, d := range routedTo {
		routing.firstVisit(&d.visited)
	}
	for _, r := range v.recorders {
		if routing.firstVisit(&r.visited) && v.broker.admit(tx, r, m, nil) == nil {
			r.add(tx, m, queue.Past{})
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
