package core

import (
	"cmp"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// QoS 2 is exactly once because each step is committed together with its effect, and before the packet that reports it:
//
//	inbound   PUBLISH  the message is published, and its packet id is stored
//	          PUBREL   the id is deleted
//	outbound  PUBLISH  the id is stored with the message's position
//	          PUBREC   the message leaves the queue, and the id is marked as released
//	          PUBCOMP  the id is deleted
//
// Only a session that outlives its connection writes these rows.

// qos2 is a session's unfinished QoS 2 exchanges, by packet id.
type qos2 struct {
	received map[uint16]uint32 // the checksum of each message
	sent     map[uint16]sentPacket
	released int // how many in sent are released
}

type sentPacket struct {
	position int64
	released bool // a PUBREL has been sent, and the message has left the queue
}

// The values of mqtt_packet.state.
const (
	stateReceived = "received"
	stateSent     = "sent"
	stateReleased = "released"
)

var (
	selectPackets = store.SQL("mqtt_packet.load", `SELECT session_id, packet_id, state, value FROM mqtt_packet`)
	savePacket    = store.SQL("mqtt_packet.save", `INSERT OR REPLACE INTO mqtt_packet (session_id, outbound, packet_id, state, value) VALUES (?, ?, ?, ?, ?)`)
	deletePacket  = store.SQL("mqtt_packet.delete", `DELETE FROM mqtt_packet WHERE session_id = ? AND outbound = ? AND packet_id = ?`)
)

func (b *Broker) loadQoS2(tx *store.Tx) {
	var sessionID, packetID, value int64
	var state string
	tx.Each(selectPackets, []any{&sessionID, &packetID, &state, &value}, func() bool {
		m, found := b.loaded(sessionID).usedBy.(*mqttSession)
		switch {
		case !found: // the row is garbage that has yet to be deleted
		case state == stateReceived:
			m.setReceived(uint16(packetID), uint32(value))
		default:
			m.setSent(uint16(packetID), sentPacket{value, state == stateReleased})
		}
		return true
	})
}

func (m *mqttSession) discardQoS2(tx *store.Tx) {
	tx.Discard(store.MQTTPackets, m.queue.id, m.queue.id)
}

func (q *qos2) setReceived(packetID uint16, checksum uint32) {
	if q.received == nil {
		q.received = map[uint16]uint32{}
	}
	q.received[packetID] = checksum
}

func (q *qos2) setSent(packetID uint16, p sentPacket) {
	if q.sent == nil {
		q.sent = map[uint16]sentPacket{}
	}
	if p.released && !q.sent[packetID].released {
		q.released++
	}
	q.sent[packetID] = p
}

func checksumOf(m *message.Message) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(m.Key)), crc32.IEEETable, m.Body)
}

// hasReceived reports whether a PUBLISH repeats one that has not been released. A different message that is not flagged
// as a duplicate counts as new. It comes from a client that has lost its own state, and dropping it would lose it.
func (q *qos2) hasReceived(packetID uint16, m *message.Message, dup bool) bool {
	checksum, found := q.received[packetID]
	return found && (dup || checksum == checksumOf(m))
}

func (m *mqttSession) roomForQoS2(tx *store.Tx) error {
	if !m.outlivesConnection() {
		return nil
	}
	return tx.RoomFor(store.ForMoving, 1, 0)
}

func (m *mqttSession) noteReceived(tx *store.Tx, packetID uint16, received *message.Message) {
	checksum := checksumOf(received)
	m.setReceived(packetID, checksum)
	if m.outlivesConnection() {
		tx.Exec(savePacket, m.queue.id, false, int64(packetID), stateReceived, int64(checksum))
	}
}

// Unreleased returns how many of the client's QoS 2 messages await their PUBREL, not counting this packet id.
func (c *MQTTClient) Unreleased(besides uint16) int {
	if _, found := c.state.received[besides]; found {
		return len(c.state.received) - 1
	}
	return len(c.state.received)
}

