package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Pulled is a message that a rule has fetched from a remote broker.
type Pulled struct {
	// Message is nil if only the position moves.
	Message *message.Message
	// Origin lets the broker drop a repeat. It may be nil.
	Origin *store.Origin
	// Age is how much of its TTL the message has used up.
	Age time.Duration
	// Position, unless it is empty, is where the rule goes on once the message is stored.
	Position string
}

// PullPosition returns where a rule that pulls goes on, or "" if it has stored no position.
func (b *Broker) PullPosition(id int64) (position string, err error) {
	err = b.onRule(id, func(_ *store.Tx, f *forward) error {
		position = f.position
		return nil
	})
	return position, err
}

// StorePulled stores the first of a rule's messages, as many as fit in a batch, and returns how many they were. refusal
// is why the message after them cannot be stored. After err, it is not known whether any was stored.
func (b *Broker) StorePulled(id int64, messages []Pulled) (stored int, refusal, err error) {
	err = b.onRule(id, func(tx *store.Tx, f *forward) error {
		f.chooseIdentity(tx)
		s := &Session{broker: b, Peer: forwarder, vhostName: f.source.vhost.name}
		oldPosition, pairs := f.position, f.pairs()
		for ; stored < len(messages) && (stored == 0 || !tx.BatchFull()); stored++ {
			p := &messages[stored]
			if p.Message != nil {
				if refusal = f.storePulled(tx, s, p, pairs); refusal != nil {
					break
				}
			}
			f.position = cmp.Or(p.Position, f.position)
			tx.FinishCommand()
		}
		// The remote broker is about to give up its copies, unless they are in a stream.
		if fromStream := f.position != "" && f.protocol() != mqttProtocol; !fromStream && b.config.Sync > 0 {
			tx.ForceSync()
		}
		if f.position != oldPosition && !f.source.deleted {
			f.save(tx)
		}
		return nil
	})
	if err != nil {
		return 0, nil, err
	}
	return stored, refusal, nil
}

func (f *forward) storePulled(tx *store.Tx, s *Session, p *Pulled, pairs []rulePair) error {
	m := new(*p.Message)
	m.Key = f.keyPrefix() + m.Key
	if slices.ContainsFunc(pairs, func(pair rulePair) bool { return pair.isEcho(m) }) {
		return nil
	}
	// A coney's stream recognises its own entries, so they need no mark.
	isConeysEntry := f.protocol() == coneyProtocol && f.position != ""
	mayReturn := func(pair rulePair) bool { return pair.hasSamePlace() || pair.sharesMQTTBroker() }
	if !isConeysEntry && slices.ContainsFunc(pairs, mayReturn) {
		f.addMark(m)
	}
	_, err := s.Publish(tx, Publication{Message: m, Put: &Put{Name: f.source.name, Route: f.destination == nil, Origin: p.Origin, Age: p.Age}})
	return err
}
