package access

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/brokertest"
	"github.com/coney/coney/internal/test/mqtttest"
	"github.com/coney/coney/message"
)

// tryMQTT sends a CONNECT with a user's token, or with no login if the user has none. The broker may refuse it.
func (s *site) tryMQTT(user string, connect mqttwire.Connect) *mqtttest.Client {
	s.Helper()
	if token := s.tokens[user]; token != "" {
		connect.HasUser, connect.User, connect.HasPassword, connect.Password = true, user, true, token
	}
	return mqtttest.Dial(s.T, s.mqtt, connect)
}

// resume connects a client with a persistent session, and with a will if one is given.
func (s *site) resume(user, clientID string, will ...*mqttwire.Will) *mqtttest.Client {
	s.Helper()
	c := s.tryMQTT(user, mqttwire.Connect{ClientID: clientID, Properties: mqtttest.Expiry(3600), Will: append(will, nil)[0]})
	if c.Connack.Reason.Failed() {
		s.Fatalf("%s as %s was refused: %+v", clientID, user, c.Connack.Properties)
	}
	return c
}

func willOn(topic string) *mqttwire.Will {
	return &mqttwire.Will{Topic: topic, Payload: []byte("gone"), QoS: 1}
}

func retained(topic, payload string) mqttwire.Publish {
	return mqttwire.Publish{Topic: topic, Payload: []byte(payload), QoS: 1, Retain: true}
}

// expectTopics checks the topics of the messages that a client has got by now, and acknowledges those of QoS 1.
func (s *site) expectTopics(c *mqtttest.Client, want ...string) {
	s.Helper()
	var got []string
	for _, packet := range c.Drain() {
		p := packet.(*mqttwire.Publish)
		got = append(got, p.Topic)
		if p.QoS == 1 {
			c.Send(&mqttwire.Ack{Type: mqttwire.TypePuback, PacketID: p.PacketID})
		}
	}
	if !slices.Equal(got, want) {
		s.Errorf("got the topics %q, want %q", got, want)
	}
}

func (s *site) expectReason(what string, got mqttwire.Reason, denied bool) {
	s.Helper()
	if denied && got != mqttwire.NotAuthorized || !denied && got.Failed() {
		s.Errorf("%s got %v, want denied to be %t", what, got, denied)
	}
}

// A packet is a verb, a topic and a QoS.
var packets = operations(map[need]string{
	entry:   `CONNECT - 0; UNSUBSCRIBE # 0`,
	reading: `SUBSCRIBE # 0; SUBSCRIBE +/b 1; SUBSCRIBE a/b 2; SUBSCRIBE $share/g/# 1`,
	more: `PUBLISH a/b 1; PUBLISH a/b 2; RETAIN a/b 1; UNRETAIN a/b 1; WILL a/b 0; WILL a/b 2
		SUBSCRIBE $SYS/# 0; SUBSCRIBE $SYS/broker/uptime 1; SUBSCRIBE $share/g/$SYS/# 0`,
})

func TestMQTT(t *testing.T) {
	tryAll(t, packets, func(s *site, actor, text string) (string, bool) {
		var verb, topic string
		var qos byte
		_, err := fmt.Sscan(text, &verb, &topic, &qos)
		s.must(err)
		var connect mqttwire.Connect
		if verb == "WILL" {
			connect.Will = &mqttwire.Will{Topic: topic, QoS: qos}
		}
		c := s.tryMQTT(actor, connect)
		reason := c.Connack.Reason
		if reason.Failed() {
			return c.Connack.Properties.ReasonString, reason == mqttwire.NotAuthorized || reason == mqttwire.BadLogin
		}
		defer c.Leave()
		switch verb {
		case "SUBSCRIBE":
			reason = c.Subscribe(topic, qos)
		case "UNSUBSCRIBE":
			c.Send(&mqttwire.Unsubscribe{PacketID: 1, Filters: []string{topic}})
			reason = mqtttest.Expect[*mqttwire.Results](c).Reasons[0]
		case "PUBLISH":
			reason = c.Publish(topic, "x", qos)
		case "RETAIN":
			reason = c.PublishWith(retained(topic, "x"))
		case "UNRETAIN":
			reason = c.PublishWith(retained(topic, ""))
		}
		return fmt.Sprint(reason), reason == mqttwire.NotAuthorized
	})
}

