package broker

import (
	"context"
	"iter"
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// MQTTSessionInfo describes what the broker keeps under an MQTT client id.
type MQTTSessionInfo struct {
	ClientID string
	// User is the only user who may resume the session. It is empty if the client did not log in.
	User      string
	Connected bool
	// Queue names the queue that holds the backlog, and whose bindings are the subscriptions. It is empty for a session
	// that ends with its connection and subscribes only with QoS 0.
	Queue          string
	Ready, Unacked int64
	Subscriptions  int
	// Expiry is how long the session outlives its connection. It is negative if the session never expires.
	Expiry time.Duration
	// Expires is when the session ends, or zero if it is not expiring. Seen is when its client last connected or
	// disconnected.
	Expires, Seen time.Time
	HasWill       bool
}

// MQTTSessions describes all the MQTT sessions, sorted by client id.
func (v *Vhost) MQTTSessions(ctx context.Context) ([]MQTTSessionInfo, error) {
	all, err := collect(ctx, v, core.MQTTSessions())
	return convert(all, func(m core.MQTTSessionInfo) MQTTSessionInfo {
		return MQTTSessionInfo{m.ClientID, m.User, m.Connected, m.Queue, m.Ready, m.Unacked, m.Subscriptions, time.Duration(m.Expiry), m.Expires, m.Seen, m.HasWill}
	}), err
}

// DeleteMQTTSession deletes an MQTT session with its backlog. Its client is disconnected, and its will is published.
func (v *Vhost) DeleteMQTTSession(ctx context.Context, clientID string) error {
	return v.do(ctx, func(tx *store.Tx, s *core.Session) error {
		_, err := s.DeleteMQTTSession(tx, clientID)
		return err
	})
}

// Retained is the retained message of an MQTT topic.
type Retained struct {
	message.Message
	Topic string
	QoS   byte
	// Time is when the message was published. Expires is zero if it does not expire.
	Time, Expires time.Time
}

// Retained yields the retained messages that match an MQTT topic filter, or all of them if the filter is empty. An error
// ends the sequence.
func (v *Vhost) Retained(ctx context.Context, filter string) iter.Seq2[Retained, error] {
	return func(yield func(Retained, error) bool) {
		for from := ""; ; {
			page := &core.RetainedPage{RetainedOptions: core.RetainedOptions{Filter: filter, From: from, Count: core.MaxPage}}
			if err := v.do(ctx, func(tx *store.Tx, s *core.Session) error { return s.ReadRetained(tx, page) }); err != nil {
				yield(Retained{}, err)
				return
			}
			for _, m := range page.Messages {
				if !yield(Retained{*m.Message, m.Topic, m.QoS, time.UnixMilli(m.Time), m.Expires}, nil) {
					return
				}
			}
			from = page.Next
			if from == "" {
				return
			}
		}
	}
}

// DeleteRetained deletes the retained messages that match an MQTT topic or filter, and returns how many there were.
// Subscribers are sent nothing. Many messages take several commits, so after an error some may have been deleted.
func (v *Vhost) DeleteRetained(ctx context.Context, filter string) (int64, error) {
	d := new(core.RetainedDeletion)
	return ask(ctx, v, func(tx *store.Tx, s *core.Session) (int64, error) {
		err := s.DeleteRetained(tx, filter, d)
		return d.Deleted, err
	})
}
