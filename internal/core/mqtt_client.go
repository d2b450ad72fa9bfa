package core

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// MQTTConnect is what an MQTT client asks for when it connects.
type MQTTConnect struct {
	ClientID   string
	CleanStart bool
	// Expiry is how many seconds the session outlives the connection.
	Expiry uint32
	// Window is the most deliveries of QoS 1 and 2 that may be unfinished at once.
	Window int
	// Will is nil unless the client has one. WillDelay is in seconds.
	Will      *message.Message
	WillDelay uint32
	// BrokerVersion is published under $SYS.
	BrokerVersion string
}

// MQTTClient is a connection that is attached to an MQTT session.
type MQTTClient struct {
	session *Session
	state   *mqttSession
	channel *Channel

	receiver MQTTReceiver
	mqttWindow
	figures figureWatch

	warnedOfDrop bool
}

// ErrTakenOver ends a connection when another connects with the same client id.
var ErrTakenOver = fault.New(message.ErrClosed, "another connection has taken over the session")

// LoginMQTT logs in and chooses the vhost, which may stand before the user's name as "vhost:user". secret is nil if the
// client gave no password. LoginMQTT may return a [NotYet].
func (s *Session) LoginMQTT(tx *store.Tx, name string, secret *Secret) error {
	vhostName := s.vhostName
	if i := strings.LastIndexByte(name, ':'); i >= 0 && s.broker.users.ByName(name) == nil {
		vhostName, name = name[:i], name[i+1:]
	}
	switch {
	case secret != nil && name+secret.text != "":
		if err := s.Login(tx, name, secret); err != nil {
			return err
		}
	case name != "" && name != s.User(): // a certificate, or the HTTP request of a WebSocket, may have named the user
		return s.refuseLogin(tx, "the client gave a user name without a password")
	case s.Certificate != "" && s.RequireLogin() != nil:
		if err := s.LoginByCertificate(tx); err != nil {
			return err
		}
	}
	return s.UseVhost(vhostName)
}

// ConnectMQTT attaches the connection to the session of a client id, and reports whether that session existed. It
// disconnects any other client of the session. Stage the CONNACK, and then call [MQTTClient.Start].
func (s *Session) ConnectMQTT(tx *store.Tx, o MQTTConnect, receiver MQTTReceiver) (_ *MQTTClient, resumed bool, err error) {
	s.ClientID = o.ClientID
	v, err := s.vhost()
	if err != nil {
		return nil, false, err
	}
	m := v.findMQTTSession(o.ClientID)
	if m != nil && (m.hasExpired(tx) || s.broker.wasDeleted(m.user)) {
		m.end(tx)
		m = nil
	}
	if err := s.checkMQTTConnect(tx, v, m, &o); err != nil {
		return nil, false, err
	}

	if m != nil && m.client != nil {
		m.client.session.End(tx, ErrTakenOver)
	}
	if m != nil && o.CleanStart {
		m.end(tx)
	}
	v.resolveWill(tx, o.ClientID)
	resumed = m != nil && !m.ended
	if !resumed {
		m = v.addMQTTSession(o.ClientID)
	}
	c := &MQTTClient{session: s, state: m, receiver: receiver}
	c.size, c.figures.version = o.Window, o.BrokerVersion
	c.attach(tx, int64(o.Expiry))
	if o.Will != nil {
		v.addWill(tx, m, o.Will, int64(o.WillDelay))
	}
	return c, resumed, nil
}

// wasDeleted reports whether a user no longer exists. A file that has never had users, such as a snapshot, cannot tell.
func (b *Broker) wasDeleted(user string) bool {
	return user != "" && b.users.LoginRequired() && b.users.ByName(user) == nil
}

// checkMQTTConnect says why a client may not connect. existing is the session of its client id, or nil.
func (s *Session) checkMQTTConnect(tx *store.Tx, v *vhost, existing *mqttSession, o *MQTTConnect) error {
	if s.broker.config.View != "" {
		return fault.New(message.ErrDenied, "the file is only being shown, so it takes no MQTT clients")
	}
	if s.unstored != nil {
		if err := s.checkAssignedMQTT(v, existing, o); err != nil {
			return err
		}
	}
	owner := ""
	if existing != nil {
		owner = existing.user
	} else if w := v.mqtt.wills[o.ClientID]; w != nil && !s.broker.wasDeleted(w.user) {
		owner = w.user // the will has outlived its session, and waits for room
	}
	if owner != "" && owner != s.User() && s.broker.users.LoginRequired() {
		return s.refusal("may not use the client id %.255q, whose session belongs to another user", o.ClientID)
	}
	if o.Will != nil {
		if err := s.checkWill(o.Will); err != nil {
			return fmt.Errorf("the will: %w", err)
		}
	}
	// A client whose session is in the file needs no room, so that it can fetch its backlog from a full disk.
	if o.Expiry > 0 && (existing == nil || !existing.outlivesConnection()) {
		return s.roomToDeclare(tx, 2*len(o.ClientID))
	}
	return nil
}

