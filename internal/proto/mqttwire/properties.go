package mqttwire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"
)

// Property is the identifier of a property of MQTT 5.
type Property byte

// The properties.
const (
	PropPayloadFormat            Property = 0x01
	PropMessageExpiry            Property = 0x02
	PropContentType              Property = 0x03
	PropResponseTopic            Property = 0x08
	PropCorrelationData          Property = 0x09
	PropSubscriptionID           Property = 0x0b
	PropSessionExpiry            Property = 0x11
	PropAssignedClientID         Property = 0x12
	PropServerKeepAlive          Property = 0x13
	PropAuthMethod               Property = 0x15
	PropAuthData                 Property = 0x16
	PropRequestProblemInfo       Property = 0x17
	PropWillDelay                Property = 0x18
	PropRequestResponseInfo      Property = 0x19
	PropResponseInfo             Property = 0x1a
	PropServerReference          Property = 0x1c
	PropReasonString             Property = 0x1f
	PropReceiveMaximum           Property = 0x21
	PropTopicAliasMaximum        Property = 0x22
	PropTopicAlias               Property = 0x23
	PropMaxQoS                   Property = 0x24
	PropRetainAvailable          Property = 0x25
	PropUser                     Property = 0x26
	PropMaxPacketSize            Property = 0x27
	PropWildcardsAvailable       Property = 0x28
	PropSubscriptionIDsAvailable Property = 0x29
	PropSharedAvailable          Property = 0x2a
)

// places is a set of places where properties occur. A packet's bit is its type, and bit 0 is the will of a CONNECT.
type places uint16

const (
	inWill       places = 1
	inConnect    places = 1 << TypeConnect
	inConnack    places = 1 << TypeConnack
	inPublish    places = 1 << TypePublish
	inSubscribe  places = 1 << TypeSubscribe
	inDisconnect places = 1 << TypeDisconnect
	inAuth       places = 1 << TypeAuth
	inAcks       places = 1<<TypePuback | 1<<TypePubrec | 1<<TypePubrel | 1<<TypePubcomp | 1<<TypeSuback | 1<<TypeUnsuback
	everywhere          = ^places(0)
)

var propertyTable = [...]struct {
	name    string
	allowed places
}{
	PropPayloadFormat:            {"Payload Format Indicator", inPublish | inWill},
	PropMessageExpiry:            {"Message Expiry Interval", inPublish | inWill},
	PropContentType:              {"Content Type", inPublish | inWill},
	PropResponseTopic:            {"Response Topic", inPublish | inWill},
	PropCorrelationData:          {"Correlation Data", inPublish | inWill},
	PropSubscriptionID:           {"Subscription Identifier", inPublish | inSubscribe},
	PropSessionExpiry:            {"Session Expiry Interval", inConnect | inConnack | inDisconnect},
	PropAssignedClientID:         {"Assigned Client Identifier", inConnack},
	PropServerKeepAlive:          {"Server Keep Alive", inConnack},
	PropAuthMethod:               {"Authentication Method", inConnect | inConnack | inAuth},
	PropAuthData:                 {"Authentication Data", inConnect | inConnack | inAuth},
	PropRequestProblemInfo:       {"Request Problem Information", inConnect},
	PropWillDelay:                {"Will Delay Interval", inWill},
	PropRequestResponseInfo:      {"Request Response Information", inConnect},
	PropResponseInfo:             {"Response Information", inConnack},
	PropServerReference:          {"Server Reference", inConnack | inDisconnect},
	PropReasonString:             {"Reason String", inConnack | inAcks | inDisconnect | inAuth},
	PropReceiveMaximum:           {"Receive Maximum", inConnect | inConnack},
	PropTopicAliasMaximum:        {"Topic Alias Maximum", inConnect | inConnack},
	PropTopicAlias:               {"Topic Alias", inPublish},
	PropMaxQoS:                   {"Maximum QoS", inConnack},
	PropRetainAvailable:          {"Retain Available", inConnack},
	PropUser:                     {"User Property", everywhere},
	PropMaxPacketSize:            {"Maximum Packet Size", inConnect | inConnack},
	PropWildcardsAvailable:       {"Wildcard Subscription Available", inConnack},
	PropSubscriptionIDsAvailable: {"Subscription Identifiers Available", inConnack},
	PropSharedAvailable:          {"Shared Subscription Available", inConnack},
}

func (id Property) known() bool { return int(id) < len(propertyTable) && propertyTable[id].name != "" }

// String returns the property's name in the standard, such as "Content Type".
func (id Property) String() string {
	if id.known() {
		return propertyTable[id].name
	}
	return fmt.Sprintf("property 0x%02x", byte(id))
}

