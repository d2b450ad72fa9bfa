package core

import (
	"cmp"
	"errors"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/format"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// will is the message that is published when an MQTT client is gone without a DISCONNECT. A client id has at most one.
// Its row is written when the client connects, so the will is also published after a crash or a failover.
type will struct {
	vhost    *vhost
	id       int64 // 0 if there was no room for a row
	clientID string
	user     string
	message  *message.Message
	delay    int64 // seconds
	due      int64 // steady time; 0 while the client is connected
	timer    store.Task
	loaded   bool // it comes from the file, and not from a connection to this broker
}

var (
	insertWill = store.SQL("mqtt_will.add", `INSERT INTO mqtt_will
		(key, vhost_id, client_id, user, delay, due, time, checksum, flags, exchange, routing_key, properties, headers, body)
		VALUES (?, ?, ?, ?, ?, 0, ?, ?, ?, ?, ?, ?, ?, ?)`)
	saveWillDue = store.SQL("mqtt_will.due", `UPDATE mqtt_will SET due = ? WHERE key = ?`)
	deleteWill  = store.SQL("mqtt_will.delete", `DELETE FROM mqtt_will WHERE key = ?`)
	selectWills = store.SQL("mqtt_will.load", `SELECT key, vhost_id, client_id, user, delay, due FROM mqtt_will`)
	readWill    = store.MessageQuery{
		Statement: store.SQL("mqtt_will.read", `SELECT `+format.MessageColumns+`, 0, 0 FROM mqtt_will WHERE key = ?`),
		Finish:    func(*store.MessageRow, int64, int64) {},
	}
)

func (b *Broker) loadWills(tx *store.Tx, vhosts map[int64]*vhost) {
	var row will
	var vhostID int64
	var all []*will
	tx.Each(selectWills, []any{&row.id, &vhostID, &row.clientID, &row.user, &row.delay, &row.due}, func() bool {
		all = append(all, &will{vhost: vhosts[vhostID], id: row.id, clientID: row.clientID, user: row.user, delay: row.delay, due: row.due})
		return true
	})
	for _, w := range all {
		// A damaged row stays in the file, where it can be examined.
		if rows := tx.ReadMessages(nil, readWill, "", w.id); w.vhost != nil && len(rows) > 0 && rows[0].Message != nil {
			w.message, w.loaded = rows[0].Message, true
			w.register()
		}
	}
}

func (w *will) register() {
	all := &w.vhost.mqtt
	if all.wills == nil {
		all.wills = map[string]*will{}
	}
	all.wills[w.clientID] = w
}

// checkWill refuses a will that could not be published now.
func (s *Session) checkWill(m *message.Message) error {
	return cmp.Or(checkMQTTTopic(m.Key), s.CheckMessage(m), s.permitTopic(auth.MayWrite, topicExchange, m.Key))
}

// addWill keeps the will only in memory if the disk has no room, so that the client can still fetch its backlog.
func (v *vhost) addWill(tx *store.Tx, of *mqttSession, m *message.Message, delay int64) {
	w := &will{vhost: v, clientID: of.clientID, user: of.user, message: m, delay: delay}
	w.register()
	if err := tx.RoomFor(store.ForMoving, 1, storedSize(m)+len(w.clientID)); err != nil {
		tx.Log.Warn("an MQTT client's will is only in memory", "client", w.clientID, "cause", err)
		return
	}
	w.id = tx.NewID()
	row := tx.NewMessageRow(w.id, m, "")
	c := tx.Encode(&row)
	tx.Exec(insertWill, w.id, v.id, w.clientID, w.user, delay, row.Time, c.Checksum, int64(row.Flags),
		c.Exchange, c.Key, store.Null(c.Properties), store.Null(c.Headers), c.Body)
}

// resume starts the timer of a loaded will.
func (w *will) resume(tx *store.Tx) {
	switch m := w.vhost.findMQTTSession(w.clientID); {
	case m == nil:
		w.dueIn(tx, 0)
	case m.client == nil:
		w.dueIn(tx, min(w.delay, m.expiry))
	}
}

// awaitsThaw reports whether the will came with a frozen snapshot. Such a will is not published, even if its session ends.
func (w *will) awaitsThaw(tx *store.Tx) bool { return w.loaded && tx.Frozen }

// dueIn has the will published after this many seconds, unless it is due earlier.
func (w *will) dueIn(tx *store.Tx, seconds int64) {
	if w.awaitsThaw(tx) {
		return
	}
	if due := tx.Now() + seconds*1000; w.due == 0 || due < w.due {
		w.due = due
		if w.id != 0 {
			tx.Exec(saveWillDue, w.due, w.id)
		}
	}
	w.timer.Do = w.publishWhenPossible
	if w.due <= tx.Now() {
		tx.AfterCommand(&w.timer)
	} else {
		tx.At(&w.timer, w.due)
	}
}

func (w *will) publishWhenPossible(tx *store.Tx) {
	switch {
	case tx.BatchOverfull():
		tx.NextBatch(&w.timer)
	case errors.Is(w.publish(tx), message.ErrNoSpace):
		tx.WhenRoom(&w.timer)
	default:
		w.delete(tx)
	}
}

// publish publishes the will with the rights that its user has now. It logs a failure, unless that is a full disk.
func (w *will) publish(tx *store.Tx) error {
	s := w.vhost.absentClient(w.user, w.clientID)
	receipt, err := s.Publish(tx, Publication{Message: w.message, Lenient: true})
	if cause := cmp.Or(err, receipt.Refused); cause != nil && !errors.Is(cause, message.ErrNoSpace) {
		tx.Log.Warn("an MQTT client's will was refused", "client", w.clientID, "vhost", w.vhost.name, "cause", cause)
	}
	return err
}

func (w *will) delete(tx *store.Tx) {
	tx.Cancel(&w.timer)
	delete(w.vhost.mqtt.wills, w.clientID)
	if w.id != 0 {
		tx.Exec(deleteWill, w.id)
	}
}

// resolveWill runs when a client connects again. It cancels a will that waits for its delay. It publishes a will that is
// due, now or never, so that an "offline" cannot follow what the new connection publishes.
func (v *vhost) resolveWill(tx *store.Tx, clientID string) {
	w := v.mqtt.wills[clientID]
	if w == nil {
		return
	}
	if isDue := w.due != 0 && w.due <= tx.Now(); isDue && !w.awaitsThaw(tx) {
		_ = w.publish(tx) // publish has logged the cause, or the disk's alarm shows it
	}
	w.delete(tx)
}
