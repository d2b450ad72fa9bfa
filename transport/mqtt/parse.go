package mqtt

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto/mqttmsg"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/message"
)

const (
	// headroomBytes is how much larger than the largest body a PUBLISH may be, for its topic and properties.
	headroomBytes = 256 << 10
	// maxControlBytes limits every other packet.
	maxControlBytes = 1 << 20
	// maxAliases is how many topic aliases each direction may have.
	maxAliases = 32
)

// command is a parsed packet, or the reason why the input cannot be parsed.
type command struct {
	kind     mqttwire.Type
	reason   mqttwire.Reason // of an acknowledgement
	qos      byte
	dup      bool
	packetID uint16
	message  *message.Message
	*rare
}

// rare has the parts of a command that the frequent packets lack. It is nil for those.
type rare struct {
	problem     error
	connect     *mqttwire.Connect
	subscribe   *subscribing
	unsubscribe *mqttwire.Unsubscribe
	disconnect  *mqttwire.Disconnect
}

func refusal(reason mqttwire.Reason, format string, args ...any) error {
	return &mqttwire.Error{Reason: reason, Text: fmt.Sprintf(format, args...)}
}

// maxPacketBytes returns the size of the largest PUBLISH that the broker reads.
func maxPacketBytes(b *core.Broker) int {
	return min(b.Config().MaxMessageBytes+headroomBytes, mqttwire.MaxLength)
}

// parser turns a connection's input into commands. It belongs to the connection's goroutine.
type parser struct {
	reader   *conn.Reader
	maxBytes int
	version  mqttwire.Version // 0 before the CONNECT
	aliases  map[uint16]string
	publish  mqttwire.Publish // the last one, whose topic the next may share
}

// Parse implements [conn.Handler].
func (c *connection) Parse(r *conn.Reader) {
	c.parser.reader = r
	defer func() { c.parser.reader = nil }() // so that a connection that rests keeps no buffer
	var more bool
	if c.parser.version == 0 {
		more = c.parseConnect()
	} else {
		_, more = c.parseNext()
	}
	for more && !c.Rest() {
		_, more = c.parseNext()
	}
}

// parseNext pushes one packet, and reports whether more may follow.
func (c *connection) parseNext() (cmd command, more bool) {
	cmd, size, ok := c.parser.next()
	if ok {
		c.Push(cmd, size)
	}
	return cmd, ok && !cmd.isLast()
}

// parseConnect reads the first packet, and reports whether more may follow.
func (c *connection) parseConnect() bool {
	timeout := c.broker.Config().Limits.LoginTimeout
	timer := time.AfterFunc(timeout, func() {
		c.Disconnect(refusal(mqttwire.KeepAliveTimeout, "the client sent no CONNECT within %v", timeout))
	})
	c.announced.Store(uint32(peekVersion(c.parser.reader)))
	c.Open()
	cmd, more := c.parseNext()
	timer.Stop()
	if !more {
		return false
	}
	if seconds := cmd.connect.KeepAlive; seconds > 0 {
		c.LimitSilence(time.Duration(seconds)*1500*time.Millisecond, errKeepAlive)
	}
	return true
}

// peekVersion returns the version that the first bytes of a CONNECT name, or 0, and consumes nothing. It waits for more
// input only while the bytes so far could start a CONNECT that is not too large.
func peekVersion(r *conn.Reader) mqttwire.Version {
	const versionEnd = len("..MQIsdp.") // the longer protocol name, between its length and the level
	for wanted := 1; ; wanted = r.Buffered() + 1 {
		if _, err := r.Peek(wanted); err != nil {
			return 0
		}
		start, _ := r.Peek(r.Buffered())
		input := bytes.NewBuffer(start)
		h, err := mqttwire.ReadHeader(input)
		if errors.Is(err, io.EOF) {
			continue
		} else if err != nil || h.Type != mqttwire.TypeConnect {
			return 0
		}
		needed := min(h.Length, versionEnd)
		if input.Len() >= needed || h.Size() > maxControlBytes {
			var connect mqttwire.Connect
			_ = connect.Decode(h, input.Next(needed)) // the version is set even though the rest is missing
			return connect.Version
		}
	}
}

var errKeepAlive = refusal(mqttwire.KeepAliveTimeout, "the client sent nothing for one and a half times its keep-alive")

func (cmd *command) isLast() bool {
	return cmd.rare != nil && (cmd.problem != nil || cmd.disconnect != nil)
}

// next reads a packet, and returns it with its size. ok is false at the end of the input.
func (p *parser) next() (cmd command, size int, ok bool) {
	p.reader.Mark(0)
	h, err := mqttwire.ReadHeader(p.reader)
	if err == nil {
		err = p.checkHeader(h)
	}
	var body []byte
	switch {
	case err != nil:
	case h.Type == mqttwire.TypePublish: // the message keeps these bytes
		body, err = p.reader.Append(nil, h.Length, h.Length)
	default:
		body, err = p.reader.Next(h.Length)
	}
	if err == nil {
		err = p.decode(&cmd, h, body)
	}
	if err == nil {
		return cmd, h.Length, true
	}
	if cmd.rare == nil {
		cmd.rare = new(rare)
	}
	cmd.problem = err
	_, isBadInput := errors.AsType[*mqttwire.Error](err)
	return cmd, 0, isBadInput
}

// checkHeader refuses a packet before its body is read.
func (p *parser) checkHeader(h mqttwire.Header) error {
	limit := maxControlBytes
	switch h.Type {
	case mqttwire.TypePublish:
		limit = p.maxBytes
	case mqttwire.TypeConnack, mqttwire.TypeSuback, mqttwire.TypeUnsuback, mqttwire.TypePingresp:
		return refusal(mqttwire.ProtocolError, "a client cannot send %v", h.Type)
	case mqttwire.TypeAuth:
		return refusal(mqttwire.ProtocolError, "AUTH needs an Authentication Method, and the broker has none")
	}
	switch isFirst := p.version == 0; {
	case isFirst && h.Type != mqttwire.TypeConnect:
		return refusal(mqttwire.ProtocolError, "the first packet is %v, and must be CONNECT", h.Type)
	case !isFirst && h.Type == mqttwire.TypeConnect:
		return refusal(mqttwire.ProtocolError, "the client sent a second CONNECT")
	case h.Size() > limit:
		return refusal(mqttwire.PacketTooLarge, "a %v of %d bytes is larger than the limit of %d", h.Type, h.Size(), limit)
	}
	return nil
}

func (p *parser) decode(cmd *command, h mqttwire.Header, body []byte) error {
	cmd.kind = h.Type
	switch h.Type {
	case mqttwire.TypePublish:
		return p.decodePublish(cmd, h, body)
	case mqttwire.TypePingreq:
		return nil
	case mqttwire.TypeConnect:
		cmd.rare = &rare{connect: new(mqttwire.Connect)}
		err := cmd.connect.Decode(h, body)
		p.version = cmd.connect.Version
		return err
	case mqttwire.TypeSubscribe:
		cmd.rare = &rare{subscribe: new(subscribing)}
		return cmp.Or(cmd.subscribe.Decode(p.version, h, body), cmd.subscribe.check())
	case mqttwire.TypeUnsubscribe:
		cmd.rare = &rare{unsubscribe: new(mqttwire.Unsubscribe)}
		err := cmd.unsubscribe.Decode(p.version, h, body)
		for _, filter := range cmd.unsubscribe.Filters {
			err = cmp.Or(err, checkFilter(filter))
		}
		return err
	case mqttwire.TypeDisconnect:
		cmd.rare = &rare{disconnect: new(mqttwire.Disconnect)}
		return cmd.disconnect.Decode(p.version, h, body)
	}
	var ack mqttwire.Ack
	err := ack.Decode(p.version, h, body)
	cmd.packetID, cmd.reason = ack.PacketID, ack.Reason
	return err
}

func (p *parser) decodePublish(cmd *command, h mqttwire.Header, body []byte) error {
	packet := &p.publish
	if err := packet.Decode(p.version, h, body); err != nil {
		return err
	}
	if err := p.resolveAlias(packet); err != nil {
		return err
	}
	if err := checkPublish(packet); err != nil {
		return err
	}
	cmd.qos, cmd.dup, cmd.packetID, cmd.message = packet.QoS, packet.Dup, packet.PacketID, mqttmsg.ToMessage(packet)
	packet.Payload, packet.Properties = nil, nil
	return nil
}

// checkPublish checks what the codec leaves to a server, in a PUBLISH or a will.
func checkPublish(packet *mqttwire.Publish) error {
	switch properties := packet.Properties; {
	case packet.Topic == "":
		return refusal(mqttwire.ProtocolError, "the topic is empty")
	case !route.IsTopic(packet.Topic):
		return refusal(mqttwire.MalformedPacket, "the topic %.64q has a wildcard", packet.Topic)
	case properties == nil:
	case len(properties.SubscriptionIDs) > 0:
		return refusal(mqttwire.ProtocolError, "a client cannot publish a Subscription Identifier")
	case properties.Has(mqttwire.PropResponseTopic) && !route.IsTopic(properties.ResponseTopic):
		return refusal(mqttwire.ProtocolError, "the Response Topic %.64q is empty or has a wildcard", properties.ResponseTopic)
	}
	return nil
}

// resolveAlias gives a packet the topic of its alias, or gives the alias the packet's topic.
func (p *parser) resolveAlias(packet *mqttwire.Publish) error {
	if !packet.Properties.Has(mqttwire.PropTopicAlias) {
		return nil
	}
	switch alias := packet.Properties.TopicAlias; {
	case alias == 0 || alias > maxAliases:
		return refusal(mqttwire.TopicAliasInvalid, "the Topic Alias %d is not from 1 to %d", alias, maxAliases)
	case packet.Topic != "":
		if p.aliases == nil {
			p.aliases = map[uint16]string{}
		}
		p.aliases[alias] = packet.Topic
	case p.aliases[alias] == "":
		return refusal(mqttwire.ProtocolError, "the Topic Alias %d has no topic yet", alias)
	default:
		packet.Topic = p.aliases[alias]
	}
	return nil
}

// checkFilter refuses a bad filter as a malformed packet, as Mosquitto does.
func checkFilter(filter string) error {
	if err := core.CheckMQTTFilter(filter); err != nil {
		return refusal(mqttwire.MalformedPacket, "%v", err)
	}
	return nil
}
