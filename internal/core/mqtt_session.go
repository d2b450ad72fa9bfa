package core

import (
	"crypto/sha256"
	"encoding/hex"
	"math"
	"slices"
	"strings"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/store/lock"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// The files mqtt_*.go have MQTT's rules of messaging. An MQTT session is what the broker keeps under a client id: its
// subscriptions, its backlog and its unfinished QoS 2 exchanges. A session is in the file once it has a queue. It gets
// a queue if it outlives its connection, or if it subscribes with QoS 1 or 2.

const mqttQueuePrefix = format.MQTTQueuePrefix

// mqttState is a vhost's MQTT state. The zero value is empty.
type mqttState struct {
	sessions index[*mqttSession]
	filters  route.Table[*mqttSubscription] // nil until there has been a subscription
	groups   map[string]*shareGroup         // by "$share/GROUP/FILTER"
	wills    map[string]*will               // by client id
}

// mqttCounts are the figures of all vhosts together.
type mqttCounts struct {
	sessions, connected, subscriptions int
	// These count PUBLISH packets and their payloads since the broker started.
	received, sent, dropped  int64
	receivedBytes, sentBytes int64
}

// mqttSession is an MQTT session.
type mqttSession struct {
	vhost    *vhost
	clientID string
	user     string       // empty unless the client acts as a stored user
	queue    *Destination // nil while the session is only in memory
	client   *MQTTClient  // nil while the client is away

	expiry  int64 // how many seconds the session outlives its connection
	expires int64 // the steady time at which the session ends, or 0 while its client is connected
	seen    int64 // the wall time at which the client last connected or disconnected
	timer   store.Task
	ended   bool

	subscriptions []*mqttSubscription // sorted by filter
	levels        int                 // of all those filters together
	qos2

	visited uint64 // the router's stamp when a message last matched the session
	copy    int    // the session's index in that message's routes
}

// neverExpires is MQTT's Session Expiry Interval for a session that lasts for ever.
const neverExpires = math.MaxUint32

// queueUser is the session or the shared subscription that a queue belongs to.
type queueUser interface{ queueDeleted(tx *store.Tx) }

func (m *mqttSession) indexKey() indexKey { return indexKey{name: m.clientID} }

var (
	selectMQTTSessions = store.SQL("mqtt_session.load", `SELECT id, client_id, user, expiry, expires, seen FROM mqtt_session`)
	saveMQTTSession    = store.SQL("mqtt_session.save", `INSERT OR REPLACE INTO mqtt_session (id, client_id, user, expiry, expires, seen) VALUES (?, ?, ?, ?, ?, ?)`)
	deleteMQTTSession  = store.SQL("mqtt_session.delete", `DELETE FROM mqtt_session WHERE id = ?`)
)

func (v *vhost) addMQTTSession(clientID string) *mqttSession {
	m := &mqttSession{vhost: v, clientID: clientID}
	v.mqtt.sessions.add(m)
	v.broker.mqtt.sessions++
	return m
}

func (v *vhost) findMQTTSession(clientID string) *mqttSession {
	m, _ := v.mqtt.sessions.get(indexKey{name: clientID})
	return m
}

// loadMQTTSessions runs after the destinations are loaded, and before the bindings, which hold the subscriptions.
func (b *Broker) loadMQTTSessions(tx *store.Tx) {
	b.mqtt.sessions, b.mqtt.connected, b.mqtt.subscriptions = 0, 0, 0
	var id int64
	var row mqttSession
	columns := []any{&id, &row.clientID, &row.user, &row.expiry, &row.expires, &row.seen}
	var damage error
	tx.Each(selectMQTTSessions, columns, func() bool {
		d := b.destinations[id]
		if d == nil || !d.isMQTTQueue() || d.vhost.findMQTTSession(row.clientID) != nil {
			damage = store.Damaged("the MQTT session %.255q has no queue, or has two rows", row.clientID)
			return false
		}
		m := d.vhost.addMQTTSession(row.clientID)
		m.user, m.expiry, m.expires, m.seen = row.user, row.expiry, row.expires, row.seen
		m.queue, d.usedBy = d, m
		return true
	})
	tx.Fail(damage)
	b.loadQoS2(tx)
}

// resumeMQTT runs at the end of a load, and when a snapshot is thawed. No client that the file shows as connected still
// is. So their sessions start to expire, and their wills become due.
func (b *Broker) resumeMQTT(tx *store.Tx) {
	for _, v := range b.vhosts {
		for _, g := range v.mqtt.groups {
			g.findQueue()
		}
		if tx.Frozen {
			continue
		}
		for _, w := range v.mqtt.wills {
			w.resume(tx)
		}
		for _, m := range slices.Collect(v.mqtt.sessions.from(indexKey{})) {
			if m.client == nil && m.expires == 0 {
				m.clientLeft(tx)
			} else if m.client == nil {
				m.armExpiry(tx)
			}
		}
	}
	for _, d := range b.destinations {
		if d.isMQTTQueue() && d.usedBy == nil && !tx.Frozen {
			d.deleteIfEmpty(tx)
		}
	}
}

// deleteIfEmpty is for an MQTT queue that has lost its session or its shared subscription, as it can in a recovered file or
// a partial snapshot. Its messages were confirmed, so they are left to an administrator.
func (d *Destination) deleteIfEmpty(tx *store.Tx) {
	counts := d.engine.counts()
	if counts.Ready+counts.Unacked+counts.Delayed+counts.DeadLetters == 0 {
		d.delete(tx)
	} else if d.vhost.broker.config.Role != lock.Command {
		tx.Log.Warn("a queue has messages but no MQTT session; consume or delete it", "queue", d.name, "vhost", d.vhost.name)
	}
}

// isMQTTQueue reports whether d is the queue of an MQTT session or of a shared subscription.
func (d *Destination) isMQTTQueue() bool { return isMQTTQueue(d.Kind, d.name) }

func isMQTTQueue(kind Kind, name string) bool { return format.IsMQTTQueue(string(kind), name) }

// permitMQTTQueue keeps MQTT's queues to administrators. Another user who could read or fill such a queue would get
// round the topic permissions.
func (s *Session) permitMQTTQueue(kind Kind, name string) error {
	if isMQTTQueue(kind, name) && !s.isAdmin() {
		return s.refusal("is not an administrator, and the queue %q belongs to MQTT clients", name)
	}
	return nil
}

// mqttQueueName returns the prefix and the name together. It shortens a name that is too long, and adds a hash of it. The
// result is then longer than any name that is kept whole, so no client can choose a name that gives another's queue.
func mqttQueueName(prefix, name string) string {
	const longestWhole = 220
	name = prefix + name
	if len(name) <= longestWhole {
		return name
	}
	hash := sha256.Sum256([]byte(name))
	return strings.ToValidUTF8(name[:200], "") + "~" + hex.EncodeToString(hash[:16])
}

func (v *vhost) createMQTTQueue(tx *store.Tx, name string, usedBy queueUser) *Destination {
	d := v.newDestination(tx.NewID(), name, QueueKind)
	d.usedBy = usedBy
	tx.Fail(d.createQueue(tx, queue.Options{}, nil)) // only options can make that fail
	return d
}

// ensureQueue puts the session in the file. The caller has taken room for it.
func (m *mqttSession) ensureQueue(tx *store.Tx) {
	if m.queue != nil {
		return
	}
	name := mqttQueueName(mqttQueuePrefix+".", m.clientID)
	if m.vhost.destinations[name] != nil { // a Redis key may have any name
		name = GenerateName(mqttQueuePrefix + ".")
	}
	m.queue = m.vhost.createMQTTQueue(tx, name, m)
	m.save(tx)
}

func (m *mqttSession) save(tx *store.Tx) {
	if m.queue != nil {
		tx.Exec(saveMQTTSession, m.queue.id, m.clientID, m.user, m.expiry, m.expires, m.seen)
	}
}

// absentClient returns a session without a connection, with the rights that an MQTT client would have if it connected now.
func (v *vhost) absentClient(user, clientID string) Session {
	peer := Peer{Protocol: "mqtt", ClientID: clientID, Local: true, Privileged: user == ""}
	if u := v.broker.users.ByName(user); u != nil {
		peer.userID = u.ID
	}
	return Session{broker: v.broker, Peer: peer, vhostName: v.name}
}

// mayRead reports whether the session's client may read a topic, whether it is connected or not.
func (m *mqttSession) mayRead(key string) bool {
	if m.client != nil {
		return m.client.mayRead(key)
	}
	s := m.vhost.absentClient(m.user, m.clientID)
	return s.May(auth.MayRead, topicExchange) && s.mayTopic(auth.MayRead, topicExchange, key)
}

// outlivesConnection reports whether the session can be resumed, so that all its state must be in the file.
func (m *mqttSession) outlivesConnection() bool { return m.expiry > 0 }

// clientLeft ends the session, or starts the time after which it expires.
func (m *mqttSession) clientLeft(tx *store.Tx) {
	switch {
	case m.ended:
	case !m.outlivesConnection():
		m.end(tx)
	default:
		m.seen, m.expires = tx.Wall(), tx.Now()+m.expiry*1000
		m.save(tx)
		m.armExpiry(tx)
	}
}

func (m *mqttSession) armExpiry(tx *store.Tx) {
	if m.expiry != neverExpires && !tx.Frozen {
		m.timer.Do = m.expire
		tx.At(&m.timer, m.expires)
	}
}

func (m *mqttSession) hasExpired(tx *store.Tx) bool {
	isDue := m.expiry != neverExpires && m.expires <= tx.Now() && !tx.Frozen
	return m.client == nil && (isDue || !m.outlivesConnection())
}

func (m *mqttSession) expire(tx *store.Tx) {
	if backlog := m.queue.Ready(); backlog > 0 {
		tx.Log.Warn("an MQTT session has expired with its messages", "client", m.clientID, "vhost", m.vhost.name, "messages", backlog)
	}
	m.end(tx)
}

func (m *mqttSession) queueDeleted(tx *store.Tx) { m.end(tx) }

var errSessionDeleted = fault.New(message.ErrClosed, "the session was deleted")

// end deletes the session, and disconnects its client. A will that waits for its delay becomes due.
func (m *mqttSession) end(tx *store.Tx) {
	if m.ended {
		return
	}
	m.ended = true
	if m.client != nil {
		m.client.session.End(tx, errSessionDeleted)
	}
	v := m.vhost
	v.mqtt.sessions.remove(m)
	v.broker.mqtt.sessions--
	tx.Cancel(&m.timer)
	for len(m.subscriptions) > 0 {
		m.forget(tx, m.subscriptions[len(m.subscriptions)-1])
	}
	if w := v.mqtt.wills[m.clientID]; w != nil {
		w.dueIn(tx, 0)
	}
	if m.queue != nil {
		m.discardQoS2(tx)
		tx.Exec(deleteMQTTSession, m.queue.id)
		m.queue.delete(tx)
	}
}
