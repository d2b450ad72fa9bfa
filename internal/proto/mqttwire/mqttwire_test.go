package mqttwire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"reflect"
	"strings"
	"testing"
)

// packet is what all the packet types have.
type packet interface {
	Append(dst []byte, v Version) []byte
}

type ping Type

func (p ping) Append(dst []byte, _ Version) []byte { return AppendPing(dst, Type(p)) }

// decode reads the first packet of wire. AUTH has no type of its own, and gives nil.
func decode(v Version, wire []byte) (packet, error) {
	r := bytes.NewBuffer(wire)
	h, err := ReadHeader(r)
	if err != nil {
		return nil, err
	}
	if r.Len() < h.Length {
		return nil, io.ErrUnexpectedEOF
	}
	return decodeBody(v, h, r.Next(h.Length))
}

func decodeBody(v Version, h Header, body []byte) (packet, error) {
	var p interface {
		packet
		Decode(Version, Header, []byte) error
	}
	switch h.Type {
	case TypeConnect:
		connect := new(Connect)
		return connect, connect.Decode(h, body)
	case TypePingreq, TypePingresp:
		return ping(h.Type), nil
	case TypeAuth:
		return nil, nil
	case TypeConnack:
		p = new(Connack)
	case TypePublish:
		p = new(Publish)
	case TypeSubscribe:
		p = new(Subscribe)
	case TypeUnsubscribe:
		p = new(Unsubscribe)
	case TypeSuback, TypeUnsuback:
		p = new(Results)
	case TypeDisconnect:
		p = new(Disconnect)
	default:
		p = new(Ack)
	}
	return p, p.Decode(v, h, body)
}

// wireOf returns the bytes of words in hex. The word 'abc is a text with its length, and = is the length of the rest.
func wireOf(words string) (wire []byte) {
	head, rest, hasLength := strings.Cut(words, "=")
	for word := range strings.FieldsSeq(head) {
		if text, ok := strings.CutPrefix(word, "'"); ok {
			wire = appendText(wire, text)
			continue
		}
		b, err := hex.DecodeString(word)
		if err != nil {
			panic(err)
		}
		wire = append(wire, b...)
	}
	if hasLength {
		body := wireOf(rest)
		wire = append(appendVarint(wire, len(body)), body...)
	}
	return wire
}