// UserProperty is a name and a value. A name may repeat, and the order counts.
type UserProperty struct{ Name, Value string }

// Properties are the properties of a packet or a will. A field is written only if Set was called for it, except that
// SubscriptionIDs and User are written whenever they are not empty. A nil *Properties has no properties.
type Properties struct {
	Present uint64 // bit n is set if property n is present; the bits of the two lists are not used

	ContentType, ResponseTopic                  string
	AssignedClientID, AuthMethod                string
	ResponseInfo, ServerReference, ReasonString string
	CorrelationData, AuthData                   []byte
	SubscriptionIDs                             []uint32
	User                                        []UserProperty

	MessageExpiry, SessionExpiry, WillDelay uint32 // seconds
	MaxPacketSize                           uint32
	ServerKeepAlive                         uint16 // seconds
	ReceiveMaximum                          uint16
	TopicAliasMaximum, TopicAlias           uint16

	// Each of these is 0 or 1.
	PayloadFormat, RequestProblemInfo, RequestResponseInfo, MaxQoS                 byte
	RetainAvailable, WildcardsAvailable, SubscriptionIDsAvailable, SharedAvailable byte
}

// Has reports whether a property is present.
func (p *Properties) Has(id Property) bool {
	switch {
	case p == nil:
		return false
	case id == PropUser:
		return len(p.User) > 0
	case id == PropSubscriptionID:
		return len(p.SubscriptionIDs) > 0
	}
	return p.Present&(1<<id) != 0
}

// Set marks a property as present.
func (p *Properties) Set(id Property) { p.Present |= 1 << id }

// Clear marks a property as absent. It does not empty SubscriptionIDs or User.
func (p *Properties) Clear(id Property) { p.Present &^= 1 << id }

// fieldPointer points to the field that holds a property. At most one of its pointers is not nil.
type fieldPointer struct {
	flag   *byte
	uint16 *uint16
	uint32 *uint32
	text   *string
	binary *[]byte
}

// field returns the field of a property that cannot repeat.
func (p *Properties) field(id Property) (f fieldPointer) {
	switch id {
	case PropPayloadFormat:
		f.flag = &p.PayloadFormat
	case PropRequestProblemInfo:
		f.flag = &p.RequestProblemInfo
	case PropRequestResponseInfo:
		f.flag = &p.RequestResponseInfo
	case PropMaxQoS:
		f.flag = &p.MaxQoS
	case PropRetainAvailable:
		f.flag = &p.RetainAvailable
	case PropWildcardsAvailable:
		f.flag = &p.WildcardsAvailable
	case PropSubscriptionIDsAvailable:
		f.flag = &p.SubscriptionIDsAvailable
	case PropSharedAvailable:
		f.flag = &p.SharedAvailable
	case PropServerKeepAlive:
		f.uint16 = &p.ServerKeepAlive
	case PropReceiveMaximum:
		f.uint16 = &p.ReceiveMaximum
	case PropTopicAliasMaximum:
		f.uint16 = &p.TopicAliasMaximum
	case PropTopicAlias:
		f.uint16 = &p.TopicAlias
	case PropMessageExpiry:
		f.uint32 = &p.MessageExpiry
	case PropSessionExpiry:
		f.uint32 = &p.SessionExpiry
	case PropWillDelay:
		f.uint32 = &p.WillDelay
	case PropMaxPacketSize:
		f.uint32 = &p.MaxPacketSize
	case PropContentType:
		f.text = &p.ContentType
	case PropResponseTopic:
		f.text = &p.ResponseTopic
	case PropAssignedClientID:
		f.text = &p.AssignedClientID
	case PropAuthMethod:
		f.text = &p.AuthMethod
	case PropResponseInfo:
		f.text = &p.ResponseInfo
	case PropServerReference:
		f.text = &p.ServerReference
	case PropReasonString:
		f.text = &p.ReasonString
	case PropCorrelationData:
		f.binary = &p.CorrelationData
	case PropAuthData:
		f.binary = &p.AuthData
	}
	return f
}

// lowest returns the lowest property in a set like Properties.Present.
func lowest(set uint64) Property { return Property(bits.TrailingZeros64(set)) }

// properties reads the packet's own properties.
func (d *decoder) properties() *Properties { return d.propertiesIn(1 << d.packet) }

// propertiesIn reads a list of properties, if the version has them. It returns nil for an empty list.
func (d *decoder) propertiesIn(place places) *Properties {
	if d.version != V5 {
		return nil
	}
	list := d.take(d.varint("property length"), "list of properties")
	if len(list) == 0 {
		return nil
	}
	after := d.rest
	d.rest = list
	p := new(Properties)
	for d.more() {
		d.property(p, place)
	}
	if d.err == nil {
		d.rest = after
	}
	return p
}

