package rabbit

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/stream"
)

const typeArgument = "x-queue-type"

// The values of x-queue-type.
const (
	classicType = core.ClassicType
	quorumType  = core.QuorumType
	streamType  = core.StreamType
)

var queueTypes = []string{classicType, quorumType, streamType}

const (
	day = 24 * time.Hour
	// longestMillis is the longest TTL or expiry that RabbitMQ accepts.
	longestMillis = int64(10 * 365 * day / time.Millisecond)
)

// arguments turns the table of an AMQP method into an engine's options. It ignores names that it does not know, as
// RabbitMQ does, and keeps the first error.
type arguments struct {
	table message.Table
	of    string // the queue or exchange that the arguments are for, as an error names it
	err   error
}

// argumentError refuses one argument.
type argumentError struct {
	error
	name, why string
	// passesInRabbitMQ says that RabbitMQ does not check the argument, or has no such limit on it.
	passesInRabbitMQ bool
}

func (e *argumentError) Unwrap() error { return e.error }

func passesInRabbitMQ(err error) bool {
	wrong, ok := errors.AsType[*argumentError](err)
	return ok && wrong.passesInRabbitMQ
}

// uncheckedArguments may have any value in RabbitMQ, as may those that start with x-coney-.
var uncheckedArguments = []string{"alternate-exchange", "x-consumer-timeout", "x-delivery-limit", "x-retry-delay", "x-retry-max-delay"}

func (a *arguments) refuse(name, why string) {
	a.refuseAs(slices.Contains(uncheckedArguments, name) || strings.HasPrefix(name, "x-coney-"), name, why)
}

func (a *arguments) refuseAs(passes bool, name, why string) {
	if a.err == nil {
		a.err = &argumentError{fault.Invalid("invalid arg '%s' for %s: %s", name, a.of, why), name, why, passes}
	}
}

// forbid refuses arguments that belong to another type of queue.
func (a *arguments) forbid(kind string, names ...string) {
	for _, name := range names {
		if _, given := a.table.Get(name); given {
			a.refuseAs(false, name, "a "+kind+" queue does not take it")
		}
	}
}

// typed returns an argument if it is given and read accepts its type.
func typed[T any](a *arguments, name, wanted string, read func(message.Value) (T, bool)) (value T, ok bool) {
	if v, given := a.table.Get(name); given {
		value, ok = read(v)
		if !ok {
			a.refuse(name, "it must be "+wanted)
		}
	}
	return value, ok
}

func (a *arguments) text(name string) (string, bool) {
	return typed(a, name, "a string", message.Value.Text)
}

// shortText reads the name of an exchange, or a routing key.
func (a *arguments) shortText(name string) (string, bool) {
	text, ok := a.text(name)
	if len(text) > codec.MaxShortText {
		a.refuseAs(true, name, "it is longer than 255 bytes")
	}
	return text, ok
}

// integer also takes a whole number as a double, if RabbitMQ does not check the argument, or if the number is too large
// for an integer. JSON's readers turn such a number into a double.
func (a *arguments) integer(name string) (int64, bool) {
	return typed(a, name, "an integer", func(v message.Value) (int64, bool) {
		f, isFloat := v.Float()
		if isFloat && f == math.Trunc(f) && (f >= math.MaxInt64 || slices.Contains(uncheckedArguments, name)) {
			return saturated(f), true
		}
		return v.Int()
	})
}

// saturated converts a whole number to the nearest integer.
func saturated(f float64) int64 {
	if f >= math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(max(f, math.MinInt64))
}

func (a *arguments) flag(name string) bool {
	yes, _ := typed(a, name, "a boolean", message.Value.Bool)
	return yes
}

func (a *arguments) between(name string, least, most int64) (int64, bool) {
	n, ok := a.integer(name)
	if ok && (n < least || n > most) {
		a.refuse(name, "it must be from "+strconv.FormatInt(least, 10)+" to "+strconv.FormatInt(most, 10))
	}
	return n, ok
}

func (a *arguments) amount(name string) (int64, bool) { return a.between(name, 0, math.MaxInt64) }

func (a *arguments) millis(name string, least int64) (time.Duration, bool) {
	if n, _ := a.integer(name); n > longestMillis && !strings.HasPrefix(name, "x-") { // RabbitMQ has no limit in a policy
		a.refuseAs(true, name, "it is longer than 10 years")
	}
	n, ok := a.between(name, least, longestMillis)
	return time.Duration(n) * time.Millisecond, ok
}

func optional[T any](value T, given bool) *T {
	if !given {
		return nil
	}
	return &value
}

var intervalUnits = map[byte]time.Duration{'Y': 365 * day, 'M': 30 * day, 'D': day, 'h': time.Hour, 'm': time.Minute, 's': time.Second}

// interval reads a number and one unit, such as 7D.
func interval(v message.Value) (time.Duration, bool) {
	text, _ := v.Text()
	if text == "" {
		return 0, false
	}
	n, err := strconv.ParseUint(text[:len(text)-1], 10, 63)
	unit := intervalUnits[text[len(text)-1]]
	if err != nil || unit == 0 {
		return 0, false
	}
	return time.Duration(min(int64(n), math.MaxInt64/int64(unit))) * unit, true
}

func (a *arguments) exchangeOptions(kind string) (o core.ExchangeOptions) {
	o.Type = kind
	o.Alternate, _ = a.shortText("alternate-exchange")
	o.Delayed = kind == "x-delayed-message"
	if o.Delayed {
		o.Type, _ = a.text("x-delayed-type")
		if o.Type == "" {
			a.refuse("x-delayed-type", "it must name the type by which the exchange routes")
		}
	} else if kind == "" {
		a.err = fault.Invalid("the type of %s is empty", a.of)
	}
	return o
}