var badPackets = []struct {
	version Version
	words   string
	reason  Reason
	cause   string
}{
	{V5, "00 00", MalformedPacket, "type 0 is reserved"},
	{V5, "11 00", MalformedPacket, "CONNECT: the reserved flags"},
	{V5, "42 = 0001", MalformedPacket, "PUBACK: the reserved flags"},
	{V31, "60 = 0001", MalformedPacket, "PUBREL: the reserved flags"},
	{V311, "6a = 0001", MalformedPacket, "PUBREL: the reserved flags"},
	{V5, "8a = 0001 00 'a 00", MalformedPacket, "SUBSCRIBE: the reserved flags"},
	{V5, "30 ffffffff01", MalformedPacket, "more than four bytes"},
	{V5, "c0 = 00", MalformedPacket, "PINGREQ: the remaining length"},

	{V5, "10 =", MalformedPacket, "protocol name is cut off"},
	{V5, "10 = 'HTTP 04 02 0000 'c", ProtocolError, "protocol name"},
	{V5, "10 = 'MQTT 06 02 0000 'c", UnsupportedVersion, "level 6"},
	{V5, "10 = 'MQTT 03 02 0000 'c", UnsupportedVersion, "level 3"},
	{V5, "10 = 'MQIsdp 04 02 0000 'c", UnsupportedVersion, "level 4"},
	{V5, "10 = 'MQTT 04 03 0000 'c", MalformedPacket, "reserved flag"},
	{V5, "10 = 'MQTT 04 1e 0000 'c 't 'p", MalformedPacket, "QoS is 3"},
	{V5, "10 = 'MQTT 04 0a 0000 'c", MalformedPacket, "no will"},
	{V5, "10 = 'MQTT 04 22 0000 'c", MalformedPacket, "no will"},
	{V5, "10 = 'MQTT 04 42 0000 'c 'p", ProtocolError, "no user name"},
	{V5, "10 = 'MQTT 04 82 0000 'c", MalformedPacket, "user name is cut off"},
	{V5, "10 = 'MQTT 04 02 0000 'c 'u", MalformedPacket, "extra bytes"},
	{V5, "10 = 'MQTT 04 02 0000 0001 00", MalformedPacket, "client identifier is not valid"},
	{V5, "10 = 'MQTT 05 02 0000 03 210000 'c", ProtocolError, "Receive Maximum is 0"},
	{V5, "10 = 'MQTT 05 02 0000 05 2700000000 'c", ProtocolError, "Maximum Packet Size is 0"},
	{V5, "10 = 'MQTT 05 02 0000 02 1702 'c", ProtocolError, "neither 0 nor 1"},
	{V5, "10 = 'MQTT 05 02 0000 04 16 'x 'c", ProtocolError, "no Authentication Method"},
	{V5, "10 = 'MQTT 05 02 0000 05 1800000001 'c", MalformedPacket, "Will Delay Interval is not allowed"},
	{V5, "10 = 'MQTT 05 06 0000 00 'c 03 230001 't 'p", MalformedPacket, "Topic Alias is not allowed"},

	{V311, "20 = 02 00", MalformedPacket, "reserved flag"},
	{V311, "20 = 00 06", ProtocolError, "return code 6"},
	{V311, "20 = 01 05", ProtocolError, "session is present"},
	{V5, "20 = 00 00", MalformedPacket, "property length is cut off"},
	{V5, "20 = 00 00 = 2402", ProtocolError, "Maximum QoS is neither"},

	{V5, "36 = 't 0001 00", MalformedPacket, "QoS is 3"},
	{V311, "38 = 't", MalformedPacket, "DUP"},
	{V311, "32 = 't 0000", ProtocolError, "identifier is 0"},
	{V311, "32 = 't 00", MalformedPacket, "identifier is cut off"},
	{V311, "30 = ffff 61", MalformedPacket, "topic is cut off"},
	{V311, "30 = 0003 eda080", MalformedPacket, "topic is not valid"},
	{V5, "30 = 't ffffff7f", MalformedPacket, "list of properties is cut off"},
	{V5, "30 = 't ffffffff01", MalformedPacket, "more than four bytes"},
	{V5, "30 = 't 8000", MalformedPacket, "more bytes than it needs"},
	{V5, "30 = 't 02 02 00000001", MalformedPacket, "Message Expiry Interval is cut off"},
	{V5, "30 = 't = 7f00", MalformedPacket, "property 0x7f is unknown"},
	{V5, "30 = 't = 0100 0100", ProtocolError, "given twice"},
	{V5, "30 = 't = 0102", ProtocolError, "neither 0 nor 1"},
	{V5, "30 = 't = 230000", TopicAliasInvalid, "Topic Alias is 0"},
	{V5, "30 = 't = 26 'a 0001 ff", MalformedPacket, "value of a User Property is not valid"},
	{V5, "30 = 't = 1f 'why", MalformedPacket, "Reason String is not allowed"},

	{V311, "40 = 0000", ProtocolError, "identifier is 0"},
	{V311, "40 = 0001 00", MalformedPacket, "extra bytes"},
	{V5, "40 = 0001 92", ProtocolError, "0x92 is not allowed"},
	{V5, "62 = 0001 87", ProtocolError, "0x87 is not allowed"},
	{V5, "50 = 0001 00 00 00", MalformedPacket, "extra bytes"},

	{V311, "82 = 0001", ProtocolError, "no topic filter"},
	{V5, "82 = 0001 00 'a", MalformedPacket, "options is cut off"},
	{V311, "82 = 0001 'a 04", MalformedPacket, "reserved bit"},
	{V5, "82 = 0001 00 'a 40", MalformedPacket, "reserved bit"},
	{V5, "82 = 0001 00 'a 03", ProtocolError, "QoS is 3"},
	{V5, "82 = 0001 00 'a 30", ProtocolError, "Retain Handling is 3"},
	{V5, "82 = 0001 02 0b00 'a 00", ProtocolError, "Subscription Identifier is 0"},
	{V5, "82 = 0001 04 0b01 0b02 'a 00", ProtocolError, "given twice"},
	{V5, "a2 = 0001 00", ProtocolError, "no topic filter"},
	{V5, "a2 = 0001 02 0b01 'a", MalformedPacket, "not allowed"},
	{V311, "90 = 0001", ProtocolError, "no reason code"},
	{V311, "90 = 0001 87", ProtocolError, "0x87 is not allowed"},
	{V5, "b0 = 0001 00 01", ProtocolError, "0x01 is not allowed"},
	{V311, "b0 = 0001 00", MalformedPacket, "extra bytes"},
	{V311, "e0 = 00", MalformedPacket, "extra bytes"},
	{V5, "e0 = 00 = 0100", MalformedPacket, "not allowed"},
}

