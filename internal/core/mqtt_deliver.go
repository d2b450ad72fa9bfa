package core

import (
	"errors"
	"math"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// A message from a session's queue gets its packet id from its position in the queue. So the message has the same id
// when it is sent again, even after a crash, and QoS 1 needs no row for the id. If the id is still in use, the message is
// held back, and the messages after it wait.

// packetIDs is how many packet ids there are. They start at 1.
const packetIDs = math.MaxUint16

// MQTTReceiver is where an MQTT client's deliveries go. Its methods run on the loop, and must not call back into the
// client.
type MQTTReceiver interface {
	// Congested and Overrun are as in [Receiver].
	Congested() bool
	Overrun() bool
	// SendPublish sends a PUBLISH, or returns why the client cannot take it. d is valid only during the call.
	SendPublish(tx *store.Tx, d *MQTTDelivery) error
	// SendRelease sends a PUBREL.
	SendRelease(tx *store.Tx, packetID uint16)
}

// MQTTDelivery is a message on its way to an MQTT client.
type MQTTDelivery struct {
	Message *message.Message
	codec.MQTTFlags
	PacketID uint16
	Dup      bool
	// TimeLeft is what remains of the message's TTL, if it has one.
	TimeLeft time.Duration
}

// mqttWindow holds a client's unfinished deliveries.
type mqttWindow struct {
	size     int
	consumer *Consumer         // of the session's queue
	inFlight map[uint16]uint64 // the tags of the deliveries that await a PUBACK or a PUBREC, by packet id
	held     *queuedDelivery   // waits for its packet id, or for room to be passed on
	sharedID uint16            // the packet id that a message from a group's queue got last

	// unconfirmed has the packet ids of the QoS 2 messages that an earlier connection sent, and that this one has yet to
	// send again. They are in the order of their positions.
	unconfirmed []uint16

	unsent   []Settlement // for the deliveries that cannot be sent; they are settled after the command
	settling store.Task
}

// queuedDelivery is a delivery that came from a queue.
type queuedDelivery struct {
	MQTTDelivery
	tag      uint64
	position int64
	group    *shareGroup // nil unless it came from a group's queue
}

// mqttSink is the [Receiver] of a client's channel.
type mqttSink struct{ *MQTTClient }

// Congested also pauses a client that has lost its right to read, so that its backlog stays.
func (c mqttSink) Congested() bool {
	windowIsFull := len(c.inFlight)+c.state.released >= c.size
	return windowIsFull || c.held != nil || c.receiver.Congested() || !c.mayReadExchange()
}

func (c mqttSink) Overrun() bool { return false }

// Cancelled disconnects the client, since MQTT cannot cancel a subscription. A group goes on without its queue.
func (c mqttSink) Cancelled(tx *store.Tx, consumer *Consumer, cause error) {
	if consumer == c.consumer || !consumer.from.deleted {
		tx.Log.Warn("closed an MQTT connection", "peer", c.session.Address, "client", c.state.clientID, "cause", cause)
		c.session.End(tx, cause)
	}
}

func (c mqttSink) Deliver(tx *store.Tx, d *Delivery) {
	next := queuedDelivery{tag: d.Tag, position: format.Position(d.RowID)}
	next.MQTTDelivery = MQTTDelivery{Message: d.Message, MQTTFlags: codec.MQTTFlagsOf(d.Message), TimeLeft: timeLeft(tx, &d.MessageRow)}
	next.QoS = max(next.QoS, 1) // only an administrator can put a message of QoS 0 in the queue
	if g, isShared := d.From.usedBy.(*shareGroup); isShared {
		next.group = g
		published := codec.MQTTFlags{QoS: 1, Retain: next.Retain, Origin: next.Origin}
		next.MQTTFlags, next.PacketID = c.state.findSubscription(g.entry.Filter).flagsFor(published), c.unusedPacketID()
	} else {
		next.PacketID, next.Dup = uint16(next.position%packetIDs+1), d.Deliveries > 0
		c.releaseLost(tx, &next)
	}
	if c.isInUse(next.PacketID) {
		c.held = new(next)
	} else {
		c.sendQueued(tx, &next)
	}
}

func timeLeft(tx *store.Tx, r *store.MessageRow) time.Duration {
	return r.TTL - time.Duration(max(tx.Now()-r.Time-r.Skew, 0))*time.Millisecond
}

func (c *MQTTClient) isInUse(packetID uint16) bool {
	return c.inFlight[packetID] != 0 || c.state.sent[packetID].released
}

// unusedPacketID counts down, away from the ids that the session's own queue starts with.
func (c *MQTTClient) unusedPacketID() uint16 {
	for {
		c.sharedID--
		if _, unfinished := c.state.sent[c.sharedID]; c.sharedID != 0 && !unfinished && c.inFlight[c.sharedID] == 0 {
			return c.sharedID
		}
	}
}

var (
	errUnreadableTopic = fault.New(message.ErrDenied, "the user may not read the topic")
	errNoTopic         = fault.Invalid("the message's routing key is not an MQTT topic")
)

func (c *MQTTClient) sendQueued(tx *store.Tx, d *queuedDelivery) {
	var err error
	switch key := d.Message.Key; {
	case !route.IsTopic(key):
		err = errNoTopic
	case c.session.mayTopic(auth.MayRead, topicExchange, key):
		err = c.send(tx, &d.MQTTDelivery)
	case d.group != nil:
		c.passOn(tx, d)
		return
	default:
		err = errUnreadableTopic
	}
	if err != nil {
		c.reject(tx, d, err)
		if _, wasSent := c.state.sent[d.PacketID]; wasSent {
			c.release(tx, d.PacketID)
		}
		return
	}
	if c.inFlight == nil {
		c.inFlight = map[uint16]uint64{}
	}
	c.inFlight[d.PacketID] = d.tag
	if d.QoS == 2 {
		c.state.noteSent(tx, d.PacketID, sentPacket{position: d.position})
	}
}

// passOn leaves a group's message that the client may not read to another member.
func (c *MQTTClient) passOn(tx *store.Tx, d *queuedDelivery) {
	switch err := d.group.passOn(tx, d); {
	case err == nil:
		c.settleLater(tx, d, Ack)
	case errors.Is(err, message.ErrNoSpace):
		c.held = new(*d)
		tx.WhenRoomToMove(&store.Task{Do: func(tx *store.Tx) {
			if !c.session.closed {
				c.packetIDFreed(tx)
			}
		}})
	default:
		c.reject(tx, d, err)
	}
}

// reject drops a message that cannot be sent, or dead-letters it if a policy says so.
func (c *MQTTClient) reject(tx *store.Tx, d *queuedDelivery, cause error) {
	c.noteDrop(tx, "a message was not sent to an MQTT client", cause)
	c.settleLater(tx, d, Reject)
}

func (c *MQTTClient) settleLater(tx *store.Tx, d *queuedDelivery, outcome Outcome) {
	c.unsent, c.settling.Do = append(c.unsent, Settlement{Tag: d.tag, Outcome: outcome}), c.settleUnsent
	tx.AfterCommand(&c.settling)
}

func (c *MQTTClient) settleUnsent(tx *store.Tx) {
	for _, s := range c.unsent {
		c.settle(tx, s.Tag, s.Outcome)
	}
	c.unsent = nil
}

func (c *MQTTClient) settle(tx *store.Tx, tag uint64, outcome Outcome) {
	_ = c.channel.Settle(tx, Settlement{Tag: tag, Outcome: outcome}) // that fails only if an ack timeout has taken the delivery back
}

func (c *MQTTClient) send(tx *store.Tx, d *MQTTDelivery) error {
	// All clients share one value, so that the call through an interface does not allocate.
	b := c.session.broker
	b.mqttDelivery = *d
	err := c.receiver.SendPublish(tx, &b.mqttDelivery)
	b.mqttDelivery = MQTTDelivery{}
	if err == nil {
		b.mqtt.sent++
		b.mqtt.sentBytes += int64(len(d.Message.Body))
	}
	return err
}

func (c *MQTTClient) mayReadExchange() bool {
	return c.session.endCause == nil && c.session.May(auth.MayRead, topicExchange)
}

// mayRead checks each message, since a filter with wildcards can pass a topic permission and still match other topics.
func (c *MQTTClient) mayRead(key string) bool {
	return c.mayReadExchange() && c.session.mayTopic(auth.MayRead, topicExchange, key)
}

// sendLive sends a message with QoS 0, without storing it. As in Mosquitto, a client that is too far behind misses it.
func (c *MQTTClient) sendLive(tx *store.Tx, m *message.Message, flags codec.MQTTFlags, timeLeft time.Duration) {
	if !c.mayRead(m.Key) {
		return
	}
	err := errOverrun
	if !c.receiver.Overrun() {
		flags.QoS = 0
		err = c.send(tx, &MQTTDelivery{Message: m, MQTTFlags: flags, TimeLeft: timeLeft})
	}
	if err != nil {
		c.noteDrop(tx, "a message was not sent to an MQTT client", err)
		return
	}
	c.session.delivered++
	tx.Charge(1, 0)
	tx.CountDelivery(nil, 0)
}

// Acknowledge takes in a PUBACK. refused says that its reason code is an error, which rejects the message.
func (c *MQTTClient) Acknowledge(tx *store.Tx, packetID uint16, refused bool) error {
	if _, isQoS2 := c.state.sent[packetID]; isQoS2 {
		return fault.Invalid("PUBACK names packet %d, which has QoS 2", packetID)
	}
	c.finish(tx, packetID, refused)
	c.packetIDFreed(tx)
	return nil
}

// finish removes the message of a packet id from its queue, if the message is in flight.
func (c *MQTTClient) finish(tx *store.Tx, packetID uint16, refused bool) {
	tag := c.inFlight[packetID]
	if tag == 0 {
		return
	}
	delete(c.inFlight, packetID)
	if refused {
		c.settle(tx, tag, Reject)
	} else {
		c.settle(tx, tag, Ack)
	}
}

// packetIDFreed lets the deliveries go on that waited for the window, or for a packet id.
func (c *MQTTClient) packetIDFreed(tx *store.Tx) {
	mayHaveWaited := c.held != nil || len(c.inFlight)+c.state.released+1 >= c.size
	if d := c.held; d != nil && !c.isInUse(d.PacketID) {
		c.held = nil
		c.sendQueued(tx, d)
	}
	if mayHaveWaited {
		c.channel.wake(tx)
	}
}
