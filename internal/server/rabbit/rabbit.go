// Package rabbit translates between coney's options and RabbitMQ's words for them: the arguments of AMQP
// declarations, and the JSON of its definitions and management API. It has no rule of its own.
//
//   - What is exported can be imported again, and changes nothing then.
//   - What an import cannot carry over is named, never dropped in silence.
package rabbit

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/jsonx"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// Version is the release of RabbitMQ whose behaviour coney follows. Tools choose their features by it.
const Version = "4.2.5"

// Table is a table of arguments as a JSON object.
type Table message.Table

// MarshalJSON implements json.Marshaler.
func (t Table) MarshalJSON() ([]byte, error) {
	object, _ := codec.EncodeTable(message.Table(t))
	return []byte(cmp.Or(object, "{}")), nil
}

// UnmarshalJSON also accepts an empty list, which old releases of RabbitMQ wrote for an empty table.
func (t *Table) UnmarshalJSON(text []byte) error {
	if compact := strings.Join(strings.Fields(string(text)), ""); compact == "[]" || compact == "null" {
		return nil
	} else if !jsonx.IsValidObject(string(text)) {
		return fault.Invalid("%.64s is not an object", text)
	}
	table, err := codec.DecodeTable(string(text), "")
	*t = Table(table)
	return err
}

// addIfMissing adds a value, unless the table has one of that name.
func (t *Table) addIfMissing(name string, value message.Value) {
	if _, given := message.Table(*t).Get(name); !given {
		*t = append(*t, message.Field{Name: name, Value: value})
	}
}

func (t *Table) addText(name, text string) {
	if text != "" {
		t.addIfMissing(name, message.String(text))
	}
}

func (t *Table) addNumber(name string, n int64) {
	if n != 0 {
		t.addIfMissing(name, message.Int(n))
	}
}

// addLimits adds the settings that queues and policies share. Their names differ only by a prefix.
func (t *Table) addLimits(prefix string, o queue.Options) {
	if o.MessageTTL != nil {
		t.addIfMissing(prefix+"message-ttl", message.Int(o.MessageTTL.Milliseconds()))
	}
	for _, limit := range []struct {
		name string
		n    *int64
	}{{"max-length", o.MaxLength}, {"max-length-bytes", o.MaxBytes}, {"delivery-limit", o.DeliveryLimit}} {
		if limit.n != nil {
			t.addIfMissing(prefix+limit.name, message.Int(*limit.n))
		}
	}
	if o.DeadLetterExchange != nil {
		t.addIfMissing(prefix+"dead-letter-exchange", message.String(*o.DeadLetterExchange))
	}
	if o.DeadLetterKey != nil {
		t.addIfMissing(prefix+"dead-letter-routing-key", message.String(*o.DeadLetterKey))
	}
	t.addText(prefix+"dead-letter-strategy", string(o.DeadLetterStrategy))
	t.addText(prefix+"overflow", string(o.Overflow))
	t.addNumber(prefix+"expires", o.Expires.Milliseconds())
	t.addNumber(prefix+"consumer-timeout", o.AckTimeout.Milliseconds())
}

// formatInterval formats a duration of whole seconds.
func formatInterval(d time.Duration) string {
	for _, unit := range []byte("Dhms") {
		if d != 0 && d%intervalUnits[unit] == 0 {
			return strconv.FormatInt(int64(d/intervalUnits[unit]), 10) + string(unit)
		}
	}
	return ""
}

// Describe names a queue as RabbitMQ's errors do, which some applications match.
func Describe(name, vhost string) string { return "queue '" + name + "' in vhost '" + vhost + "'" }

// Queue is a queue or a stream. It is durable unless it says otherwise.
type Queue struct {
	Name       string `json:"name"`
	Vhost      string `json:"vhost,omitempty"`
	Type       string `json:"type"`
	Durable    *Bool  `json:"durable"`
	AutoDelete Bool   `json:"auto_delete"`
	Exclusive  bool   `json:"-"`
	Arguments  Table  `json:"arguments"`
}

// typedDefinition is Definition for a queue that is classic unless its arguments name a type.
func (q Queue) typedDefinition() (core.QueueDefinition, error) {
	d := core.QueueDefinition{Vhost: q.Vhost, Name: q.Name, Kind: core.QueueKind, Arguments: message.Table(q.Arguments)}
	a := arguments{table: d.Arguments, of: Describe(q.Name, q.Vhost)}
	kind, transient := a.queueType(), q.Durable.isFalse()
	switch {
	case kind == classicType || a.err != nil:
	case q.Name == "":
		return d, fault.Invalid("a %s queue cannot be named by the server", kind)
	case bool(q.AutoDelete):
		return d, fault.Invalid("invalid property 'auto-delete' for %s", a.of)
	case q.Exclusive:
		return d, fault.Invalid("invalid property 'exclusive-owner' for %s", a.of)
	case transient:
		return d, fault.Invalid("invalid property 'non-durable' for %s", a.of)
	}
	if kind == streamType {
		d.Kind, d.Stream = core.StreamKind, a.streamOptions()
	} else {
		d.Queue = a.queueOptions(kind)
		d.Queue.Transient, d.Queue.Exclusive, d.Queue.AutoDelete = transient || q.Exclusive, q.Exclusive, bool(q.AutoDelete)
	}
	return d, a.err
}

