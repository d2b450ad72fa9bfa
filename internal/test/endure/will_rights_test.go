package endure

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
)

func TestAfterAPowerCutAWillGoesByItsUsersRightsAndTie(t *testing.T) {
	t.Parallel()
	d := newDisk(nil)
	s := serve(t, brokertest.Path(t), d.config(t))
	c := s.dialAsAdmin()
	c.Do("STREAM wills", "BIND amq.topic wills key=#")
	// The will of the tied user is stored last, so it is published after any will that should have been dropped.
	for _, user := range []struct{ name, change string }{
		{"revoked", "GRANT revoked write=^none"},
		{"limited", "TOPIC-PERMISSION limited amq.topic write=^none"},
		{"tied", "TIE tied gw-1"},
	} {
		c.Do("USER "+user.name, "GRANT "+user.name+" write=.*")
		info, err := s.CreateToken(t.Context(), user.name, broker.TokenOptions{})
		must(t, err)
		will := &mqttwire.Will{Topic: "will", Payload: []byte(user.name), QoS: 1}
		device := mqtttest.Dial(t, s.mqtt, mqttwire.Connect{ClientID: user.name, Will: will, HasPassword: true, Password: info.Token})
		if device.Connack.Reason != mqttwire.Success {
			t.Fatalf("%s got %v", user.name, device.Connack.Reason)
		}
		c.Do(user.change)
	}
	c.Expect("SHOW-STREAM wills", "length=0")

	path := d.cut(rand.New(rand.NewPCG(6, 6))).save(t)
	restarted := open(t, path, core.Config{})
	c = restarted.dialAsAdmin()
	eventually(t, "the tied user's will is published", func() bool { return strings.Contains(c.Ask("BROWSE wills"), ":tied") })
	c.Expect("BROWSE wills origin=gw-1", ":tied")
	c.Expect("SHOW-STREAM wills", "length=1 ")
	restarted.closeAndCheck(path)
}
