// Package queue hands each message to one consumer at a time.
//
//   - Messages leave in order of priority, then of arrival.
//   - Delivery is at least once. When a consumer leaves or the broker restarts, each unacknowledged
//     message returns to its original place, flagged as redelivered.
//   - Memory holds counters and what is in flight. The backlog stays in the file.
//
// An app needs only [Options], [Info] and [ListInfo], which package broker takes and returns. The rest is the
// engine: it runs inside the broker's transaction, which no other module can obtain, and is not
// part of the API.
package queue

import (
	"cmp"
	"time"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/option"
)

// Options are a queue's settings. The zero value is a durable queue with no limits. A field is a pointer where zero is
// a setting of its own: write it as new(time.Minute) or new(int64(1000)).
type Options struct {
	// Type is Classic unless set.
	Type Type `opt:"type" help:"classic, or quorum: every message durable, and a delivery limit of 20 unless set"`
	// Transient drops the queue and its messages when the broker restarts.
	Transient bool `opt:"transient" help:"drop the queue when the broker restarts"`
	// Exclusive keeps other connections from using the queue, and drops it with its connection.
	Exclusive bool `opt:"exclusive" help:"keep the queue to the connection that declares it, and drop it with that connection"`
	// AutoDelete deletes the queue when its last consumer is cancelled or disconnects.
	AutoDelete bool `opt:"auto-delete" help:"drop the queue when its last consumer goes"`
	// Expires drops the queue after this long with no consumer, get or declaration.
	Expires time.Duration `opt:"expires" help:"drop the queue after this long unused, such as 30m"`

	// MessageTTL is how long a message may wait in the queue before it expires.
	MessageTTL *time.Duration `opt:"message-ttl" help:"how long a message may wait, such as 1h"`
	// MaxLength and MaxBytes limit the messages that are ready, and the bytes of their bodies.
	MaxLength *int64 `opt:"max-length" help:"most messages that may be ready"`
	MaxBytes  *int64 `opt:"max-bytes,size" help:"most bytes of bodies that may be ready, such as 20MB"`
	// Overflow says what happens at those limits. It is DropHead unless set.
	Overflow Overflow `opt:"overflow" help:"at a limit: drop-head, reject-publish or reject-publish-dlx"`

	// DeadLetterExchange gets the messages that expire, overflow or are rejected. Empty is the
	// default exchange. DeadLetterKey replaces their routing key.
	DeadLetterExchange *string `opt:"dead-letter-exchange" help:"exchange that gets expired, overflowing and rejected messages"`
	DeadLetterKey      *string `opt:"dead-letter-key" help:"routing key for dead letters; by itself, the queue that gets them"`
	// DeadLetterStrategy says what happens to a dead letter whose target is missing or full. It is AtMostOnce unless
	// set.
	DeadLetterStrategy DeadLetterStrategy `opt:"dead-letter-strategy" help:"a dead letter whose queue is missing or full: at-most-once drops it, at-least-once keeps it until it can go"`
	// DeliveryLimit dead-letters a message that returns to the queue more than this many times. A negative number means
	// no limit.
	DeliveryLimit *int64 `opt:"delivery-limit" help:"dead-letter a message that comes back more often than this"`
	// RetryDelay is how long a message waits after a consumer rejects it for another try. The wait doubles with each
	// try, up to RetryMaxDelay (an hour unless set). The message then joins the end of the queue.
	RetryDelay    time.Duration `opt:"retry-delay" help:"wait this long before a rejected message is tried again, doubling each time"`
	RetryMaxDelay time.Duration `opt:"retry-max-delay" help:"the longest such wait (default 1h)"`
	// AckTimeout cancels a consumer that leaves a message unsettled for this long, and requeues its pending messages.
	AckTimeout time.Duration `opt:"ack-timeout" help:"cancel a consumer that holds a message for this long"`

	// MaxPriority turns priorities on. A message with a higher priority is treated as having MaxPriority.
	MaxPriority uint8 `opt:"max-priority" help:"deliver by priority, from this down to 0"`
	// SingleActive gives all messages to the oldest consumer; the others stand by.
	SingleActive bool `opt:"single-active" help:"deliver to one consumer while the others stand by"`
}

