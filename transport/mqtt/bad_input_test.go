package mqtt_test

import (
	"cmp"
	"encoding/hex"
	"errors"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
)

// hexPacket is bytes in hexadecimal, which may have spaces.
type hexPacket string

func (h hexPacket) Append(dst []byte, _ mqttwire.Version) []byte {
	dst, err := hex.AppendDecode(dst, []byte(strings.ReplaceAll(string(h), " ", "")))
	if err != nil {
		panic(err)
	}
	return dst
}

// withProperties is a PUBLISH of QoS 1 whose properties are in hexadecimal.
func withProperties(topic string, properties hexPacket) mqtttest.Packet {
	list := properties.Append(nil, mqttwire.V5)
	body := append(append([]byte{0, byte(len(topic))}, topic...), 0, 1, byte(len(list)))
	body = append(body, list...)
	return hexPacket(hex.EncodeToString(append([]byte{0x32, byte(len(body))}, body...)))
}

// oddInput is packets that a careful client would not send, and the broker's answers.
type oddInput struct {
	name string
	// isFirst says that the packets are the first on their connection. Otherwise a CONNECT comes before them.
	isFirst bool
	// inFlight is the QoS of a message that the client gets, and has not acknowledged, before it sends the packets.
	inFlight byte
	packets  []mqtttest.Packet
	// v5 and v3 are the answers in MQTT 5 and 3.1.1, including the answer to a last ping. An empty one skips the version.
	v5, v3 string
	// These are Mosquitto's answers, where they differ.
	theirV5, theirV3 string
}

const (
	closes        = "closed"
	goesOn        = "PINGRESP"
	malformed     = "DISCONNECT malformed packet, closed"
	protocolError = "DISCONNECT protocol error, closed"
	accepted      = "CONNACK success, PINGRESP"
	unrouted      = "PUBACK 1 no matching subscribers, PINGRESP"
	acknowledged  = "PUBACK 1 success, PINGRESP"

	oddMessageLimit = 100 << 10
)

