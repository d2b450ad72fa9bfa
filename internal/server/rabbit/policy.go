package rabbit

import (
	"slices"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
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

// IsMoot reports whether a policy key can be ignored: it asks for what coney does anyway, or tunes a part of RabbitMQ
// that coney does not have.
func IsMoot(key string) bool {
	return strings.HasPrefix(key, "ha-") || slices.Contains(strings.Fields(`queue-mode queue-version queue-master-locator queue-leader-locator
		max-in-memory-length max-in-memory-bytes target-group-size initial-cluster-size stream-filter-size-bytes`), key)
}

// Definition returns the policy in coney's terms, and the keys that coney does not know.
func (p Policy) Definition() (_ core.PolicyDefinition, unknown []string, _ error) {
	if p.Pattern == nil {
		return core.PolicyDefinition{}, nil, fault.Invalid("policy %.255q has no pattern", p.Name)
	}
	a := arguments{table: message.Table(p.Settings), of: "policy '" + p.Name + "'"}
	o := core.PolicyOptions{
		ApplyTo: p.ApplyTo, Priority: p.Priority,
		MessageTTL:         optional(a.millis("message-ttl", 0)),
		MaxLength:          optional(a.amount("max-length")),
		MaxBytes:           optional(a.amount("max-length-bytes")),
		DeadLetterExchange: optional(a.text("dead-letter-exchange")),
		DeadLetterKey:      optional(a.text("dead-letter-routing-key")),
		DeliveryLimit:      optional(a.integer("delivery-limit")),
	}
	o.Expires, _ = a.millis("expires", 1)
	o.AckTimeout, _ = a.millis("consumer-timeout", 0)
	o.MaxAge, _ = typed(&a, "max-age", "a number and one of the units Y, M, D, h, m and s", interval)
	o.SegmentBytes, _ = a.amount("stream-max-segment-size-bytes")
	o.Alternate, _ = a.text("alternate-exchange")
	overflow, _ := a.text("overflow")
	o.Overflow, o.DeadLetterStrategy = queue.Overflow(overflow), a.deadLetterStrategy("dead-letter-strategy")
	for _, f := range p.Settings {
		if !slices.Contains(policyKeys, f.Name) {
			unknown = append(unknown, f.Name)
		}
	}
	return core.PolicyDefinition{Vhost: p.Vhost, Policy: core.Policy{Name: p.Name, Pattern: *p.Pattern, PolicyOptions: o}}, unknown, a.err
}

// PolicyOf is the reverse of Definition.
func PolicyOf(d core.PolicyDefinition) Policy {
	p := Policy{Vhost: d.Vhost, Name: d.Name, Pattern: &d.Pattern, ApplyTo: d.ApplyTo, Priority: d.Priority}
	p.Settings.addLimits("", d.ForQueue())
	p.Settings.addText("max-age", formatInterval(d.MaxAge))
	p.Settings.addNumber("stream-max-segment-size-bytes", d.SegmentBytes)
	p.Settings.addText("alternate-exchange", d.Alternate)
	return p
}
