package mqttwire

import "fmt"

// Filter is a topic filter with its subscription options. Before version 5, the only option is the QoS.
type Filter struct {
	Filter                     string
	QoS                        byte
	NoLocal, RetainAsPublished bool
	RetainHandling             byte // send retained messages: 0 always, 1 if the subscription is new, 2 never
}

// The subscription options.
const (
	optionQoS               = 0x03
	optionNoLocal           = 0x04
	optionRetainAsPublished = 0x08
	optionRetainHandling    = 0x30
	optionsReserved         = 0xc0

	retainHandlingShift = 4
)

// Subscribe is a SUBSCRIBE packet.
type Subscribe struct {
	PacketID   uint16
	Filters    []Filter
	Properties *Properties
}

// Decode reads a SUBSCRIBE.
func (p *Subscribe) Decode(v Version, h Header, body []byte) error {
	d := newDecoder(v, h, body)
	*p = Subscribe{PacketID: d.packetID(), Properties: d.properties()}
	if !d.more() {
		d.fail(ProtocolError, "there is no topic filter")
	}
	for d.more() {
		p.Filters = append(p.Filters, d.filter())
	}
	return d.finish()
}

func (d *decoder) filter() Filter {
	text := d.text("topic filter")
	options := d.uint8("byte of subscription options")
	f := Filter{
		Filter:            text,
		QoS:               options & optionQoS,
		NoLocal:           options&optionNoLocal != 0,
		RetainAsPublished: options&optionRetainAsPublished != 0,
		RetainHandling:    options & optionRetainHandling >> retainHandlingShift,
	}
	switch {
	case options&optionsReserved != 0, d.version != V5 && options&^optionQoS != 0:
		d.fail(MalformedPacket, "a reserved bit of the subscription options is set")
	case f.QoS == 3:
		d.fail(ProtocolError, "the QoS is 3")
	case f.RetainHandling == 3:
		d.fail(ProtocolError, "the Retain Handling is 3")
	}
	return f
}

// Append appends the packet.
func (p *Subscribe) Append(dst []byte, v Version) []byte {
	dst, start := beginPacket(dst, TypeSubscribe)
	dst = appendProperties(appendUint16(dst, p.PacketID), v, p.Properties)
	for _, f := range p.Filters {
		options := f.QoS
		if v == V5 {
			options |= flagIf(f.NoLocal, optionNoLocal) | flagIf(f.RetainAsPublished, optionRetainAsPublished)
			options |= f.RetainHandling << retainHandlingShift
		}
		dst = append(appendText(dst, f.Filter), options)
	}
	return endPacket(dst, start)
}

// Unsubscribe is an UNSUBSCRIBE packet.
type Unsubscribe struct {
	PacketID   uint16
	Filters    []string
	Properties *Properties
}

// Decode reads an UNSUBSCRIBE.
func (p *Unsubscribe) Decode(v Version, h Header, body []byte) error {
	d := newDecoder(v, h, body)
	*p = Unsubscribe{PacketID: d.packetID(), Properties: d.properties()}
	if !d.more() {
		d.fail(ProtocolError, "there is no topic filter")
	}
	for d.more() {
		p.Filters = append(p.Filters, d.text("topic filter"))
	}
	return d.finish()
}

// Append appends the packet.
func (p *Unsubscribe) Append(dst []byte, v Version) []byte {
	dst, start := beginPacket(dst, TypeUnsubscribe)
	dst = appendProperties(appendUint16(dst, p.PacketID), v, p.Properties)
	for _, filter := range p.Filters {
		dst = appendText(dst, filter)
	}
	return endPacket(dst, start)
}

// Results is a SUBACK or UNSUBACK packet, with a reason for each filter. Before version 5 an UNSUBACK has no reasons.
type Results struct {
	Type       Type
	PacketID   uint16
	Reasons    []Reason
	Properties *Properties
}

func (p *Results) hasReasons(v Version) bool { return v == V5 || p.Type == TypeSuback }

// Decode reads a packet of the type that h names.
func (p *Results) Decode(v Version, h Header, body []byte) error {
	d := newDecoder(v, h, body)
	*p = Results{Type: h.Type, PacketID: d.packetID(), Properties: d.properties()}
	if !p.hasReasons(v) {
		return d.finish()
	}
	if !d.more() {
		d.fail(ProtocolError, "there is no reason code")
	}
	for d.more() {
		reason := Reason(d.uint8("reason code"))
		if !p.reasonAllowed(v, reason) {
			d.fail(ProtocolError, fmt.Sprintf("the reason code 0x%02x is not allowed here", byte(reason)))
		}
		p.Reasons = append(p.Reasons, reason)
	}
	return d.finish()
}

// reasonAllowed accepts any failure in version 5, since the reader only needs to know that the filter was refused.
func (p *Results) reasonAllowed(v Version, r Reason) bool {
	switch {
	case r.Failed():
		return v == V5 || r == UnspecifiedError
	case p.Type == TypeSuback:
		return r <= GrantedQoS2
	}
	return r == Success || r == NoSubscriptionExisted
}

// Append appends the packet. Before version 5, it writes every failure as 0x80.
func (p *Results) Append(dst []byte, v Version) []byte {
	dst, start := beginPacket(dst, p.Type)
	dst = appendProperties(appendUint16(dst, p.PacketID), v, p.Properties)
	if p.hasReasons(v) {
		for _, reason := range p.Reasons {
			if v != V5 && reason.Failed() {
				reason = UnspecifiedError
			}
			dst = append(dst, byte(reason))
		}
	}
	return endPacket(dst, start)
}