// Type is a queue's type.
type Type string

// The types of queue.
const (
	// Classic keeps a message across a restart unless the message or the queue is transient.
	Classic Type = "classic"
	// Quorum keeps every message across a restart, and has a delivery limit of 20 unless one is set. It delivers two
	// messages of priority 5 or more for each message of a lower priority.
	Quorum Type = "quorum"
)

// Overflow is what a queue does at its length or byte limit.
type Overflow string

// The ways to overflow.
const (
	// DropHead dead-letters the oldest messages to make room.
	DropHead Overflow = "drop-head"
	// RejectPublish refuses the new message.
	RejectPublish Overflow = "reject-publish"
	// RejectPublishDLX refuses the new message and dead-letters it.
	RejectPublishDLX Overflow = "reject-publish-dlx"
)

// DeadLetterStrategy is what a queue does with a dead letter whose target is missing or full.
type DeadLetterStrategy string

// The strategies for dead letters.
const (
	// AtMostOnce drops the letter.
	AtMostOnce DeadLetterStrategy = "at-most-once"
	// AtLeastOnce keeps the letter in its queue until all its targets take it.
	AtLeastOnce DeadLetterStrategy = "at-least-once"
)

// Info describes a queue at one moment.
type Info struct {
	Name string `opt:"name,always"`
	// Ready is how many messages wait for a consumer, and Bytes is the size of their bodies.
	Ready     int64 `opt:"ready,always"`
	Unacked   int64 `opt:"unacked,always"`
	Bytes     int64 `opt:"bytes,always"`
	Consumers int   `opt:"consumers,always"`
	// Delayed is how many messages wait for a delay or a retry. DeadLetters is how many wait to move to their
	// dead-letter queue. Ready includes neither.
	Delayed     int64 `opt:"delayed"`
	DeadLetters int64 `opt:"dead-letters"`
	// Policy names the policy that applies, if any. Options are the settings in force: the policy's settings combined
	// with the Declared settings.
	Policy string `opt:"policy"`
	Options
	Declared Options
}

// ListInfo describes a list at one moment.
type ListInfo struct {
	Name   string `opt:"name,always"`
	Length int64  `opt:"length,always"`
}

const (
	quorumDeliveryLimit = 20
	// A quorum queue has two priorities: quorumHighPriority or more, and the rest. It delivers quorumHighShare messages
	// of the high priority for each message of the low one, so that the low priority does not starve.
	quorumHighPriority = format.QuorumHighPriority
	quorumHighShare    = 2

	defaultRetryMaxDelay = time.Hour
)

// Check returns an error if a queue cannot be declared with these options.
func (o Options) Check() error {
	_, err := o.normalized()
	return err
}

// Difference describes the first option in which a second declaration of a queue differs from the first, or returns "".
// Both sets of options have passed Check. Two spellings of one setting do not differ.
func Difference(r option.Redeclaration[Options]) string {
	first, _ := r.Current.normalized()
	second, _ := r.Asked.normalized()
	return option.Difference(first, second)
}

