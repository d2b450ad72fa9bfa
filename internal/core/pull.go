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
	// FromStream says that the remote broker keeps the message. Otherwise it gives the message up once that is confirmed.
	FromStream bool
}

// StartPull returns the identity of a rule that pulls, and where the rule goes on, which is "" if it has no position.
func (b *Broker) StartPull(id int64) (identity, position string, err error) {
	err = b.onRule(id, func(tx *store.Tx, f *forward) error {
		f.chooseIdentity(tx)
		identity, position = f.mark(), f.position
		return nil
	})
	return identity, position, err
}

// StorePulled stores the first of a rule's messages, as many as fit in a batch, and returns how many they were. refusal
// is why the message after them cannot be stored. After err, it is not known whether any was stored.
func (b *Broker) StorePulled(id int64, messages []Pulled) (stored int, refusal, err error) {
	err = b.onRule(id, func(tx *store.Tx, f *forward) error {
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
		isOnlyCopy := func(p Pulled) bool { return p.Message != nil && !p.FromStream }
		if b.config.Sync > 0 && slices.ContainsFunc(messages[:stored], isOnlyCopy) {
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
	isEcho := slices.ContainsFunc(pairs, func(pair rulePair) bool { return pair.isEcho(m) })
	if isEcho && p.Origin == nil {
		return nil
	}
	needsMark := func(pair rulePair) bool {
		isRecognised := pair.mirrors() && p.FromStream // a coney's stream knows its entries by their origins
		return pair.leadsBack() && !isRecognised
	}
	if slices.ContainsFunc(pairs, needsMark) {
		f.addMark(m)
	}
	put := &Put{Name: f.source.name, Route: f.destination == nil, Origin: p.Origin, Age: p.Age, FromQueue: !p.FromStream, isEcho: isEcho}
	_, err := s.Publish(tx, Publication{Message: m, Put: put})
	return err
}
