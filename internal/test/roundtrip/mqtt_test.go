package roundtrip

import (
	"strings"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/route"
)

// mqttText returns text that MQTT allows in a property.
func (r random) mqttText() string {
	for {
		if text := r.text(2000); route.IsMQTTText(text) {
			return text
		}
	}
}

func (r random) topic() string {
	return pick(r, "a/b", "/", "spBv1.0/é €/", `"\`, "$device/state", strings.Repeat("four/KiB", 512))
}

// mqttProperties returns every property that a PUBLISH can pass on.
func (r random) mqttProperties() *mqttwire.Properties {
	p := &mqttwire.Properties{MessageExpiry: 3600, ContentType: r.mqttText(), ResponseTopic: r.topic(), CorrelationData: []byte(r.text(2000))}
	for _, id := range []mqttwire.Property{
		mqttwire.PropPayloadFormat, mqttwire.PropMessageExpiry, mqttwire.PropContentType, mqttwire.PropResponseTopic, mqttwire.PropCorrelationData,
	} {
		p.Set(id)
	}
	for range r.IntN(4) {
		p.User = append(p.User, mqttwire.UserProperty{Name: pick(r, "twice", "twice", "CC", r.mqttText()), Value: r.mqttText()})
	}
	return p
}

func (f *filler) publishMQTT() {
	p := mqttwire.Publish{Topic: f.topic(), Payload: f.body(), QoS: byte(f.IntN(3)), Retain: f.oneIn(2)}
	if !f.oneIn(4) {
		p.Properties = f.mqttProperties()
	}
	f.sendMQTT(p)
}

// publishLongestTopic has the message dead-lettered too. The x-death header then repeats the topic, which with these
// properties is more than any broker would take.
func (f *filler) publishLongestTopic() {
	p := mqttwire.Publish{Topic: strings.Repeat(`"é/.k`, route.MaxTopicBytes/6) + "end", Payload: []byte("long"), QoS: 2, Retain: true, Properties: f.mqttProperties()}
	p.Properties.User = []mqttwire.UserProperty{{Name: "large", Value: strings.Repeat("v", 20_000)}}
	f.sendMQTT(p)
	d, found, err := f.broker.Get(f.Context(), "classic")
	if err != nil || !found || len(d.Key) != route.MaxTopicBytes {
		f.Fatalf("the queue gave a key of %d bytes, and %v", len(d.Key), err)
	}
	must(f, d.Reject())
}

func (f *filler) sendMQTT(p mqttwire.Publish) {
	if reason := f.mqtt.PublishWith(p); reason.Failed() {
		f.Fatalf("an MQTT publish gave %v", reason)
	}
}
