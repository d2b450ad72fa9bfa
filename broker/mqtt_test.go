package broker_test

import (
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/queue"
	"github.com/coney/coney/transport/mqtt"
)

func TestMQTTSessionsAreDescribedAndDeleted(t *testing.T) {
	b := brokertest.Open(t)
	address := brokertest.Serve(t, func(l net.Listener) error { return mqtt.Serve(b, l, mqtt.Options{MaxSessionExpiry: -1}) })
	away := mqtttest.Dial(t, address, mqttwire.Connect{ClientID: "away", Properties: mqtttest.Expiry(60)})
	away.Subscribe("a", 1)
	away.Leave()
	here := mqtttest.Dial(t, address, mqttwire.Connect{
		ClientID: "here", Properties: mqtttest.Expiry(math.MaxUint32), Will: &mqttwire.Will{Topic: "gone", Payload: []byte("bye")},
	})
	here.Subscribe("a", 1)
	live := mqtttest.Dial(t, address, mqttwire.Connect{ClientID: "live"})
	live.Subscribe("gone", 0)
	live.Publish("a", "x", 1)

	got, err := b.MQTTSessions(t.Context())
	must(t, err)
	want := []broker.MQTTSessionInfo{
		{ClientID: "away", Queue: "amq.mqtt.away", Ready: 1, Subscriptions: 1, Expiry: time.Minute},
		{ClientID: "here", Connected: true, Queue: "amq.mqtt.here", Unacked: 1, Subscriptions: 1, Expiry: -1, HasWill: true},
		{ClientID: "live", Connected: true, Subscriptions: 1},
	}
	for i := range min(len(got), len(want)) {
		want[i].Seen = got[i].Seen
	}
	want[0].Expires = want[0].Seen.Add(time.Minute)
	if !slices.Equal(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}

	must(t, b.DeleteMQTTSession(t.Context(), "here"))
	here.AwaitClose()
	if will := live.Receive(); string(will.Payload) != "bye" {
		t.Errorf("the will is %+v", will)
	}
	if err := b.DeleteMQTTSession(t.Context(), "here"); !errors.Is(err, message.ErrNotFound) {
		t.Errorf("deleting it again gave %v", err)
	}
	if _, err := b.Queue(t.Context(), "amq.mqtt.here"); !errors.Is(err, message.ErrNotFound) {
		t.Errorf("its queue gave %v", err)
	}
}

func TestRetainedMessagesAreListedAndDeletedOverManyBatches(t *testing.T) {
	const devices = 1500
	b := brokertest.Open(t)
	retained := func(key string) message.Message {
		return message.Message{Key: key, Body: []byte(key), Headers: message.Table{{Name: "x-mqtt-retain", Value: message.Bool(true)}}}
	}
	batch := []message.Message{retained("$other")}
	batch[0].TTL = time.Hour
	for i := range devices {
		batch = append(batch, retained(fmt.Sprintf("d%04d.state", i)), retained(fmt.Sprintf("d%04d.temp", i)))
	}
	var publishers sync.WaitGroup
	for _, m := range batch {
		publishers.Go(func() {
			if _, err := b.PublishToExchange(t.Context(), "amq.topic", m.Key, m); err != nil {
				t.Error(err)
			}
		})
	}
	publishers.Wait()
	list := func(filter string) (all []broker.Retained) {
		for m, err := range b.Retained(t.Context(), filter) {
			must(t, err)
			all = append(all, m)
		}
		return all
	}

	temps := list("+/temp")
	for i, m := range temps {
		if m.Topic != fmt.Sprintf("d%04d/temp", i) || string(m.Body) != m.Key || m.QoS != 1 || !m.Expires.IsZero() {
			t.Fatalf("message %d is %+v", i, m)
		}
	}
	if all := list(""); len(temps) != devices || len(all) != len(batch) || all[0].Expires.Sub(all[0].Time) != time.Hour {
		t.Errorf("%d match the filter, and %d in all, of which the first is %+v", len(temps), len(all), all[0])
	}
	for _, filter := range []string{"", "a/#/b", "$share/g/#"} {
		if _, err := b.DeleteRetained(t.Context(), filter); !errors.Is(err, message.ErrInvalid) {
			t.Errorf("the filter %q gave %v", filter, err)
		}
	}
	for _, step := range []struct {
		filter string
		want   int64
	}{{"d0007/temp", 1}, {"d0007/temp", 0}, {"#", 2*devices - 1}} {
		if n, err := b.DeleteRetained(t.Context(), step.filter); n != step.want || err != nil {
			t.Errorf("deleting %s gave %d, %v", step.filter, n, err)
		}
	}
	if left := list(""); len(left) != 1 {
		t.Errorf("%d are left, want only the topic that starts with $", len(left))
	}
}

func TestADeadLetterWithTheLongestTopicIsRedrivenWithItsKey(t *testing.T) {
	b, key := brokertest.Open(t), strings.Repeat("k", math.MaxUint16)
	must(t, b.DeclareQueue(t.Context(), "jobs", queue.Options{DeadLetterExchange: new("amq.fanout")}))
	must(t, b.DeclareQueue(t.Context(), "dead", queue.Options{}))
	must(t, b.Bind(t.Context(), broker.Binding{Exchange: "amq.topic", Destination: "jobs", Key: "#"}))
	must(t, b.Bind(t.Context(), broker.Binding{Exchange: "amq.fanout", Destination: "dead"}))
	publish := func(headerBytes int) error {
		headers := message.Table{{Name: "large", Value: message.String(strings.Repeat("v", headerBytes))}}
		_, err := b.PublishToExchange(t.Context(), "amq.topic", key, message.Message{Headers: headers})
		return err
	}
	if err := publish(70_000); !errors.Is(err, message.ErrTooLarge) {
		t.Errorf("a topic and headers that leave no room for x-death gave %v", err)
	}
	must(t, publish(60_000))
	d, _, err := b.Get(t.Context(), "jobs")
	must(t, errors.Join(err, d.Reject()))
	_, err = b.Redrive(t.Context(), "dead", broker.RedriveOptions{})
	must(t, err)
	if d, _, err = b.Get(t.Context(), "jobs"); err != nil || d.Key != key {
		t.Errorf("it came back with a key of %d bytes, and %v", len(d.Key), err)
	}
}
