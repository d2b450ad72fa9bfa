package mqttwire

import (
	"bytes"
	"fmt"
)

// Will is the message that a server publishes for a client that goes away.
type Will struct {
	Topic      string
	Payload    []byte
	QoS        byte
	Retain     bool
	Properties *Properties
}

// Connect is a CONNECT packet.
type Connect struct {
	Version              Version
	Bridge               bool // the level has the high bit, which Mosquitto's bridges set
	CleanStart           bool
	KeepAlive            uint16 // seconds
	ClientID             string
	Will                 *Will
	HasUser, HasPassword bool
	User, Password       string // the password may be any bytes
	Properties           *Properties
}

const bridgeBit = 0x80

// The flags of a CONNECT.
const (
	connectReserved   = 0x01
	connectCleanStart = 0x02
	connectWill       = 0x04
	connectWillQoS    = 0x18
	connectWillRetain = 0x20
	connectPassword   = 0x40
	connectUser       = 0x80

	willQoSShift = 3
)

func protocolName(v Version) string {
	if v == V31 {
		return "MQIsdp"
	}
	return "MQTT"
}

// Decode reads a CONNECT. If it fails, Version says how to answer: it is 0 unless the packet named a known version.
// Connack.Append writes version 0 as 3.1.1.
func (p *Connect) Decode(h Header, body []byte) error {
	*p = Connect{}
	d := newDecoder(V311, h, body)
	p.decodeVersion(&d)
	flags := d.uint8("byte of flags")
	p.CleanStart = flags&connectCleanStart != 0
	p.HasUser = flags&connectUser != 0
	p.HasPassword = flags&connectPassword != 0
	willQoS := flags & connectWillQoS >> willQoSShift
	switch {
	case flags&connectReserved != 0 && p.Version != V31:
		d.fail(MalformedPacket, "the reserved flag is set")
	case willQoS == 3:
		d.fail(MalformedPacket, "the will's QoS is 3")
	case flags&connectWill == 0 && flags&(connectWillQoS|connectWillRetain) != 0 && p.Version != V31:
		d.fail(MalformedPacket, "the will's QoS or retain flag is set, but there is no will")
	case p.HasPassword && !p.HasUser && p.Version != V5:
		d.fail(ProtocolError, "there is a password but no user name")
	}
	p.KeepAlive = d.uint16("keep alive")
	p.Properties = d.properties()
	if p.Properties.Has(PropAuthData) && !p.Properties.Has(PropAuthMethod) {
		d.fail(ProtocolError, "there is Authentication Data but no Authentication Method")
	}
	p.ClientID = d.text("client identifier")
	if flags&connectWill != 0 {
		p.Will = &Will{QoS: willQoS, Retain: flags&connectWillRetain != 0}
		p.Will.Properties = d.propertiesIn(inWill)
		p.Will.Topic = d.text("will's topic")
		p.Will.Payload = bytes.Clone(d.binary("will's payload"))
	}
	p.decodeLogin(&d)
	return d.finish()
}

func (p *Connect) decodeVersion(d *decoder) {
	name := string(d.binary("protocol name"))
	if name != protocolName(V31) && name != protocolName(V311) {
		d.fail(ProtocolError, "the protocol name is neither MQTT nor MQIsdp")
	}
	level := d.uint8("protocol level")
	v := Version(level &^ bridgeBit)
	if v < V31 || v > V5 || name != protocolName(v) {
		d.fail(UnsupportedVersion, fmt.Sprintf("%s has no protocol level %d", name, byte(v)))
		return
	}
	p.Version, p.Bridge = v, level&bridgeBit != 0
	d.version = v
}

// decodeLogin reads the user name and the password. In 3.1 the packet may end before either, whatever the flags say.
func (p *Connect) decodeLogin(d *decoder) {
	if p.Version == V31 && !d.more() {
		p.HasUser = false
	}
	if p.HasUser {
		p.User = d.text("user name")
	}
	if p.Version == V31 && !d.more() {
		p.HasPassword = false
	}
	if p.HasPassword {
		p.Password = string(d.binary("password"))
	}
}

