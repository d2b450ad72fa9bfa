package broker

import (
	"context"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/queue"
)

// PolicyOptions say what a policy applies to, and which settings it gives.
//
// If a queue was declared with a limit that the policy sets too, the lower value applies. The queue's other declared
// settings override the policy's. In a stream, the policy's settings override the declared ones. A policy does not
// apply to a queue or a stream that does not support one of its settings.
type PolicyOptions struct {
	// ApplyTo is "all" (the default), "queues" (which includes streams), "classic_queues", "quorum_queues", "streams"
	// or "exchanges".
	ApplyTo string
	// Priority decides among the policies that match a name. Only the policy with the highest priority applies.
	Priority int64

	// These fields are as in [queue.Options]. MaxBytes also applies to streams. MaxLength applies to streams only if
	// ApplyTo is "streams", and DeliveryLimit to classic queues only if ApplyTo is "classic_queues".
	Expires            time.Duration
	MessageTTL         *time.Duration
	MaxLength          *int64
	MaxBytes           *int64
	Overflow           queue.Overflow
	DeadLetterExchange *string
	DeadLetterKey      *string
	DeadLetterStrategy queue.DeadLetterStrategy
	DeliveryLimit      *int64
	AckTimeout         time.Duration

	// These fields are as in [github.com/coney/coney/stream.Options]. MaxAge must be a whole number of seconds.
	MaxAge       time.Duration
	SegmentBytes int64

	// Alternate is as in [ExchangeOptions].
	Alternate string
}

// PolicyInfo describes a policy.
type PolicyInfo struct {
	Name, Pattern string
	PolicyOptions
	// Queues, Streams and Exchanges count what the policy applies to.
	Queues, Streams, Exchanges int
}

// SetPolicy creates or replaces a policy for the names that match a regular expression. It returns once every existing
// queue, stream and exchange has the new settings. Trimming a long backlog to a new limit may take longer.
func (v *Vhost) SetPolicy(ctx context.Context, name, pattern string, options PolicyOptions) error {
	return v.changePolicies(ctx, func(tx *store.Tx, s *core.Session) error {
		return s.SetPolicy(tx, core.Policy{Name: name, Pattern: pattern, PolicyOptions: core.PolicyOptions(options)})
	})
}

// DeletePolicy deletes a policy. Each queue, stream or exchange that had the policy gets the next matching policy, or
// else returns to its declared settings.
func (v *Vhost) DeletePolicy(ctx context.Context, name string) error {
	return v.changePolicies(ctx, func(tx *store.Tx, s *core.Session) error { return s.DeletePolicy(tx, name) })
}

func (v *Vhost) changePolicies(ctx context.Context, change func(*store.Tx, *core.Session) error) error {
	if err := v.do(ctx, change); err != nil {
		return err
	}
	return v.do(ctx, func(_ *store.Tx, s *core.Session) error { return s.AwaitPolicies() })
}

// Policies describes all the policies, in the order in which they are tried.
func (v *Vhost) Policies(ctx context.Context) ([]PolicyInfo, error) {
	all, err := collect(ctx, v, core.Policies(""))
	return convert(all, func(p core.PolicyInfo) PolicyInfo {
		return PolicyInfo{p.Name, p.Pattern, PolicyOptions(p.PolicyOptions), p.Queues, p.Streams, p.Exchanges}
	}), err
}
