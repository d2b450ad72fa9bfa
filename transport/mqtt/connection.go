package mqtt

import (
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/server/conn"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// connection is one client. Apart from its parser, it belongs to the loop.
type connection struct {
	*conn.Conn[command]
	broker    *core.Broker
	maxExpiry uint32
	parser    parser

	// announced is the version at the start of the CONNECT, or 0. The parser sets it before it has read the rest.
	announced atomic.Uint32

	version mqttwire.Version // 0 until a CONNECT that names one has reached the loop
	secret  *core.Secret     // the password, while it is being checked
	client  *core.MQTTClient // nil until the CONNECT is accepted
	wishes
	aliases map[string]uint16 // the topic aliases that the broker has given out
	waiting *waitingPublishes // nil unless publishes wait for room on the disk

	warnedOfWait bool
	ended        bool // the last packet has been staged
}

// wishes are what a client has asked for in its CONNECT.
type wishes struct {
	maxPacketBytes int64
	maxAliases     int
	wantsReasons   bool // it accepts a Reason String in any packet
	wantsOrigins   bool
	isBridge       bool
}

// fits reports whether the client accepts a packet of this size.
func (w *wishes) fits(size int) bool { return w.maxPacketBytes == 0 || int64(size) <= w.maxPacketBytes }

// Execute implements [conn.Handler].
func (c *connection) Execute(tx *store.Tx, cmd *command) *core.NotYet {
	err := c.execute(tx, cmd)
	if err == nil {
		return nil
	}
	if notYet := core.AsNotYet(err); notYet != nil {
		return notYet
	}
	c.fail(tx, err)
	return nil
}

func (c *connection) execute(tx *store.Tx, cmd *command) error {
	if cmd.rare != nil {
		return c.executeRare(tx, cmd.rare)
	}
	switch cmd.kind {
	case mqttwire.TypePublish:
		return c.publish(tx, cmd)
	case mqttwire.TypePuback:
		c.NoReply()
		return c.client.Acknowledge(tx, cmd.packetID, cmd.reason.Failed())
	case mqttwire.TypePubrec:
		return c.client.Received(tx, cmd.packetID, cmd.reason.Failed())
	case mqttwire.TypePubrel:
		c.client.Released(tx, cmd.packetID)
		c.stageAck(mqttwire.TypePubcomp, cmd.packetID, mqttwire.Success)
	case mqttwire.TypePubcomp:
		c.NoReply()
		return c.client.Completed(tx, cmd.packetID)
	default:
		c.Staged = mqttwire.AppendPing(c.Staged, mqttwire.TypePingresp)
	}
	return nil
}

func (c *connection) executeRare(tx *store.Tx, cmd *rare) error {
	if cmd.connect != nil {
		c.version = cmd.connect.Version
	}
	switch {
	case cmd.problem != nil:
		return cmd.problem
	case cmd.connect != nil:
		return c.connect(tx, cmd.connect)
	case cmd.subscribe != nil:
		return c.subscribe(tx, cmd.subscribe)
	case cmd.unsubscribe != nil:
		c.unsubscribe(tx, cmd.unsubscribe)
		return nil
	}
	return c.disconnect(tx, cmd.disconnect)
}

func (c *connection) stageAck(kind mqttwire.Type, packetID uint16, reason mqttwire.Reason) {
	ack := mqttwire.Ack{Type: kind, PacketID: packetID, Reason: reason}
	c.Staged = ack.Append(c.Staged, c.version)
}

// fail logs why the connection ends, tells the client, and ends it.
func (c *connection) fail(tx *store.Tx, cause error) {
	if !errors.Is(cause, core.ErrLogin) { // the session has logged that
		tx.Log.Warn("closed an MQTT connection", "peer", c.Session.Address, "client", c.Session.ClientID, "cause", cause)
	}
	c.JoinBatch(tx)
	c.Farewell(cause, 0)
	c.End(tx)
}

// Closing implements [conn.Handler]. A client that has messages in flight gets a moment to acknowledge them.
func (c *connection) Closing(*store.Tx) bool { return c.Session.HoldsDeliveries() }

var errLongConnect = fault.New(message.ErrTooLarge, "a CONNECT may have at most 32 KiB, since this broker has users")

// Farewell implements [conn.Handler]. It stages a CONNACK that refuses the client or, in MQTT 5, a DISCONNECT.
func (c *connection) Farewell(cause error, _ int) {
	if c.ended {
		return
	}
	c.ended = true
	if c.version == 0 {
		c.version = mqttwire.Version(c.announced.Load())
		// Package conn has refused to read a long CONNECT. The nearest code of MQTT 3 is still "not authorized".
		if errors.Is(cause, core.ErrNotLoggedIn) && c.version == mqttwire.V5 {
			cause = errLongConnect
		}
	}
	reason := reasonOf(cause)
	_, isBadInput := errors.AsType[*mqttwire.Error](cause)
	switch {
	case c.HasOutput(): // the first output is the CONNACK
		if c.version == mqttwire.V5 {
			disconnect := mqttwire.Disconnect{Reason: reason, Properties: c.explain(cause, 0)}
			c.Staged = disconnect.Append(c.Staged, c.version)
		}
	case c.version == mqttwire.V5:
		connack := mqttwire.Connack{Reason: asConnectReason(reason), Properties: c.explain(cause, 0)}
		c.Staged = connack.Append(c.Staged, c.version)
	case !isBadInput || reason == mqttwire.UnsupportedVersion || reason == mqttwire.ClientIDNotValid: // MQTT 3 has no code for the rest
		connack := mqttwire.Connack{Reason: reason}
		c.Staged = connack.Append(c.Staged, cmp.Or(c.version, mqttwire.V311))
	}
}

// Release implements [conn.Handler].
func (c *connection) Release(tx *store.Tx) {
	c.ended = true
	if c.waiting != nil {
		tx.Cancel(&c.waiting.retry)
		c.waiting = nil
	}
}
