package core

import (
	"github.com/coney/coney/internal/core/dedup"
	"github.com/coney/coney/internal/store"
)

// PublishWithKey is [Session.Publish] to the default exchange, for a message that is stored with a key of its own. The
// key of p's message names the queue or stream, and decides the routes and the rights as it always does.
func (s *Session) PublishWithKey(tx *store.Tx, p Publication, key string) (Receipt, error) {
	v, err := s.vhost()
	if err != nil {
		return Receipt{}, err
	}
	var from *dedup.Producer
	if p.Producer != "" {
		var repeat bool
		from, repeat, err = s.broker.dedup.CheckSeq(tx, v.id, p.Producer, p.Seq)
		if repeat || err != nil {
			return Receipt{Routed: repeat, Duplicate: repeat}, err
		}
	}
	if err := checkRouting(key, nil); err != nil {
		return Receipt{}, err
	}
	planned := plan{routes: &s.broker.routing.scratch}
	defer planned.reset()
	err = s.plan(tx, &planned, p, nil)
	if planned.message != nil {
		planned.message = new(*planned.message)
		planned.message.Key = key
	}
	if err != nil {
		planned.refuse(tx)
		return Receipt{}, err
	}
	if from != nil {
		from.Advance()
	}
	s.countPublished(tx, planned.receipt.Routed)
	return planned.carryOut(tx, s.broker), nil
}
