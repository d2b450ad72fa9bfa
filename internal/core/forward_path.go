package core

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// This file stops a message that the rules of several coneys pass around in a ring. A stream keeps an entry's origin, but
// a queue gives each message a new one. So a message that is to be sent on has a path: the origins that it has had before.
// A broker that finds its own queue or stream in the path does not store the message there again.

// pathHeader holds the path. A message has that header only in the queues and streams that are sent on, and between them.
const pathHeader = codec.PathHeader

// longestPath is how many origins a path keeps. Older ones are forgotten.
const longestPath = 32

// pathStep returns an origin's stream as a path has it. The identity is hashed, since whoever knows it can send messages
// under it.
func pathStep(stream string) string {
	identity, era := format.CutEra(stream)
	sum := sha256.Sum256([]byte(identity))
	return format.InEra(hex.EncodeToString(sum[:6]), era)
}

// sender is one way in which a queue or a stream is sent on: a rule that pushes it, or else the brokers that pull it.
type sender struct {
	rule *forward
	step string // the identity that a queue's messages get as their origin, as a path has it
}

func (d *Destination) addSender(rule *forward, identity string) {
	d.removeSender(rule)
	d.senders = append(d.senders, sender{rule, pathStep(identity)})
}

func (d *Destination) removeSender(rule *forward) {
	d.senders = slices.DeleteFunc(d.senders, func(s sender) bool { return s.rule == rule })
}

// arrival is how a forwarded message has come here.
type arrival struct {
	origin    *store.Origin // as the other broker named it; nil if the message was not forwarded
	path      []message.Value
	fromQueue bool
	isEcho    bool   // the rule that pulls it has recognised it already
	step      string // see lastStep
}

// arrive returns a forwarded message without its path, and keeps that path in the plan.
func (p *plan) arrive(m *message.Message, put *Put) *message.Message {
	header, _ := m.Headers.Get(pathHeader)
	path, _ := header.Array()
	p.arrival = arrival{origin: put.Origin, path: path[max(len(path)-longestPath, 0):], fromQueue: put.FromQueue, isEcho: put.isEcho}
	return withoutPath(m)
}

func withoutPath(m *message.Message) *message.Message {
	if _, found := m.Headers.Get(pathHeader); !found {
		return m
	}
	bare := *m
	bare.Headers = m.Headers.Without(pathHeader)
	return &bare
}

// lastStep returns the message's present origin as a step of a path.
func (a *arrival) lastStep() string {
	if a.step == "" {
		a.step = pathStep(a.origin.Stream)
	}
	return a.step
}

// copyFor returns m as a destination stores it. A message whose headers have no room for a path goes without one.
func (a *arrival) copyFor(d *Destination, m *message.Message) *message.Message {
	if a.origin == nil || len(d.senders) == 0 {
		return m
	}
	path := a.path
	if d.Queue != nil {
		path = append(slices.Clip(path), message.String(a.lastStep()))
	}
	if len(path) == 0 {
		return m
	}
	relayed := *m
	relayed.Headers = m.Headers.With(pathHeader, message.Array(path...))
	if checkStoredHeaders(&relayed) != nil {
		return m
	}
	return &relayed
}

// passedThrough reports whether the path has the identity that is given as a step. hasEra tells a queue or a stream of this
// file from the same one in a copy of the file.
func passedThrough(tx *store.Tx, identity string, hasEra func(*store.Tx, string) bool, path ...message.Value) bool {
	return slices.ContainsFunc(path, func(step message.Value) bool {
		found, era := format.CutEra(step.String())
		return found == identity && (era == "" || hasEra(tx, era))
	})
}

// checkRing reports whether the plan's message is a copy that has come back to one of its destinations, and must be
// dropped. It returns an error if the message has come back and may be the only copy. That message stays with its sender.
func (p *plan) checkRing(tx *store.Tx) (isEcho bool, err error) {
	if p.arrival.origin == nil || p.arrival.isEcho {
		return p.arrival.isEcho, nil
	}
	for _, d := range p.destinations {
		if d.Stream != nil {
			isEcho = p.hasLeftStream(tx, d)
		} else {
			isEcho, err = p.hasLeftQueue(tx, d)
		}
		if isEcho || err != nil {
			break
		}
	}
	return isEcho, err
}

func (p *plan) hasLeftStream(tx *store.Tx, d *Destination) bool {
	a := &p.arrival
	if d.Stream.IsOwn(tx, a.origin) {
		p.receipt.Duplicate = true
		return true
	}
	if len(a.path) == 0 {
		return false
	}
	identity, _ := d.ownOffsets(tx)
	return passedThrough(tx, pathStep(identity), d.Stream.HasEra, a.path...)
}

func (p *plan) hasLeftQueue(tx *store.Tx, d *Destination) (isEcho bool, err error) {
	a := &p.arrival
	for _, s := range d.senders {
		var mayBeOnlyCopy bool
		switch {
		case passedThrough(tx, s.step, d.Queue.HasEra, message.String(a.lastStep())):
			// It still has the origin that it got here. So a stream keeps it, unless it comes straight from this very queue.
			mayBeOnlyCopy = a.fromQueue
		case passedThrough(tx, s.step, d.Queue.HasEra, a.path...):
			leftByName, returnsByName := s.rule != nil && !s.rule.isRouted(), p.originTarget == &d.target
			mayBeOnlyCopy = leftByName || returnsByName
		default:
			continue
		}
		if mayBeOnlyCopy {
			return false, fault.New(message.ErrConflict,
				"the message has come back to queue %q, from which it was forwarded: the rules form a loop, so delete one of them", d.name)
		}
		return true, nil
	}
	return false, nil
}