func oddInputs() []oddInput {
	one := func(packets ...mqtttest.Packet) []mqtttest.Packet { return packets }
	raw := func(text hexPacket) []mqtttest.Packet { return one(text) }
	publish := func(topic string) []mqtttest.Packet {
		return one(&mqttwire.Publish{Topic: topic, QoS: 1, PacketID: 1})
	}
	subscribe := func(filter string) []mqtttest.Packet {
		return one(&mqttwire.Subscribe{PacketID: 1, Filters: []mqttwire.Filter{{Filter: filter}}})
	}
	ack := func(kind mqttwire.Type, packetID uint16) []mqtttest.Packet {
		return one(&mqttwire.Ack{Type: kind, PacketID: packetID})
	}
	will := func(topic string) []mqtttest.Packet {
		return one(&mqttwire.Connect{ClientID: "odd", CleanStart: true, Will: &mqttwire.Will{Topic: topic}})
	}
	exactlyOnce := &mqttwire.Publish{Topic: "t", QoS: 2, PacketID: 1}
	deep := strings.Repeat("a/", 300) + "a"

	return []oddInput{
		{name: "PINGREQ first", isFirst: true, packets: raw("c0 00"), v3: closes},
		{name: "PUBLISH first", isFirst: true, packets: publish("bystander"), v3: closes},
		{name: "HTTP", isFirst: true, packets: raw("47 45 54 20 2f 20 48 54 54 50 2f 31 2e 31 0d 0a" + hexPacket(strings.Repeat("20", 60))), v3: closes},
		{name: "another protocol's name", isFirst: true, packets: raw("10 0d 0004 4d515458 04 02 0000 0001 78"), v3: closes},
		{name: "protocol level 6", isFirst: true, packets: raw("10 0d 0004 4d515454 06 02 0000 0001 78"), v3: "CONNACK unsupported protocol version, closed"},
		{name: "CONNECT with the reserved flag", isFirst: true, packets: raw("10 0d 0004 4d515454 04 03 0000 0001 78"), v3: closes},
		{name: "CONNECT with a password and no user", isFirst: true, packets: raw("10 10 0004 4d515454 04 42 0000 0001 78 0001 70"), v3: closes},
		{name: "CONNECT cut off", isFirst: true, packets: raw("10 0c 0004 4d515454 04 02 0000 0005"), v3: closes},
		{name: "empty client id", isFirst: true, packets: one(&mqttwire.Connect{CleanStart: true}), v5: accepted, v3: accepted},
		{name: "empty client id, not clean", isFirst: true, packets: one(&mqttwire.Connect{}), v5: accepted, v3: "CONNACK client identifier not valid, closed"},
		{
			name: "NUL in the client id", isFirst: true, packets: one(&mqttwire.Connect{ClientID: "a\x00"}),
			v5: "CONNACK malformed packet, closed", theirV5: closes, v3: closes,
		},
		{
			name: "unknown user", isFirst: true, packets: one(&mqttwire.Connect{ClientID: "odd", CleanStart: true, HasUser: true, User: "nobody"}),
			v5: "CONNACK not authorized, closed", theirV5: accepted, v3: "CONNACK not authorized, closed", theirV3: accepted,
		},
		{name: "Authentication Method", isFirst: true, packets: raw("10 12 0004 4d515454 05 02 0000 04 15 0001 6d 0001 78"), v5: "CONNACK bad authentication method, closed"},
		{
			name: "Receive Maximum 0", isFirst: true, packets: raw("10 11 0004 4d515454 05 02 0000 03 21 0000 0001 78"),
			v5: "CONNACK protocol error, closed", theirV5: closes,
		},
		{
			name: "no room for the CONNACK", isFirst: true, packets: raw("10 13 0004 4d515454 05 02 0000 05 27 00000008 0001 78"),
			v5: "CONNACK packet too large, closed", theirV5: closes,
		},
		{name: "will of QoS 3", isFirst: true, packets: raw("10 12 0004 4d515454 04 1e 0000 0001 78 0001 74 0000"), v3: closes},
		{name: "retain flag without a will", isFirst: true, packets: raw("10 0d 0004 4d515454 04 22 0000 0001 78"), v3: closes},
		{name: "will without a topic", isFirst: true, packets: will(""), v5: "CONNACK protocol error, closed", theirV5: closes, v3: closes},
		{name: "will with a wildcard", isFirst: true, packets: will("a/#"), v5: "CONNACK malformed packet, closed", theirV5: closes, v3: closes},
		{
			name: "will under $SYS", isFirst: true, packets: will("$SYS/x"),
			v5: "CONNACK not authorized, closed", theirV5: accepted, v3: "CONNACK not authorized, closed", theirV3: accepted,
		},

		{name: "second CONNECT", packets: one(&mqttwire.Connect{ClientID: "bystander", CleanStart: true}), v5: protocolError, theirV5: closes, v3: closes},
		{name: "packet type 0", packets: raw("00 00"), v5: malformed, theirV5: protocolError, v3: closes},
		{name: "CONNACK", packets: one(&mqttwire.Connack{}), v5: protocolError, v3: closes},
		{name: "SUBACK", packets: raw("90 04 0001 00 00"), v5: protocolError, v3: closes},
		{name: "PINGRESP", packets: raw("d0 00"), v5: protocolError, v3: closes},
		{name: "AUTH", packets: raw("f0 00"), v5: protocolError, v3: closes},
		{name: "PINGREQ with flags", packets: raw("c1 00"), v5: malformed, v3: closes},
		{name: "length of five bytes", packets: raw("30 ff ff ff ff 7f"), v5: malformed, theirV5: closes, v3: closes},
		{name: "declared length of 256 MiB", packets: raw("30 ff ff ff 7f"), v5: "DISCONNECT packet too large, closed", v3: closes},
		{
			name: "payload above the limit", packets: one(&mqttwire.Publish{Topic: "bystander", QoS: 1, PacketID: 1, Payload: make([]byte, oddMessageLimit+1)}),
			v5: "DISCONNECT packet too large, closed", v3: closes,
		},
		{name: "DISCONNECT starts a session's expiry", packets: one(&mqttwire.Disconnect{Properties: mqtttest.Expiry(1)}), v5: protocolError},

		{name: "QoS 3", packets: raw("36 06 0001 74 0001 00"), v5: malformed, v3: closes},
		{name: "DUP with QoS 0", packets: one(&mqttwire.Publish{Topic: "bystander", Dup: true}), v5: malformed, v3: closes},
		{name: "PUBLISH with packet id 0", packets: one(&mqttwire.Publish{Topic: "bystander", QoS: 1}), v5: protocolError, v3: closes},
		{name: "topic cut off", packets: raw("30 03 0009 74"), v5: malformed, v3: closes},
		{name: "empty topic", packets: publish(""), v5: protocolError, theirV5: malformed, v3: closes},
		{name: "topic with +", packets: publish("a/+"), v5: malformed, v3: closes},
		{name: "topic with #", packets: publish("a#"), v5: malformed, v3: closes},
		{name: "topic with NUL", packets: publish("a\x00"), v5: malformed, v3: closes},
		{name: "topic with a line feed", packets: publish("a\n"), v5: malformed, v3: closes},
		{name: "topic with a surrogate", packets: publish("\xed\xa0\x80"), v5: malformed, v3: closes},
		{name: "longest topic", packets: publish(strings.Repeat("a", mqttwire.MaxText)), v5: unrouted, v3: acknowledged},
		{name: "topic of 301 levels", packets: publish(deep), v5: unrouted, theirV5: malformed, v3: acknowledged, theirV3: closes},
		{name: "topic under $SYS", packets: publish("$SYS/x"), v5: "PUBACK 1 not authorized, PINGRESP", v3: closes, theirV3: acknowledged},
		{name: "topic under $share", packets: publish("$share/g/t"), v5: "PUBACK 1 not authorized, PINGRESP", v3: closes, theirV3: acknowledged},
		{name: "topic under $SYS, QoS 0", packets: one(&mqttwire.Publish{Topic: "$SYS/x"}), v5: goesOn, v3: goesOn},
		{
			name: "QoS 2 three times", packets: one(exactlyOnce, exactlyOnce, exactlyOnce),
			v5: "PUBREC 1 success, PUBREC 1 success, PUBREC 1 success, PINGRESP", theirV5: "PUBREC 1 success, PUBREC 1 success, " + protocolError,
		},
		{
			name: "only a No Local subscription matches", v5: "SUBACK 1 [success], " + acknowledged,
			packets: append(one(&mqttwire.Subscribe{PacketID: 1, Filters: []mqttwire.Filter{{Filter: "t", NoLocal: true}}}), publish("t")...),
		},

		{name: "alias 0", packets: one(withProperties("t", "23 0000")), v5: "DISCONNECT topic alias invalid, closed", theirV5: protocolError},
		{name: "alias 33", packets: one(withProperties("t", "23 0021")), v5: "DISCONNECT topic alias invalid, closed"},
		{name: "alias without a topic", packets: one(withProperties("", "23 0001")), v5: protocolError},
		{name: "property twice", packets: one(withProperties("t", "01 00 01 00")), v5: protocolError},
		{name: "unknown property", packets: one(withProperties("t", "7f 00")), v5: malformed},
		{name: "property cut off", packets: one(withProperties("t", "02 00")), v5: malformed},
		{name: "property of another packet", packets: one(withProperties("t", "11 00000001")), v5: malformed, theirV5: protocolError},
		{name: "PUBLISH with a Subscription Identifier", packets: one(withProperties("t", "0b 01")), v5: protocolError, theirV5: unrouted},
		{name: "Response Topic with a wildcard", packets: one(withProperties("t", "08 0001 23")), v5: protocolError},

		{name: "empty filter", packets: subscribe(""), v5: malformed, v3: closes},
		{name: "# before the last level", packets: subscribe("#/a"), v5: malformed, v3: closes},
		{name: "# within a level", packets: subscribe("a#"), v5: malformed, v3: closes},
		{name: "+ within a level", packets: subscribe("a.+"), v5: malformed, v3: closes},
		{name: "filter of 301 levels", packets: subscribe(deep), v5: "SUBACK 1 [success], PINGRESP", theirV5: malformed},
		{name: "share without a filter", packets: subscribe("$share/g"), v5: malformed, theirV5: protocolError, v3: closes},
		{name: "share without a group", packets: subscribe("$share//t"), v5: malformed, theirV5: "SUBACK 1 [success], PINGRESP"},
		{name: "share with a wildcard as group", packets: subscribe("$share/+/t"), v5: malformed, theirV5: "SUBACK 1 [success], PINGRESP"},
		{
			name: "share with No Local", packets: one(&mqttwire.Subscribe{PacketID: 1, Filters: []mqttwire.Filter{{Filter: "$share/g/t", NoLocal: true}}}),
			v5: protocolError,
		},
		{
			name: "one filter twice", v5: "PUBACK 1 no matching subscribers, SUBACK 2 [success granted QoS 1], PUBLISH " + `kept=x (1 bytes) qos=0 retain=true dup=false "\x00", PINGRESP`,
			packets: one(
				&mqttwire.Publish{Topic: "kept", Payload: []byte("x"), QoS: 1, PacketID: 1, Retain: true},
				&mqttwire.Subscribe{PacketID: 2, Filters: []mqttwire.Filter{{Filter: "kept"}, {Filter: "kept", QoS: 1, RetainHandling: 2}}},
			),
		},
		{name: "SUBSCRIBE without filters", packets: one(&mqttwire.Subscribe{PacketID: 1}), v5: protocolError, theirV5: malformed, v3: closes},
		{name: "SUBSCRIBE with packet id 0", packets: one(&mqttwire.Subscribe{Filters: []mqttwire.Filter{{Filter: "t"}}}), v5: protocolError, theirV5: malformed, v3: closes},
		{name: "SUBSCRIBE with QoS 3", packets: one(&mqttwire.Subscribe{PacketID: 1, Filters: []mqttwire.Filter{{Filter: "t", QoS: 3}}}), v5: protocolError, theirV5: malformed, v3: closes},
		{name: "SUBSCRIBE without its flag", packets: raw("80 07 0001 00 0001 74 00"), v5: malformed, v3: closes},
		{name: "Subscription Identifier 0", packets: raw("82 09 0001 02 0b 00 0001 74 00"), v5: protocolError, theirV5: malformed},
		{name: "UNSUBSCRIBE without filters", packets: one(&mqttwire.Unsubscribe{PacketID: 1}), v5: protocolError, theirV5: malformed, v3: closes},
		{name: "UNSUBSCRIBE with a bad filter", packets: one(&mqttwire.Unsubscribe{PacketID: 1, Filters: []string{"#/a"}}), v5: malformed, v3: closes},

		{name: "PUBACK with packet id 0", packets: ack(mqttwire.TypePuback, 0), v5: protocolError, v3: closes},
		{name: "PUBACK with a reason of PUBREL's", packets: raw("40 03 0001 92"), v5: protocolError, v3: closes},
		{name: "PUBACK of nothing", packets: ack(mqttwire.TypePuback, 9), v5: goesOn, v3: goesOn},
		{name: "PUBREC of nothing", packets: ack(mqttwire.TypePubrec, 9), v5: "PUBREL 9 success, PINGRESP", v3: "PUBREL 9 success, PINGRESP"},
		{name: "PUBREL of nothing", packets: ack(mqttwire.TypePubrel, 9), v5: "PUBCOMP 9 success, PINGRESP", v3: "PUBCOMP 9 success, PINGRESP"},
		{name: "PUBCOMP of nothing", packets: ack(mqttwire.TypePubcomp, 9), v5: goesOn, v3: goesOn},
		{name: "PUBREC of QoS 1", inFlight: 1, packets: ack(mqttwire.TypePubrec, 1), v5: protocolError, v3: closes},
		{name: "PUBCOMP of QoS 1", inFlight: 1, packets: ack(mqttwire.TypePubcomp, 1), v5: protocolError, v3: closes},
		{name: "PUBACK of QoS 2", inFlight: 2, packets: ack(mqttwire.TypePuback, 1), v5: protocolError, v3: closes},
		{name: "PUBCOMP before PUBREC", inFlight: 2, packets: ack(mqttwire.TypePubcomp, 1), v5: protocolError, v3: closes},
	}
}

