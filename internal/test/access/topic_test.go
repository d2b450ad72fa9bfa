package access

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
)

var ownTopics = broker.TopicRights{Write: `^devices\.{username}\.`, Read: `^devices\.{username}\.`}

// addDevice adds a user who has every right, apart from a topic permission on amq.topic. It returns the line that logs in.
func (s *site) addDevice(name string, role broker.Role, rights broker.TopicRights) (login string) {
	s.Helper()
	s.must(s.AddUser(s.Context(), name, "", role))
	s.must(s.Grant(s.Context(), name, everything))
	s.must(s.SetTopicPermission(s.Context(), name, "amq.topic", rights))
	s.tokens[name] = s.token(name, broker.TokenOptions{})
	return "AUTH " + name + " " + s.tokens[name]
}

// expectLines runs commands of the line protocol, and checks whether one of them is refused for its topic.
func (s *site) expectLines(login, commands string, denied bool) {
	s.Helper()
	got := s.talk(s.line, login+"\n"+commands+"\nQUIT")
	if denied != strings.Contains(got, "ERR") || denied && !strings.Contains(got, "topic") {
		s.Errorf("%s gave\n%swant denied to be %t", commands, got, denied)
	}
}

func TestTopicPermissionsHoldOnEveryProtocol(t *testing.T) {
	s := newSite(t)
	login := s.addDevice("gw.1", broker.Role{Tags: []string{"policymaker"}}, ownTopics)
	overAMQP := func(call func(*amqp.Channel) error) (denied bool) {
		conn, err := amqp.Dial("amqp://gw.1:" + s.tokens["gw.1"] + "@" + s.amqp)
		s.must(err)
		defer conn.Close()
		ch, err := conn.Channel()
		s.must(err)
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		if call(ch) == nil && ch.Qos(0, 0, false) == nil {
			return false
		}
		return (<-closed).Code == amqp.AccessRefused
	}
	for key, denied := range map[string]bool{"devices.gw/1.temp": false, "devices.gw.1.temp": true, "devices.gw.temp": true} {
		for _, commands := range []string{
			"PUBLISH KEY exchange=amq.topic :x", "BEGIN\nPUBLISH KEY exchange=amq.topic :x\nCOMMIT", "PUT amq.topic route=true key=KEY :x",
			"SUBSCRIBE amq.topic key=KEY", "BIND amq.topic mine key=KEY", "UNBIND amq.topic mine key=KEY", "BIND amq.topic vault-x to-exchange=true key=KEY",
			"QUEUE KEY dead-letter-exchange=amq.topic dead-letter-key=KEY", "POLICY p ^none$ dead-letter-exchange=amq.topic dead-letter-key=KEY",
		} {
			s.expectLines(login, strings.ReplaceAll(commands, "KEY", key), denied)
		}
		for _, command := range []string{"PUBLISH KEY x", "SPUBLISH KEY x", "SUBSCRIBE KEY", "SSUBSCRIBE KEY", "PSUBSCRIBE KEY*"} {
			if got := s.talk(s.resp, login+"\r\n"+strings.ReplaceAll(command, "KEY", key)+"\r\nQUIT\r"); strings.Contains(got, "-NOPERM") != denied {
				t.Errorf("%s with %s gave %q", command, key, got)
			}
		}
		for _, call := range []string{`POST /api/exchanges/~/amq.topic/publish {"routing_key":"KEY","payload":"x"}`, `POST /api/bindings/~/e/amq.topic/q/mine {"routing_key":"KEY"}`} {
			if status, answer := s.call(strings.ReplaceAll(call, "KEY", key), bearer(s.tokens["gw.1"])); (status == http.StatusUnauthorized) != denied {
				t.Errorf("%s with %s gave %d %s", call, key, status, answer)
			}
		}
		send := func(key string, headers amqp.Table) func(*amqp.Channel) error {
			return func(ch *amqp.Channel) error {
				return ch.Publish("amq.topic", key, false, false, amqp.Publishing{Headers: headers})
			}
		}
		for name, call := range map[string]func(*amqp.Channel) error{
			"publish": send(key, nil),
			"CC":      send("devices.gw/1.x", amqp.Table{"CC": []any{key}}),
			"BCC":     send("devices.gw/1.x", amqp.Table{"BCC": []any{key}}),
			"commit":  func(ch *amqp.Channel) error { return errors.Join(ch.Tx(), send(key, nil)(ch), ch.TxCommit()) },
			"bind":    func(ch *amqp.Channel) error { return ch.QueueBind("mine", key, "amq.topic", false, nil) },
			"unbind":  func(ch *amqp.Channel) error { return ch.QueueUnbind("mine", key, "amq.topic", nil) },
		} {
			if got := overAMQP(call); got != denied {
				t.Errorf("AMQP %s with %s: denied is %t", name, key, got)
			}
		}
	}
	s.expectLines(login, "PUBLISH k exchange=vault-x :another exchange is not limited", false)
}

