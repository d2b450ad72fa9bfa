package mqtt

import (
	"cmp"
	"errors"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/proto/mqttmsg"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// MQTT 3 cannot refuse a publish. So when the disk is full, its publishes wait for room, unacknowledged. The client's
// other packets go on meanwhile: it stays connected, and its acknowledgements can free the room that it waits for.

// maxWaitingBytes is how much a client's waiting publishes may hold. Beyond that, all its packets wait.
const maxWaitingBytes = 64 << 10

// waitingPublishes are a client's publishes that wait for room on the disk, oldest first.
type waitingPublishes struct {
	commands []command
	bytes    int
	retry    store.Task
}

func (c *connection) publish(tx *store.Tx, cmd *command) error {
	if cmd.qos > 0 && c.waiting != nil && !c.waiting.fits(cmd) {
		c.retryWaiting(tx) // a large command may block only if the disk has refused room in this batch
	}
	switch {
	case c.ended:
		return nil
	case cmd.qos == 0:
		c.NoReply()
	case c.waiting != nil:
		return c.wait(tx, cmd)
	}
	err := c.publishNow(tx, cmd)
	if errors.Is(err, message.ErrNoSpace) {
		if !c.warnedOfWait {
			c.warnedOfWait = true
			tx.Log.Warn("an MQTT client's publishes wait for room", "client", c.Session.ClientID, "cause", err)
		}
		return c.wait(tx, cmd)
	}
	return err
}

// publishNow publishes and answers. It returns an error if it cannot answer with one.
func (c *connection) publishNow(tx *store.Tx, cmd *command) error {
	if cmd.qos > 0 && c.version == mqttwire.V5 && c.client.Unreleased(cmd.packetID) >= receiveMaximum {
		return refusal(mqttwire.ReceiveMaximumExceeded, "more than %d publishes are unfinished", receiveMaximum)
	}
	routed, err := c.client.Publish(tx, cmd.message, cmd.qos, cmd.packetID, cmd.dup)
	ack := mqttwire.Ack{Type: mqttwire.TypePuback, PacketID: cmd.packetID}
	if cmd.qos == 2 {
		ack.Type = mqttwire.TypePubrec
	}
	if err != nil {
		ack.Reason = reasonOf(err)
		fitsAck := ack.Reason == mqttwire.NotAuthorized || ack.Reason == mqttwire.QuotaExceeded
		if !fitsAck || cmd.qos > 0 && c.version != mqttwire.V5 {
			return err
		}
		c.client.NoteRefusal(tx, err)
		if c.wantsReasons {
			ack.Properties = c.explain(err, 0)
		}
	} else if !routed && cmd.qos == 1 {
		ack.Reason = mqttwire.NoMatchingSubscribers
	}
	if cmd.qos > 0 {
		c.JoinBatch(tx)
		c.Staged = ack.Append(c.Staged, c.version)
	}
	return nil
}

func (cmd *command) weight() int {
	const overhead = 400
	return overhead + len(cmd.message.Key) + len(cmd.message.Body)
}

func (w *waitingPublishes) fits(cmd *command) bool { return w.bytes+cmd.weight() <= maxWaitingBytes }

func (c *connection) wait(tx *store.Tx, cmd *command) error {
	w := c.waiting
	if w == nil {
		w = &waitingPublishes{retry: store.Task{Do: c.retryWaiting}}
	}
	if !w.fits(cmd) {
		return core.ErrBlocked
	}
	w.commands, w.bytes = append(w.commands, *cmd), w.bytes+cmd.weight()
	c.waiting = w
	tx.WhenRoom(&w.retry)
	return nil
}

func (c *connection) retryWaiting(tx *store.Tx) {
	w := c.waiting
	for ; len(w.commands) > 0 && !c.ended; w.commands = w.commands[1:] {
		err := c.publishNow(tx, &w.commands[0])
		if errors.Is(err, message.ErrNoSpace) {
			tx.WhenRoom(&w.retry)
			return
		} else if err != nil {
			c.fail(tx, err)
		}
		w.bytes -= w.commands[0].weight()
		tx.FinishCommand()
	}
	tx.Cancel(&w.retry)
	c.waiting = nil
	c.Resume() // a further publish may be blocked
}

// SendPublish implements [core.MQTTReceiver].
func (c *connection) SendPublish(tx *store.Tx, d *core.MQTTDelivery) error {
	var packet mqttwire.Publish
	mqttmsg.ToPublish(d.Message, &packet)
	packet.QoS, packet.Retain, packet.Dup, packet.PacketID = d.QoS, d.Retain, d.Dup, d.PacketID
	if packet.Properties.Has(mqttwire.PropMessageExpiry) {
		mqttmsg.SetExpiry(packet.Properties, d.TimeLeft)
	}
	if len(d.SubscriptionIDs) > 0 {
		packet.Properties = cmp.Or(packet.Properties, new(mqttwire.Properties))
		packet.Properties.SubscriptionIDs = d.SubscriptionIDs
	}
	if c.wantsOrigins {
		setOrigin(&packet, d.Origin)
	}
	size, limit := int64(packet.Size(c.version)), cmp.Or(c.maxPacketBytes, mqttwire.MaxLength)
	if size > limit {
		return fault.New(message.ErrTooLarge, "a PUBLISH of %d bytes is larger than the client's limit of %d", size, limit)
	}
	const aliasBytes = 4
	if c.maxAliases > 0 && size+aliasBytes <= limit {
		c.useAlias(&packet)
	}
	c.JoinBatch(tx)
	c.Staged = packet.AppendHead(c.Staged, c.version)
	c.AppendBody(packet.Payload)
	return nil
}

// useAlias gives an alias to each of the first topics that the client gets, and sends only the alias from then on.
func (c *connection) useAlias(packet *mqttwire.Publish) {
	alias, known := c.aliases[packet.Topic]
	switch {
	case known:
		packet.Topic = ""
	case len(c.aliases) == c.maxAliases:
		return
	default:
		if c.aliases == nil {
			c.aliases = map[string]uint16{}
		}
		alias = uint16(len(c.aliases) + 1)
		c.aliases[packet.Topic] = alias
	}
	packet.Properties = cmp.Or(packet.Properties, new(mqttwire.Properties))
	packet.Properties.TopicAlias = alias
	packet.Properties.Set(mqttwire.PropTopicAlias)
}

// SendRelease implements [core.MQTTReceiver].
func (c *connection) SendRelease(tx *store.Tx, packetID uint16) {
	c.JoinBatch(tx)
	c.stageAck(mqttwire.TypePubrel, packetID, mqttwire.Success)
}
