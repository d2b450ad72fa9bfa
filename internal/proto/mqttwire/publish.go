package mqttwire

import "fmt"

// Publish is a PUBLISH packet.
type Publish struct {
	Topic       string
	Payload     []byte
	QoS         byte
	Retain, Dup bool
	PacketID    uint16 // only with QoS 1 and 2
	Properties  *Properties
}

// Decode reads a PUBLISH. The payload is a part of body. If p already has the packet's topic, the string is reused.
func (p *Publish) Decode(v Version, h Header, body []byte) error {
	d := newDecoder(v, h, body)
	*p = Publish{Topic: p.Topic, QoS: h.Flags & flagsQoS >> 1, Retain: h.Flags&flagRetain != 0, Dup: h.Flags&flagDup != 0}
	if p.Dup && p.QoS == 0 {
		d.fail(MalformedPacket, "DUP is set with QoS 0")
	}
	if topic := d.binary("topic"); string(topic) != p.Topic {
		p.Topic = string(topic)
	}
	d.checkText(p.Topic, "topic")
	if p.QoS > 0 {
		p.PacketID = d.packetID()
	}
	p.Properties = d.properties()
	p.Payload = d.take(len(d.rest), "payload")
	return d.finish()
}

// Check returns an *Error if a text or a length does not let the packet be written in version v.
func (p *Publish) Check(v Version) error {
	if len(p.Topic) > MaxText {
		return &Error{TopicNameInvalid, fmt.Sprintf("the topic is longer than %d bytes", MaxText)}
	}
	if !ValidText(p.Topic) {
		return &Error{TopicNameInvalid, "the topic" + notValidText}
	}
	if id := p.Properties.unwritable(); id != 0 && v == V5 {
		return &Error{MalformedPacket, fmt.Sprintf("the %s is longer than %d bytes, or%s", id, MaxText, notValidText)}
	}
	if p.length(v) > MaxLength {
		return &Error{PacketTooLarge, "the packet is larger than MQTT's limit of 256 MiB"}
	}
	return nil
}

// length returns the Remaining Length.
func (p *Publish) length(v Version) int {
	n := 2 + len(p.Topic) + len(p.Payload)
	if p.QoS > 0 {
		n += 2
	}
	if v == V5 {
		properties := p.Properties.length()
		n += varintSize(properties) + properties
	}
	return n
}

// Size returns the size of the whole packet.
func (p *Publish) Size(v Version) int { return Header{Length: p.length(v)}.Size() }

// AppendHead appends all of the packet but the bytes of the payload, which the caller must send next.
func (p *Publish) AppendHead(dst []byte, v Version) []byte {
	dst = append(dst, byte(TypePublish)<<4|flagIf(p.Dup, flagDup)|p.QoS<<1|flagIf(p.Retain, flagRetain))
	dst = appendVarint(dst, p.length(v))
	dst = appendText(dst, p.Topic)
	if p.QoS > 0 {
		dst = appendUint16(dst, p.PacketID)
	}
	return appendProperties(dst, v, p.Properties)
}

// Append appends the packet.
func (p *Publish) Append(dst []byte, v Version) []byte {
	return append(p.AppendHead(dst, v), p.Payload...)
}

// Ack is a PUBACK, PUBREC, PUBREL or PUBCOMP packet. Before version 5 it has no reason, so it always means success.
type Ack struct {
	Type       Type
	PacketID   uint16
	Reason     Reason
	Properties *Properties
}

// Decode reads a packet of the type that h names.
func (p *Ack) Decode(v Version, h Header, body []byte) error {
	d := newDecoder(v, h, body)
	p.Type = h.Type
	p.PacketID = d.packetID()
	p.Reason, p.Properties = d.outcome()
	if !p.reasonAllowed() {
		d.fail(ProtocolError, fmt.Sprintf("the reason code 0x%02x is not allowed here", byte(p.Reason)))
	}
	return d.finish()
}

func (p *Ack) reasonAllowed() bool {
	answersPublish := p.Type == TypePuback || p.Type == TypePubrec
	switch p.Reason {
	case Success:
		return true
	case NoMatchingSubscribers, UnspecifiedError, ImplementationError, NotAuthorized, TopicNameInvalid, PacketIDInUse,
		QuotaExceeded, PayloadFormatInvalid:
		return answersPublish
	case PacketTooLarge: // not in the standard's list, but Mosquitto sends it for a payload above message_size_limit
		return answersPublish
	case PacketIDNotFound:
		return !answersPublish
	}
	return false
}

// Append appends the packet.
func (p *Ack) Append(dst []byte, v Version) []byte {
	dst, start := beginPacket(dst, p.Type)
	dst = appendUint16(dst, p.PacketID)
	return endPacket(appendOutcome(dst, v, p.Reason, p.Properties), start)
}