// answers sends the input and a ping on a new connection, and describes what comes back.
func (in *oddInput) answers(t *testing.T, address string, v mqttwire.Version) string {
	t.Helper()
	socket, err := net.Dial("tcp", address)
	brokertest.Must(t, err)
	defer socket.Close()
	c := mqtttest.NewConn(socket, v)
	if !in.isFirst {
		client := mqtttest.Connect(t, socket, mqttwire.Connect{Version: v, ClientID: "odd", CleanStart: true})
		if in.inFlight > 0 {
			client.Subscribe("own", 2)
			client.Publish("own", "x", in.inFlight)
			if p := mqtttest.Expect[*mqttwire.Publish](client); p.PacketID != 1 {
				t.Fatalf("the first packet id is %d", p.PacketID)
			}
		}
		c = client.Conn
	}
	_ = c.WritePackets(append(in.packets, mqtttest.Ping(mqttwire.TypePingreq))...) // the broker may close before it has read all
	var all []string
	for {
		p, err := c.ReadPacket()
		if _, isBadPacket := errors.AsType[*mqttwire.Error](err); isBadPacket || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("%s: after %q: %v", in.name, all, err)
		} else if err != nil {
			return strings.Join(append(all, closes), ", ")
		}
		all = append(all, describePacket(p))
		if _, isPing := p.(mqtttest.Ping); isPing {
			return strings.Join(all, ", ")
		}
	}
}

