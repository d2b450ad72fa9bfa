package mqtt

import (
	"cmp"
	"strings"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/store"
)

// subscribing is a SUBSCRIBE with its progress. Its filters, and then their retained messages, may take several batches.
type subscribing struct {
	mqttwire.Subscribe
	reasons  []mqttwire.Reason
	refusal  error // of the first filter that was refused
	answered bool
	retained []*core.RetainedScan
}

// check refuses the whole packet if one of its filters is bad.
func (s *subscribing) check() error {
	for _, f := range s.Filters {
		if err := checkFilter(f.Filter); err != nil {
			return err
		}
		if f.NoLocal && strings.HasPrefix(f.Filter, "$share/") {
			return refusal(mqttwire.ProtocolError, "a shared subscription cannot have No Local")
		}
	}
	return nil
}

func (c *connection) subscribe(tx *store.Tx, s *subscribing) error {
	for len(s.reasons) < len(s.Filters) {
		c.subscribeNext(tx, s)
		if len(s.reasons) < len(s.Filters) && tx.BatchOverfull() {
			return core.ErrNotYet
		}
	}
	if !s.answered {
		suback := mqttwire.Results{Type: mqttwire.TypeSuback, PacketID: s.PacketID, Reasons: s.reasons}
		if s.refusal != nil {
			tx.Log.Warn("refused an MQTT subscription", "client", c.Session.ClientID, "peer", c.Session.Address, "cause", s.refusal)
		}
		if s.refusal != nil && c.wantsReasons {
			suback.Properties = c.explain(s.refusal, len(s.reasons))
		}
		c.JoinBatch(tx)
		c.Staged, s.answered = suback.Append(c.Staged, c.version), true
	}
	for len(s.retained) > 0 {
		if err := c.client.SendRetained(tx, s.retained[0]); err != nil {
			return err
		}
		s.retained = s.retained[1:]
		if len(s.retained) > 0 && tx.BatchFull() {
			return core.ErrNotYet
		}
	}
	return nil
}

func (c *connection) subscribeNext(tx *store.Tx, s *subscribing) {
	f := s.Filters[len(s.reasons)]
	// A bridge of Mosquitto's that speaks MQTT 3 gets the options that keep its messages from looping.
	filter := core.MQTTFilter{Filter: f.Filter, QoS: f.QoS, NoLocal: f.NoLocal || c.isBridge, RetainAsPublished: f.RetainAsPublished || c.isBridge}
	if s.Properties != nil && len(s.Properties.SubscriptionIDs) > 0 {
		filter.ID = s.Properties.SubscriptionIDs[0]
	}
	scan, err := c.client.Subscribe(tx, filter, core.RetainHandling(f.RetainHandling))
	reason := mqttwire.Reason(f.QoS)
	if err != nil {
		reason, s.refusal = reasonOf(err), cmp.Or(s.refusal, err)
		if reason != mqttwire.NotAuthorized && reason != mqttwire.QuotaExceeded {
			reason = mqttwire.UnspecifiedError
		}
	}
	s.reasons = append(s.reasons, reason)
	if scan != nil {
		s.retained = append(s.retained, scan)
	}
	tx.Charge(1, 0)
}

func (c *connection) unsubscribe(tx *store.Tx, packet *mqttwire.Unsubscribe) {
	unsuback := mqttwire.Results{Type: mqttwire.TypeUnsuback, PacketID: packet.PacketID, Reasons: make([]mqttwire.Reason, len(packet.Filters))}
	for i, filter := range packet.Filters {
		if !c.client.Unsubscribe(tx, filter) {
			unsuback.Reasons[i] = mqttwire.NoSubscriptionExisted
		}
	}
	c.JoinBatch(tx)
	c.Staged = unsuback.Append(c.Staged, c.version)
}
