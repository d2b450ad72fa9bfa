package queue

import (
	"cmp"

	"github.com/coney/coney/internal/store"
)

// SetPolicy combines a policy's settings with those that the queue was declared with. An empty name
// is no policy. What they make expire or overflow goes from the next batch on.
func (q *Queue) SetPolicy(tx *store.Tx, name string, policy Options) {
	expires := q.options.Expires
	q.policy, q.options = name, q.declared.under(policy)
	if q.options.Expires != expires {
		tx.Cancel(&q.idle)
		q.MarkUsed(tx)
	}
	if limit, limited := q.options.deliveryLimit(); limited && limit < lowDeliveryLimit {
		for _, l := range q.lanes {
			l.endLease(tx)
		}
	}
	q.headChecked = false
	if q.ready > 0 || len(q.awaitedBy) > 0 {
		tx.NextBatch(&q.work)
	}
	q.Reroute(tx)
}

// under combines as RabbitMQ does: the lower of two limits holds, and otherwise the queue's own
// setting, apart from a quorum queue's overflow.
func (o Options) under(policy Options) Options {
	o.MessageTTL, o.DeliveryLimit = lower(o.MessageTTL, policy.MessageTTL), lower(o.DeliveryLimit, policy.DeliveryLimit)
	o.MaxLength, o.MaxBytes = lower(o.MaxLength, policy.MaxLength), lower(o.MaxBytes, policy.MaxBytes)
	o.Expires, o.AckTimeout = lowerSet(o.Expires, policy.Expires), lowerSet(o.AckTimeout, policy.AckTimeout)
	o.DeadLetterExchange, o.DeadLetterKey = cmp.Or(o.DeadLetterExchange, policy.DeadLetterExchange), cmp.Or(o.DeadLetterKey, policy.DeadLetterKey)
	o.DeadLetterStrategy = cmp.Or(o.DeadLetterStrategy, policy.DeadLetterStrategy)
	if o.Type == Quorum || o.Overflow == "" {
		o.Overflow = cmp.Or(policy.Overflow, o.Overflow)
	}
	o, _ = o.normalized() // both were checked
	return o
}

// lower takes nil and a negative number for no limit.
func lower[T ~int64](a, b *T) *T {
	if a == nil || b != nil && *b >= 0 && (*a < 0 || *b < *a) {
		return b
	}
	return a
}

// lowerSet takes zero for no limit.
func lowerSet[T ~int64](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }
