package mqtt

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/proto/mqttmsg"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/server/build"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

const (
	// receiveMaximum is how many QoS 2 messages of an MQTT 5 client may await their PUBREL.
	receiveMaximum = 1024
	// A client has defaultWindow deliveries in flight, unless it gives a Receive Maximum. That counts up to largestWindow.
	defaultWindow = 128
	largestWindow = 1024
)

func (c *connection) connect(tx *store.Tx, packet *mqttwire.Connect) error {
	properties := cmp.Or(packet.Properties, new(mqttwire.Properties))
	c.wishes = wishes{
		maxPacketBytes: int64(properties.MaxPacketSize), maxAliases: min(int(properties.TopicAliasMaximum), maxAliases),
		wantsReasons: properties.RequestProblemInfo == 1 || !properties.Has(mqttwire.PropRequestProblemInfo), isBridge: packet.Bridge,
	}
	var err error
	if c.wantsOrigins, err = wantsOrigins(properties); err != nil {
		return err
	}
	if properties.Has(mqttwire.PropAuthMethod) {
		return refusal(mqttwire.BadAuthMethod, "the broker has no Authentication Method: log in with a password, a token or a certificate")
	}
	asked, err := c.request(packet, properties)
	if err != nil {
		return err
	}
	if packet.HasPassword && c.secret == nil {
		c.secret = core.NewSecret(packet.Password)
	}
	if err := c.Session.LoginMQTT(tx, packet.User, c.secret); errors.Is(err, message.ErrNotFound) {
		return fault.New(message.ErrDenied, "%v", err) // the vhost is missing
	} else if err != nil {
		return err
	}
	c.secret = nil

	connack := mqttwire.Connack{Properties: c.connackProperties(packet, &asked)}
	if !c.fits(len(connack.Append(nil, c.version))) {
		return refusal(mqttwire.PacketTooLarge, "the client's Maximum Packet Size is too small for a CONNACK")
	}
	if c.client, connack.SessionPresent, err = c.Session.ConnectMQTT(tx, asked, c); err != nil {
		return err
	}
	c.JoinBatch(tx)
	c.Staged = connack.Append(c.Staged, c.version)
	return c.client.Start(tx)
}

// request returns what a CONNECT asks of the broker.
func (c *connection) request(packet *mqttwire.Connect, properties *mqttwire.Properties) (core.MQTTConnect, error) {
	asked := core.MQTTConnect{
		ClientID: packet.ClientID, CleanStart: packet.CleanStart, Expiry: min(properties.SessionExpiry, c.maxExpiry),
		Window: min(cmp.Or(int(properties.ReceiveMaximum), defaultWindow), largestWindow), BrokerVersion: build.Version(),
	}
	if c.version != mqttwire.V5 && !packet.CleanStart {
		asked.Expiry = c.maxExpiry
	}
	if asked.ClientID == "" {
		if c.version == mqttwire.V31 || c.version == mqttwire.V311 && !packet.CleanStart {
			return asked, refusal(mqttwire.ClientIDNotValid, "the client id is empty")
		}
		asked.ClientID = core.GenerateName("auto-")
	}
	if w := packet.Will; w != nil {
		publish := mqttwire.Publish{Topic: w.Topic, Payload: w.Payload, QoS: w.QoS, Retain: w.Retain, Properties: w.Properties}
		if err := checkPublish(&publish); err != nil {
			return asked, fmt.Errorf("the will: %w", err)
		}
		asked.Will = mqttmsg.ToMessage(&publish)
		if w.Properties != nil {
			asked.WillDelay = w.Properties.WillDelay
		}
	}
	return asked, nil
}

func (c *connection) connackProperties(packet *mqttwire.Connect, granted *core.MQTTConnect) *mqttwire.Properties {
	p := &mqttwire.Properties{
		ReceiveMaximum: receiveMaximum, TopicAliasMaximum: maxAliases, MaxPacketSize: uint32(maxPacketBytes(c.broker)),
		AssignedClientID: granted.ClientID, SessionExpiry: granted.Expiry,
	}
	p.Set(mqttwire.PropReceiveMaximum)
	p.Set(mqttwire.PropTopicAliasMaximum)
	p.Set(mqttwire.PropMaxPacketSize)
	if packet.ClientID == "" {
		p.Set(mqttwire.PropAssignedClientID)
	}
	if packet.Properties != nil && packet.Properties.SessionExpiry != granted.Expiry {
		p.Set(mqttwire.PropSessionExpiry)
	}
	return p
}

func (c *connection) disconnect(tx *store.Tx, packet *mqttwire.Disconnect) error {
	var expiry *uint32
	if packet.Properties.Has(mqttwire.PropSessionExpiry) {
		expiry = new(min(packet.Properties.SessionExpiry, c.maxExpiry))
	}
	if err := c.client.Disconnect(tx, packet.Reason != mqttwire.Success, expiry); err != nil {
		return err
	}
	c.End(tx)
	return nil
}
