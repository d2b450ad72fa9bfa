package amqp10

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"sort"
	"strings"
	"testing"
	"time"

	stock "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/proto"
	"github.com/coney/coney/internal/proto/mqttmsg"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/message"
)

// received returns m as the stock client decodes it.
func received(tb testing.TB, m *message.Message) (got stock.Message) {
	tb.Helper()
	data := Append([]byte("before"), m)
	if err := got.UnmarshalBinary(bytes.TrimPrefix(data, []byte("before"))); err != nil {
		tb.Fatalf("the stock client cannot read %q: %v", data, err)
	}
	return got
}

func fromMQTT(qos byte, p *mqttwire.Properties, present ...mqttwire.Property) message.Message {
	for _, id := range present {
		p.Set(id)
	}
	return *mqttmsg.ToMessage(&mqttwire.Publish{Topic: "a/b", QoS: qos, Properties: p, Payload: []byte("hello")})
}

// conversions have the sections that RabbitMQ 4.2.5 gives a stream client, except where docs/conversions.md names a
// difference. Unless a case says otherwise, the body is "hello", and the header is that of a durable message.
var conversions = []struct {
	name string
	m    message.Message
	want stock.Message
}{
	{name: "only a body"},
	{name: "a long body", m: message.Message{Body: []byte(longText)}, want: stock.Message{Data: [][]byte{[]byte(longText)}}},
	{name: "properties",
		m: message.Message{
			Transient: true, Priority: 7, TTL: time.Minute, MessageID: "m", UserID: "guest", ReplyTo: "a b/c+é", CorrelationID: uuidText,
			ContentType: "text/plain", ContentEncoding: "gzip", Timestamp: 1_700_000_000, AppID: "app", Type: "t"},
		want: stock.Message{
			Header: &stock.MessageHeader{Priority: 7, TTL: time.Minute, FirstAcquirer: true}, Annotations: stock.Annotations{"x-basic-type": "t"},
			Properties: &stock.MessageProperties{MessageID: "m", UserID: []byte("guest"), ReplyTo: "/queues/a%20b%2Fc%2B%C3%A9", CorrelationID: uuid,
				ContentType: "text/plain", ContentEncoding: "gzip", CreationTime: moment.Truncate(time.Second), GroupID: "app"}}},
	{name: "headers",
		m: message.Message{Headers: table(
			"a", message.IntOf(message.KindInt8, -1), "b", message.IntOf(message.KindUint8, 255), "c", message.IntOf(message.KindInt16, -2),
			"d", message.IntOf(message.KindUint16, 2), "e", message.IntOf(message.KindInt32, -3), "f", message.IntOf(message.KindInt32, -300),
			"g", message.IntOf(message.KindUint32, 200), "h", message.IntOf(message.KindUint32, 4e9), "i", message.Int(-4), "j", message.Int(128),
			"k", message.Float32(1.5), "l", message.Float(2.5), "m", message.Bool(true), "n", message.Value{}, "o", longText, "p", "\xff",
			"q", "a\x00", "r", strings.Repeat("x", 4097), "s", message.Bytes([]byte("b")), "t", message.IntOf(message.KindTime, 1_700_000_000),
			"u", message.Array(), "v", message.Nested(nil))},
		want: stock.Message{ApplicationProperties: map[string]any{
			"a": int8(-1), "b": uint8(255), "c": int16(-2), "d": uint16(2), "e": int32(-3), "f": int32(-300), "g": uint32(200), "h": uint32(4e9),
			"i": int64(-4), "j": int64(128), "k": float32(1.5), "l": 2.5, "m": true, "n": nil, "o": longText, "p": []byte{255},
			"q": []byte("a\x00"), "r": bytes.Repeat([]byte("x"), 4097), "s": []byte("b"), "t": moment.Truncate(time.Second)}}},
	{name: "annotations",
		m: message.Message{Headers: table(
			"CC", message.Array(message.String("k")), "x-exchange", "replaced", "x-routing-key", "replaced",
			"x-table", message.Nested(table("k", message.Array(message.String(longText), message.Nested(table("n", message.Int(1)))))))},
		want: stock.Message{Annotations: stock.Annotations{
			"x-cc": []any{"k"}, "x-table": map[string]any{"k": []any{longText, map[string]any{"n": int64(1)}}}}}},
	{name: "an encoded body", m: message.Message{Type: "amqp-1.0", Body: []byte(section(sectionValue, "\xa1\x01v"))},
		want: stock.Message{Value: "v", Annotations: stock.Annotations{"x-basic-type": "amqp-1.0"}}},
	{name: "MQTT with QoS 0", m: fromMQTT(0, nil), want: stock.Message{Header: &stock.MessageHeader{Priority: 4, FirstAcquirer: true}}},
	{name: "MQTT's properties",
		m: fromMQTT(1, &mqttwire.Properties{ContentType: "text/plain", ResponseTopic: "r/s t", CorrelationData: []byte("c"), User: []mqttwire.UserProperty{
			{Name: "a", Value: "first"}, {Name: "a", Value: "second"}, {Name: "x-b", Value: "b"}, {Name: longText, Value: strings.Repeat("x", 4097)},
		}}, mqttwire.PropContentType, mqttwire.PropResponseTopic, mqttwire.PropCorrelationData, mqttwire.PropPayloadFormat),
		want: stock.Message{
			Annotations: stock.Annotations{"x-b": "b"}, ApplicationProperties: map[string]any{"a": "first", longText: strings.Repeat("x", 4097)},
			Properties: &stock.MessageProperties{ContentType: "text/plain", ReplyTo: "/exchanges/amq.topic/r.s%20t", CorrelationID: []byte("c")}}},

	// These differ from RabbitMQ.
	{name: "a dead letter", m: message.Message{Headers: table("x-death", deathValue)},
		want: stock.Message{Header: &stock.MessageHeader{Durable: true, Priority: 4}, Annotations: stock.Annotations{"x-opt-deaths": []any{map[string]any{
			"ttl": uint32(9), "count": uint64(2), "reason": "expired", "queue": "q", "first-time": time.Unix(1, 0).UTC(),
			"last-time": time.Unix(1, 0).UTC(), "exchange": "e", "routing-keys": []any{"k"}}}}}},
	{name: "text that is not UTF-8",
		m: message.Message{MessageID: "\xff", ContentType: "\xff", AppID: "\xff", Type: "\xff", Headers: table("\xff", "first", "\xfe", "second")},
		want: stock.Message{Annotations: stock.Annotations{"x-basic-type": []byte{255}}, ApplicationProperties: map[string]any{"\ufffd": "first"},
			Properties: &stock.MessageProperties{MessageID: []byte{255}, ContentType: "\ufffd", GroupID: "\ufffd"}}},
	{name: "a relayed message", m: message.Message{Headers: table(codec.PathHeader, message.Array(message.String("step")))}},
	{name: "odd values",
		m: message.Message{Type: "amqp-1.0", TTL: 100 * 24 * time.Hour, MessageID: "urn:uuid:" + strings.Repeat("z", 36),
			Headers: table("a", message.Decimal(-150, 2), "a", "repeated")},
		want: stock.Message{
			Header:      &stock.MessageHeader{Durable: true, Priority: 4, TTL: math.MaxUint32 * time.Millisecond, FirstAcquirer: true},
			Annotations: stock.Annotations{"x-basic-type": "amqp-1.0"}, ApplicationProperties: map[string]any{"a": -1.5},
			Properties: &stock.MessageProperties{MessageID: "urn:uuid:" + strings.Repeat("z", 36)}}},
}

func TestAppendConverts(t *testing.T) {
	for _, c := range conversions {
		t.Run(c.name, func(t *testing.T) {
			if c.m.Body == nil {
				c.m.Body = []byte("hello")
			}
			if c.want.Data == nil && c.want.Value == nil {
				c.want.Data = helloData
			}
			if c.want.Header == nil {
				c.want.Header = &stock.MessageHeader{Durable: true, Priority: 4, FirstAcquirer: true} // 4 is the default
			}
			annotations := stock.Annotations{"x-exchange": c.m.Exchange, "x-routing-key": c.m.Key}
			for name, value := range c.want.Annotations {
				annotations[name] = value
			}
			c.want.Annotations = annotations
			if got := received(t, &c.m); !reflect.DeepEqual(got, c.want) {
				t.Errorf("got  %+v %+v %+v\nwant %+v %+v %+v", got, got.Header, got.Properties, c.want, c.want.Header, c.want.Properties)
			}
		})
	}
}

func TestAChangedMessageIsConvertedAgain(t *testing.T) {
	changes := map[string]func(*message.Message){
		"header added": func(m *message.Message) { m.Headers = m.Headers.With("new", message.Int(1)) },
		"header set":   func(m *message.Message) { m.Headers = m.Headers.With("attempt", message.Int(2)) },
		"header type":  func(m *message.Message) { m.Headers = m.Headers.With("attempt", message.IntOf(message.KindInt8, 1)) },
		"timestamp":    func(m *message.Message) { m.Timestamp++ },
		"ttl":          func(m *message.Message) { m.TTL = time.Second },
		"priority":     func(m *message.Message) { m.Explicit |= message.Priority },
		"longer body":  func(m *message.Message) { m.Body = []byte(longText) },
	}
	for _, p := range codec.TextProperties {
		changes[p.Name] = func(m *message.Message) { *p.Field(m) = "changed" }
	}
	expectConverted := func(name, sent string, change func(*message.Message)) {
		m := decode(t, sent)
		change(m)
		got := Append(nil, m)
		if m.Envelope = ""; !bytes.Equal(got, Append(nil, m)) {
			t.Errorf("after a change to %s, a client got %.100q", name, got)
		}
	}
	for name, change := range changes {
		for _, sent := range []string{hello, typical, "not AMQP"} {
			expectConverted(name, sent, change)
		}
	}
	expectConverted("a byte of the body", typical, func(m *message.Message) { m.Body[0]++ })
	expectConverted("durability", typical, func(m *message.Message) { m.Transient = false })
}

func TestWhatTheBrokerAddsIsNoChange(t *testing.T) {
	for _, sent := range []string{hello, typical, "not AMQP"} {
		m := decode(t, sent)
		m.Exchange, m.Key = "e", "k"
		for _, name := range []string{codec.FilterHeader, codec.ViaHeader, codec.PathHeader} {
			m.Headers = m.Headers.With(name, message.String("added"))
		}
		if got := Append(nil, m); string(got) != sent {
			t.Errorf("%q came back as %q", sent, got)
		}
	}
}

func TestWhateverCanBeStoredFitsInAPut(t *testing.T) {
	for _, headerBytes := range []int{0, 60 << 10, 110 << 10} {
		withFooter := func(size int) *message.Message {
			return decode(t, annotated(str(strings.Repeat("\xff", headerBytes)))+section(sectionFooter, mapOf(sym("a"), str(strings.Repeat("f", size)))))
		}
		const step = 8 << 10
		size := step * (sort.Search(128, func(n int) bool { return errors.Is(core.CheckStorable(withFooter(n*step)), message.ErrTooLarge) }) - 1)
		const roomForTheRest = 40 << 10
		if head := proto.AppendPutOptions(nil, false, nil, withFooter(size)); len(head) > 1<<20-roomForTheRest {
			t.Errorf("headers of %d bytes and a footer of %d need a head of %d", headerBytes, size, len(head))
		}
	}
}

// An envelope can come from any client.
func FuzzEnvelope(f *testing.F) {
	for _, sent := range []string{hello, typical, "not AMQP"} {
		m := decode(f, sent)
		f.Add(m.Envelope, m.Body)
		f.Add(m.Envelope[:len(m.Envelope)-1], m.Body)
		f.Add(m.Envelope+"\xff\xff\xff\xff\xff\xff\xff\xff", m.Body)
	}
	f.Fuzz(func(t *testing.T, envelope string, body []byte) {
		m := &message.Message{Envelope: envelope, Body: body, Transient: true}
		got := Append(nil, m)
		if core.CheckStorable(m) == nil {
			return
		}
		if m.Envelope = ""; len(envelope) < 100_000 && !bytes.Equal(got, Append(nil, m)) {
			t.Errorf("the refused envelope %q gave %q", envelope, got)
		}
	})
}
