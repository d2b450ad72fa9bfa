package mqttwire

import (
	"bytes"
	"reflect"
	"testing"

	paho5 "github.com/eclipse/paho.golang/packets"
	paho3 "github.com/eclipse/paho.mqtt.golang/packets"
	"pgregory.net/rapid"
)

// throughPaho has Paho read a packet and write it again.
func throughPaho(v Version, wire []byte) ([]byte, error) {
	var out bytes.Buffer
	if v != V5 {
		p, err := paho3.ReadPacket(bytes.NewReader(wire))
		if err == nil {
			err = p.Write(&out)
		}
		return out.Bytes(), err
	}
	p, err := paho5.ReadPacket(bytes.NewReader(wire))
	if err == nil {
		_, err = p.WriteTo(&out)
	}
	return out.Bytes(), err
}

func TestPahoReadsAndWritesTheSamePackets(t *testing.T) {
	for v := V31; v <= V5; v++ {
		forEachType(t, v, func(t *rapid.T, p packet) {
			wire, err := throughPaho(v, p.Append(nil, v))
			if err != nil {
				t.Fatalf("Paho refused %T %+v: %v", p, p, err)
			}
			got, err := decode(v, wire)
			if connect, ok := p.(*Connect); ok && err == nil && connect.Will != nil {
				got.(*Connect).Will.Properties = connect.Will.Properties // Paho reads all of these, but writes only some
			}
			if err != nil || !reflect.DeepEqual(got, p) {
				t.Fatalf("%T %x came back as %x: %v", p, p.Append(nil, v), wire, err)
			}
		})
	}
}

// A round trip cannot show that a field has the right meaning, so these packets are built with Paho's names.
func TestPahosFieldsMeanTheSame(t *testing.T) {
	with := func(p Properties, ids ...Property) *Properties {
		for _, id := range ids {
			p.Set(id)
		}
		return &p
	}
	on := new(byte(1))
	for sent, want := range map[paho5.Packet]packet{
		&paho5.Connect{
			ProtocolName: "MQTT", ProtocolVersion: 5, KeepAlive: 7, ClientID: "c", UsernameFlag: true, Username: "u",
			WillFlag: true, WillQOS: 2, WillRetain: true, WillTopic: "t", WillMessage: []byte("m"),
			WillProperties: &paho5.Properties{WillDelayInterval: new(uint32(1))},
			Properties:     &paho5.Properties{RequestProblemInfo: on, RequestResponseInfo: new(byte), AuthMethod: "a", AuthData: []byte("d")},
		}: &Connect{
			Version: V5, KeepAlive: 7, ClientID: "c", HasUser: true, User: "u",
			Will: &Will{"t", []byte("m"), 2, true, with(Properties{WillDelay: 1}, PropWillDelay)},
			Properties: with(Properties{RequestProblemInfo: 1, AuthMethod: "a", AuthData: []byte("d")},
				PropRequestProblemInfo, PropRequestResponseInfo, PropAuthMethod, PropAuthData),
		},
		&paho5.Connack{Properties: &paho5.Properties{
			SessionExpiryInterval: new(uint32(1)), MaximumPacketSize: new(uint32(2)), ServerKeepAlive: new(uint16(3)),
			ReceiveMaximum: new(uint16(4)), TopicAliasMaximum: new(uint16(5)), MaximumQOS: on,
			AssignedClientID: "a", ResponseInfo: "b", ServerReference: "c", ReasonString: "d",
		}}: &Connack{Properties: with(Properties{
			SessionExpiry: 1, MaxPacketSize: 2, ServerKeepAlive: 3, ReceiveMaximum: 4, TopicAliasMaximum: 5, MaxQoS: 1,
			AssignedClientID: "a", ResponseInfo: "b", ServerReference: "c", ReasonString: "d",
		}, PropSessionExpiry, PropMaxPacketSize, PropServerKeepAlive, PropReceiveMaximum, PropTopicAliasMaximum, PropMaxQoS,
			PropAssignedClientID, PropResponseInfo, PropServerReference, PropReasonString)},
		&paho5.Connack{Properties: &paho5.Properties{RetainAvailable: on}}:      &Connack{Properties: with(Properties{RetainAvailable: 1}, PropRetainAvailable)},
		&paho5.Connack{Properties: &paho5.Properties{WildcardSubAvailable: on}}: &Connack{Properties: with(Properties{WildcardsAvailable: 1}, PropWildcardsAvailable)},
		&paho5.Connack{Properties: &paho5.Properties{SharedSubAvailable: on}}:   &Connack{Properties: with(Properties{SharedAvailable: 1}, PropSharedAvailable)},
		&paho5.Connack{Properties: &paho5.Properties{SubIDAvailable: on}}:       &Connack{Properties: with(Properties{SubscriptionIDsAvailable: 1}, PropSubscriptionIDsAvailable)},
		&paho5.Publish{Topic: "t", Payload: []byte("p"), QoS: 1, Retain: true, PacketID: 9, Properties: &paho5.Properties{
			PayloadFormat: on, MessageExpiry: new(uint32(2)), TopicAlias: new(uint16(3)), ContentType: "a", ResponseTopic: "b",
			CorrelationData: []byte("c"), User: []paho5.User{{Key: "k", Value: "v"}},
		}}: &Publish{Topic: "t", Payload: []byte("p"), QoS: 1, Retain: true, PacketID: 9, Properties: with(Properties{
			PayloadFormat: 1, MessageExpiry: 2, TopicAlias: 3, ContentType: "a", ResponseTopic: "b",
			CorrelationData: []byte("c"), User: []UserProperty{{"k", "v"}},
		}, PropPayloadFormat, PropMessageExpiry, PropTopicAlias, PropContentType, PropResponseTopic, PropCorrelationData)},
		&paho5.Subscribe{PacketID: 1, Subscriptions: []paho5.SubOptions{
			{Topic: "a", QoS: 1, NoLocal: true}, {Topic: "b", RetainAsPublished: true, RetainHandling: 2},
		}}: &Subscribe{PacketID: 1, Filters: []Filter{
			{Filter: "a", QoS: 1, NoLocal: true}, {Filter: "b", RetainAsPublished: true, RetainHandling: 2},
		}},
	} {
		var wire bytes.Buffer
		if _, err := sent.WriteTo(&wire); err != nil {
			t.Fatal(err)
		}
		if got, err := decode(V5, wire.Bytes()); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%v: got %+v, %v", sent, got, err)
		}
	}
}
