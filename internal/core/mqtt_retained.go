package core

import (
	"database/sql"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

// Retained messages stay in the file, with an index by topic. A filter reads the part of the index that starts with the
// filter's literal levels.

// retainedPage is how many topics are read from the index at once.
const retainedPage = 256

// retainedMessages is what memory holds about the retained messages of all vhosts.
type retainedMessages struct {
	counts store.Counts // by the vhost's id
	expiry store.Task
}

var (
	findRetained = store.SQL("mqtt_retained.find", `SELECT key FROM mqtt_retained WHERE vhost_id = ?+0 AND routing_key = ?`)
	saveRetained = store.SQL("mqtt_retained.save", `INSERT OR REPLACE INTO mqtt_retained
		(key, vhost_id, expires, time, checksum, flags, exchange, routing_key, properties, headers, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`)
	deleteRetained = store.SQL("mqtt_retained.delete", `DELETE FROM mqtt_retained WHERE key = ?`)

	selectRetainedTopics = store.SQL("mqtt_retained.topics",
		`SELECT key, routing_key FROM mqtt_retained WHERE vhost_id = ?+0 AND routing_key >= ? AND routing_key < ? ORDER BY routing_key LIMIT ?+0`)
	selectExpiringRetained = store.SQL("mqtt_retained.expiring",
		`SELECT key, vhost_id, expires, length(body) FROM mqtt_retained WHERE expires IS NOT NULL ORDER BY expires, key LIMIT ?+0`)
	readRetained = store.MessageQuery{
		Statement: store.SQL("mqtt_retained.read", `SELECT `+format.MessageColumns+`, expires, 0 FROM mqtt_retained WHERE key = ?`),
		Finish: func(r *store.MessageRow, expires, _ int64) {
			r.Skew = expires - r.Time // retainedTopic.read corrects this for the TTL
		},
	}
)

// checkRetained reports whether a message that is published to x is to be retained, or says why it cannot be.
func checkRetained(x *Exchange, m *message.Message) (retain bool, err error) {
	if len(m.Headers) == 0 || x == nil || x.name != topicExchange || !codec.MQTTFlagsOf(m).Retain {
		return false, nil
	}
	if m.Delay > 0 {
		return false, fault.Invalid("a retained message cannot be delayed")
	}
	return true, checkMQTTTopic(m.Key)
}

// retain makes m the retained message of its topic. An empty body deletes the retained message instead.
func (v *vhost) retain(tx *store.Tx, m *message.Message, origin string) {
	all := &v.broker.retained
	var id int64
	existed := tx.Get(findRetained, []any{&id}, v.id, m.Key)
	if len(m.Body) == 0 {
		if existed {
			all.delete(tx, v.id, id)
		}
		return
	}
	if !existed {
		id = tx.NewID()
		all.counts.Add(tx, v.id, 1)
	}
	var expires sql.NullInt64
	if codec.HasTTL(m) {
		expires = sql.NullInt64{Int64: tx.Now() + m.TTL.Milliseconds(), Valid: true}
		tx.NoLaterThan(&all.expiry, expires.Int64)
	}
	flags := codec.MQTTFlagsOf(m)
	flags.Origin = origin
	row := tx.NewMessageRow(id, codec.WithMQTTFlags(m, flags), "")
	c := tx.Encode(&row)
	tx.Exec(saveRetained, id, v.id, expires, row.Time, c.Checksum, int64(row.Flags), c.Exchange, c.Key, store.Null(c.Properties), store.Null(c.Headers), c.Body)
}

func (all *retainedMessages) delete(tx *store.Tx, vhostID, id int64) {
	tx.Exec(deleteRetained, id)
	tx.NeedSync()
	all.counts.Add(tx, vhostID, -1)
}

func (b *Broker) loadRetained(tx *store.Tx) {
	b.retained = retainedMessages{}
	b.retained.counts.Load(tx, retainedCounts)
	b.retained.expiry.Do = b.retained.expire
	b.retained.expire(tx)
}

// expire deletes some expired messages, and sets the timer for the next.
func (all *retainedMessages) expire(tx *store.Tx) {
	if tx.Frozen {
		return
	}
	var row struct{ id, vhostID int64 }
	var expires, size int64
	var expired []struct{ id, vhostID int64 }
	tx.Each(selectExpiringRetained, []any{&row.id, &row.vhostID, &expires, &size}, func() bool {
		if expires > tx.Now() || len(expired) > 0 && tx.BatchFull() {
			return false
		}
		tx.Charge(1, int(size))
		expired = append(expired, row)
		return true
	}, retainedPage)
	for _, row := range expired {
		all.delete(tx, row.vhostID, row.id)
	}
	if expires != 0 {
		tx.At(&all.expiry, expires)
	}
}

// dropMQTT deletes the retained messages and the wills of a vhost that is being deleted. Its sessions go with their queues.
func (v *vhost) dropMQTT(tx *store.Tx) {
	for _, w := range v.mqtt.wills {
		w.delete(tx)
	}
	tx.Discard(store.MQTTRetained, v.id, v.id)
	counts := &v.broker.retained.counts
	counts.Add(tx, v.id, -counts.Of(v.id))
}

// retainedCounts has the number of each vhost's retained messages.
var retainedCounts = store.CountsTable{
	Load:   store.SQL("mqtt_retained_count.load", `SELECT vhost_id, count FROM mqtt_retained_count`),
	Save:   store.SQL("mqtt_retained_count.save", `INSERT OR REPLACE INTO mqtt_retained_count (vhost_id, count) VALUES (?, ?)`),
	Delete: store.SQL("mqtt_retained_count.delete", `DELETE FROM mqtt_retained_count WHERE vhost_id = ?`),
}

// retainedCursor goes through the retained messages that match a filter, in the order of their keys.
type retainedCursor struct {
	filter      string // as a routing key; empty matches every topic
	from, below string
}

// allRetained also covers the topics that start with $, which the filter # skips.
var allRetained = retainedCursor{below: "\xff"}

func newRetainedCursor(filter string) retainedCursor {
	low, high := route.FilterRange(filter)
	return retainedCursor{filter, low, high}
}

// retainedTopic is a row of the index.
type retainedTopic struct {
	id  int64
	key string
}

// visit calls take with the matching topics of the next page, until take returns false. It reports whether any topics
// may be left.
func (c *retainedCursor) visit(tx *store.Tx, v *vhost, take func(retainedTopic) bool) (more bool) {
	var row retainedTopic
	var page []retainedTopic
	bytes := 0
	tx.Each(selectRetainedTopics, []any{&row.id, &row.key}, func() bool {
		page, bytes = append(page, row), bytes+len(row.key)
		return bytes < store.PageBytes
	}, v.id, c.from, c.below, retainedPage)
	tx.Charge(len(page)/4, bytes) // a row of the index costs less than a message
	for _, topic := range page {
		c.from = topic.key + "\x01" // the next possible key, since a topic has no NUL
		matches := c.filter == "" || route.FilterMatches(c.filter, topic.key)
		if matches && !take(topic) {
			return true
		}
	}
	return len(page) == retainedPage || bytes >= store.PageBytes
}

// read returns the topic's message, or nil if that is damaged or has expired. The row's TTL runs from Time + Skew, as in a queue.
func (t retainedTopic) read(tx *store.Tx) *store.MessageRow {
	rows := tx.ReadMessages(nil, readRetained, "", t.id)
	if len(rows) == 0 || rows[0].Message == nil {
		return nil
	}
	r := &rows[0]
	if !codec.HasTTL(r.Message) || tx.Frozen {
		r.Skew = tx.Now() - r.Time
		return r
	}
	r.Skew -= r.TTL.Milliseconds()
	if timeLeft(tx, r) <= 0 {
		return nil
	}
	return r
}

// RetainedScan is the retained messages that a new subscription has yet to get.
type RetainedScan struct {
	sub    *mqttSubscription
	cursor retainedCursor
}

// newRetainedScan copies the subscription, since a later filter of the same SUBSCRIBE may change its options.
func newRetainedScan(sub *mqttSubscription) *RetainedScan {
	return &RetainedScan{new(*sub), newRetainedCursor(sub.key)}
}

// SendRetained sends a subscription its retained messages. It returns [ErrNotYet] if the batch is full or the client is
// congested before all are sent.
func (c *MQTTClient) SendRetained(tx *store.Tx, scan *RetainedScan) error {
	mayGoOn := func() bool { return !tx.BatchFull() && !c.receiver.Congested() }
	take := func(topic retainedTopic) bool {
		if c.mayRead(topic.key) {
			c.sendRetained(tx, scan.sub, topic.read(tx))
		}
		return mayGoOn()
	}
	if c.receiver.Congested() {
		return ErrNotYet
	}
	for scan.cursor.visit(tx, c.state.vhost, take) {
		if !mayGoOn() {
			return ErrNotYet
		}
	}
	c.sendFigures(tx, scan.sub)
	return nil
}

// sendRetained queues a retained message, which may be nil. It sends the message with QoS 0 if the queue or the disk has no
// room, since the client would otherwise never learn the topic's state.
func (c *MQTTClient) sendRetained(tx *store.Tx, sub *mqttSubscription, r *store.MessageRow) {
	if r == nil {
		return
	}
	flags := sub.flagsFor(codec.MQTTFlagsOf(r.Message))
	flags.Retain = true
	if d := c.state.queue; flags.QoS > 0 {
		m := codec.WithMQTTFlags(r.Message, flags)
		if c.session.broker.admit(tx, d, m, nil) == nil && tx.Room(1, storedSize(m)) == nil {
			d.add(tx, m, queue.Past{Joined: r.Time + r.Skew})
			return
		}
	}
	c.sendLive(tx, r.Message, flags, timeLeft(tx, r))
}
