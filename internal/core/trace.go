package core

import (
	"slices"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/message"
)

// Hop is one step of a message, from an exchange to a queue, a stream or another exchange.
type Hop struct {
	Binding
	// Via is "binding", "alternate", "name" for the default exchange, or "record" for a recorder's copy.
	Via string `opt:"via,always"`
}

// Trace returns the steps that a message would take if it were published to an exchange now, nearest first. It uses the
// same router as a publish. Trace leaves out live subscriptions, and the steps from or to anything that the session may
// not see.
func (s *Session) Trace(exchangeName, key string, headers message.Table) (hops []Hop, err error) {
	v, err := s.vhost()
	if err == nil {
		err = checkPublished(&message.Message{Exchange: exchangeName, Key: key, Headers: headers})
	}
	var from *Exchange
	if err == nil && exchangeName != "" {
		from, err = s.exchange(auth.MaySee, exchangeName)
	}
	if err != nil {
		return nil, err
	}
	m, keys, err := applyHeaders(&message.Message{Exchange: exchangeName, Key: key, Headers: headers})
	if err != nil {
		return nil, err
	}
	m.Delay = 0 // so that the trace goes on to where a delayed exchange sends the message when it is due
	reached := routes{hops: &hops}
	v.route(&reached, from, m, keys)
	for recorder := range v.recordersBesides(reached.destinations) {
		reached.noteHop(Binding{Exchange: exchangeName, Destination: recorder.name}, "record")
	}
	return slices.DeleteFunc(hops, func(h Hop) bool {
		return h.Exchange != "" && !s.May(auth.MaySee, h.Exchange) || !s.May(auth.MaySee, h.Destination)
	}), nil
}

func (r *routes) noteHop(step Binding, via string) {
	if r.hops != nil {
		*r.hops = append(*r.hops, Hop{step, via})
	}
}
