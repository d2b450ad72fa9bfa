package mqttmsg

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/message"
)

func TestAPublishComesBackFromTheFileAsItWasSent(t *testing.T) {
	text := rapid.SampledFrom([]string{"a", "é.b/c", "CC", "x-delay", "x-mqtt-qos", strings.Repeat("long", 100)})
	rapid.Check(t, func(t *rapid.T) {
		p := &mqttwire.Properties{
			PayloadFormat: rapid.ByteMax(1).Draw(t, "format"), MessageExpiry: rapid.Uint32Range(1, 1e8).Draw(t, "expiry"),
			ContentType: rapid.OneOf(text, rapid.Just("")).Draw(t, "type"), ResponseTopic: text.Draw(t, "response"),
			CorrelationData: rapid.SliceOfN(rapid.Byte(), 0, 300).Draw(t, "correlation"),
		}
		for _, id := range []mqttwire.Property{
			mqttwire.PropPayloadFormat, mqttwire.PropMessageExpiry, mqttwire.PropContentType, mqttwire.PropResponseTopic, mqttwire.PropCorrelationData,
		} {
			if rapid.Bool().Draw(t, id.String()) {
				p.Set(id)
			}
		}
		for range rapid.IntRange(0, 4).Draw(t, "users") {
			p.User = append(p.User, mqttwire.UserProperty{Name: text.Draw(t, "name"), Value: text.Draw(t, "value")})
		}
		sent := (&mqttwire.Publish{
			Topic: text.Draw(t, "topic"), Payload: []byte("x"), QoS: rapid.ByteMax(2).Draw(t, "qos"), Retain: rapid.Bool().Draw(t, "retain"), PacketID: 1, Properties: p,
		}).Append(nil, mqttwire.V5)

		var packet mqttwire.Publish
		input := bytes.NewBuffer(sent)
		h, err := mqttwire.ReadHeader(input)
		if err := cmp.Or(err, packet.Decode(mqttwire.V5, h, input.Bytes())); err != nil {
			t.Fatal(err)
		}
		m := ToMessage(&packet)
		stored := &message.Message{Key: m.Key, Body: m.Body}
		properties, headers := codec.Encode(m)
		if _, err := codec.Measure(m.Headers); cmp.Or(err, codec.Decode(stored, properties, headers)) != nil {
			t.Fatalf("the headers %s cannot be stored", headers)
		}
		ToPublish(stored, &packet)
		packet.PacketID = 1
		if got := packet.Append(nil, mqttwire.V5); !bytes.Equal(got, sent) {
			t.Fatalf("\n got %q\nwant %q", got, sent)
		}
	})
}

func TestWhatMQTTCannotCarryIsLeftOut(t *testing.T) {
	var packet mqttwire.Publish
	ToPublish(&message.Message{Key: "a", ContentType: "\xff", ReplyTo: "amq.gen-a+b", Headers: message.Table{
		{Name: "n", Value: message.Int(5)}, {Name: "line", Value: message.String("a\nb")}, {Name: "list", Value: message.Array(message.Bool(true))},
	}}, &packet)
	want := []mqttwire.UserProperty{{Name: "n", Value: "5"}, {Name: "list", Value: "[true]"}}
	if p := packet.Properties; p.Present != 0 || !slices.Equal(p.User, want) {
		t.Errorf("got %+v", p)
	}
}
