package mqtt_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/message"
)

func askingForOrigins(value string) *mqttwire.Properties {
	p := mqtttest.Expiry(3600)
	p.User = []mqttwire.UserProperty{{Name: "x-origin", Value: value}}
	return p
}

// expectUserProperties checks the payload and the User Properties of each message that a client has been sent.
func (r *rig) expectUserProperties(c *mqtttest.Client, want ...string) {
	r.t.Helper()
	synctest.Wait()
	var got []string
	for _, packet := range c.Drain() {
		p := packet.(*mqttwire.Publish)
		var user []mqttwire.UserProperty
		if p.Properties != nil {
			user = p.Properties.User
		}
		got = append(got, fmt.Sprintf("%s %v", p.Payload, user))
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("\n got %q\nwant %q", got, want)
	}
}

func TestASubscriberThatAsksSeesEachMessagesOrigin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		connect := func(clientID string) *mqtttest.Client {
			return r.connect(mqttwire.Connect{ClientID: clientID, Properties: askingForOrigins("true")})
		}
		live, shared, away, plain := connect("live"), connect("shared"), connect("away"), r.device("plain")
		live.Subscribe("#", 0)
		shared.Subscribe("$share/g/#", 1)
		away.Subscribe("#", 1)
		away.Leave()
		plain.Subscribe("#", 1)

		claims := message.Table{
			{Name: "x-origin", Value: message.String("fake")}, {Name: "x-mqtt-origin", Value: message.String("fake")},
			{Name: "x-mqtt-retain", Value: message.Bool(true)},
		}
		put := &core.Put{Name: "amq.topic", Route: true, Origin: &store.Origin{Name: "gw-1", Stream: "s"}}
		r.must(core.Of(r.Broker).Call(t.Context(), core.Peer{Privileged: true}, core.DefaultVhost, func(tx *store.Tx, s *core.Session) error {
			_, err := s.Publish(tx, core.Publication{Message: &message.Message{Key: "a", Body: []byte("far"), Headers: claims}, Put: put})
			return err
		}))
		_, err := r.Publish(t.Context(), "", message.Message{Exchange: "amq.topic", Key: "b", Body: []byte("near"), Headers: claims})
		r.must(err)

		want := []string{"far [{x-origin gw-1}]", "near []"}
		r.expectUserProperties(live, want...)
		r.expectUserProperties(shared, want...)
		r.expectUserProperties(plain, "far [{x-origin fake}]", "near [{x-origin fake}]")
		r.crash()
		r.expectUserProperties(connect("away"), want...)
		late := connect("late")
		late.Subscribe("#", 1)
		r.expectUserProperties(late, want...)
	})
}

func TestATiedPublishersOriginCannotBeFaked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.must(r.AddUser(t.Context(), "pump", "secret", broker.Role{}))
		r.must(r.Grant(t.Context(), "pump", broker.Rights{Read: ".*", Write: ".*"}))
		r.must(r.TieUser(t.Context(), "pump", "pump-7"))
		c := r.connect(mqttwire.Connect{ClientID: "c", User: "pump", HasUser: true, Password: "secret", HasPassword: true, Properties: askingForOrigins("true")})
		c.Subscribe("#", 0)
		user := []mqttwire.UserProperty{{Name: "x-origin", Value: "fake"}, {Name: "x-mqtt-origin", Value: "fake"}}
		c.PublishWith(mqttwire.Publish{Topic: "a", Payload: []byte("1"), QoS: 1, Properties: &mqttwire.Properties{User: user}})
		r.expectUserProperties(c, "1 [{x-mqtt-origin fake} {x-origin pump-7}]")
	})
}

func TestAnUnclearWishForOriginsIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newRig(t).connect(mqttwire.Connect{ClientID: "c", Properties: askingForOrigins("yes")})
		if want := "the User Property x-origin of a CONNECT must be true or false"; c.Connack.Properties.ReasonString != want {
			t.Errorf("%+v", c.Connack)
		}
	})
}