// Released takes in a PUBREL.
func (c *MQTTClient) Released(tx *store.Tx, packetID uint16) {
	m := c.state
	if _, found := m.received[packetID]; found && m.outlivesConnection() {
		tx.Exec(deletePacket, m.queue.id, false, int64(packetID))
	}
	delete(m.received, packetID)
}

func (m *mqttSession) noteSent(tx *store.Tx, packetID uint16, p sentPacket) {
	m.setSent(packetID, p)
	if !m.outlivesConnection() {
		return
	}
	state := stateSent
	if p.released {
		state = stateReleased
	}
	tx.Exec(savePacket, m.queue.id, true, int64(packetID), state, p.position)
	tx.NeedSync()
}

func (m *mqttSession) forgetSent(tx *store.Tx, packetID uint16) {
	if m.sent[packetID].released {
		m.released--
	}
	delete(m.sent, packetID)
	if m.outlivesConnection() {
		tx.Exec(deletePacket, m.queue.id, true, int64(packetID))
	}
}

// release sends a PUBREL. The packet id stays in use until the PUBCOMP.
func (c *MQTTClient) release(tx *store.Tx, packetID uint16) {
	if p, found := c.state.sent[packetID]; found && !p.released {
		c.state.noteSent(tx, packetID, sentPacket{p.position, true})
	}
	c.receiver.SendRelease(tx, packetID)
}

// Received takes in a PUBREC. refused says that its reason code is an error, which ends the exchange.
func (c *MQTTClient) Received(tx *store.Tx, packetID uint16, refused bool) error {
	p, isQoS2 := c.state.sent[packetID]
	isInFlight := c.inFlight[packetID] != 0
	switch {
	case isInFlight && !isQoS2:
		return fault.Invalid("PUBREC names packet %d, which has QoS 1", packetID)
	case isQoS2 && !isInFlight && !p.released:
		// This answers an earlier connection's PUBLISH. The client answers again when the message is sent again.
	case refused:
		c.finish(tx, packetID, true)
		if isInFlight {
			c.state.forgetSent(tx, packetID)
			c.packetIDFreed(tx)
		}
	default:
		c.finish(tx, packetID, false)
		c.release(tx, packetID)
	}
	return nil
}

// Completed takes in a PUBCOMP.
func (c *MQTTClient) Completed(tx *store.Tx, packetID uint16) error {
	if c.inFlight[packetID] != 0 {
		return fault.Invalid("PUBCOMP names packet %d, which has had no PUBREL", packetID)
	}
	if c.state.sent[packetID].released {
		c.state.forgetSent(tx, packetID)
		c.packetIDFreed(tx)
	}
	return nil
}

// resumeQoS2 sends each PUBREL again that has had no PUBCOMP, in their original order.
func (c *MQTTClient) resumeQoS2(tx *store.Tx) {
	sent := c.state.sent
	byPosition := func(a, b uint16) int { return cmp.Compare(sent[a].position, sent[b].position) }
	for _, packetID := range slices.SortedFunc(maps.Keys(sent), byPosition) {
		if sent[packetID].released {
			c.release(tx, packetID)
		} else {
			c.unconfirmed = append(c.unconfirmed, packetID)
		}
	}
}

// releaseLost runs before a delivery from the session's queue. A QoS 2 message that was sent before may have left the
// queue since, by expiry, overflow or a purge. The client may still hold its packet id, and would take the next message
// with that id for a duplicate. So the id is released once the deliveries have passed the lost message's position.
func (c *MQTTClient) releaseLost(tx *store.Tx, next *queuedDelivery) {
	for len(c.unconfirmed) > 0 {
		packetID := c.unconfirmed[0]
		position := c.state.sent[packetID].position
		if next.Dup && position > next.position {
			break
		}
		c.unconfirmed = c.unconfirmed[1:]
		if isSentAgain := next.Dup && position == next.position; !isSentAgain {
			c.release(tx, packetID)
		}
	}
	if p, found := c.state.sent[next.PacketID]; next.QoS == 2 && (!found || p.released) {
		next.Dup = false // a crash can flag a message that was never sent
	}
}