func TestABadPacketGivesItsReason(t *testing.T) {
	for _, c := range badPackets {
		_, err := decode(c.version, wireOf(c.words))
		if e, ok := errors.AsType[*Error](err); !ok || e.Reason != c.reason || !strings.Contains(e.Text, c.cause) {
			t.Errorf("%s in %s: got %#v, want %q with %q", c.words, c.version, err, c.reason, c.cause)
		}
	}
}

// unusualPackets are accepted, although Append would write most of them in another way.
var unusualPackets = []struct {
	version Version
	words   string
	want    packet
}{
	{V31, "10 = 'MQIsdp 83 02 003c 'c", &Connect{Version: V31, Bridge: true, CleanStart: true, KeepAlive: 60, ClientID: "c"}},
	{V31, "10 = 'MQIsdp 03 c0 0000 'c", &Connect{Version: V31, ClientID: "c"}},
	{V31, "10 = 'MQIsdp 03 c0 0000 'c 'u", &Connect{Version: V31, ClientID: "c", HasUser: true, User: "u"}},
	{V5, "10 = 'MQTT 05 40 0000 00 ' 0002 00ff", &Connect{Version: V5, HasPassword: true, Password: "\x00\xff"}},
	{V5, "20 = 00 01", &Connack{Reason: UnsupportedVersion}},
	{V5, "20 = 00 84", &Connack{Reason: UnsupportedVersion}},
	{V31, "6a = 0001", &Ack{Type: TypePubrel, PacketID: 1}},
	{V31, "8a = 0001 'a 01", &Subscribe{PacketID: 1, Filters: []Filter{{Filter: "a", QoS: 1}}}},
	{V311, "40 8200 0001", &Ack{Type: TypePuback, PacketID: 1}},
	{V5, "40 = 0001 00 00", &Ack{Type: TypePuback, PacketID: 1}},
	{V5, "40 = 0001 95", &Ack{Type: TypePuback, PacketID: 1, Reason: PacketTooLarge}},
	{V5, "e0 = 04 00", &Disconnect{Reason: DisconnectWithWill}},
}

func TestUnusualPacketsAreAccepted(t *testing.T) {
	for _, c := range unusualPackets {
		if got, err := decode(c.version, wireOf(c.words)); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s in %s: got %+v, %v; want %+v", c.words, c.version, got, err, c.want)
		}
	}
}

func TestOlderVersionsGetWhatTheyCanCarry(t *testing.T) {
	user := &Properties{User: []UserProperty{{"a", "b"}}}
	for _, c := range []struct {
		version Version
		packet  packet
		words   string
	}{
		{0, &Connack{Reason: UnsupportedVersion}, "20 = 00 01"},
		{V31, &Connack{SessionPresent: true}, "20 = 00 00"},
		{V311, &Connack{Reason: Banned, Properties: user}, "20 = 00 05"},
		{V311, &Connack{Reason: QuotaExceeded}, "20 = 00 03"},
		{V311, &Publish{Topic: "t", Properties: user}, "30 = 't"},
		{V311, &Ack{Type: TypePuback, PacketID: 1, Reason: NoMatchingSubscribers, Properties: user}, "40 = 0001"},
		{V311, &Subscribe{PacketID: 1, Filters: []Filter{{"a", 1, true, true, 2}}}, "82 = 0001 'a 01"},
		{V311, &Results{Type: TypeSuback, PacketID: 1, Reasons: []Reason{GrantedQoS2, NotAuthorized}}, "90 = 0001 02 80"},
		{V311, &Results{Type: TypeUnsuback, PacketID: 1, Reasons: []Reason{NoSubscriptionExisted}}, "b0 = 0001"},
		{V311, &Disconnect{Reason: ServerBusy}, "e0 ="},
	} {
		if got := c.packet.Append(nil, c.version); !bytes.Equal(got, wireOf(c.words)) {
			t.Errorf("%+v in %s: got %x, want %s", c.packet, c.version, got, c.words)
		}
	}
}

func TestAFailedConnectTellsItsVersion(t *testing.T) {
	for words, want := range map[string]Version{"10 = 'MQTT 05 03": V5, "10 = 'MQIsdp 03": V31, "10 = 'MQTT 09": 0} {
		if p, err := decode(0, wireOf(words)); err == nil || p.(*Connect).Version != want {
			t.Errorf("%s: got %+v, %v; want %s and an error", words, p, err, want)
		}
	}
}