func TestARouteThatKeepsKeysNeedsEveryTopic(t *testing.T) {
	s := newSite(t)
	role := broker.Role{Tags: []string{"policymaker"}}
	limited, free := s.addDevice("a", role, ownTopics), s.addDevice("b", role, broker.TopicRights{Write: ".*"})
	for _, command := range []string{
		"QUEUE q dead-letter-exchange=amq.topic", "EXCHANGE x alternate=amq.topic", "BIND amq.fanout amq.topic to-exchange=true key=devices.a.x",
		"POLICY p ^none$ dead-letter-exchange=amq.topic", "POLICY p ^none$ alternate=amq.topic",
	} {
		s.expectLines(limited, command, true)
		s.expectLines(free, command, false)
	}
	s.expectLines(free, "SUBSCRIBE amq.topic key=k", true) // an empty pattern matches nothing
	s.must(s.SetTopicPermission(t.Context(), "a", "amq.fanout", ownTopics))
	s.expectLines(limited, "BIND amq.fanout mine key=devices.a.x", true)
}

func TestANameIsOneLevelOrNone(t *testing.T) {
	s := newSite(t)
	for name, keys := range map[string][]string{
		"a.b": {"devices.a.b.x"}, "a/b": {"devices.a.b.x", "devices.a/b.x"}, "*": {"devices.*.x"}, "#": {"devices.#.x"}, ".*": {"devices.a.x"}, "a|b": {"devices.a.x"},
	} {
		login := s.addDevice(name, broker.Role{}, ownTopics)
		for _, key := range keys {
			s.expectLines(login, "BIND amq.topic mine key="+key, true)
		}
	}
	login := s.addDevice("c", broker.Role{}, broker.TopicRights{Write: `^{client_id}\.|^{vhost}\.`})
	s.expectLines(login, "PUBLISH .x exchange=amq.topic :x", true)
	s.expectLines(login, "PUBLISH {client_id}.x exchange=amq.topic :x", true)
	s.expectLines(login, "PUBLISH /.x exchange=amq.topic :x", false)
}

func TestLiveDeliveriesFollowTheReadPattern(t *testing.T) {
	s := newSite(t)
	login, admin := s.addDevice("a", broker.Role{}, broker.TopicRights{Read: "^(?!secret)"}), "AUTH admin "+s.tokens["admin"]
	lines, redis := s.dial(s.line), s.dial(s.resp)
	lines.say(login+"\nSUBSCRIBE amq.topic key=#", "OK", "OK c1")
	redis.say(login+"\r\nPSUBSCRIBE *", "+OK", "*3", "$10", "psubscribe", "$1", "*", ":1")
	const both = "PUBLISH secret exchange=amq.topic :x\nPUBLISH open exchange=amq.topic :x"
	s.expectLines(admin, both, false)
	lines.hear("MSG c1 1 exchange=amq.topic key=open")
	redis.hear("*4", "$8", "pmessage", "$1", "*", "$4", "open", "$1", "x")

	s.expectLines(admin, "TOPIC-PERMISSION a amq.topic read=^later\n"+both+"\nPUBLISH later exchange=amq.topic :x", false)
	lines.hear("NOTICE")
	redis.hear("*4", "$8", "pmessage", "$1", "*", "$5", "later")
}

func TestATopicPermissionLimitsAnAdministratorAndLastsUntilItsOwnerIsDeleted(t *testing.T) {
	s := newSite(t)
	ctx := t.Context()
	login := s.addDevice("root", broker.Role{Admin: true}, ownTopics)
	s.must(s.In("other").SetTopicPermission(ctx, "root", "amq.topic", ownTopics))
	s.must(s.Revoke(ctx, "root"))
	s.must(s.Close())
	s = openSite(t, s.path)
	s.expectLines(login, "PUBLISH k exchange=amq.topic :x", true)
	s.expectLines(login, "DELETE-TOPIC-PERMISSION root amq.topic\nPUBLISH k exchange=amq.topic :x", false)
	s.expectLines(login, "VHOST other\nPUBLISH k exchange=amq.topic :x", true)
	s.expectLines(login, "DELETE-VHOST other\nCREATE-VHOST other\nDELETE-USER vault-user\nVHOST other\nPUBLISH k exchange=amq.topic :x", false)
	left, err := s.TopicPermissions(ctx)
	s.must(err)
	if len(left) > 0 || strings.Contains(s.contents(), "topic_permission") {
		t.Errorf("left are %v, and the rows\n%s", left, s.contents())
	}
}

func TestADamagedTopicPermissionAllowsNothing(t *testing.T) {
	s := newSite(t)
	login := s.addDevice("a", broker.Role{}, ownTopics)
	s.must(s.Close())
	db, err := sqlx.Open("sqlite", "file:"+s.path)
	brokertest.Must(t, err)
	_, err = db.Exec(`UPDATE topic_permission SET read = '('`)
	brokertest.Must(t, errors.Join(err, db.Close()))
	openSite(t, s.path).expectLines(login, "PUBLISH devices.a.x exchange=amq.topic :x", true)
}
