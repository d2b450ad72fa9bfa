package core

import (
	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/message"
)

// Hop is one step of a message, from an exchange to a queue, a stream or another exchange.
type Hop struct {
	Binding
	// Via is "binding", "alternate", "name" for the default exchange, or "record" for a recorder's copy.
	Via string
}

// Trace is the route that a message would take, without the steps from or to anything that the session may not see.
type Trace struct {
	// Hops are the first steps, nearest first.
	Hops []Hop
	// Reached has the names of the queues and streams at which any step ends.
	Reached map[string]struct{}

	session  *Session
	mostHops int
}

// Trace follows a message as if it were published to an exchange now, with the same router. It leaves out live
// subscriptions. Unless mostHops is 0, it keeps only that many steps.
func (s *Session) Trace(exchangeName, key string, headers message.Table, mostHops int) (*Trace, error) {
	v, err := s.vhostToDescribe()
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
	reached := routes{trace: &Trace{Reached: map[string]struct{}{}, session: s, mostHops: mostHops}}
	v.route(&reached, from, m, keys)
	for recorder := range v.recordersBesides(reached.destinations) {
		reached.noteHop(Binding{Exchange: exchangeName, Destination: recorder.name}, "record")
	}
	return reached.trace, nil
}

func (r *routes) noteHop(step Binding, via string) {
	t := r.trace
	if t == nil || !t.shows(step) {
		return
	}
	if t.mostHops == 0 || len(t.Hops) < t.mostHops {
		t.Hops = append(t.Hops, Hop{step, via})
	}
	if !step.ToExchange {
		t.Reached[step.Destination] = struct{}{}
	}
}

func (t *Trace) shows(step Binding) bool {
	s := t.session
	return (step.Exchange == "" || s.sees(s.vhostName, step.Exchange)) && s.sees(s.vhostName, step.Destination)
}