func TestMQTTLogins(t *testing.T) {
	t.Parallel()
	s := openSite(t, brokertest.Path(t))
	try := func(user, password string, accepted bool) {
		t.Helper()
		connect := mqttwire.Connect{Version: mqttwire.V311, CleanStart: true, HasUser: user+password != "", User: user, HasPassword: password != "", Password: password}
		if got := mqtttest.Dial(t, s.mqtt, connect).Connack.Reason; got.Failed() == accepted {
			t.Errorf("%q with %q got %v", user, password, got)
		}
	}
	try("", "", true)
	try("guest", "guest", true)
	early := s.resume("", "early")

	ctx := t.Context()
	s.talk(s.line, "CREATE-VHOST other\nCREATE-VHOST closed\nQUIT")
	s.must(s.AddUser(ctx, "app", "secret", broker.Role{}))
	s.must(s.In("other").Grant(ctx, "app", everything))
	early.AwaitClose()
	token := s.token("app", broker.TokenOptions{})
	try("other:app", "secret", true)
	try("other:app", token, true)
	try("other:", token, true)
	try("app", token, false)
	try("closed:app", token, false)
	try("missing:app", token, false)
	try("other:app", "", false)
	try("other:app", "wrong", false)
	try("guest", "guest", false)
	try("", "", false)
}

func TestMQTTKeepsEachDeviceToItsOwnTopics(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	const own = `^devices\.{username}\.{client_id}\.`
	s.addDevice("gw", broker.Role{}, broker.TopicRights{Write: own, Read: own})
	admin := s.resume("admin", "admin")
	admin.Subscribe("#", 1)
	admin.Drain() // the site has a retained message
	for _, try := range []struct {
		clientID, prefix string
		denied           bool
	}{
		{"a", "devices/gw/a", false}, {"a.b", "devices/gw/a.b", false}, {"a|b", "devices/gw/a|b", false},
		{"a", "devices/gw/b", true}, {"a", "devices/other/a", true}, {"a", "devices/gw/ab", true}, {"a", "devices.gw.a", true},
		{"a.b", "devices/gw/a/b", true}, {"a/b", "devices/gw/a/b", true}, {"a/b", "devices/gw/a.b", true}, {"a|b", "devices/gw/a", true},
		{".*", "devices/gw/a", true}, {"#", "devices/gw/a", true}, {"+", "devices/gw/a", true}, {"*", "devices/gw/*", true}, {"", "devices/gw/", true},
	} {
		topic, what := try.prefix+"/x", fmt.Sprintf("%q on %s: ", try.clientID, try.prefix)
		s.expectReason(what+"a will", s.tryMQTT("gw", mqttwire.Connect{ClientID: try.clientID, Will: willOn(topic)}).Connack.Reason, try.denied)
		c := s.tryMQTT("gw", mqttwire.Connect{ClientID: try.clientID}) // the takeover publishes the will
		c.Publish(topic, "x", 0)
		s.expectReason(what+"a retained message", c.PublishWith(retained(topic, "")), try.denied)
		for _, filter := range []string{topic, try.prefix + "/#", "$share/g/" + try.prefix + "/+"} {
			s.expectReason(what+filter, c.Subscribe(filter, 1), try.denied)
		}
		for _, filter := range []string{"#", "devices/gw/#", "devices/gw/+/x", "devices/+/a/x", "$share/devices/gw/a/x", "$share/g/devices/gw/+/#"} {
			s.expectReason(what+filter, c.Subscribe(filter, 1), true)
		}
		c.Leave()
		if try.denied {
			s.expectTopics(admin)
		} else {
			s.expectTopics(admin, topic, topic, topic)
		}
	}

	old := s.tryMQTT("gw", mqttwire.Connect{Version: mqttwire.V311, ClientID: "old"})
	old.Send(&mqttwire.Publish{Topic: "other", QoS: 1, PacketID: 1})
	if packet, err := old.ReadPacket(); err == nil {
		t.Errorf("an MQTT 3 client was not disconnected, and got %+v", packet)
	}
	s.expectTopics(admin)
}