func (c *MQTTClient) attach(tx *store.Tx, expiry int64) {
	s, m := c.session, c.state
	s.mqtt, s.Label = c, m.clientID
	s.Pin()
	s.broker.mqtt.connected++
	c.channel = s.OpenChannel(mqttSink{c})

	tx.Cancel(&m.timer)
	m.client, m.expiry, m.expires, m.seen = c, expiry, 0, tx.Wall()
	if u := s.broker.users.ByID(s.userID); u != nil { // an assigned name must not get the rights of a stored user
		m.user = u.Name
	}
	m.save(tx)
	if m.outlivesConnection() {
		m.ensureQueue(tx)
	}
}

// Start sends again what was unfinished when the client last left, and then the session's backlog.
func (c *MQTTClient) Start(tx *store.Tx) error {
	c.resumeQoS2(tx)
	c.watchFigures(tx)
	return c.consumeQueues(tx)
}

// consumeQueues makes the client a consumer of its session's queue, and of the queues of its shared subscriptions.
func (c *MQTTClient) consumeQueues(tx *store.Tx) error {
	err := c.consume(tx, c.state.queue, &c.consumer)
	for _, sub := range c.state.subscriptions {
		err = cmp.Or(err, sub.consumeShare(tx))
	}
	return err
}

// consume starts a consumer of a queue, unless the queue is nil or the consumer is running.
func (c *MQTTClient) consume(tx *store.Tx, from *Destination, consumer **Consumer) (err error) {
	if from != nil && (*consumer == nil || (*consumer).cancelled) {
		*consumer, err = c.channel.consumeFrom(tx, from.name, from, ConsumeOptions{})
	}
	return err
}

// Disconnect takes in the client's DISCONNECT. The caller then closes the session. expiry is nil unless the client
// changes its Session Expiry Interval.
func (c *MQTTClient) Disconnect(tx *store.Tx, withWill bool, expiry *uint32) error {
	m := c.state
	if expiry != nil {
		if *expiry > 0 && !m.outlivesConnection() {
			return fault.Invalid("DISCONNECT cannot give a Session Expiry Interval after CONNECT gave none")
		}
		m.expiry = int64(*expiry)
	}
	if w := m.vhost.mqtt.wills[m.clientID]; w != nil && !withWill {
		w.delete(tx)
	}
	return nil
}

// detach runs when the connection's session closes, for whatever reason.
func (c *MQTTClient) detach(tx *store.Tx) {
	m := c.state
	c.settleUnsent(tx)
	tx.Cancel(&c.settling)
	tx.Cancel(&c.figures.timer)
	c.channel.Close(tx)
	c.session.broker.mqtt.connected--
	m.client = nil
	if w := m.vhost.mqtt.wills[m.clientID]; w != nil {
		w.dueIn(tx, min(w.delay, m.expiry))
	}
	m.clientLeft(tx)
}

// Publish publishes a message to amq.topic. routed is false if nothing matched its topic.
// packetID is used only with QoS 2. A message of QoS 0 is never refused for lack of room: it goes to whoever can take it.
func (c *MQTTClient) Publish(tx *store.Tx, m *message.Message, qos byte, packetID uint16, dup bool) (routed bool, err error) {
	s, counts := c.session, &c.session.broker.mqtt
	if err := checkMQTTTopic(m.Key); err != nil {
		return false, err
	}
	if qos == 2 {
		if c.state.hasReceived(packetID, m, dup) {
			return true, nil
		}
		if err := c.state.roomForQoS2(tx); err != nil {
			return false, err
		}
	}
	receipt, err := s.Publish(tx, Publication{Message: m, Lenient: qos == 0, from: c.state})
	if qos == 0 && errors.Is(err, message.ErrNoSpace) {
		c.noteDrop(tx, "a message of QoS 0 was not stored", err)
		receipt, err = s.Publish(tx, Publication{Message: m, Lenient: true, from: c.state, liveOnly: true})
	}
	if err != nil {
		return false, err
	}
	if receipt.Refused != nil {
		c.noteDrop(tx, "a message of QoS 0 was not stored", receipt.Refused)
	}
	if qos == 2 {
		c.state.noteReceived(tx, packetID, m)
	}
	counts.received++
	counts.receivedBytes += int64(len(m.Body))
	return receipt.Routed, nil
}

// checkMQTTTopic says why an MQTT client may not publish with this key.
func checkMQTTTopic(key string) error {
	if isReservedTopic(key) {
		return fault.New(message.ErrDenied, "clients cannot publish to %.64q, since $SYS and $share are the broker's", route.TopicOf(key))
	}
	return route.CheckTopic(key)
}

// isReservedTopic reports whether a topic is the broker's own. The exception is where Mosquitto's bridges report their state.
func isReservedTopic(key string) bool {
	if !strings.HasPrefix(key, "$") {
		return false
	}
	first, _, _ := strings.Cut(key, ".")
	return first == "$share" || first == "$SYS" && !strings.HasPrefix(key, "$SYS.broker.connection.")
}

// NoteRefusal counts a PUBLISH that was refused, and logs the first of each connection.
func (c *MQTTClient) NoteRefusal(tx *store.Tx, cause error) {
	c.noteDrop(tx, "refused an MQTT publish", cause)
}

// noteDrop counts a message that is dropped. It logs only the first of each connection.
func (c *MQTTClient) noteDrop(tx *store.Tx, what string, cause error) {
	c.session.broker.mqtt.dropped++
	if !c.warnedOfDrop {
		c.warnedOfDrop = true
		tx.Log.Warn(what, "client", c.state.clientID, "peer", c.session.Address, "cause", cause)
	}
}