// property reads one property into p.
func (d *decoder) property(p *Properties, place places) {
	id := Property(d.uint8("property identifier"))
	name := id.String()
	mayRepeat := id == PropUser || id == PropSubscriptionID && place == inPublish
	switch {
	case !id.known():
		d.fail(MalformedPacket, name+" is unknown")
	case propertyTable[id].allowed&place == 0:
		d.fail(MalformedPacket, "the property "+name+" is not allowed here")
	case p.Has(id) && !mayRepeat:
		d.fail(ProtocolError, "the property "+name+" is given twice")
	case id == PropUser:
		p.User = append(p.User, UserProperty{d.text("name of a User Property"), d.text("value of a User Property")})
	case id == PropSubscriptionID:
		n := d.varint(name)
		if n == 0 {
			d.fail(ProtocolError, "the "+name+" is 0")
		}
		p.SubscriptionIDs = append(p.SubscriptionIDs, uint32(n))
	default:
		p.Set(id)
		d.propertyValue(id, p.field(id))
	}
}

func (d *decoder) propertyValue(id Property, f fieldPointer) {
	name := id.String()
	switch {
	case f.flag != nil:
		*f.flag = d.uint8(name)
		if *f.flag > 1 {
			d.fail(ProtocolError, "the "+name+" is neither 0 nor 1")
		}
	case f.uint16 != nil:
		*f.uint16 = d.uint16(name)
		if *f.uint16 == 0 && id == PropReceiveMaximum {
			d.fail(ProtocolError, "the "+name+" is 0")
		}
		if *f.uint16 == 0 && id == PropTopicAlias {
			d.fail(TopicAliasInvalid, "the "+name+" is 0")
		}
	case f.uint32 != nil:
		*f.uint32 = d.uint32(name)
		if *f.uint32 == 0 && id == PropMaxPacketSize {
			d.fail(ProtocolError, "the "+name+" is 0")
		}
	case f.text != nil:
		*f.text = d.text(name)
	case f.binary != nil:
		*f.binary = bytes.Clone(d.binary(name))
	}
}

// length returns the size of the encoded properties, without the length that precedes them.
func (p *Properties) length() int {
	if p == nil {
		return 0
	}
	n := 0
	for set := p.Present; set != 0; set &= set - 1 {
		switch f := p.field(lowest(set)); {
		case f.flag != nil:
			n += 1 + 1
		case f.uint16 != nil:
			n += 1 + 2
		case f.uint32 != nil:
			n += 1 + 4
		case f.text != nil:
			n += 1 + 2 + len(*f.text)
		case f.binary != nil:
			n += 1 + 2 + len(*f.binary)
		}
	}
	for _, id := range p.SubscriptionIDs {
		n += 1 + varintSize(int(id))
	}
	for _, u := range p.User {
		n += 1 + 2 + len(u.Name) + 2 + len(u.Value)
	}
	return n
}

// appendProperties appends the properties and their length, if the version has them.
func appendProperties(dst []byte, v Version, p *Properties) []byte {
	if v != V5 {
		return dst
	}
	if p == nil {
		return append(dst, 0)
	}
	dst = appendVarint(dst, p.length())
	for set := p.Present; set != 0; set &= set - 1 {
		id := lowest(set)
		switch f := p.field(id); {
		case f.flag != nil:
			dst = append(dst, byte(id), *f.flag)
		case f.uint16 != nil:
			dst = appendUint16(append(dst, byte(id)), *f.uint16)
		case f.uint32 != nil:
			dst = binary.BigEndian.AppendUint32(append(dst, byte(id)), *f.uint32)
		case f.text != nil:
			dst = appendText(append(dst, byte(id)), *f.text)
		case f.binary != nil:
			dst = appendBinary(append(dst, byte(id)), *f.binary)
		}
	}
	for _, id := range p.SubscriptionIDs {
		dst = appendVarint(append(dst, byte(PropSubscriptionID)), int(id))
	}
	for _, u := range p.User {
		dst = appendText(appendText(append(dst, byte(PropUser)), u.Name), u.Value)
	}
	return dst
}

// unwritable returns the first property whose text is not valid or whose value is too long, or 0.
func (p *Properties) unwritable() Property {
	if p == nil {
		return 0
	}
	for set := p.Present; set != 0; set &= set - 1 {
		f := p.field(lowest(set))
		if f.text != nil && !ValidText(*f.text) || f.binary != nil && len(*f.binary) > MaxText {
			return lowest(set)
		}
	}
	for _, u := range p.User {
		if !ValidText(u.Name) || !ValidText(u.Value) {
			return PropUser
		}
	}
	return 0
}