func (in *oddInput) expect(t *testing.T, address string, v mqttwire.Version, want string) {
	t.Helper()
	if want == "" {
		return
	}
	if got := in.answers(t, address, v); got != want {
		t.Errorf("%s in MQTT %v: got %q, want %q", in.name, v, got, want)
	}
}

func TestBadInputEndsOnlyItsOwnConnection(t *testing.T) {
	address := serveMQTT(t, brokertest.OpenAt(t, brokertest.Path(t), broker.Options{MaxMessageBytes: oddMessageLimit}))
	bystander := mqtttest.Dial(t, address, mqttwire.Connect{ClientID: "bystander"})
	bystander.Subscribe("bystander", 1)
	for _, in := range oddInputs() {
		in.expect(t, address, mqttwire.V5, in.v5)
		in.expect(t, address, mqttwire.V311, in.v3)
		bystander.Publish("bystander", in.name, 1)
		if got := bystander.Receive(); string(got.Payload) != in.name {
			t.Fatalf("after %s another client got %.100s", in.name, describePublish(got))
		}
	}
}

func TestMosquittoAnswersBadInputAlike(t *testing.T) {
	address := mosquittoWithOurLimits(t, "max_packet_size 100000")
	for _, in := range oddInputs() {
		in.expect(t, address, mqttwire.V5, cmp.Or(in.theirV5, in.v5))
		in.expect(t, address, mqttwire.V311, cmp.Or(in.theirV3, in.v3))
	}
}