// QueueOf is the reverse of Definition. Arguments that the queue was declared with come back as they were.
func QueueOf(d core.QueueDefinition) Queue {
	o, s := d.Queue, d.Stream
	q := Queue{
		Name: d.Name, Vhost: d.Vhost, Type: cmp.Or(string(o.Type), classicType), Durable: new(Bool(!o.Transient)),
		AutoDelete: Bool(o.AutoDelete), Exclusive: o.Exclusive, Arguments: Table(d.Arguments),
	}
	if d.Kind == core.StreamKind {
		q.Type = streamType
	}
	t := &q.Arguments
	t.addText(typeArgument, q.Type)
	t.addLimits("x-", o)
	t.addNumber("x-retry-delay", o.RetryDelay.Milliseconds())
	t.addNumber("x-retry-max-delay", o.RetryMaxDelay.Milliseconds())
	t.addNumber("x-max-priority", int64(o.MaxPriority))
	t.addNumber("x-max-length-bytes", s.MaxBytes)
	t.addNumber("x-stream-max-segment-size-bytes", s.SegmentBytes)
	t.addNumber("x-coney-max-length", s.MaxLength)
	t.addText("x-max-age", formatInterval(s.MaxAge))
	if s.MaxAge%time.Second != 0 {
		t.addNumber("x-coney-max-age", s.MaxAge.Milliseconds())
	}
	if o.SingleActive {
		t.addIfMissing("x-single-active-consumer", message.Bool(true))
	}
	if s.Record {
		t.addIfMissing("x-coney-record", message.Bool(true))
	}
	return q
}

// Exchange is an exchange. It is durable unless it says otherwise.
type Exchange struct {
	Name       string `json:"name"`
	Vhost      string `json:"vhost,omitempty"`
	Type       string `json:"type"`
	Durable    *Bool  `json:"durable"`
	AutoDelete Bool   `json:"auto_delete"`
	Internal   Bool   `json:"internal"`
	Arguments  Table  `json:"arguments"`
}

// Definition returns the exchange in coney's terms, or what is wrong with its arguments.
func (x Exchange) Definition() (core.ExchangeDefinition, error) {
	a := arguments{table: message.Table(x.Arguments), of: "exchange '" + x.Name + "'"}
	o := a.exchangeOptions(x.Type)
	o.Transient, o.AutoDelete, o.Internal = x.Durable.isFalse(), bool(x.AutoDelete), bool(x.Internal)
	return core.ExchangeDefinition{Vhost: x.Vhost, Name: x.Name, Options: o, Arguments: a.table}, a.err
}

// ExchangeOf is the reverse of Definition.
func ExchangeOf(d core.ExchangeDefinition) Exchange {
	o := d.Options
	x := Exchange{d.Name, d.Vhost, o.Type, new(Bool(!o.Transient)), Bool(o.AutoDelete), Bool(o.Internal), Table(d.Arguments)}
	x.Arguments.addText("alternate-exchange", o.Alternate)
	if o.Delayed {
		x.Type = "x-delayed-message"
		x.Arguments.addText("x-delayed-type", o.Type)
	}
	return x
}

// Binding is a binding in RabbitMQ's JSON.
type Binding struct {
	Source          string `json:"source"`
	Vhost           string `json:"vhost,omitempty"`
	Destination     string `json:"destination"`
	DestinationType string `json:"destination_type"`
	RoutingKey      string `json:"routing_key"`
	Arguments       Table  `json:"arguments"`
}

// Definition returns the binding in coney's terms.
func (b Binding) Definition() core.BindingDefinition {
	return core.BindingDefinition{Vhost: b.Vhost, Binding: core.Binding{
		Exchange: b.Source, Destination: b.Destination, ToExchange: b.DestinationType == "exchange", Key: b.RoutingKey, Headers: message.Table(b.Arguments),
	}}
}

// BindingOf is the reverse of Definition.
func BindingOf(d core.BindingDefinition) Binding {
	b := Binding{d.Exchange, d.Vhost, d.Destination, "queue", d.Key, Table(d.Headers)}
	if d.ToExchange {
		b.DestinationType = "exchange"
	}
	return b
}
