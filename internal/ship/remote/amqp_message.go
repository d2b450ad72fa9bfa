package remote

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// publishing returns an item as the client library sends it for a user.
func publishing(item *Item, user string) amqp.Publishing {
	m := item.Message
	p := amqp.Publishing{
		Headers: amqpTable(m.Headers), ContentType: m.ContentType, ContentEncoding: m.ContentEncoding, DeliveryMode: amqp.Persistent,
		Priority: m.Priority, CorrelationId: m.CorrelationID, ReplyTo: m.ReplyTo, MessageId: m.MessageID, Type: m.Type, AppId: m.AppID, Body: m.Body,
	}
	if !item.Route {
		delete(p.Headers, "CC") // the default exchange would send copies to the queues that CC names
	}
	if m.Transient {
		p.DeliveryMode = amqp.Transient
	}
	if m.UserID == user { // the broker refuses any other user id
		p.UserId = m.UserID
	}
	if codec.HasTTL(m) {
		p.Expiration = strconv.FormatInt(m.TTL.Milliseconds(), 10)
	}
	if codec.Present(m)&message.Timestamp != 0 {
		p.Timestamp = time.Unix(m.Timestamp, 0)
	}
	return p
}

func amqpTable(t message.Table) amqp.Table {
	if t == nil {
		return nil
	}
	table := make(amqp.Table, len(t))
	for _, f := range slices.Backward(t) { // if a name is repeated, its first value wins
		table[f.Name] = amqpValue(f.Value)
	}
	return table
}

// amqpValue returns the Go type from which the client library takes the value's AMQP type.
func amqpValue(v message.Value) any {
	n, _ := v.Int()
	f, _ := v.Float()
	text, _ := v.Text()
	switch v.Kind() {
	case message.KindBool:
		b, _ := v.Bool()
		return b
	case message.KindInt8:
		return int8(n)
	case message.KindUint8:
		return uint8(n)
	case message.KindInt16:
		return int16(n)
	case message.KindUint16:
		return uint16(n)
	case message.KindInt32:
		return int32(n)
	case message.KindUint32:
		return uint32(n)
	case message.KindInt64:
		return n
	case message.KindFloat32:
		return float32(f)
	case message.KindFloat64:
		return f
	case message.KindDecimal:
		digits, scale, _ := v.Decimal()
		return amqp.Decimal{Scale: scale, Value: digits}
	case message.KindString:
		return text
	case message.KindBytes:
		return []byte(text)
	case message.KindTime:
		seconds, _ := v.Unix()
		return time.Unix(seconds, 0)
	case message.KindArray:
		values, _ := v.Array()
		array := make([]any, len(values))
		for i, element := range values {
			array[i] = amqpValue(element)
		}
		return array
	case message.KindTable:
		nested, _ := v.Table()
		return amqpTable(nested)
	}
	return nil
}

// deliveredMessage returns the message of a delivery. The client library does not tell an empty property from a missing
// one, and does not keep the order of the headers.
func deliveredMessage(d *amqp.Delivery) (*message.Message, error) {
	m := &message.Message{
		Exchange: d.Exchange, Key: d.RoutingKey, Body: d.Body, Headers: deliveredTable(d.Headers),
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, CorrelationID: d.CorrelationId, ReplyTo: d.ReplyTo,
		MessageID: d.MessageId, Type: d.Type, UserID: d.UserId, AppID: d.AppId, Priority: d.Priority,
		Transient: d.DeliveryMode != amqp.Persistent,
	}
	codec.MarkIfZero(m, message.Transient, d.DeliveryMode == amqp.Transient)
	if !d.Timestamp.IsZero() {
		m.Timestamp = d.Timestamp.Unix()
		codec.MarkIfZero(m, message.Timestamp, m.Timestamp == 0)
	}
	if d.Expiration != "" {
		ms, err := strconv.ParseInt(d.Expiration, 10, 64)
		if err != nil || ms < 0 || ms > math.MaxInt64/int64(time.Millisecond) {
			return nil, fmt.Errorf("the next message has the expiration %q, which is not a number of milliseconds", d.Expiration)
		}
		m.TTL = time.Duration(ms) * time.Millisecond
		codec.MarkIfZero(m, message.TTL, ms == 0)
	}
	return m, nil
}

func deliveredTable(t amqp.Table) message.Table {
	if t == nil {
		return nil
	}
	table := make(message.Table, 0, len(t))
	for _, name := range slices.Sorted(maps.Keys(t)) {
		table = append(table, message.Field{Name: name, Value: deliveredValue(t[name])})
	}
	return table
}

// deliveredValue is the reverse of amqpValue.
func deliveredValue(value any) message.Value {
	switch v := value.(type) {
	case bool:
		return message.Bool(v)
	case int8:
		return message.IntOf(message.KindInt8, int64(v))
	case uint8:
		return message.IntOf(message.KindUint8, int64(v))
	case int16:
		return message.IntOf(message.KindInt16, int64(v))
	case uint16:
		return message.IntOf(message.KindUint16, int64(v))
	case int32:
		return message.IntOf(message.KindInt32, int64(v))
	case uint32:
		return message.IntOf(message.KindUint32, int64(v))
	case int64:
		return message.IntOf(message.KindInt64, v)
	case float32:
		return message.Float32(v)
	case float64:
		return message.Float(v)
	case amqp.Decimal:
		return message.Decimal(v.Value, v.Scale)
	case string:
		return message.String(v)
	case []byte:
		return message.Bytes(v)
	case time.Time:
		return message.IntOf(message.KindTime, v.Unix())
	case []any:
		values := make([]message.Value, len(v))
		for i, element := range v {
			values[i] = deliveredValue(element)
		}
		return message.Array(values...)
	case amqp.Table:
		return message.Nested(deliveredTable(v))
	}
	return message.Value{}
}
