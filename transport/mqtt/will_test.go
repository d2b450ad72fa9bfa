package mqtt_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/mqtttest"
)

// withWill connects the client "w", whose session lasts for expiry seconds, with a will on the topic "state".
func (r *rig) withWill(delay, expiry uint32) *mqtttest.Client {
	r.t.Helper()
	will := &mqttwire.Will{Topic: "state", Payload: []byte("gone"), QoS: 1, Retain: true, Properties: &mqttwire.Properties{WillDelay: delay}}
	will.Properties.Set(mqttwire.PropWillDelay)
	return r.connect(mqttwire.Connect{ClientID: "w", Will: will, Properties: mqtttest.Expiry(expiry)})
}

func TestWhenAWillIsPublished(t *testing.T) {
	const never = -1
	drop := func(r *rig, c *mqtttest.Client) { r.must(c.Close()) }
	cases := map[string]struct {
		delay, expiry uint32
		end           func(*rig, *mqtttest.Client)
		after         time.Duration
	}{
		"a dropped connection":       {0, 60, drop, 0},
		"a delay":                    {10, 60, drop, 10 * time.Second},
		"a session that ends sooner": {60, 10, drop, 10 * time.Second},
		"no session":                 {60, 0, drop, 0},
		"DISCONNECT":                 {0, 60, func(_ *rig, c *mqtttest.Client) { c.Leave() }, never},
		"DISCONNECT with the will":   {0, 60, func(_ *rig, c *mqtttest.Client) { c.Send(&mqttwire.Disconnect{Reason: mqttwire.DisconnectWithWill}) }, 0},
		"a takeover":                 {0, 60, func(r *rig, _ *mqtttest.Client) { r.device("w") }, 0},
		"a resume within the delay":  {10, 60, func(r *rig, _ *mqtttest.Client) { r.device("w") }, never},
		"a clean start":              {10, 60, func(r *rig, _ *mqtttest.Client) { r.visitor("w") }, 0},
		"a crash":                    {0, 0, func(r *rig, _ *mqtttest.Client) { r.crash() }, 0},
		"a crash, with a delay":      {10, 60, func(r *rig, _ *mqtttest.Client) { r.crash() }, 10 * time.Second},
		"a stop within the delay":    {10, 60, func(r *rig, c *mqtttest.Client) { drop(r, c); synctest.Wait(); r.reopen(4 * time.Second) }, 6 * time.Second},
		"a resume after a crash":     {10, 60, func(r *rig, _ *mqtttest.Client) { r.crash(); r.device("w") }, never},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				const published = `SELECT topic FROM mqtt_retained_messages`
				client := r.withWill(c.delay, c.expiry)
				r.expectRows(`SELECT client_id FROM mqtt_wills WHERE due IS NULL`, "w")
				c.end(r, client)
				switch {
				case c.after == never:
					time.Sleep(time.Hour)
					r.expectRows(published)
				case c.after > 0:
					time.Sleep(c.after - time.Millisecond)
					r.expectRows(published)
					time.Sleep(time.Millisecond)
					fallthrough
				default:
					r.expectRows(published, "state")
				}
				r.expectRows(`SELECT client_id FROM mqtt_wills`)
			})
		})
	}
}

func TestAWillComesBeforeWhatTheNextConnectionPublishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		watcher := r.visitor("watcher")
		watcher.Subscribe("state", 0)
		r.withWill(0, 60)
		next := mqtttest.NewConn(r.dial(), mqttwire.V5)
		defer next.Close()
		r.must(next.WritePackets(&mqttwire.Connect{ClientID: "w"}, &mqttwire.Publish{Topic: "state", Payload: []byte("back"), Retain: true}))
		r.expect(watcher, "state=gone q0", "state=back q0")
		r.expectRows(`SELECT body FROM mqtt_retained_messages`, "back")
	})
}
