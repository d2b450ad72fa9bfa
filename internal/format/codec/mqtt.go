package codec

import (
	"slices"
	"strconv"

	"github.com/coney/coney/message"
)

// MQTTPrefix starts the names of the headers that hold what only MQTT has. So those parts are stored and shipped with the
// message like any other header.
const MQTTPrefix = "x-mqtt-"

const (
	qosHeader             = MQTTPrefix + "qos"
	retainHeader          = MQTTPrefix + "retain"
	subscriptionIDsHeader = MQTTPrefix + "subscription-ids"
	originHeader          = MQTTPrefix + "origin"
)

// MQTTFlags say how a message was published or, in a session's queue, how it is to be sent. A message that has none of
// their headers has QoS 1.
type MQTTFlags struct {
	QoS             byte
	Retain          bool
	SubscriptionIDs []uint32
	// Origin is the name of the device that the message came from. It counts only in a session's queue and in a retained
	// message, where the broker has set it.
	Origin string
}

// IsMQTTFlag reports whether the header of this name holds one of the flags.
func IsMQTTFlag(name string) bool {
	return name == qosHeader || name == retainHeader || name == subscriptionIDsHeader || name == originHeader
}

// MQTTFlagsOf reads the flags from a message's headers. A value may be given as text.
func MQTTFlagsOf(m *message.Message) MQTTFlags {
	flags := MQTTFlags{QoS: 1}
	for i := range m.Headers {
		switch f := &m.Headers[i]; f.Name {
		case qosHeader:
			if qos, err := strconv.ParseUint(f.Value.String(), 10, 8); err == nil && qos <= 2 {
				flags.QoS = byte(qos)
			}
		case retainHeader:
			flags.Retain = f.Value.String() == "true"
		case originHeader:
			flags.Origin = f.Value.String()
		case subscriptionIDsHeader:
			values, _ := f.Value.Array()
			for _, v := range values {
				if id, _ := v.Int(); 0 < id && id < 1<<28 {
					flags.SubscriptionIDs = append(flags.SubscriptionIDs, uint32(id))
				}
			}
		}
	}
	return flags
}

// AppendTo appends the flags' headers to a table that has none of them.
func (f MQTTFlags) AppendTo(headers message.Table) message.Table {
	if f.QoS != 1 {
		headers = append(headers, message.Field{Name: qosHeader, Value: message.Int(int64(f.QoS))})
	}
	if f.Retain {
		headers = append(headers, message.Field{Name: retainHeader, Value: message.Bool(true)})
	}
	if f.Origin != "" {
		headers = append(headers, message.Field{Name: originHeader, Value: message.String(f.Origin)})
	}
	if len(f.SubscriptionIDs) > 0 {
		ids := make([]message.Value, len(f.SubscriptionIDs))
		for i, id := range f.SubscriptionIDs {
			ids[i] = message.Int(int64(id))
		}
		headers = append(headers, message.Field{Name: subscriptionIDsHeader, Value: message.Array(ids...)})
	}
	return headers
}

// WithMQTTFlags returns m if it has these flags, or else a copy of m that has them.
func WithMQTTFlags(m *message.Message, flags MQTTFlags) *message.Message {
	old := MQTTFlagsOf(m)
	if old.QoS == flags.QoS && old.Retain == flags.Retain && old.Origin == flags.Origin && slices.Equal(old.SubscriptionIDs, flags.SubscriptionIDs) {
		return m
	}
	changed := *m
	changed.Headers = nil
	for _, f := range m.Headers {
		if !IsMQTTFlag(f.Name) {
			changed.Headers = append(changed.Headers, f)
		}
	}
	changed.Headers = flags.AppendTo(changed.Headers)
	return &changed
}
