package broker

import (
	"context"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/queue"
)

// PolicyOptions say where a policy applies, and what it sets there.
//
// A queue gets the lower of its own limit and the policy's, and keeps its other settings. A stream
// gets the policy's. A policy passes over a queue or a stream that lacks one of its settings.
type PolicyOptions struct {
	// ApplyTo is "all" unless set, or "queues" (and streams), "classic_queues", "quorum_queues",
	// "streams" or "exchanges".
	ApplyTo string
	// Priority decides among the policies that match a name. Only the highest applies.
	Priority int64

	// These are as in [queue.Options]. MaxBytes is for streams too, and so is MaxLength if ApplyTo is
	// "streams". DeliveryLimit is for classic queues only if ApplyTo is "classic_queues".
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

	// These are as in [github.com/coney/coney/stream.Options]. MaxAge is in whole seconds.
	MaxAge       time.Duration
	SegmentBytes int64

	// Alternate is as in [ExchangeOptions].
	Alternate string
}

// PolicyInfo describes a policy.
type PolicyInfo struct {
	Name, Pattern string
	PolicyOptions
	// Queues, Streams and Exchanges count what it applies to.
	Queues, Streams, Exchanges int
}

// SetPolicy creates or replaces a policy for the names that match a regular expression. It returns
// when all that exists has the new settings; a long backlog is trimmed afterwards.
func (v *Vhost) SetPolicy(ctx context.Context, name, pattern string, options PolicyOptions) error {
	return v.changePolicies(ctx, func(tx *store.Tx, s *core.Session) error {
		return s.SetPolicy(tx, core.Policy{Name: name, Pattern: pattern, PolicyOptions: core.PolicyOptions(options)})
	})
}

// DeletePolicy deletes a policy. What it applied to gets the next that matches, or its own settings back.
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
