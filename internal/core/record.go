package core

import (
	"iter"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// A recorder is a stream that gets a copy of every message which a client publishes, appends or pushes in its vhost.

// record gives each of the vhost's recorders a copy of m, unless m has been routed to that recorder already.
func (v *vhost) record(tx *store.Tx, m *message.Message, routedTo ...*Destination) {
	if len(v.recorders) == 0 {
		return
	}
	for recorder := range v.recordersBesides(routedTo) {
		if v.broker.admit(tx, recorder, m, nil) == nil {
			recorder.add(tx, m, queue.Past{})
		}
	}
}

func (v *vhost) recordersBesides(routedTo []*Destination) iter.Seq[*Destination] {
	return func(yield func(*Destination) bool) {
		routing := &v.broker.routing
		routing.stamp++
		for _, d := range routedTo {
			routing.firstVisit(&d.visited)
		}
		for _, recorder := range v.recorders {
			if routing.firstVisit(&recorder.visited) && !yield(recorder) {
				return
			}
		}
	}
}

// isRecorded reports whether the session's vhost has a recorder.
func (s *Session) isRecorded() bool {
	v := s.broker.vhosts[s.vhostName]
	return v != nil && len(v.recorders) > 0
}