var allButSecrets = broker.TopicRights{Write: "^(?!secret)", Read: "^(?!secret)"}

func TestAWildcardGetsOnlyWhatTheUserMayRead(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.addDevice("a", broker.Role{}, allButSecrets)
	admin := s.resume("admin", "admin")
	publishBoth := func() {
		admin.PublishWith(retained("secret", secretBody))
		admin.PublishWith(retained("open", "x"))
	}
	publishBoth()
	for qos := range byte(2) {
		c := s.resume("a", fmt.Sprint("client", qos))
		c.Subscribe("+", qos)
		s.expectTopics(c, "open")
		publishBoth()
		s.expectTopics(c, "open")
		c.Leave()
	}
	publishBoth()
	s.expectTopics(s.resume("a", "client1"), "open")
}

func TestAMemberOfAGroupCannotTakeWhatItMayNotRead(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.addDevice("a", broker.Role{}, allButSecrets)
	admin := s.resume("admin", "admin")
	for qos := byte(1); qos <= 2; qos++ {
		filter := fmt.Sprintf("$share/g/+/%d", qos)
		secret := fmt.Sprint("secret/", qos)
		limited, trusted := s.resume("a", fmt.Sprint("limited", qos)), s.resume("reader", fmt.Sprint("trusted", qos))
		limited.Subscribe(filter, qos)
		trusted.Subscribe(filter, qos)
		publishTwice := func() {
			admin.Publish(secret, secretBody, qos)
			admin.Publish(secret, secretBody, qos)
		}
		publishTwice()
		trusted.Receive()
		trusted.Receive()
		trusted.Leave()
		publishTwice()
		s.expectTopics(limited)
		limited.Leave()
		publishTwice()
		s.expectTopics(s.resume("a", fmt.Sprint("limited", qos)))
		s.expectTopics(s.resume("reader", fmt.Sprint("trusted", qos)), secret, secret, secret, secret)
	}
}

func TestAGroupCannotNameTheQueueOfAnother(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	topic := strings.Repeat("t", 300)
	owner := s.resume("reader", "owner")
	owner.Subscribe("$share/g/"+topic, 1)
	owner.Leave()
	queues, err := s.Queues(t.Context())
	s.must(err)
	other := s.resume("vault-user", "other")
	for _, q := range queues {
		if name, isShared := strings.CutPrefix(q.Name, "amq.mqtt-share."); isShared {
			other.Subscribe("$share/"+name, 1)
		}
	}
	other.Publish(topic, "x", 1)
	other.Leave()
	tokens := s.tokens
	s.must(s.Close())
	s = openSite(t, s.path)
	s.tokens = tokens
	s.expectTopics(s.resume("vault-user", "other"))
	s.expectTopics(s.resume("reader", "owner"), topic)
}

