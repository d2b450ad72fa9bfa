package core

import (
	"cmp"

	"github.com/coney/coney/internal/store"
)

// A change of rights holds at once: every command checks them, and so does every delivery to a session that
// awaits its review. The review, which cancels the session's consumers or ends it, follows in the same batch
// for the first sessions, and in the next batches for the others.

// reviewWork is what the review of a session counts for in a slice, apart from its consumers.
const reviewWork = 8

// reviewState is the part of a session that waits for its review.
type reviewState struct {
	awaitsReview bool
	// dismissal is why the review must end the session, or nil.
	dismissal error
}

// reviewQueue outlives a dropped batch, as its sessions do.
type reviewQueue struct {
	sessions []*Session
	next     store.Task
}

func (q *reviewQueue) add(s *Session, dismissal error) {
	if !s.awaitsReview {
		q.sessions = append(q.sessions, s)
	}
	s.reviewState = reviewState{true, cmp.Or(s.dismissal, dismissal)}
}

// run reviews one slice of the sessions, and leaves the others for the next batch.
func (q *reviewQueue) run(tx *store.Tx) {
	work := 0
	for work < sliceWork && len(q.sessions) > 0 {
		s := q.sessions[0]
		q.sessions[0], q.sessions = nil, q.sessions[1:]
		work += reviewWork + s.describe().Consumers
		dismissal := s.dismissal
		s.reviewState = reviewState{}
		if dismissal != nil {
			s.End(tx, dismissal)
		} else {
			s.review(tx)
			s.Wake(tx) // a right may have been taken away and given back meanwhile
		}
	}
	tx.Charge(work, 0)
	q.resume(tx)
}

func (q *reviewQueue) resume(tx *store.Tx) {
	if len(q.sessions) > 0 {
		q.next.Do = q.run
		tx.NextBatch(&q.next)
	}
}

// revoked reports whether the consumer has lost its right, and is yet to be cancelled.
func (c *Consumer) revoked() bool {
	s := c.channel.session
	return s.awaitsReview && (s.dismissal != nil || c.permitted() != nil)
}

// listeningRevoked is revoked for the topics that the session listens to.
func (s *Session) listeningRevoked() bool {
	return s.awaitsReview && (s.dismissal != nil || !s.mayIn(DefaultVhost, MayRead, pubSubExchange))
}
