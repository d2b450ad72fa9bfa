package mqtt_test

import (
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
)

func TestReceiveMaximumCountsEveryUnfinishedExchange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c, p := r.connect(mqttwire.Connect{ClientID: "d", Properties: receiving(2)}), r.visitor("p")
		c.Subscribe("a", 2)
		for i, qos := range []byte{2, 1, 1, 1} {
			p.Publish("a", strconv.Itoa(i+1), qos)
		}
		r.expect(c, "a=1 q2 #1", "a=2 q1 #2")
		c.Send(ackOf(mqttwire.TypePubrec, 1))
		r.expect(c, "PUBREL #1")
		c.Send(ackOf(mqttwire.TypePubcomp, 1))
		r.expect(c, "a=3 q1 #3")
		c.Send(ackOf(mqttwire.TypePuback, 3))
		r.expect(c, "a=4 q1 #4")
	})
}

func TestEachStepOfQoS2SurvivesACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c, p := r.device("d"), r.device("p")
		c.Subscribe("a", 2)
		publish := &mqttwire.Publish{Topic: "a", Payload: []byte("1"), QoS: 2, PacketID: 7}
		p.Send(publish)
		r.expect(p, "PUBREC #7")
		r.expect(c, "a=1 q2 #1")
		r.expectRows(`SELECT client_id || ' ' || state FROM mqtt_packets ORDER BY 1`, "d sent", "p received")

		r.crash()
		c, p = r.device("d"), r.device("p")
		publish.Dup = true
		p.Send(publish, ackOf(mqttwire.TypePubrel, 7))
		r.expect(p, "PUBREC #7", "PUBCOMP #7")
		r.expect(c, "a=1 q2 #1 dup")
		c.Send(ackOf(mqttwire.TypePubrec, 1))
		r.expect(c, "PUBREL #1")

		r.crash()
		c, p = r.device("d"), r.device("p")
		r.expect(c, "PUBREL #1")

		p.Send(&mqttwire.Publish{Topic: "a", Payload: []byte("2"), QoS: 2, PacketID: 7}, ackOf(mqttwire.TypePubrel, 7))
		c.Send(ackOf(mqttwire.TypePubcomp, 1))
		if got := c.Receive(); string(got.Payload) != "2" || got.Dup {
			r.t.Errorf("got %s", summarize(got))
		}
		r.expect(c)
		r.expectRows(`SELECT state FROM mqtt_packets`)
	})
}

func TestAPacketIDThatIsUsedAgainForAnotherMessageLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c, p := r.visitor("c"), r.device("p")
		c.Subscribe("a", 0)
		for _, payload := range []string{"1", "1", "2"} {
			p.Send(&mqttwire.Publish{Topic: "a", Payload: []byte(payload), QoS: 2, PacketID: 1})
		}
		r.expect(c, "a=1 q0", "a=2 q0")
	})
}

func TestThePacketIDOfAPurgedMessageIsReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c, p := r.device("d"), r.visitor("p")
		c.Subscribe("a", 2)
		p.Publish("a", "1", 2)
		r.expect(c, "a=1 q2 #1")
		c.Leave()
		_, err := r.PurgeQueue(t.Context(), "amq.mqtt.d")
		r.must(err)
		p.Publish("a", "2", 2)
		r.expect(r.device("d"), "PUBREL #1", "a=2 q2 #2")
	})
}

func TestAPacketIDIsNotUsedAgainWhileItIsInFlight(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes 65,536 messages")
	}
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c := r.connect(mqttwire.Connect{ClientID: "d", Properties: receiving(1024)})
		c.Subscribe("a", 1)
		p := r.visitor("p")
		go func() { _, _ = io.Copy(io.Discard, p) }()
		packets := slices.Repeat([]mqtttest.Packet{&mqttwire.Publish{Topic: "a", QoS: 1, PacketID: 1}}, math.MaxUint16+1)
		p.Send(packets...)

		var acks []mqtttest.Packet
		for id := range math.MaxUint16 {
			if got := mqtttest.Expect[*mqttwire.Publish](c).PacketID; int(got) != id+1 {
				t.Fatalf("message %d has the packet id %d", id+1, got)
			} else if got > 1 {
				acks = append(acks, ackOf(mqttwire.TypePuback, got))
			}
			if len(acks) == 1000 {
				c.Send(acks...)
				acks = nil
			}
		}
		r.expect(c)
		c.Send(ackOf(mqttwire.TypePuback, 1))
		r.expect(c, "a= q1 #1")
	})
}