func (a *arguments) queueType() string {
	kind, given := a.text(typeArgument)
	if !given {
		return classicType
	}
	if !slices.Contains(queueTypes, kind) {
		a.refuse(typeArgument, "it must be classic, quorum or stream")
	}
	return kind
}

func (a *arguments) queueOptions(kind string) queue.Options {
	a.forbid(kind, "x-max-age", "x-stream-max-segment-size-bytes")
	if kind == quorumType {
		a.forbid(kind, "x-max-priority", "x-queue-mode")
	}
	o := queue.Options{
		Type:               queue.Type(kind),
		MessageTTL:         optional(a.millis("x-message-ttl", 0)),
		MaxLength:          optional(a.amount("x-max-length")),
		MaxBytes:           optional(a.amount("x-max-length-bytes")),
		DeadLetterExchange: optional(a.shortText("x-dead-letter-exchange")),
		DeadLetterKey:      optional(a.shortText("x-dead-letter-routing-key")),
		DeliveryLimit:      optional(a.integer("x-delivery-limit")),
		SingleActive:       a.flag("x-single-active-consumer"),
	}
	o.Expires, _ = a.millis("x-expires", 1)
	o.AckTimeout, _ = a.millis("x-consumer-timeout", 0)
	o.RetryDelay, _ = a.millis("x-retry-delay", 0)
	o.RetryMaxDelay, _ = a.millis("x-retry-max-delay", 0)
	priority, _ := a.between("x-max-priority", 0, math.MaxUint8)
	overflow, given := a.text("x-overflow")
	o.MaxPriority, o.Overflow = uint8(priority), queue.Overflow(overflow)
	if given && overflow == "" {
		a.refuse("x-overflow", "it is empty")
	}
	o.DeadLetterStrategy = a.deadLetterStrategy("x-dead-letter-strategy")
	if o.DeadLetterKey != nil && o.DeadLetterExchange == nil {
		a.refuse("x-dead-letter-routing-key", "it needs x-dead-letter-exchange")
	}
	return o
}

func (a *arguments) deadLetterStrategy(name string) queue.DeadLetterStrategy {
	text, given := a.text(name)
	strategy := queue.DeadLetterStrategy(text)
	if given && strategy != queue.AtMostOnce && strategy != queue.AtLeastOnce {
		a.refuse(name, "it must be at-most-once or at-least-once")
	}
	return strategy
}

func (a *arguments) streamOptions() (o stream.Options) {
	a.forbid(streamType, "x-message-ttl", "x-expires", "x-max-length", "x-overflow", "x-max-priority", "x-queue-mode",
		"x-dead-letter-exchange", "x-dead-letter-routing-key", "x-dead-letter-strategy", "x-delivery-limit",
		"x-single-active-consumer")
	for _, name := range []string{"x-retry-delay", "x-retry-max-delay"} {
		if _, given := a.table.Get(name); given {
			a.refuse(name, "a stream queue does not take it")
		}
	}
	o.MaxAge, _ = typed(a, "x-max-age", "a number and one of the units Y, M, D, h, m and s", interval)
	o.MaxBytes, _ = a.amount("x-max-length-bytes")
	o.SegmentBytes, _ = a.amount("x-stream-max-segment-size-bytes")
	// RabbitMQ has no arguments for these options.
	o.MaxLength, _ = a.amount("x-coney-max-length")
	o.Record = a.flag("x-coney-record")
	o.Latest = a.flag(core.LatestArgument)
	if age, given := a.millis("x-coney-max-age", 0); given {
		o.MaxAge = age
	}
	return o
}

// ConsumerPriority reads the arguments of a queue's consumer. of names the queue in an error.
func ConsumerPriority(table message.Table, of string) (int64, error) {
	a := &arguments{table: table, of: of}
	a.forbid("classic or quorum", "x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered", "x-stream-consumer")
	priority, _ := a.integer("x-priority")
	return priority, a.err
}

// ReaderOptions reads the arguments of a stream's consumer.
func ReaderOptions(table message.Table, of string) (o core.ConsumeOptions, _ error) {
	a := &arguments{table: table, of: of}
	o.From, _ = typed(a, "x-stream-offset", "first, last, next, an offset, a timestamp or an interval such as 5m", position)
	o.Filter, _ = typed(a, "x-stream-filter", "a string or an array of strings", texts)
	o.Unfiltered = a.flag("x-stream-match-unfiltered")
	o.Consumer, _ = a.text("x-stream-consumer")
	return o, a.err
}

var namedPositions = map[string]stream.Position{"first": stream.First(), "last": stream.Last(), "next": stream.Next()}

func position(v message.Value) (stream.Position, bool) {
	if offset, ok := v.Int(); ok {
		return stream.AtOffset(max(offset, 0)), true
	}
	if seconds, ok := v.Unix(); ok {
		return stream.AtTime(time.Unix(int64(min(uint64(seconds), math.MaxInt64/1000)), 0)), true
	}
	if age, ok := interval(v); ok {
		return stream.AtAge(age), true
	}
	text, _ := v.Text()
	named, ok := namedPositions[text]
	return named, ok
}

func texts(v message.Value) (all []string, ok bool) {
	values, isArray := v.Array()
	if !isArray {
		values = []message.Value{v}
	}
	for _, element := range values {
		text, ok := element.Text()
		if !ok {
			return nil, false
		}
		all = append(all, text)
	}
	return all, true
}