func TestReadHeaderPassesErrorsThrough(t *testing.T) {
	for _, words := range []string{"", "30", "30 80"} {
		if _, err := ReadHeader(bytes.NewBuffer(wireOf(words))); !errors.Is(err, io.EOF) {
			t.Errorf("%q: got %v, want EOF", words, err)
		}
	}
	if h, err := ReadHeader(bytes.NewBuffer(wireOf("30 ffffff7f"))); err != nil || h.Size() != 5+MaxLength {
		t.Errorf("the largest packet: got %+v, %v", h, err)
	}
}

func TestValidText(t *testing.T) {
	for _, s := range []string{"", " ~", "\u00a0é", "\ufeff", "\ufffd", "\U0010fffd", strings.Repeat("a", MaxText)} {
		if !ValidText(s) {
			t.Errorf("%.20q is refused", s)
		}
	}
	for _, s := range []string{
		"\x00", "a\n", "\x7f", "\u009f", "\ufdd0", "\ufdef", "\ufffe", "\U0001ffff", "\xff", "\xc0\x80", "\xed\xa0\x80", "\xe2\x82",
		strings.Repeat("a", MaxText+1),
	} {
		if ValidText(s) {
			t.Errorf("%.20q is accepted", s)
		}
	}
}

func TestCheckNamesWhatCannotBeWritten(t *testing.T) {
	long := strings.Repeat("a", MaxText+1)
	for cause, p := range map[string]Publish{
		"topic is longer":    {Topic: long},
		"topic is not valid": {Topic: "\xff"},
		"Content Type":       {Properties: &Properties{Present: 1 << PropContentType, ContentType: "\n"}},
		"Correlation Data":   {Properties: &Properties{Present: 1 << PropCorrelationData, CorrelationData: []byte(long)}},
		"User Property":      {Properties: &Properties{User: []UserProperty{{"a", long}}}},
	} {
		if err := p.Check(V5); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
		if err := p.Check(V311); err != nil && p.Properties != nil {
			t.Errorf("3.1.1 has no properties, but got %v", err)
		}
	}
}

func TestPublishAndPubackAllocateOnlyANewTopic(t *testing.T) {
	var (
		publish Publish
		ack     Ack
		out     = make([]byte, 0, 64)
		bodies  = [][]byte{wireOf("'one 0001 00 ff"), wireOf("'two 0002 00 ff"), wireOf("'two 0003 00 ff")}
	)
	allocations := testing.AllocsPerRun(10, func() {
		for _, body := range bodies {
			publishErr := publish.Decode(V5, Header{TypePublish, flagQoS1, len(body)}, body)
			ackErr := ack.Decode(V5, Header{TypePuback, 0, 2}, body[5:7])
			if publishErr != nil || ackErr != nil {
				t.Fatal(publishErr, ackErr)
			}
			out = ack.Append(publish.Append(out[:0], V5), V5)
		}
	})
	if allocations != 2 {
		t.Errorf("got %v allocations, want one for each of the two topics", allocations)
	}
}

// Any input gives an *Error, or a packet that can be written and read again.
func FuzzDecode(f *testing.F) {
	for _, c := range badPackets {
		f.Add(byte(c.version), wireOf(c.words))
	}
	for _, c := range unusualPackets {
		f.Add(byte(c.version), wireOf(c.words))
	}
	for seed := range 60 {
		v := V31 + Version(seed%3)
		f.Add(byte(v), packets(v).Example(seed).Append(nil, v))
	}
	f.Fuzz(func(t *testing.T, level byte, wire []byte) {
		v := V31 + Version(level%3)
		p, err := decode(v, wire)
		if _, ok := errors.AsType[*Error](err); err != nil && !ok && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("got the error %#v", err)
		}
		if err != nil || p == nil {
			return
		}
		if connect, ok := p.(*Connect); ok {
			v = connect.Version
		}
		if again, err := decode(v, p.Append(nil, v)); err != nil || !reflect.DeepEqual(again, p) {
			t.Fatalf("%+v came back as %+v, %v", p, again, err)
		}
	})
}

func BenchmarkPublishAndPuback(b *testing.B) {
	sent := Publish{Topic: "plant/7/freezer/temp", QoS: 1, PacketID: 1, Payload: make([]byte, 64)}
	var wire []byte
	b.ReportAllocs()
	for b.Loop() {
		var publish Publish
		wire = sent.Append(wire[:0], V5)
		if err := publish.Decode(V5, Header{TypePublish, flagQoS1, len(wire) - 2}, wire[2:]); err != nil {
			b.Fatal(err)
		}
		ack := Ack{Type: TypePuback, PacketID: publish.PacketID}
		wire = ack.Append(wire[:0], V5)
		if err := ack.Decode(V5, Header{TypePuback, 0, 2}, wire[2:]); err != nil {
			b.Fatal(err)
		}
	}
}
