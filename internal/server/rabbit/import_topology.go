package rabbit

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/message"
)

// This file imports policies, exchanges, queues and bindings.

const (
	reservedPrefix = "amq."
	// mqttPrefix starts the name of the queue that holds an MQTT session in RabbitMQ.
	mqttPrefix = "mqtt-subscription-"
)

// withUsableArguments calls define until it succeeds, and each time skips the argument that RabbitMQ would have taken
// and coney cannot. table is the field of given that has the arguments.
func withUsableArguments[Given, Defined any](in *Import, it *item, noun string, given *Given, table *Table, define func(Given) (Defined, error)) Defined {
	for {
		defined, err := define(*given)
		wrong, _ := errors.AsType[*argumentError](err)
		if wrong == nil || !wrong.passesInRabbitMQ {
			it.fail(err)
			return defined
		}
		in.skip("the %s %s of %s: %s", noun, wrong.name, it.label, wrong.why)
		*table = slices.DeleteFunc(*table, func(f message.Field) bool { return f.Name == wrong.name })
	}
}

// arguments reads the arguments of a queue or an exchange, without those that AMQP could not carry.
func (in *Import) arguments(it *item) Table {
	room := core.MaxHeaderBytes
	return slices.DeleteFunc(it.table("arguments"), func(f message.Field) bool {
		size, err := codec.Measure(message.Table{f})
		if err != nil || size > room {
			in.skip("the argument %.64q of %s, which is too large", f.Name, it.label)
			return true
		}
		room -= size
		return false
	})
}

func (in *Import) addPolicy(it *item) {
	p := Policy{Name: nameOf(it, "policy"), ApplyTo: it.text("apply-to"), Settings: it.table("definition")}
	if it.get("pattern") != "" {
		p.Pattern = new(it.text("pattern"))
	}
	var ok bool
	if p.Vhost, ok = in.place(it, it.label); !ok {
		return
	}
	unusable := codec.CheckName("policy", p.Name)
	if p.Pattern != nil {
		unusable = cmp.Or(unusable, in.checkPattern(it, patternUse{text: *p.Pattern}))
	}
	if unusable != nil {
		in.skip("%s, so what it matches gets the next policy that matches, or none: %v", it.label, unusable)
		return
	}
	p.Priority = in.priority(it)
	p.Settings = slices.DeleteFunc(p.Settings, func(f message.Field) bool {
		switch unsuited, isTuning := core.TuningKeys[f.Name]; {
		case len(unsuited) > 0:
			in.skip("the key %q of %s, which sets nothing here; as in RabbitMQ, it keeps the policy from matching %s",
				f.Name, it.label, strings.Join(unsuited, " and "))
		case isTuning:
			in.skip("the key %q of %s, which has no effect here", f.Name, it.label)
		case !slices.Contains(policyKeys, f.Name):
			in.skip("the key %.64q of %s", f.Name, it.label)
			return true
		}
		return false
	})
	defined := withUsableArguments(in, it, "key", &p, &p.Settings, Policy.Definition)
	isForAnyQueue := slices.Contains([]string{"", core.ApplyToAll, core.ApplyToQueues}, defined.ApplyTo)
	if defined.DeadLetterStrategy != "" && defined.DeliveryLimit == nil && isForAnyQueue {
		in.skip("that dead-letter-strategy keeps %s from classic queues: here it matches them too", it.label)
	}
	in.noteZeros(it, p.Settings, "", defined.ApplyTo == core.ApplyToStreams)
	in.Policies = append(in.Policies, defined)
}

// priority reads a policy's priority, which in RabbitMQ is any number.
func (in *Import) priority(it *item) int64 {
	raw := string(cmp.Or(it.get("priority"), "0"))
	if whole, err := strconv.ParseInt(raw, 10, 64); err == nil {
		return whole
	}
	given, err := strconv.ParseFloat(raw, 64)
	if err != nil {
		it.fail(fault.Invalid("priority must be a number"))
	}
	nearest := saturated(math.Round(given))
	if float64(nearest) != given {
		in.skip("the exact priority of %s, which is %d here", it.label, nearest)
	}
	return nearest
}

// noteZeros reports the limits of 0 that mean no limit here.
func (in *Import) noteZeros(it *item, settings Table, prefix string, isForStreams bool) {
	names := []string{prefix + "consumer-timeout"}
	if isForStreams {
		names = append(names, prefix+"max-length-bytes")
	}
	for _, name := range names {
		value, _ := message.Table(settings).Get(name)
		if n, ok := value.Int(); ok && n == 0 {
			in.skip("the %s of %s: here 0 means no limit", name, it.label)
		}
	}
}

// isFirst reports whether a queue or an exchange is declared for the first time. As in RabbitMQ, the first one counts.
func (in *Import) isFirst(it *item, key named, declaration string) bool {
	first, found := in.declared[key]
	if !found {
		in.declared[key] = declaration
	} else if first != declaration {
		in.skip("a second %s, which differs from the first", it.label)
	}
	return !found
}

