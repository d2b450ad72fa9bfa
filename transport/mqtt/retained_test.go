package mqtt_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/message"
)

func retaining(topic, payload string) mqttwire.Publish {
	return mqttwire.Publish{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: true}
}

func TestAFilterGetsTheRetainedMessagesThatItMatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		p := r.visitor("p")
		for _, topic := range []string{"a", "a/", "a/b", "a/b/c", "a.b", "a-", "ab", "/a", "$x/a", "gone"} {
			p.PublishWith(retaining(topic, "old"))
			p.PublishWith(retaining(topic, "1"))
		}
		p.PublishWith(retaining("gone", ""))
		r.crash()
		for filter, topics := range map[string][]string{
			"a": {"a"}, "a/#": {"a", "a/", "a/b", "a/b/c"}, "a/+": {"a/", "a/b"}, "+": {"a", "a-", "a.b", "ab"},
			"+/a": {"/a"}, "/#": {"/a"}, "$x/+": {"$x/a"}, "gone": nil, "$share/g/#": nil,
		} {
			c := r.visitor("c")
			c.Subscribe(filter, 0)
			var want []string
			for _, topic := range topics {
				want = append(want, topic+"=1 q0 retain")
			}
			r.expect(c, want...)
		}
	})
}

func TestARetainedMessageExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		publish := expiring("a", "1", 100)
		publish.Retain = true
		r.visitor("p").PublishWith(publish)
		r.reopen(30 * time.Second)
		c := r.visitor("c")
		c.Subscribe("a", 1)
		c.Subscribe("+", 0)
		r.expect(c, "a=1 q1 #1 retain 70s", "a=1 q0 retain 70s")
		time.Sleep(70 * time.Second)
		r.expectRows(`SELECT topic FROM mqtt_retained_messages`)
	})
}

func TestManyRetainedMessagesArriveOnceWithinTheClientsWindow(t *testing.T) {
	const count = 3000
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		p, payload := r.visitor("p"), strings.Repeat("x", 500)
		var packets []mqtttest.Packet
		for i := range count {
			packets = append(packets, &mqttwire.Publish{Topic: fmt.Sprintf("t/%04d", i), Payload: []byte(payload), Retain: true, QoS: byte(i % 2), PacketID: 1})
		}
		p.Send(packets...)
		p.Drain()
		c := r.visitor("c")
		c.Subscribe("t/+", 1)
		seen := map[string]bool{}
		for range count {
			seen[c.Receive().Topic] = true
		}
		r.expect(c)
		if len(seen) != count {
			t.Errorf("got %d topics, want %d", len(seen), count)
		}
	})
}

func TestAnotherProtocolCanRetainAMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		m := message.Message{Body: []byte("on"), Headers: message.Table{{Name: "x-mqtt-retain", Value: message.String("true")}}}
		_, err := r.PublishToExchange(t.Context(), "amq.topic", "lamp.state", m)
		r.must(err)
		if _, err := r.PublishToExchange(t.Context(), "amq.topic", "lamp.#", m); !errors.Is(err, message.ErrInvalid) {
			t.Errorf("retaining a key that is no topic gave %v", err)
		}
		c := r.visitor("c")
		c.Subscribe("lamp/#", 0)
		r.expect(c, "lamp/state=on q0 retain")
	})
}
