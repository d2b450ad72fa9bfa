package mqttwire

import (
	"bytes"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// maker draws the parts of valid packets. Its texts and binary fields are not empty, since Paho leaves those out.
type maker struct {
	*rapid.T
	version Version
}

func (m maker) number(low, high int) int { return rapid.IntRange(low, high).Draw(m.T, "number") }
func (m maker) flag() bool               { return m.number(0, 1) == 1 }
func (m maker) qos() byte                { return byte(m.number(0, 2)) }
func (m maker) id() uint16               { return uint16(m.number(1, 65535)) }

// text is at times long enough for a length of two or three bytes.
func (m maker) text() string {
	times := rapid.SampledFrom([]int{1, 1, 1, 1, 1, 1, 40, 4200}).Draw(m.T, "times")
	return strings.Repeat(rapid.StringOfN(rapid.RuneFrom([]rune("ab/+ é€😀")), 1, 3, -1).Draw(m.T, "text"), times)
}

func (m maker) binary() []byte { return rapid.SliceOfN(rapid.Byte(), 1, 8).Draw(m.T, "binary") }

// reason returns Success before version 5.
func (m maker) reason(others ...Reason) Reason {
	if m.version != V5 {
		return Success
	}
	return rapid.SampledFrom(append(others, Success)).Draw(m.T, "reason")
}

func (m maker) properties(place places) *Properties {
	p := new(Properties)
	for id := range Property(len(propertyTable)) {
		lacksMethod := id == PropAuthData && !p.Has(PropAuthMethod)
		if m.version == V5 && propertyTable[id].allowed&place != 0 && !lacksMethod && m.flag() {
			m.fill(p, id)
		}
	}
	if p.length() == 0 {
		return nil
	}
	return p
}

func (m maker) fill(p *Properties, id Property) {
	switch f := p.field(id); {
	case id == PropUser:
		p.User = []UserProperty{{"b", m.text()}, {m.text(), ""}, {"b", "again"}}
		return
	case id == PropSubscriptionID:
		p.SubscriptionIDs = []uint32{uint32(m.number(1, MaxLength))}
		return
	case f.flag != nil:
		*f.flag = byte(m.number(0, 1))
	case f.uint16 != nil:
		*f.uint16 = m.id()
	case f.uint32 != nil:
		*f.uint32 = rapid.Uint32Min(1).Draw(m.T, "uint32")
	case f.text != nil:
		*f.text = m.text()
	default:
		*f.binary = m.binary()
	}
	p.Set(id)
}

func (m maker) connect() *Connect {
	p := &Connect{Version: m.version, CleanStart: m.flag(), KeepAlive: m.id(), ClientID: m.text(), Properties: m.properties(inConnect)}
	if m.flag() {
		p.Will = &Will{Topic: m.text(), Payload: m.binary(), QoS: m.qos(), Retain: m.flag(), Properties: m.properties(inWill)}
	}
	if m.flag() {
		p.HasUser, p.User = true, m.text()
	}
	if (p.HasUser || m.version == V5) && m.flag() {
		p.HasPassword, p.Password = true, string(m.binary())
	}
	return p
}

func (m maker) filter() Filter {
	if m.version != V5 {
		return Filter{Filter: m.text(), QoS: m.qos()}
	}
	return Filter{m.text(), m.qos(), m.flag(), m.flag(), byte(m.number(0, 2))}
}

func (m maker) packet(t Type) packet {
	if t == TypeConnect {
		return m.connect()
	}
	properties := m.properties(1 << t)
	switch t {
	case TypeConnack:
		reason := returnCodes[m.number(0, 5)]
		return &Connack{reason == Success && m.version != V31 && m.flag(), reason, properties}
	case TypePublish:
		p := &Publish{Topic: m.text(), Payload: m.binary(), QoS: m.qos(), Retain: m.flag(), Properties: properties}
		if p.QoS > 0 {
			p.PacketID, p.Dup = m.id(), m.flag()
		}
		return p
	case TypePuback, TypePubrec:
		return &Ack{t, m.id(), m.reason(NoMatchingSubscribers, QuotaExceeded), properties}
	case TypePubrel, TypePubcomp:
		return &Ack{t, m.id(), m.reason(PacketIDNotFound), properties}
	case TypeSubscribe:
		return &Subscribe{m.id(), []Filter{m.filter(), m.filter()}, properties}
	case TypeUnsubscribe:
		return &Unsubscribe{m.id(), []string{m.text(), m.text()}, properties}
	case TypeSuback:
		return &Results{t, m.id(), []Reason{Reason(m.qos()), UnspecifiedError, m.reason(NotAuthorized)}, properties}
	case TypeUnsuback:
		p := &Results{Type: t, PacketID: m.id(), Properties: properties}
		if m.version == V5 {
			p.Reasons = []Reason{m.reason(NoSubscriptionExisted, NotAuthorized)}
		}
		return p
	case TypeDisconnect:
		return &Disconnect{m.reason(DisconnectWithWill, SessionTakenOver), properties}
	}
	return ping(t)
}

// packets draws valid packets of every type.
func packets(v Version) *rapid.Generator[packet] {
	return rapid.Custom(func(t *rapid.T) packet {
		m := maker{t, v}
		return m.packet(Type(m.number(int(TypeConnect), int(TypeDisconnect))))
	})
}

// forEachType checks random packets of every type in a version.
func forEachType(t *testing.T, v Version, check func(t *rapid.T, p packet)) {
	t.Helper()
	t.Run(v.String(), rapid.MakeCheck(func(t *rapid.T) {
		for kind := TypeConnect; kind <= TypeDisconnect; kind++ {
			check(t, maker{t, v}.packet(kind))
		}
	}))
}

func TestEveryPacketComesBackUnchanged(t *testing.T) {
	for v := V31; v <= V5; v++ {
		forEachType(t, v, func(t *rapid.T, p packet) {
			wire, kept := bytes.CutPrefix(p.Append([]byte("before"), v), []byte("before"))
			got, err := decode(v, wire)
			if publish, ok := got.(*Publish); ok && err == nil {
				if size := publish.Size(v); size != len(wire) || publish.Check(v) != nil {
					t.Fatalf("Size is %d for %d bytes, and Check gives %v", size, len(wire), publish.Check(v))
				}
				publish.Payload = bytes.Clone(publish.Payload)
			}
			clear(wire) // nothing else may share the body's memory
			if !kept || err != nil || !reflect.DeepEqual(got, p) {
				t.Fatalf("%+v came back as %+v, %v", p, got, err)
			}
		})
	}
}

func TestAPublishKeepsSeveralSubscriptionIDs(t *testing.T) {
	p := &Publish{Topic: "t", Payload: []byte{1}, Properties: &Properties{SubscriptionIDs: []uint32{MaxLength, 1, 1}}}
	if got, err := decode(V5, p.Append(nil, V5)); err != nil || !reflect.DeepEqual(got, p) {
		t.Errorf("got %+v, %v", got, err)
	}
}
