package access

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/message"
	"github.com/coney/coney/transport/mqtt"
)

// addSessionAndRetained leaves an MQTT session and a retained message. Call it before the site has users.
func (s *site) addSessionAndRetained() {
	s.Helper()
	address := brokertest.Serve(s.T, func(l net.Listener) error { return mqtt.Serve(s.Broker, l, mqtt.Options{}) })
	c := mqtttest.Dial(s.T, address, mqttwire.Connect{ClientID: "vault-device", Properties: mqtttest.Expiry(3600)})
	c.Subscribe("vault/commands", 1)
	c.Leave()
	s.retain("vault.state")
}

func (s *site) retain(key string) {
	s.Helper()
	m := message.Message{Body: []byte(secretBody), Headers: message.Table{{Name: "x-mqtt-retain", Value: message.Bool(true)}}}
	_, err := s.PublishToExchange(s.Context(), "amq.topic", key, m)
	s.must(err)
}

func TestAMonitoringUserSeesSessionsButNoRetainedMessageAndDeletesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.must(s.AddUser(t.Context(), "watcher", "", broker.Role{Tags: []string{"monitoring"}}))
	login := bearer(s.token("watcher", broker.TokenOptions{}))
	for call, want := range map[string]string{
		"GET /api/mqtt/sessions/~":                            `"client-id":"vault-device"`,
		"GET /api/mqtt/sessions/~/vault-device":               `"subscriptions":1`,
		"GET /api/mqtt/sessions/~/vault-device/subscriptions": `"filter":"vault/commands","qos":1`,
		"GET /api/status":                                     `"mqtt-sessions":1,"mqtt-subscriptions":1,"mqtt-retained":1`,
		"GET /metrics":                                        "coney_mqtt_retained 1\n",
	} {
		if status, answer := s.call(call, login); status != http.StatusOK || !strings.Contains(answer, want) {
			t.Errorf("%s gave %d %.600s, want %s", call, status, answer, want)
		}
	}
	for _, call := range []string{"GET /api/mqtt/retained/~", "DELETE /api/mqtt/retained/~/%23", "DELETE /api/mqtt/sessions/~/vault-device"} {
		if status, answer := s.call(call, login); status != http.StatusUnauthorized {
			t.Errorf("%s gave %d %s", call, status, answer)
		}
	}
}

func TestRetainedMessagesPassTheTopicPermissionsOneByOne(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, key := range []string{"a.mine", "b.vault", "c.mine", "c.vault", "d.read-only", "e.vault"} {
		s.retain(key)
	}
	s.must(s.Grant(t.Context(), "limited", everything))
	s.must(s.SetTopicPermission(t.Context(), "limited", "amq.topic", broker.TopicRights{Read: "mine$|read-only$", Write: "mine$"}))
	c := s.dial(s.line)
	c.say(fmt.Sprint("AUTH limited ", s.tokens["limited"]), "OK")
	c.say("RETAINED count=1", "ITEM topic=a/mine ", "OK count=1 next=c/mine\n") // a topic that the user may not read is never next
	c.say("RETAINED from=c/mine count=2", "ITEM topic=c/mine ", "ITEM topic=d/read-only ", "OK count=2\n")
	c.say("RETAINED filter=+/vault", "OK count=0\n")
	c.say("RETAINED filter=b/vault", "ERR denied")
	c.say("DELETE-RETAINED d/read-only", "ERR denied")
	c.say("DELETE-RETAINED #", "OK count=2\n")
	var left []string
	for m, err := range s.Retained(t.Context(), "") {
		s.must(err)
		left = append(left, m.Topic)
	}
	if got := strings.Join(left, " "); got != "b/vault c/vault d/read-only e/vault vault/state" {
		t.Errorf("these are left: %s", got)
	}
}
