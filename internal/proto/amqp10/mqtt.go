package amqp10

import (
	"slices"
	"strings"

	"github.com/coney/coney/internal/format/codec"
	"github.com/coney/coney/internal/proto/mqttmsg"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/route"
	"github.com/coney/coney/message"
)

// isFromMQTT reports whether an MQTT client could have published m. A message does not record its protocol.
func isFromMQTT(m *message.Message) bool {
	const ofMQTT = message.ContentType | message.CorrelationID | message.ReplyTo | message.TTL
	if m.Exchange != mqttmsg.Exchange || m.Transient || codec.Present(m)&^ofMQTT != 0 {
		return false
	}
	isForeign := func(f message.Field) bool {
		isText := f.Value.Kind() == message.KindString && route.IsMQTTText(f.Name) && route.IsMQTTText(f.Value.String())
		return !isText && !strings.HasPrefix(f.Name, codec.MQTTPrefix) && f.Name != codec.PathHeader
	}
	return !slices.ContainsFunc(m.Headers, isForeign) &&
		route.IsMQTTText(m.ContentType) && (m.ReplyTo == "" || route.IsTopic(route.TopicOf(m.ReplyTo)))
}

func appendFromMQTT(b []byte, m *message.Message) []byte {
	var p mqttwire.Publish
	mqttmsg.ToPublish(m, &p)
	b = appendHeader(b, m, p.QoS > 0)
	if p.Properties == nil {
		return appendData(appendAnnotations(b, m, nil, appendString), m.Body)
	}
	headers := make(message.Table, len(p.Properties.User))
	for i, user := range p.Properties.User {
		headers[i] = message.Field{Name: user.Name, Value: message.String(user.Value)}
	}
	headers = withoutRepeats(headers)
	b = appendAnnotations(b, m, headers, appendString)
	b = appendMQTTProperties(b, p.Properties)
	b = appendApplicationProperties(b, headers, appendString)
	return appendData(b, m.Body)
}

// appendString appends the value of a user property, which is a string however long it is.
func appendString(b []byte, v message.Value) []byte { return appendText(b, codeString, v.String()) }

func appendMQTTProperties(b []byte, p *mqttwire.Properties) []byte {
	b, list := beginSection(b, sectionProperties, codeList)
	if p.Has(mqttwire.PropResponseTopic) {
		address := "/exchanges/" + mqttmsg.Exchange + "/" + escape(route.KeyOf(p.ResponseTopic))
		b = appendText(list.field(b, fieldReplyTo), codeString, address)
	}
	if uuid, ok := parseUUID(string(p.CorrelationData)); ok {
		b = append(append(list.field(b, fieldCorrelationID), codeUUID), uuid...)
	} else if p.Has(mqttwire.PropCorrelationData) {
		b = appendVariable(list.field(b, fieldCorrelationID), codeBinary, p.CorrelationData)
	}
	if p.Has(mqttwire.PropContentType) {
		b = appendText(list.field(b, fieldContentType), codeSymbol, p.ContentType)
	}
	return list.endUnlessEmpty(b)
}
