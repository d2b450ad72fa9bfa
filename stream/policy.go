package stream

import (
	"cmp"

	"github.com/coney/coney/internal/store"
)

// SetPolicy puts a policy's settings in the place of those that the stream was declared with, as
// RabbitMQ does. An empty name is no policy. Retention follows from the next batch on.
func (s *Stream) SetPolicy(tx *store.Tx, name string, policy Options) {
	o := s.declared
	o.MaxAge, o.MaxBytes = cmp.Or(policy.MaxAge, o.MaxAge), cmp.Or(policy.MaxBytes, o.MaxBytes)
	o.MaxLength, o.SegmentBytes = cmp.Or(policy.MaxLength, o.MaxLength), cmp.Or(policy.SegmentBytes, o.SegmentBytes)
	if s.policy, s.options = name, o; s.length > 0 {
		tx.NextBatch(&s.retain)
	}
}