func TestOverlappingSubscriptionsGiveOneCopy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c := r.device("d")
		for i, f := range []mqttwire.Filter{{Filter: "a/#", QoS: 0}, {Filter: "a/+", QoS: 1}, {Filter: "+/b", QoS: 2, NoLocal: true}} {
			c.SubscribeWith(f, &mqttwire.Properties{SubscriptionIDs: []uint32{uint32(i + 1)}})
		}
		c.Publish("a/b", "own", 2)
		c.Leave()
		r.reopen(0)
		r.visitor("p").Publish("a/b", "other", 2)
		r.expect(r.device("d"), "a/b=own q1 #1 dup ids[1 2]", "a/b=other q2 #2 ids[1 2 3]")
	})
}

func TestAMessageExpiresInABacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c, p := r.device("d"), r.visitor("p")
		c.Subscribe("a", 1)
		c.Leave()
		p.PublishWith(expiring("a", "long", 100))
		p.PublishWith(expiring("a", "short", 10))
		r.reopen(30 * time.Second)
		r.expect(r.device("d"), "a=long q1 #1 70s")
	})
}

func TestAMessageThatIsTooLargeForTheClientIsSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		properties := mqtttest.Expiry(60)
		properties.MaxPacketSize = 64
		properties.Set(mqttwire.PropMaxPacketSize)
		c, p := r.connect(mqttwire.Connect{ClientID: "d", Properties: properties}), r.visitor("p")
		c.Subscribe("a", 2)
		for qos := range byte(3) {
			p.Publish("a", strings.Repeat("x", 64), qos)
		}
		p.Publish("a", "small", 1)
		r.expect(c, "a=small q1 #3")
		r.expectRows(`SELECT body FROM queue_messages`, "small")
	})
}

func TestADelayedOrDeadLetteredMessageKeepsEachSubscriptionsOptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c := r.device("d")
		c.SubscribeWith(mqttwire.Filter{Filter: "late/+", QoS: 2}, &mqttwire.Properties{SubscriptionIDs: []uint32{5}})
		r.must(r.DeclareQueue(t.Context(), "q", queue.Options{MessageTTL: new(time.Minute), DeadLetterExchange: new("amq.topic"), DeadLetterKey: new("late.dead")}))
		_, err := r.Publish(t.Context(), "q", message.Message{Body: []byte("2")})
		r.must(err)
		_, err = r.PublishToExchange(t.Context(), "amq.topic", "late.delayed", message.Message{Body: []byte("1"), Delay: time.Second})
		r.must(err)
		r.expect(c)
		time.Sleep(2 * time.Minute)
		r.expect(c, "late/delayed=1 q1 #1 ids[5]", "late/dead=2 q1 #2 ids[5]")
	})
}

func TestAKeyThatIsNoTopicReachesNoMQTTClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		c := r.visitor("c")
		c.Subscribe("#", 1)
		for _, key := range []string{"", "a.#", "a+b", "\xff", "a\x00", "a.*"} {
			_, err := r.PublishToExchange(t.Context(), "amq.topic", key, message.Message{})
			r.must(err)
		}
		r.expect(c, "a/*= q1 #1")
	})
}

func TestAnUnacknowledgedSharedMessagePassesToAnotherMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		first, second, p := r.visitor("first"), r.visitor("second"), r.visitor("p")
		first.Subscribe("$share/g/a", 1)
		second.SubscribeWith(mqttwire.Filter{Filter: "$share/g/a", QoS: 1}, &mqttwire.Properties{SubscriptionIDs: []uint32{2}})
		p.Publish("a", "1", 1)
		p.Publish("a", "2", 1)
		r.expect(first, "a=1 q1 #65535")
		r.expect(second, "a=2 q1 #65535 ids[2]")
		r.must(first.Close())
		r.expect(second, "a=1 q1 #65534 ids[2]")
		second.Leave()
		r.expectRows(`SELECT name FROM queues`)
	})
}

func TestASharedSubscriptionKeepsABacklogAndPrefersConnectedMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for _, id := range []string{"first", "second"} {
			c := r.device(id)
			c.Subscribe("$share/g/a", 2)
			c.Leave()
		}
		r.visitor("p").Publish("a", "waited", 1)
		r.crash()
		second, p := r.device("second"), r.visitor("p")
		for _, qos := range []byte{0, 0, 2, 2} {
			p.Publish("a", "live", qos)
		}
		r.expect(second, "a=waited q1 #65535", "a=live q0", "a=live q0", "a=live q2 #1", "a=live q2 #2")
		r.expect(r.device("first"))
	})
}