// Append appends the packet in version v. It does not read p.Version.
func (p *Connect) Append(dst []byte, v Version) []byte {
	flags := flagIf(p.CleanStart, connectCleanStart) | flagIf(p.HasUser, connectUser) | flagIf(p.HasPassword, connectPassword)
	if p.Will != nil {
		flags |= connectWill | p.Will.QoS<<willQoSShift | flagIf(p.Will.Retain, connectWillRetain)
	}
	dst, start := beginPacket(dst, TypeConnect)
	dst = appendText(dst, protocolName(v))
	dst = append(dst, byte(v)|flagIf(p.Bridge, bridgeBit), flags)
	dst = appendUint16(dst, p.KeepAlive)
	dst = appendProperties(dst, v, p.Properties)
	dst = appendText(dst, p.ClientID)
	if p.Will != nil {
		dst = appendProperties(dst, v, p.Will.Properties)
		dst = appendText(dst, p.Will.Topic)
		dst = appendBinary(dst, p.Will.Payload)
	}
	if p.HasUser {
		dst = appendText(dst, p.User)
	}
	if p.HasPassword {
		dst = appendText(dst, p.Password)
	}
	return endPacket(dst, start)
}

// Connack is a CONNACK packet.
type Connack struct {
	SessionPresent bool
	Reason         Reason
	Properties     *Properties
}

// returnCodes has the reason for each return code of 3.1 and 3.1.1.
var returnCodes = [...]Reason{Success, UnsupportedVersion, ClientIDNotValid, ServerUnavailable, BadLogin, NotAuthorized}

// returnCode returns the code of 3.1 and 3.1.1 that is nearest to a reason.
func returnCode(r Reason) byte {
	switch r {
	case Success:
		return 0
	case UnsupportedVersion:
		return 1
	case ClientIDNotValid:
		return 2
	case BadLogin:
		return 4
	case NotAuthorized, Banned, BadAuthMethod:
		return 5
	}
	return 3
}

// Decode reads a CONNACK. A server that lacks version 5 refuses it in the form of 3.1.1, so V5 accepts that form of a
// refusal too.
func (p *Connack) Decode(v Version, h Header, body []byte) error {
	d := newDecoder(v, h, body)
	flags := d.uint8("byte of flags")
	code := d.uint8("reason code")
	*p = Connack{SessionPresent: flags&1 != 0 && v != V31, Reason: Reason(code)}
	oldRefusal := code != 0 && !p.Reason.Failed()
	switch {
	case flags > 1 && v != V31:
		d.fail(MalformedPacket, "a reserved flag is set")
	case v == V5 && !oldRefusal:
		// Some servers end a refusal before the properties.
		if d.more() || code == 0 {
			p.Properties = d.properties()
		}
	case int(code) < len(returnCodes):
		p.Reason = returnCodes[code]
		if v == V5 && d.more() {
			p.Properties = d.properties()
		}
	default:
		d.fail(ProtocolError, fmt.Sprintf("the return code %d is unknown", code))
	}
	if p.SessionPresent && code != 0 {
		d.fail(ProtocolError, "a refusal says that a session is present")
	}
	return d.finish()
}

// Append appends the packet. Before version 5, it writes the nearest return code, which for most reasons is "server
// unavailable".
func (p *Connack) Append(dst []byte, v Version) []byte {
	code := byte(p.Reason)
	if v != V5 {
		code = returnCode(p.Reason)
	}
	dst, start := beginPacket(dst, TypeConnack)
	dst = append(dst, flagIf(p.SessionPresent && v != V31, 1), code)
	return endPacket(appendProperties(dst, v, p.Properties), start)
}

// Disconnect is a DISCONNECT packet. Before version 5 it has no fields, and only a client may send it.
type Disconnect struct {
	Reason     Reason
	Properties *Properties
}

// Decode reads a DISCONNECT.
func (p *Disconnect) Decode(v Version, h Header, body []byte) error {
	d := newDecoder(v, h, body)
	p.Reason, p.Properties = d.outcome()
	return d.finish()
}

// Append appends the packet.
func (p *Disconnect) Append(dst []byte, v Version) []byte {
	dst, start := beginPacket(dst, TypeDisconnect)
	dst = appendOutcome(dst, v, p.Reason, p.Properties)
	if v == V5 && len(dst) == start {
		dst = append(dst, byte(Success)) // the standard makes it optional, but Paho's Go client needs it
	}
	return endPacket(dst, start)
}

// outcome reads the reason and the properties that may end a DISCONNECT or an Ack.
func (d *decoder) outcome() (reason Reason, p *Properties) {
	if d.version == V5 && d.more() {
		reason = Reason(d.uint8("reason code"))
	}
	if d.more() {
		p = d.properties()
	}
	return reason, p
}

// appendOutcome appends the shortest form of the reason and the properties that end a DISCONNECT or an Ack.
func appendOutcome(dst []byte, v Version, reason Reason, p *Properties) []byte {
	switch {
	case v != V5:
		return dst
	case p.length() > 0:
		return appendProperties(append(dst, byte(reason)), v, p)
	case reason != Success:
		return append(dst, byte(reason))
	}
	return dst
}
