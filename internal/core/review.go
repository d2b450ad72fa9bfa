package core

import (
	"cmp"
	"slices"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// A change of rights takes effect at once, although the open sessions are reviewed over several batches. Every command
// checks the rights, and so does every delivery to a session that has not been reviewed yet. The review cancels the
// consumers that the session may no longer have, or ends the session. The first sessions are reviewed in the same batch
// as the change, and the others in the next batches.

// reviewWork is the cost of reviewing a session, apart from its consumers, in the units of sliceWork.
const reviewWork = 8

// reviewState is the part of a session that says whether it awaits a review.
type reviewState struct {
	awaitsReview bool
	// endCause is why the review must end the session, or nil.
	endCause error
}

// reviewQueue holds the sessions that await a review. Like the sessions, it survives a dropped batch.
type reviewQueue struct {
	sessions []*Session
	next     store.Task
}

func (q *reviewQueue) add(s *Session, endCause error) {
	if !s.awaitsReview {
		q.sessions = append(q.sessions, s)
	}
	s.reviewState = reviewState{true, cmp.Or(s.endCause, endCause)}
}

// run reviews one slice of the sessions, and leaves the others for the next batch.
func (q *reviewQueue) run(tx *store.Tx) {
	work := 0
	for work < sliceWork && len(q.sessions) > 0 {
		s := q.sessions[0]
		q.sessions[0], q.sessions = nil, q.sessions[1:]
		work += reviewWork + s.describe().Consumers
		endCause := s.endCause
		s.reviewState = reviewState{}
		if endCause != nil {
			s.End(tx, endCause)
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

// revoked reports whether the consumer has lost its right to read, but has not been cancelled yet.
func (c *Consumer) revoked() bool {
	s := c.channel.session
	return s.awaitsReview && (s.endCause != nil || c.permitted() != nil)
}

// listeningRevoked reports whether the session has lost its right to listen to pub/sub, but has not been reviewed yet.
func (s *Session) listeningRevoked() bool {
	return s.awaitsReview && (s.endCause != nil || !s.mayIn(DefaultVhost, auth.MayRead, topicExchange))
}

// review ends the consumers and stream publishers that the session's user may no longer have. It ends a session that
// listens to pub/sub without the right.
func (s *Session) review(tx *store.Tx) {
	if s.closed {
		return
	}
	if err := s.permitIn(DefaultVhost, auth.MayRead, topicExchange); err != nil && s.topics > 0 {
		s.End(tx, err)
		return
	}
	for _, ch := range slices.Clone(s.channels) {
		for _, c := range slices.Clone(ch.consumers) {
			if err := c.permitted(); err != nil {
				c.end(tx, err)
			}
		}
	}
	for _, p := range slices.Clone(s.streamPublishers) {
		if p.permitted() != nil {
			p.end(tx)
		}
	}
	if s.waiter != nil {
		tx.AfterCommand(&store.Task{Do: func(tx *store.Tx) {
			if s.waiter != nil {
				s.waiter.Retry(tx)
			}
		}})
	}
}

func (c *Consumer) permitted() error {
	switch s := c.channel.session; {
	case s.mqtt != nil: // its deliveries pause while it may not read
		return nil
	case c.from != nil:
		return s.Permit(auth.MayRead, c.from.name)
	case len(c.subscription) > 0:
		return c.permitSubscription()
	default:
		return s.permitVhost(s.vhostName)
	}
}

// endSessions ends the chosen sessions. The session that made the change is only reviewed, so that it still gets its
// reply.
func (s *Session) endSessions(tx *store.Tx, cause string, chosen func(*Session) bool) {
	all, endCause := &s.broker.users, fault.New(message.ErrClosed, "%s", cause)
	tx.Charge(len(s.broker.sessions)/8, 0)
	for _, other := range s.broker.sessionsInOrder() {
		switch {
		case other.Privileged || !chosen(other):
		case other == s || other == all.changedBy:
			other.review(tx)
		default:
			all.reviews.add(other, endCause)
		}
	}
	all.reviews.run(tx)
}

// reviewUser applies a change of a user's rights to the user's open connections. Inside WithAllRights, which may change
// many users, that is done once at the end.
func (s *Session) reviewUser(tx *store.Tx, u *auth.User, mayStay func(*Session) bool) {
	all := &s.broker.users
	if all.changed == nil {
		all.changed = map[int64][]func(*Session) bool{}
	}
	all.changed[u.ID] = append(all.changed[u.ID], mayStay)
	if all.changedBy == nil {
		s.reviewChanged(tx)
	}
}

func (s *Session) reviewChanged(tx *store.Tx) {
	changed := s.broker.users.changed
	if changed == nil {
		return
	}
	s.broker.users.changed = nil
	s.endSessions(tx, "the user's access to this vhost was taken away", func(other *Session) bool {
		tests := changed[other.userID]
		if tests != nil {
			s.broker.users.reviews.add(other, nil)
		}
		return slices.ContainsFunc(tests, func(mayStay func(*Session) bool) bool { return !mayStay(other) })
	})
}

// WithAllRights runs work in a session that has all rights. It is for an administrator's change, such as an import,
// that may take away the administrator's own rights midway.
func (s *Session) WithAllRights(tx *store.Tx, work func(privileged *Session) error) error {
	if err := s.RequireAdmin(); err != nil {
		return err
	}
	s.broker.users.changedBy = s
	defer func() { s.broker.users.changedBy = nil }()
	defer s.review(tx)
	defer s.reviewChanged(tx)
	return work(s.privileged())
}
