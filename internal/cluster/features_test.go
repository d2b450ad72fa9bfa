//go:build unix

package cluster_test

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/transport/line"
	"github.com/coney/coney/transport/mqtt"
)

func TestFeaturesOutliveTheirLeader(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	order := s.awaitVoters(founders...)
	leader, follower := order[0], order[1]
	address := s.nodes[follower].address("line")
	s.run(follower, "user add admin --no-password --admin")
	token := strings.TrimSpace(s.run(follower, "token create admin"))
	c := brokertest.DialLine(t, address, token)
	c.StoreFeatures()
	c.Do("GRANT gateway write=.*")
	gatewayToken := strings.TrimSpace(s.run(follower, "token create gateway"))
	brokertest.DialLine(t, address, gatewayToken).Expect("LINK alarms", "tied=true")

	// The cluster pulls a stream and a topic from another broker.
	remote := brokertest.Open(t)
	remoteLine := brokertest.Serve(t, func(l net.Listener) error { return line.Serve(remote, l) })
	remoteMQTT := brokertest.Serve(t, func(l net.Listener) error { return mqtt.Serve(remote, l, mqtt.Options{}) })
	publisher, device := brokertest.DialLine(t, remoteLine, ""), mqtttest.Dial(t, remoteMQTT, mqttwire.Connect{})
	publisher.Do("STREAM news", "PUBLISH news :before")
	c.Do("QUEUE news", "FORWARD news coney://"+remoteLine+" pull=true", "QUEUE bridged", "FORWARD bridged mqtt://"+remoteMQTT+" pull=true as=t")
	await := func(c *brokertest.LineClient, query, part string) {
		s.eventually(query, func() error {
			if reply := c.Ask(query); !strings.Contains(reply, part) {
				return fmt.Errorf("%q lacks %q", reply, part)
			}
			return nil
		})
	}
	await(c, "BROWSE news", ":before")
	await(c, "ORIGINS alarms", "connected=true")
	s.eventually("the bridge to subscribe", func() error {
		if reason := device.Publish("t", "before", 1); reason != mqttwire.Success {
			return fmt.Errorf("a publish got %v", reason)
		}
		return nil
	})

	leaderships := s.leaderships()
	s.kill(leader)
	publisher.Do("PUBLISH news :during")
	device.Publish("t", "during", 1)
	s.eventually("a new leader", func() error {
		if s.leaderships() == leaderships {
			return errors.New("no other node leads")
		}
		_, err := s.status(follower)
		return err
	})
	c = brokertest.DialLine(t, address, token)
	c.ExpectFeatures()
	c.ExpectFeaturesToWork()
	if origins := c.Ask("ORIGINS alarms"); strings.Contains(origins, "connected=true") {
		t.Errorf("a device's link has outlived the leader: %s", origins)
	}
	await(c, "BROWSE news", ":during")
	c.Expect("SHOW-QUEUE news", "ready=2 ")
	await(c, "BROWSE bridged", ":during")
	c.Expect("BROWSE bridged", ":before")

	gateway := brokertest.DialLine(t, address, gatewayToken)
	gateway.Expect("PUT temps origin=gw-2 origin-stream=8f origin-offset=0 origin-time=1 :x", "ERR denied")
	gateway.Expect("PUBLISH down exchange=amq.topic :x", "ERR denied")
	gateway.Do("PUBLISH up exchange=amq.topic :x")

	s.start(leader)
	s.converge(founders...)
}
