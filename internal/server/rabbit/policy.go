package rabbit

import (
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// Policy is a policy in RabbitMQ's JSON.
type Policy struct {
	Vhost    string  `json:"vhost,omitempty"`
	Name     string  `json:"name"`
	Pattern  *string `json:"pattern"`
	ApplyTo  string  `json:"apply-to"`
	Settings Table   `json:"definition"`
	Priority int64   `json:"priority"`
}

var policyKeys = strings.Fields(`expires message-ttl max-length max-length-bytes overflow dead-letter-exchange dead-letter-routing-key
	dead-letter-strategy delivery-limit consumer-timeout max-age stream-max-segment-size-bytes alternate-exchange`)

// isMirroringKey reports whether a policy key is for the mirrored queues that RabbitMQ had before version 4.
func isMirroringKey(key string) bool { return strings.HasPrefix(key, "ha-") }

// Definition returns the policy in coney's terms. It accepts the keys that ask for what coney does anyway, or tune a
// part of RabbitMQ that coney does not have.
func (p Policy) Definition() (core.PolicyDefinition, error) {
	if p.Pattern == nil {
		return core.PolicyDefinition{}, fault.Invalid("policy %.255q has no pattern", p.Name)
	}
	for _, f := range p.Settings {
		if !core.IsRabbitKey(f.Name) && !slices.Contains(policyKeys, f.Name) {
			return core.PolicyDefinition{}, fault.Invalid("a policy here cannot set %.64q", f.Name)
		}
	}
	a := arguments{table: message.Table(p.Settings), of: "policy '" + p.Name + "'"}
	o := core.PolicyOptions{
		ApplyTo: p.ApplyTo, Priority: p.Priority,
		MessageTTL:         optional(a.millis("message-ttl", 0)),
		MaxLength:          optional(a.amount("max-length")),
		MaxBytes:           optional(a.amount("max-length-bytes")),
		DeadLetterExchange: optional(a.shortText("dead-letter-exchange")),
		DeadLetterKey:      optional(a.shortText("dead-letter-routing-key")),
		DeliveryLimit:      optional(a.integer("delivery-limit")),
	}
	o.Expires, _ = a.millis("expires", 1)
	o.AckTimeout, _ = a.millis("consumer-timeout", 0)
	o.MaxAge, _ = typed(&a, "max-age", "a number and one of the units Y, M, D, h, m and s", interval)
	o.SegmentBytes, _ = a.amount("stream-max-segment-size-bytes")
	o.Alternate, _ = a.shortText("alternate-exchange")
	overflow, _ := a.text("overflow")
	o.Overflow, o.DeadLetterStrategy = queue.Overflow(overflow), a.deadLetterStrategy("dead-letter-strategy")
	written, _ := codec.EncodeTable(a.table)
	return core.PolicyDefinition{Vhost: p.Vhost, Policy: core.Policy{Name: p.Name, Pattern: *p.Pattern, PolicyOptions: o, Written: written}}, a.err
}

// PolicyOf is the reverse of Definition. Settings that were given in RabbitMQ's words come back as they were.
func PolicyOf(d core.PolicyDefinition) Policy {
	p := Policy{Vhost: d.Vhost, Name: d.Name, Pattern: &d.Pattern, ApplyTo: d.ApplyTo, Priority: d.Priority}
	if written, err := codec.DecodeTable(d.Written, ""); err == nil {
		p.Settings = Table(written)
		return p
	}
	p.Settings.addLimits("", d.ForQueue())
	p.Settings.addText("max-age", formatInterval(d.MaxAge))
	p.Settings.addNumber("stream-max-segment-size-bytes", d.SegmentBytes)
	p.Settings.addText("alternate-exchange", d.Alternate)
	return p
}

// WithKeysOf returns a policy that also has those keys of an earlier definition for which coney has no option.
func WithKeysOf(written string, p core.Policy) core.Policy {
	earlier, _ := codec.DecodeTable(written, "") // a policy that was set with options has no definition
	kept := slices.DeleteFunc(earlier, func(f message.Field) bool { return !core.IsRabbitKey(f.Name) })
	if len(kept) > 0 {
		settings := PolicyOf(core.PolicyDefinition{Policy: p}).Settings
		p.Written, _ = codec.EncodeTable(append(message.Table(settings), kept...))
	}
	return p
}