// normalized returns the options in the canonical form that is stored and compared, or an error if they are not valid.
func (o Options) normalized() (Options, error) {
	if o.Type == Classic {
		o.Type = ""
	}
	if o.DeadLetterKey != nil && o.DeadLetterExchange == nil {
		o.DeadLetterExchange = new("")
	}
	// Copy the values behind the pointers, since the caller may change them later.
	o.MessageTTL, o.MaxLength, o.MaxBytes = clone(o.MessageTTL), clone(o.MaxLength), clone(o.MaxBytes)
	o.DeadLetterExchange, o.DeadLetterKey, o.DeliveryLimit = clone(o.DeadLetterExchange), clone(o.DeadLetterKey), clone(o.DeliveryLimit)
	switch {
	case o.Type != "" && o.Type != Quorum:
		return o, fault.Invalid("type %.64q is not classic or quorum", o.Type)
	case o.Overflow != "" && o.Overflow != DropHead && o.Overflow != RejectPublish && o.Overflow != RejectPublishDLX:
		return o, fault.Invalid("overflow %.64q is not drop-head, reject-publish or reject-publish-dlx", o.Overflow)
	case o.DeadLetterStrategy != "" && o.DeadLetterStrategy != AtMostOnce && o.DeadLetterStrategy != AtLeastOnce:
		return o, fault.Invalid("dead-letter-strategy %.64q is not at-most-once or at-least-once", o.DeadLetterStrategy)
	case negative(o.MaxLength) || negative(o.MaxBytes):
		return o, fault.Invalid("max-length and max-bytes cannot be negative")
	case negative(o.MessageTTL) || min(o.Expires, o.RetryDelay, o.RetryMaxDelay, o.AckTimeout) < 0:
		return o, fault.Invalid("a queue's durations cannot be negative")
	case o.Type == Quorum && (o.Transient || o.Exclusive || o.AutoDelete || o.MaxPriority > 0):
		return o, fault.Invalid("a quorum queue cannot be transient, exclusive or auto-delete, or have max-priority")
	case tooLong(o.DeadLetterExchange) || tooLong(o.DeadLetterKey):
		return o, fault.Invalid("dead-letter-exchange and dead-letter-key are at most 255 bytes")
	}
	return o, nil
}

func negative[T ~int64](n *T) bool { return n != nil && *n < 0 }

func tooLong(name *string) bool { return name != nil && len(*name) > 255 }

func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

func (o *Options) topPriority() uint8 {
	if o.Type == Quorum {
		return quorumHighPriority
	}
	return o.MaxPriority
}

func (o *Options) deliveryLimit() (limit int64, limited bool) {
	if o.DeliveryLimit != nil {
		return *o.DeliveryLimit, *o.DeliveryLimit >= 0
	}
	return quorumDeliveryLimit, o.Type == Quorum
}

// retryDelay returns the wait, in milliseconds, after a message's nth delivery. fallback stands in for a RetryDelay that
// is not set.
func (o *Options) retryDelay(fallback time.Duration, deliveries int64) int64 {
	first := cmp.Or(o.RetryDelay, fallback)
	if first == 0 {
		return 0
	}
	longest := cmp.Or(o.RetryMaxDelay, max(defaultRetryMaxDelay, first))
	delay := max(first.Milliseconds(), 1)
	for ; deliveries > 1 && delay < longest.Milliseconds(); deliveries-- {
		delay *= 2
	}
	return min(delay, longest.Milliseconds())
}

// withPolicy combines declared options with a policy's, as RabbitMQ does. Of two limits, the lower applies. For other
// settings the declared value wins, except that a policy overrides a quorum queue's overflow.
func (o Options) withPolicy(policy Options) Options {
	o.MessageTTL, o.DeliveryLimit = lowerLimit(o.MessageTTL, policy.MessageTTL), lowerLimit(o.DeliveryLimit, policy.DeliveryLimit)
	o.MaxLength, o.MaxBytes = lowerLimit(o.MaxLength, policy.MaxLength), lowerLimit(o.MaxBytes, policy.MaxBytes)
	o.Expires, o.AckTimeout = lowerNonzero(o.Expires, policy.Expires), lowerNonzero(o.AckTimeout, policy.AckTimeout)
	o.DeadLetterExchange, o.DeadLetterKey = cmp.Or(o.DeadLetterExchange, policy.DeadLetterExchange), cmp.Or(o.DeadLetterKey, policy.DeadLetterKey)
	o.DeadLetterStrategy = cmp.Or(o.DeadLetterStrategy, policy.DeadLetterStrategy)
	if o.Type == Quorum || o.Overflow == "" {
		o.Overflow = cmp.Or(policy.Overflow, o.Overflow)
	}
	o, _ = o.normalized() // both sets of options have been checked
	return o
}

// lowerLimit returns the lower of two limits, where nil and a negative number mean no limit.
func lowerLimit[T ~int64](a, b *T) *T {
	if a == nil || b != nil && *b >= 0 && (*a < 0 || *b < *a) {
		return b
	}
	return a
}

// lowerNonzero returns the lower of two limits, where zero means no limit.
func lowerNonzero[T ~int64](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }
