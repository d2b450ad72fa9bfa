package amqp10

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	stock "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/message"
)

// encoded returns a message as the stock client encodes it.
func encoded(m stock.Message) string {
	data, err := m.MarshalBinary()
	if err != nil {
		panic(err)
	}
	return string(data)
}

// These write the encodings that the stock client does not.
func sized(code byte, content string) string {
	return string(binary.BigEndian.AppendUint32([]byte{code | wide}, uint32(len(content)))) + content
}

func counted(code byte, count int, content ...string) string {
	return sized(code, string(binary.BigEndian.AppendUint32(nil, uint32(count)))+strings.Join(content, ""))
}

func str(s string) string                    { return sized(codeString, s) }
func sym(s string) string                    { return sized(codeSymbol, s) }
func listOf(values ...string) string         { return counted(codeList, len(values), values...) }
func mapOf(entries ...string) string         { return counted(codeMap, len(entries), entries...) }
func section(kind byte, value string) string { return "\x00\x53" + string([]byte{kind}) + value }
func annotated(value string) string {
	return section(sectionAnnotations, mapOf(sym("x-a"), value)) + hello
}

func nested(depth int) string {
	if depth == 1 {
		return listOf()
	}
	return listOf(nested(depth - 1))
}

const (
	hello    = "\x00\x53\x75\xa0\x05hello"
	null     = "\x40"
	uuidText = "urn:uuid:00010203-0405-0607-0809-0a0b0c0d0e0f"
)

var (
	helloData = [][]byte{[]byte("hello")}
	uuid      = stock.UUID{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
	moment    = time.UnixMilli(1_700_000_000_999).UTC()
	longText  = strings.Repeat("x", 256)

	typical = encoded(stock.Message{
		Properties:            &stock.MessageProperties{MessageID: "order-1234567", ContentType: "application/json", CreationTime: moment},
		ApplicationProperties: map[string]any{"region": "eu-west", "tenant": "acme", "attempt": int64(1)},
		Data:                  [][]byte{make([]byte, 128)},
	})
)

func table(namesAndValues ...any) (t message.Table) {
	for pair := range slices.Chunk(namesAndValues, 2) {
		v, ok := pair[1].(message.Value)
		if !ok {
			v = message.String(pair[1].(string))
		}
		t = append(t, message.Field{Name: pair[0].(string), Value: v})
	}
	return t
}

// decodings have the messages that RabbitMQ 4.2.5 gives an AMQP 0-9-1 consumer, except where docs/conversions.md names a
// difference. The body is "hello" unless a case has one. A message is transient unless its case is durable.
var decodings = []struct {
	name, sent string
	want       message.Message
	durable    bool
}{
	{name: "short data", sent: hello},
	{name: "long data", sent: section(sectionData, sized(codeBinary, "hello"))},
	{name: "empty data", sent: "\x00\x53\x75\xa0\x00", want: message.Message{Body: []byte{}}},
	{name: "several data sections", sent: encoded(stock.Message{Data: [][]byte{[]byte("he"), nil, []byte("llo")}})},
	{name: "other descriptors", want: message.Message{MessageID: "a"},
		sent: "\x00\x80\x00\x00\x00\x00\x00\x00\x00\x73" + listOf(str("a")) + "\x00" + sym("amqp:data:binary") + "\xa0\x05hello"},
	{name: "sections that are not shown", sent: encoded(stock.Message{
		DeliveryAnnotations: stock.Annotations{"x-a": "b"}, Data: helloData, Footer: stock.Annotations{"x-c": "d"}})},
	{name: "a value and a footer", sent: section(sectionProperties, "\x45") + section(sectionValue, str("v")) + section(sectionFooter, mapOf()),
		want: message.Message{Type: "amqp-1.0", Body: []byte(section(sectionValue, str("v")) + section(sectionFooter, mapOf()))}},
	{name: "sequences", sent: strings.Repeat(section(sectionSequence, listOf(null)), 2),
		want: message.Message{Type: "amqp-1.0", Body: []byte(strings.Repeat(section(sectionSequence, listOf(null)), 2))}},
	{name: "a header", durable: true, want: message.Message{Priority: 7, TTL: time.Minute},
		sent: encoded(stock.Message{Header: &stock.MessageHeader{Durable: true, Priority: 7, TTL: time.Minute, DeliveryCount: 3}, Data: helloData})},
	{name: "a header of zeros", sent: section(sectionHeader, listOf("\x42", "\x50\x00", "\x43")) + hello,
		want: message.Message{Explicit: message.Transient | message.Priority | message.TTL}},
	{name: "properties", sent: encoded(stock.Message{Data: helloData, Properties: &stock.MessageProperties{
		MessageID: "m", UserID: []byte("guest"), To: "to", Subject: "subject", ReplyTo: "r", CorrelationID: "c", ContentType: "text/plain",
		ContentEncoding: "gzip", AbsoluteExpiryTime: moment, CreationTime: moment, GroupID: "g", GroupSequence: 4, ReplyToGroupID: "rg"}}),
		want: message.Message{MessageID: "m", UserID: "guest", ReplyTo: "r", CorrelationID: "c", ContentType: "text/plain",
			ContentEncoding: "gzip", Timestamp: 1_700_000_000, AppID: "g"}},
	{name: "empty properties", sent: section(sectionProperties, listOf(str(""), null, null, null, str(""))) + hello,
		want: message.Message{Explicit: message.MessageID | message.ReplyTo}},
	{name: "ids that become text", want: message.Message{MessageID: uuidText, CorrelationID: "18446744073709551615", ReplyTo: "a b/c"},
		sent: encoded(stock.Message{Data: helloData, Properties: &stock.MessageProperties{
			MessageID: uuid, CorrelationID: uint64(math.MaxUint64), ReplyTo: "/queues/a%20b%2Fc"}})},
	{name: "properties that do not fit", want: message.Message{Headers: table("x-correlation-id", longText, "x-message-id", message.Bytes([]byte{255}))},
		sent: encoded(stock.Message{Data: helloData, Properties: &stock.MessageProperties{
			MessageID: []byte{255}, CorrelationID: longText, UserID: []byte{255}, ReplyTo: "/queues/%", GroupID: longText}})},
	{name: "application properties", sent: encoded(stock.Message{Data: helloData, ApplicationProperties: map[string]any{
		"a": int8(-1), "b": uint8(255), "c": int16(-2), "d": uint16(2), "e": int32(-3), "f": int32(-300), "g": uint32(0), "h": uint32(4e9),
		"i": int64(-4), "j": int64(math.MinInt64), "k": uint64(5), "l": float32(1.5), "m": 2.5, "n": true, "o": false, "p": nil,
		"q": "text", "r": []byte{255}, "s": moment, "t": math.NaN(), longText: "left out"}}),
		want: message.Message{Headers: table(
			"a", message.IntOf(message.KindInt8, -1), "b", message.IntOf(message.KindUint8, 255), "c", message.IntOf(message.KindInt16, -2),
			"d", message.IntOf(message.KindUint16, 2), "e", message.IntOf(message.KindInt32, -3), "f", message.IntOf(message.KindInt32, -300),
			"g", message.IntOf(message.KindUint32, 0), "h", message.IntOf(message.KindUint32, 4e9), "i", message.Int(-4),
			"j", message.Int(math.MinInt64), "k", message.Int(5), "l", message.Float32(1.5), "m", message.Float(2.5), "n", message.Bool(true),
			"o", message.Bool(false), "p", message.Value{}, "q", "text", "r", "\xff", "s", message.IntOf(message.KindTime, 1_700_000_000))}},
	{name: "annotations", sent: encoded(stock.Message{Data: helloData, ApplicationProperties: map[string]any{"x-both": "property"},
		Annotations: stock.Annotations{
			"x-both": "annotation", "x-cc": []any{"k"}, "x-death": "left out", "x-opt-rabbitmq-received-time": moment,
			"x-array": []int32{1000}, "x-map": map[string]any{"k": []any{true, nil}}, "x-exchange": "", "x-routing-key": "k"}}),
		want: message.Message{Headers: table(
			"CC", message.Array(message.String("k")), "timestamp_in_ms", message.Int(moment.UnixMilli()),
			"x-array", message.Array(message.IntOf(message.KindInt32, 1000)), "x-both", "annotation",
			"x-map", message.Nested(table("k", message.Array(message.Bool(true), message.Value{}))))}},
	{name: "basic annotations", durable: true, want: message.Message{Type: "t", Priority: 3, TTL: time.Second},
		sent: encoded(stock.Message{Data: helloData, Annotations: stock.Annotations{
			"x-basic-type": "t", "x-basic-delivery-mode": uint8(2), "x-basic-priority": uint8(3), "x-basic-expiration": "1000"}})},
	{name: "deaths", want: message.Message{Headers: table("x-death", deathValue)},
		sent: section(sectionAnnotations, mapOf(sym("x-opt-deaths"), counted(codeArray, 1, mapOf(
			sym("ttl"), "\x52\x09", sym("queue"), str("q"), sym("reason"), sym("expired"), sym("count"), "\x53\x02",
			sym("first-time"), "\x83\x00\x00\x00\x00\x00\x00\x03\xe8", sym("last-time"), "\x83\x00\x00\x00\x00\x00\x00\x07\xd0",
			sym("exchange"), str("e"), sym("routing-keys"), counted(codeArray, 1, str("k")))))) + hello},
	{name: "a wrong count", sent: section(sectionApplicationProperties, counted(codeMap, 1, str("a"), str("b"))) + hello,
		want: message.Message{Headers: table("a", "b")}},

	// RabbitMQ cannot convert these.
	{name: "values with no header type", want: message.Message{Headers: table("x-a", message.Array(message.String(uuidText)))},
		sent: annotated(listOf("\x73\x00\x00\x00a", "\x00\x00\x44\x40"+str("described"), "\x98"+string(uuid[:]), "\x74\x00\x00\x00\x00"))},
	{name: "a reserved annotation", sent: section(sectionAnnotations, mapOf(sym("plain"), str("left out"))) + hello},
	{name: "a long content type", sent: section(sectionProperties, listOf(null, null, null, null, null, null, sym(longText))) + hello},
	{name: "no body", sent: section(sectionProperties, listOf(str("m"))), want: message.Message{MessageID: "m", Body: []byte{}}},
	{name: "nothing", sent: "", want: message.Message{Body: []byte{}}},
}

var deathValue = message.Array(message.Nested(table("original-expiration", "9", "count", message.Int(2), "reason", "expired", "queue", "q",
	"time", message.IntOf(message.KindTime, 1), "exchange", "e", "routing-keys", message.Array(message.String("k")))))

var malformed = []string{
	"plain text", "\x00", hello[:len(hello)-1], hello + "!", section(sectionData, str("not binary")), section(sectionFooter+1, null),
	section(sectionHeader, listOf("\x41")) + annotated("\x01"), annotated(mapOf(str("no value"))), annotated(counted(codeArray, 2, "\x50\x00")),
	section(sectionData, "\xb0\xff\xff\xff\xff"), strings.Repeat("\x00", 100_000),
}

func decode(tb testing.TB, sent string) *message.Message {
	tb.Helper()
	m := new(message.Message)
	if _, err := Decode(m, []byte(sent)); err != nil {
		tb.Fatal(err)
	}
	return m
}

func expectDecoding(t *testing.T, sent string, want message.Message) {
	t.Helper()
	data, got := []byte(sent), new(message.Message)
	if _, err := Decode(got, data); err != nil {
		t.Fatal(err)
	}
	got.Body = bytes.Clone(got.Body)
	clear(data) // only the body may share its memory
	if back := Append(nil, got); string(back) != sent {
		t.Errorf("%.200q came back as %.200q", sent, back)
	}
	if want.Envelope = got.Envelope; !reflect.DeepEqual(*got, want) {
		t.Errorf("got  %+v\nwant %+v", *got, want)
	}
}

func TestDecode(t *testing.T) {
	for _, c := range decodings {
		t.Run(c.name, func(t *testing.T) {
			if c.want.Transient = !c.durable; c.want.Body == nil {
				c.want.Body = []byte("hello")
			}
			expectDecoding(t, c.sent, c.want)
		})
	}
}

func TestBytesThatAreNotAMQPBecomeTheBody(t *testing.T) {
	for _, sent := range malformed {
		expectDecoding(t, sent, message.Message{Body: []byte(sent), Transient: true})
	}
}

func TestDecodeRefusesTooManyValuesAndTooDeepNesting(t *testing.T) {
	if err := core.CheckStorable(decode(t, annotated(nested(codec.MaxDepth-1)))); err != nil {
		t.Errorf("the deepest headers: %v", err)
	}
	for name, sent := range map[string]string{
		"nesting":                 annotated(nested(codec.MaxDepth)),
		"an array of empty items": annotated(counted(codeArray, math.MaxInt32, null)),
		"arrays of empty items":   annotated(listOf(slices.Repeat([]string{counted(codeArray, 1000, null)}, 1000)...)),
		"a list":                  annotated(listOf(slices.Repeat([]string{null}, maxValues)...)),
		"data sections":           strings.Repeat(hello, maxValues+1),
	} {
		if _, err := Decode(new(message.Message), []byte(sent)); !errors.Is(err, message.ErrTooLarge) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestALoneDataSectionCostsNothing(t *testing.T) {
	for _, sent := range []string{hello, section(sectionData, sized(codeBinary, "hello"))} {
		data, out, m := []byte(sent), make([]byte, 0, 64), new(message.Message)
		allocations := testing.AllocsPerRun(10, func() {
			*m = message.Message{}
			_, _ = Decode(m, data) // a failure shows in out
			out = Append(out[:0], m)
		})
		columns := new(format.Coder).Encode(m, format.Stamp{Flags: format.FlagsOf(m, "")})
		if allocations != 0 || string(out) != sent || !columns.Bare() {
			t.Errorf("%q took %v allocations and the columns %+v, and came back as %q", sent, allocations, columns, out)
		}
	}
}

// throughRow returns m as it is read from its row.
func throughRow(m *message.Message) *message.Message {
	var coder format.Coder
	stamp := format.Stamp{Flags: format.FlagsOf(m, "")}
	return coder.Decode(new(coder.Encode(m, stamp)), stamp, "")
}

func FuzzDecode(f *testing.F) {
	for _, c := range decodings {
		f.Add([]byte(c.sent))
	}
	for _, sent := range malformed {
		f.Add([]byte(sent[:min(len(sent), 100)]))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m := new(message.Message)
		_, err := Decode(m, data)
		if err == nil {
			err = core.CheckStorable(m)
		}
		if errors.Is(err, message.ErrTooLarge) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		if back := Append(nil, throughRow(m)); !bytes.Equal(back, data) {
			t.Fatalf("%q came back as %q", data, back)
		}
		if m.Envelope = ""; m.Type != encodedType {
			received(t, m)
		}
	})
}

func Benchmark(b *testing.B) {
	converted := decode(b, typical)
	converted.Envelope = ""
	for _, c := range []struct{ name, sent string }{{"data", encoded(stock.Message{Data: [][]byte{make([]byte, 128)}})}, {"typical", typical}} {
		data, m := []byte(c.sent), new(message.Message)
		b.Run("decode/"+c.name, func(b *testing.B) {
			for b.ReportAllocs(); b.Loop(); {
				*m = message.Message{}
				if _, err := Decode(m, data); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run("append/"+c.name, func(b *testing.B) { benchmarkAppend(b, decode(b, c.sent)) })
		b.Run("row/"+c.name, func(b *testing.B) {
			m := decode(b, c.sent)
			for b.ReportAllocs(); b.Loop(); {
				throughRow(m)
			}
		})
	}
	b.Run("convert/data", func(b *testing.B) { benchmarkAppend(b, &message.Message{Key: "orders", Body: converted.Body}) })
	b.Run("convert/typical", func(b *testing.B) { benchmarkAppend(b, converted) })
}

func benchmarkAppend(b *testing.B, m *message.Message) {
	b.Helper()
	var out []byte
	for b.ReportAllocs(); b.Loop(); {
		out = Append(out[:0], m)
	}
}
