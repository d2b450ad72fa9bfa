package native

import (
	"time"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/store"
)

func mqttVerbs() []*Verb {
	return []*Verb{
		listing[core.MQTTSessionInfo]{start: core.MQTTSessions, counters: map[string]func(core.MQTTSessionInfo) int64{
			"ready":         func(m core.MQTTSessionInfo) int64 { return m.Ready },
			"unacked":       func(m core.MQTTSessionInfo) int64 { return m.Unacked },
			"subscriptions": func(m core.MQTTSessionInfo) int64 { return int64(m.Subscriptions) },
		}}.verb("SESSIONS", "list the MQTT sessions"),
		define("SHOW-SESSION client-id", "describe an MQTT session", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			info, err := r.session.MQTTSession(tx, args[0])
			return show(r, info, err)
		}),
		defineLong("SUBSCRIPTIONS client-id", "list an MQTT session's subscriptions", func(args []string, _ *noOptions) statelessAction {
			return listAll(core.MQTTSubscriptions(args[0]))
		}),
		define("DELETE-SESSION client-id", "delete an MQTT session with its backlog, and disconnect its client", func(r *responder, tx *store.Tx, args []string, _ *noOptions) error {
			return r.count(r.session.DeleteMQTTSession(tx, args[0]))
		}),
		define("RETAINED", "list MQTT's retained messages", (*responder).retained),
		define("DELETE-RETAINED filter", "delete the retained messages of a topic, or of an MQTT filter", func(r *responder, tx *store.Tx, args []string, d *core.RetainedDeletion) error {
			err := r.session.DeleteRetained(tx, args[0], d)
			return r.count(d.Deleted, err)
		}),
	}
}

func (r *responder) retained(tx *store.Tx, _ []string, page *core.RetainedPage) error {
	if err := r.session.ReadRetained(tx, page); err != nil {
		return err
	}
	r.OpenList(r.ref, len(page.Messages), func(i int) {
		m := &page.Messages[i]
		r.Text("topic", m.Topic)
		r.Number("qos", int64(m.QoS))
		r.Number("bytes", int64(len(m.Body)))
		r.time("time", time.UnixMilli(m.Time))
		if !m.Expires.IsZero() {
			r.time("expires", m.Expires)
		}
		r.content(m.Message)
	})
	if page.Next != "" {
		r.Text("next", page.Next)
	}
	r.EndFrame()
	return nil
}
