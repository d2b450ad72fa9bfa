// Package mqttmsg turns an MQTT PUBLISH into a message, and back. The server and the client of coney replay share it.
//
// A PUBLISH comes back as it was sent, apart from its packet id and topic alias, and an expiry of 0 or over ten years.
// docs/mqtt.md has the table of fields.
package mqttmsg

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/message"
)

// Exchange is the exchange that MQTT clients publish and subscribe to.
const Exchange = "amq.topic"

// longestTTL is the broker's limit. MQTT's is 136 years.
const longestTTL = 10 * 365 * 24 * time.Hour

// These headers hold the properties that a message has no field for, or that do not fit their field.
const (
	payloadFormatHeader  = codec.MQTTPrefix + "payload-format"
	contentTypeHeader    = codec.MQTTPrefix + "content-type"
	responseTopicHeader  = codec.MQTTPrefix + "response-topic"
	correlationHeader    = codec.MQTTPrefix + "correlation-data"
	userPropertiesHeader = codec.MQTTPrefix + "user-properties"
)

// ToMessage returns the message of a PUBLISH. The message shares the payload's memory.
func ToMessage(p *mqttwire.Publish) *message.Message {
	m := &message.Message{Exchange: Exchange, Key: route.KeyOf(p.Topic), Body: p.Payload}
	if p.Properties != nil {
		takeUserProperties(m, p.Properties.User)
		takeProperties(m, p.Properties)
	}
	m.Headers = codec.MQTTFlags{QoS: p.QoS, Retain: p.Retain}.AppendTo(m.Headers)
	return m
}

func addHeader(m *message.Message, name string, value message.Value) {
	m.Headers = append(m.Headers, message.Field{Name: name, Value: value})
}

// takeUserProperties makes a header of each user property. If one of them cannot be a header, a further header lists
// them all, so that their order is kept.
func takeUserProperties(m *message.Message, all []mqttwire.UserProperty) {
	for _, p := range all {
		if canBeHeader(p.Name) {
			addHeader(m, p.Name, message.String(p.Value))
		}
	}
	if len(m.Headers) == len(all) {
		return
	}
	var texts []message.Value
	for _, p := range all {
		texts = append(texts, message.String(p.Name), message.String(p.Value))
	}
	addHeader(m, userPropertiesHeader, message.Array(texts...))
}

// canBeHeader is false for a name that is too long, or that the broker would act on.
func canBeHeader(name string) bool {
	isForBroker := name == "CC" || name == "BCC" || name == "x-delay" || strings.HasPrefix(name, codec.MQTTPrefix)
	return !isForBroker && len(name) <= codec.MaxShortText
}

func takeProperties(m *message.Message, p *mqttwire.Properties) {
	m.TTL = min(time.Duration(p.MessageExpiry)*time.Second, longestTTL)
	if p.Has(mqttwire.PropPayloadFormat) {
		addHeader(m, payloadFormatHeader, message.Int(int64(p.PayloadFormat)))
	}
	if fits(p.ContentType) {
		m.ContentType = p.ContentType
	} else if p.Has(mqttwire.PropContentType) {
		addHeader(m, contentTypeHeader, message.String(p.ContentType))
	}
	if fits(p.ResponseTopic) {
		m.ReplyTo = route.KeyOf(p.ResponseTopic)
	} else if p.Has(mqttwire.PropResponseTopic) {
		addHeader(m, responseTopicHeader, message.String(p.ResponseTopic))
	}
	if id := string(p.CorrelationData); fits(id) {
		m.CorrelationID = id
	} else if p.Has(mqttwire.PropCorrelationData) {
		addHeader(m, correlationHeader, message.Bytes(p.CorrelationData))
	}
}

// fits reports whether a text property of a message can hold a value.
func fits(value string) bool {
	return value != "" && len(value) <= codec.MaxShortText && utf8.ValidString(value)
}

// ToPublish fills in a PUBLISH from a message, which may have come over any protocol. It leaves out the headers and
// properties that MQTT cannot carry. It does not check that the key is a valid topic.
func ToPublish(m *message.Message, into *mqttwire.Publish) {
	flags := codec.MQTTFlagsOf(m)
	*into = mqttwire.Publish{Topic: route.TopicOf(m.Key), Payload: m.Body, QoS: flags.QoS, Retain: flags.Retain}
	if !hasProperties(m) {
		return
	}
	p := new(mqttwire.Properties)
	into.Properties = p
	if codec.HasTTL(m) {
		SetExpiry(p, m.TTL)
	}
	if text, ok := valueOf(m, m.ContentType, contentTypeHeader); ok && route.IsMQTTText(text) {
		p.ContentType = text
		p.Set(mqttwire.PropContentType)
	}
	if topic, ok := valueOf(m, route.TopicOf(m.ReplyTo), responseTopicHeader); ok && route.IsTopic(topic) {
		p.ResponseTopic = topic
		p.Set(mqttwire.PropResponseTopic)
	}
	if data, ok := valueOf(m, m.CorrelationID, correlationHeader); ok && len(data) <= route.MaxTopicBytes {
		p.CorrelationData = []byte(data)
		p.Set(mqttwire.PropCorrelationData)
	}
	if format, _ := m.Headers.Get(payloadFormatHeader); format.String() == "0" || format.String() == "1" {
		p.PayloadFormat = format.String()[0] - '0'
		p.Set(mqttwire.PropPayloadFormat)
	}
	p.User = slices.DeleteFunc(userProperties(m.Headers), func(u mqttwire.UserProperty) bool {
		return !route.IsMQTTText(u.Name) || !route.IsMQTTText(u.Value)
	})
}

func hasProperties(m *message.Message) bool {
	for i := range m.Headers {
		if !codec.IsMQTTFlag(m.Headers[i].Name) {
			return true
		}
	}
	return codec.HasTTL(m) || m.ContentType != "" || m.ReplyTo != "" || m.CorrelationID != ""
}

// SetExpiry sets the Message Expiry Interval, which it rounds up to whole seconds.
func SetExpiry(p *mqttwire.Properties, left time.Duration) {
	p.MessageExpiry = uint32(max(left+time.Second-1, 0) / time.Second)
	p.Set(mqttwire.PropMessageExpiry)
}

// valueOf returns a property from its field or, if that is empty, from its header.
func valueOf(m *message.Message, field, header string) (value string, found bool) {
	if field != "" {
		return field, true
	}
	v, _ := m.Headers.Get(header)
	return v.Text()
}

func userProperties(headers message.Table) (all []mqttwire.UserProperty) {
	list, _ := headers.Get(userPropertiesHeader)
	if texts, ok := list.Array(); ok {
		for ; len(texts) >= 2; texts = texts[2:] {
			all = append(all, mqttwire.UserProperty{Name: texts[0].String(), Value: texts[1].String()})
		}
		return all
	}
	for _, f := range headers {
		if strings.HasPrefix(f.Name, codec.MQTTPrefix) {
			continue
		}
		text := f.Value.String()
		if kind := f.Value.Kind(); kind == message.KindArray || kind == message.KindTable {
			text = string(codec.AppendValue(nil, f.Value))
		}
		all = append(all, mqttwire.UserProperty{Name: f.Name, Value: text})
	}
	return all
}