func TestAnMQTTClientLosesARightAtOnce(t *testing.T) {
	t.Parallel()
	for name, takeAway := range map[string]func(*site) error{
		"narrower grant": func(s *site) error { return s.Grant(s.Context(), "vault-user", broker.Rights{Read: "^mine"}) },
		"narrower topics": func(s *site) error {
			return s.SetTopicPermission(s.Context(), "vault-user", "amq.topic", allButSecrets)
		},
		"revoked":      func(s *site) error { return s.Revoke(s.Context(), "vault-user") },
		"user deleted": func(s *site) error { return s.DeleteUser(s.Context(), "vault-user") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			admin, away := s.resume("admin", "admin"), s.resume("vault-user", "away")
			admin.Subscribe("secret/will", 1)
			away.Subscribe("secret", 1)
			away.Leave()
			admin.Publish("secret", secretBody, 1)
			var clients []*mqtttest.Client
			for i, filter := range []string{"secret", "secret", "$share/g/secret"} {
				c := s.resume("vault-user", fmt.Sprint(i), willOn("secret/will"))
				c.Subscribe(filter, byte(i))
				clients = append(clients, c)
			}

			s.must(takeAway(s))
			admin.Publish("secret", secretBody, 1)
			for _, c := range append(clients, s.tryMQTT("vault-user", mqttwire.Connect{ClientID: "away"})) {
				// If these cannot be sent, the broker has closed the connection already.
				_ = c.WritePackets(&mqttwire.Publish{Topic: "secret/will", QoS: 1, PacketID: 1}, &mqttwire.Disconnect{Reason: mqttwire.DisconnectWithWill})
				for packet, err := c.ReadPacket(); err == nil; packet, err = c.ReadPacket() {
					if p, isMessage := packet.(*mqttwire.Publish); isMessage {
						t.Errorf("a client got %q", p.Payload)
					}
				}
			}
			s.expectTopics(admin)
		})
	}
}

func TestABacklogWaitsWhileItsUserMayNotRead(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	c := s.resume("reader", "c")
	c.Subscribe("t", 1)
	s.must(s.Grant(t.Context(), "reader", broker.Rights{}))
	s.resume("admin", "admin").Publish("t", "x", 1)
	s.expectTopics(c)
	s.must(s.Grant(t.Context(), "reader", everything))
	s.expectTopics(c, "t")
}

func TestOneUserCannotTouchTheSessionOrTheWillOfAnother(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	watcher, will := s.resume("reader", "watcher"), willOn("will")
	watcher.Subscribe("will", 1)
	will.Properties = &mqttwire.Properties{WillDelay: 3000}
	will.Properties.Set(mqttwire.PropWillDelay)
	owner := s.resume("vault-user", "mine", will)
	intrude := func() {
		before := s.contents()
		for _, user := range []string{"admin", "reader", "limited", "unauthenticated"} {
			for _, cleanStart := range []bool{false, true} {
				if c := s.tryMQTT(user, mqttwire.Connect{ClientID: "mine", CleanStart: cleanStart}); !c.Connack.Reason.Failed() {
					t.Errorf("%s was let in", user)
				}
			}
		}
		s.expectTopics(watcher)
		if after := s.contents(); after != before {
			t.Errorf("the file changed from\n%s\nto\n%s", before, after)
		}
	}
	intrude()
	owner.Send(&mqttwire.Disconnect{Reason: mqttwire.DisconnectWithWill})
	owner.AwaitClose()
	intrude()
	s.tryMQTT("vault-user", mqttwire.Connect{ClientID: "mine", CleanStart: true})
	s.expectTopics(watcher, "will")
}

