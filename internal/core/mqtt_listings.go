package core

import (
	"cmp"
	"strings"
	"time"

	"github.com/coney/coney/internal/core/auth"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/option"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// This file lists and deletes MQTT's sessions and retained messages, for clients of the other protocols.

// MQTTSessionInfo describes an MQTT session; broker.MQTTSession explains the fields.
type MQTTSessionInfo struct {
	ClientID      string        `opt:"client-id,always"`
	User          string        `opt:"user"`
	Connected     bool          `opt:"connected,always"`
	Queue         string        `opt:"queue"`
	Ready         int64         `opt:"ready,always"`
	Unacked       int64         `opt:"unacked,always"`
	Subscriptions int           `opt:"subscriptions,always"`
	Expiry        SessionExpiry `opt:"expiry,always"`
	Expires       time.Time     `opt:"expires"`
	Seen          time.Time     `opt:"seen"`
	HasWill       bool          `opt:"will,always"`
}

// SessionExpiry is how long an MQTT session outlives its connection. It is negative if the session never expires.
type SessionExpiry time.Duration

func (e SessionExpiry) String() string {
	if e < 0 {
		return "never"
	}
	return option.FormatDuration(time.Duration(e))
}

func (m *mqttSession) describe(tx *store.Tx) MQTTSessionInfo {
	info := MQTTSessionInfo{
		ClientID: m.clientID, User: m.user, Connected: m.client != nil, Subscriptions: len(m.subscriptions),
		Expiry: SessionExpiry(time.Duration(m.expiry) * time.Second), Seen: time.UnixMilli(m.seen), HasWill: m.vhost.mqtt.wills[m.clientID] != nil,
	}
	expires := m.expires
	if m.expiry == neverExpires {
		info.Expiry, expires = -1, 0
	}
	if m.queue != nil {
		counts := m.queue.engine.counts()
		info.Queue, info.Ready, info.Unacked = m.queue.name, counts.Ready, counts.Unacked

		// A policy that expires the queue may end the session sooner.
		if limit := SessionExpiry(m.queue.Queue.Options().Expires); limit > 0 && (info.Expiry < 0 || limit < info.Expiry) {
			info.Expiry = limit
		}
		if due := m.queue.Queue.ExpiresAt(tx); due != 0 && (expires == 0 || due < expires) {
			expires = due
		}
	}
	if expires != 0 && !tx.Frozen {
		info.Expires = time.UnixMilli(expires - tx.Skew())
	}
	return info
}

// MQTTSessions lists the MQTT sessions in the caller's vhost, by client id. The caller must be allowed to monitor.
func MQTTSessions() Listing[MQTTSessionInfo] {
	return newListing(func(w *walk, add func(Item[MQTTSessionInfo])) error {
		if err := w.session.RequireMonitor(); err != nil {
			return err
		}
		return w.eachVhost(Scope{Vhost: w.session.vhostName}, func(v *vhost) {
			walkIndex(w, &v.mqtt.sessions, "", func(m *mqttSession) { add(described(w, m.clientID, m.describe(w.tx))) })
		})
	})
}

// monitoredMQTTSession finds a session for a caller who may monitor. That caller needs no permission in the vhost.
func (s *Session) monitoredMQTTSession(clientID string) (*mqttSession, error) {
	if err := s.RequireMonitor(); err != nil {
		return nil, err
	}
	v := s.broker.vhosts[s.vhostName]
	if v == nil {
		return nil, noVhost(s.vhostName)
	}
	m := v.findMQTTSession(clientID)
	if m == nil {
		return nil, fault.New(message.ErrNotFound, "no MQTT session has the client id %.255q", clientID)
	}
	return m, nil
}

// MQTTSession describes one MQTT session.
func (s *Session) MQTTSession(tx *store.Tx, clientID string) (MQTTSessionInfo, error) {
	m, err := s.monitoredMQTTSession(clientID)
	if err != nil {
		return MQTTSessionInfo{}, err
	}
	return m.describe(tx), nil
}

// MQTTSubscriptions lists the subscriptions of an MQTT session, by filter.
func MQTTSubscriptions(clientID string) Listing[MQTTFilter] {
	return ListOf(func(_ *store.Tx, s *Session) ([]MQTTFilter, error) {
		m, err := s.monitoredMQTTSession(clientID)
		if err != nil {
			return nil, err
		}
		all := make([]MQTTFilter, len(m.subscriptions))
		for i, sub := range m.subscriptions {
			all[i] = sub.MQTTFilter
		}
		return all, nil
	})
}

// DeleteMQTTSession deletes an MQTT session, and returns how many messages were ready or unacknowledged in its queue. Its
// client is disconnected, and its will is published.
func (s *Session) DeleteMQTTSession(tx *store.Tx, clientID string) (int64, error) {
	if err := s.RequireAdmin(); err != nil {
		return 0, err
	}
	m, err := s.monitoredMQTTSession(clientID)
	if err != nil {
		return 0, err
	}
	info := m.describe(tx)
	m.end(tx)
	return info.Ready + info.Unacked, nil
}

// retainedSearch goes through the retained messages that match a filter and that a user's topic permission allows.
type retainedSearch struct {
	vhost  *vhost // nil until the search has begun
	cursor retainedCursor
}

// resume calls take with the next topics, until take returns false or none is left. It returns [ErrNotYet] if the batch is
// full before that. An empty filter matches every topic. The search starts at the topic from.
func (r *retainedSearch) resume(tx *store.Tx, s *Session, right auth.Right, filter, from string, take func(retainedTopic) bool) error {
	v, err := s.vhostFor(right, topicExchange)
	if err != nil {
		return err
	}
	if r.vhost == nil {
		if err := r.begin(s, right, route.KeyOf(filter)); err != nil {
			return err
		}
		r.vhost, r.cursor.from = v, max(r.cursor.from, route.KeyOf(from))
	} else if r.vhost != v {
		return noVhost(v.name) // it was deleted, and another has its name
	}
	wanted := true
	takePermitted := func(topic retainedTopic) bool {
		if s.mayTopic(right, topicExchange, topic.key) {
			wanted = take(topic)
		}
		return wanted && !tx.BatchFull()
	}
	for r.cursor.visit(tx, v, takePermitted) && wanted {
		if tx.BatchFull() {
			return ErrNotYet
		}
	}
	return nil
}

// begin checks a filter. A filter without wildcards names one topic, so it is refused unless the user may use that topic.
func (r *retainedSearch) begin(s *Session, right auth.Right, key string) error {
	if key == "" {
		r.cursor = allRetained
		return nil
	}
	if err := route.CheckFilter(key); err != nil {
		return err
	}
	r.cursor = newRetainedCursor(key)
	switch {
	case strings.HasPrefix(key, "$share."):
		return fault.Invalid("a shared subscription has no retained messages; leave out $share/GROUP/")
	case route.IsTopic(key):
		return s.permitTopic(right, topicExchange, key)
	}
	return nil
}

// RetainedOptions choose a page of retained messages.
type RetainedOptions struct {
	Filter string `opt:"filter" help:"only the topics that match this MQTT filter (default: all)"`
	From   string `opt:"from" help:"start at this topic"`
	Count  int    `opt:"count" help:"how many messages to show (default 100)"`
}

// RetainedPage is a page of retained messages, and the progress of reading it. Set only the options.
type RetainedPage struct {
	RetainedOptions
	Messages []Retained
	// Next is the From of the next page, or "" after the last page. It is always a topic that the user may read.
	Next string

	search retainedSearch
	bytes  int
}

// Retained is a retained message.
type Retained struct {
	store.MessageRow
	Topic string
	QoS   byte
	// Expires is zero if the message does not expire.
	Expires time.Time
}

// ReadRetained fills a page with the retained messages that the user may read, in the order of their routing keys. It may
// return [ErrNotYet].
func (s *Session) ReadRetained(tx *store.Tx, p *RetainedPage) error {
	return p.search.resume(tx, s, auth.MayRead, p.Filter, p.From, func(topic retainedTopic) bool {
		if len(p.Messages) == pageSize(p.Count) || p.bytes >= store.PageBytes {
			p.Next = route.TopicOf(topic.key)
			return false
		}
		if row := topic.read(tx); row != nil {
			found := Retained{MessageRow: *row, Topic: route.TopicOf(topic.key), QoS: codec.MQTTFlagsOf(row.Message).QoS}
			if codec.HasTTL(row.Message) && !tx.Frozen {
				found.Expires = time.UnixMilli(tx.Wall()).Add(timeLeft(tx, row))
			}
			p.Messages, p.bytes = append(p.Messages, found), p.bytes+storedSize(row.Message)
		}
		return true
	})
}

// RetainedDeletion is the option and the progress of one call of DeleteRetained. The zero value is ready to use.
type RetainedDeletion struct {
	DryRun  bool `opt:"dry-run" help:"count the messages, and delete none"`
	Deleted int64
	search  retainedSearch
}

var measureRetained = store.SQL("mqtt_retained.size", `SELECT length(body) FROM mqtt_retained WHERE key = ?`)

// DeleteRetained deletes the retained messages that match a filter, on the topics that the user may write to. It sends
// nothing to subscribers. It returns [ErrNotYet] until it has finished, and each batch's deletions are committed.
func (s *Session) DeleteRetained(tx *store.Tx, filter string, d *RetainedDeletion) error {
	if filter == "" {
		return cmp.Or(s.Permit(auth.MayWrite, topicExchange), route.CheckFilter(filter))
	}
	return d.search.resume(tx, s, auth.MayWrite, filter, "", func(topic retainedTopic) bool {
		d.Deleted++
		if d.DryRun {
			return true
		}
		var size int
		tx.Get(measureRetained, []any{&size}, topic.id)
		tx.Charge(1, size)
		s.broker.retained.delete(tx, d.search.vhost.id, topic.id)
		return true
	})
}