func (in *Import) addExchange(it *item) {
	x := Exchange{Name: nameOf(it, "exchange"), Type: it.text("type")}
	var ok bool
	if x.Vhost, ok = in.place(it, it.label); !ok || x.Name == "" {
		return
	}
	key := named{x.Vhost, "exchange", x.Name}
	if err := codec.CheckName("exchange", x.Name); err != nil {
		in.leaveOut(it, key, err)
		return
	}
	standardType := core.StandardExchangeType(x.Name)
	if standardType == "" && strings.HasPrefix(x.Name, reservedPrefix) {
		in.leaveOut(it, key, errors.New("the name is reserved"))
		return
	}
	x.Durable, x.AutoDelete, x.Internal = new(in.flag(it, "durable", true)), in.flag(it, "auto_delete", false), in.flag(it, "internal", false)
	x.Arguments = in.arguments(it)
	defined := withUsableArguments(in, it, "argument", &x, &x.Arguments, Exchange.Definition)
	switch kind := defined.Options.Type; {
	case standardType != "" && defined.Options != core.ExchangeOptions{Type: standardType}:
		in.skip("the options of %s: a standard exchange cannot be changed", it.label)
	case strings.HasPrefix(kind, "x-") && !core.KnowsExchangeType(kind):
		in.leaveOut(it, key, fmt.Errorf("only RabbitMQ has the type %.64q", kind))
	case in.isFirst(it, key, option.JSON(defined.Options)):
		in.Exchanges = append(in.Exchanges, defined)
	}
}

func (in *Import) addQueue(it *item) {
	q := Queue{Name: nameOf(it, "queue")}
	var ok bool
	if q.Vhost, ok = in.place(it, it.label); !ok {
		return
	}
	q.Durable, q.AutoDelete, q.Arguments = new(in.flag(it, "durable", true)), in.flag(it, "auto_delete", false), in.arguments(it)
	key, described := named{q.Vhost, "queue", q.Name}, shortType(it.get("type").Text())
	if err := whySkipped(q, described); err != nil {
		in.leaveOut(it, key, err)
		return
	}
	// RabbitMQ reads neither the member type nor a default type outside a vhost's metadata. So those count only if they fit.
	if _, hasArgument := message.Table(q.Arguments).Get(typeArgument); described != "" && !hasArgument {
		if slices.Contains(queueTypes, described) && q.isValidAs(described) {
			q.Type = described
		} else {
			in.skip("the type %.64q of %s, which the queue cannot have", described, it.label)
		}
	}
	loose, isExclusive := in.looseTypes[q.Vhost], bool(in.flag(it, "exclusive", false))
	if q.Type == "" && (isExclusive || loose != "" && !q.isValidAs(loose)) {
		q.Arguments.addText(typeArgument, classicType)
	}
	defined := withUsableArguments(in, it, "argument", &q, &q.Arguments, Queue.Definition)
	in.noteZeros(it, q.Arguments, "x-", defined.Kind == core.StreamKind)
	if in.isFirst(it, key, option.JSON(defined.Queue)+option.JSON(defined.Stream)) {
		in.Queues = append(in.Queues, defined)
	}
}

// isValidAs reports whether an import could give the queue a type.
func (q Queue) isValidAs(kind string) bool {
	_, err := q.withType(kind)
	return err == nil || passesInRabbitMQ(err)
}

// whySkipped says why a queue is not imported, or returns nil. described is its member type.
func whySkipped(q Queue, described string) error {
	argument, _ := message.Table(q.Arguments).Get(typeArgument)
	switch kind := argument.String(); {
	case strings.HasPrefix(q.Name, reservedPrefix):
		return errors.New("the server made it for a client")
	case strings.HasPrefix(q.Name, mqttPrefix) || strings.Contains(strings.ToLower(described+kind), "mqtt"):
		return errors.New("it holds an MQTT session, which its client must start again")
	case (kind == quorumType || kind == streamType) && (q.Durable.isFalse() || bool(q.AutoDelete)):
		return fmt.Errorf("a %s queue must be durable and not auto-delete, so RabbitMQ does not create it either", kind)
	}
	return codec.CheckName("queue", q.Name)
}

func (in *Import) addBinding(it *item) {
	b := Binding{
		Source: it.text("source"), Destination: it.text("destination"), DestinationType: it.text("destination_type"),
		RoutingKey: it.text("routing_key"), Arguments: it.table("arguments"),
	}
	var ok bool
	if b.Vhost, ok = in.place(it, fmt.Sprintf("a binding from %.255q to %.255q", b.Source, b.Destination)); !ok {
		return
	}
	size, unfit := codec.Measure(message.Table(b.Arguments))
	switch {
	case b.DestinationType != "queue" && b.DestinationType != "exchange":
		it.fail(fault.Invalid("destination_type must be queue or exchange"))
	case b.Source == "" && b.DestinationType == "queue" && b.RoutingKey == b.Destination: // every queue has this binding
	case b.Source == "" || b.Destination == "" && b.DestinationType == "exchange":
		in.skip("%s: the default exchange has no bindings", it.label)
	case in.isMissing(named{b.Vhost, "exchange", b.Source}) || in.isMissing(named{b.Vhost, b.DestinationType, b.Destination}):
		in.skip("%s, one of which is missing here", it.label)
	case len(b.RoutingKey) > codec.MaxShortText || unfit != nil || size > core.MaxHeaderBytes:
		in.skip("%s, whose key or arguments are too large for AMQP", it.label)
	default:
		in.Bindings = append(in.Bindings, b.Definition())
	}
}

// isMissing reports whether the end of a binding was skipped, or is one that RabbitMQ makes by itself and coney does not.
func (in *Import) isMissing(end named) bool {
	isStandard := end.kind == "exchange" && core.StandardExchangeType(end.name) != ""
	return in.missing[end] || strings.HasPrefix(end.name, reservedPrefix) && !isStandard
}