func TestOnlyAnAdministratorUsesTheQueuesOfMQTTClients(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	c := s.resume("reader", "c")
	c.Subscribe("t", 1)
	c.Subscribe("$share/g/t", 1)
	c.Leave()
	_, err := s.PublishToExchange(t.Context(), "amq.topic", "t", message.Message{Body: []byte(secretBody)})
	s.must(err)
	token := s.tokens["vault-user"]
	s.talk(s.resp, "AUTH vault-user "+token+"\r\nRPUSH list x\r\nQUIT\r")
	for _, name := range []string{"amq.mqtt.c", "amq.mqtt-share.g/t"} {
		before := s.contents()
		check := func(what, answer string, refused bool) {
			t.Helper()
			if !refused || strings.Contains(answer, secretBody) || s.contents() != before {
				t.Fatalf("%s on %s was not refused, or changed the file: %s", what, name, answer)
			}
		}
		for _, op := range operations(map[need]string{more: `GET Q; CONSUME Q; BROWSE Q; DELAYED Q; REDRIVE Q; PURGE Q; DELETE-QUEUE Q; PUT Q :x
			PUBLISH Q :x; PUBLISH Q delay=1s :x; PUSH Q :x; BIND amq.fanout Q; UNBIND amq.topic Q key=t; QUEUE Q2; FORWARD Q coney://127.0.0.1:1`}) {
			answer := s.talk(s.line, "AUTH vault-user "+token+"\n"+strings.Replace(op.text, " Q", " "+name, 1)+"\nQUIT")
			check(op.text, answer, strings.Contains(answer, "ERR"))
		}
		for _, command := range []string{"LPOP Q", "RPUSH Q x", "XADD Q * f v", "XRANGE Q - +", "DEL Q", "UNLINK Q", "EXPIRE Q 0", "RENAME Q mine-2", "RENAME list Q"} {
			answer, _ := s.askRedis("vault-user", strings.Replace(command, " Q", " "+name, 1))
			check(command, answer, true) // to Redis, the queue may be a key that does not exist
		}
		for _, call := range []string{
			`POST /api/queues/~/Q/get {"count":1,"ackmode":"ack_requeue_true"}`, "GET /api/queues/~/Q/messages", "DELETE /api/queues/~/Q/contents",
			"DELETE /api/queues/~/Q", "POST /api/publish/~/Q x", "POST /api/bindings/~/e/amq.fanout/q/Q",
		} {
			status, answer := s.call(strings.Replace(call, "Q", strings.ReplaceAll(name, "/", "%2F"), 1), bearer(token))
			check(call, answer, status >= http.StatusBadRequest)
		}
		conn, err := amqp.Dial("amqp://vault-user:" + token + "@" + s.amqp)
		s.must(err)
		for what, call := range map[string]func(*amqp.Channel) (string, error){
			"consume": func(ch *amqp.Channel) (string, error) {
				return outcome(ch.Consume(name, "", true, false, false, false, nil))
			},
			"purge":   func(ch *amqp.Channel) (string, error) { return outcome(ch.QueuePurge(name, false)) },
			"delete":  func(ch *amqp.Channel) (string, error) { return outcome(ch.QueueDelete(name, false, false, false)) },
			"bind":    func(ch *amqp.Channel) (string, error) { return "", ch.QueueBind(name, "", "amq.fanout", false, nil) },
			"publish": publish("", name, nil),
			"CC":      publish("", "nowhere", amqp.Table{"CC": []any{name}}),
		} {
			ch, err := conn.Channel()
			s.must(err)
			answer, err := call(ch)
			isUnrouted := (what == "publish" || what == "CC") && ch.Qos(0, 0, false) == nil
			check("AMQP "+what, answer, err != nil || isUnrouted)
		}
		s.must(conn.Close())
	}
	s.askRedis("vault-user", "FLUSHALL")
	s.talk(s.line, "AUTH vault-user "+token+"\nQUEUE letters message-ttl=0s dead-letter-key=amq.mqtt.c\nPUBLISH letters :x\nQUIT")
	s.expectTopics(s.resume("reader", "c"), "t", "t")
}

func TestTheFiguresNeedTheMonitoringTag(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.addDevice("monitor", broker.Role{Tags: []string{"monitoring"}}, broker.TopicRights{Write: ".*", Read: ".*"})
	monitor, reader := s.resume("monitor", "monitor"), s.resume("reader", "reader")
	monitor.Subscribe("$SYS/broker/version", 0)
	s.expectTopics(monitor, "$SYS/broker/version")
	s.expectReason("a publish", monitor.PublishWith(retained("$SYS/broker/version", "x")), true)
	s.expectReason("a subscription", reader.Subscribe("$SYS/broker/version", 0), true)
	reader.Subscribe("#", 0)
	reader.Subscribe("+/broker/version", 0)
	s.expectTopics(reader, "vault/state")
}
