package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/coney/coney/internal/proto/mqttwire"
	"github.com/coney/coney/internal/test/mqtttest"
)

// resume connects to the session of a client id, which lasts for a day. login is a user and a password, or nothing.
func (s shell) resume(server *process, clientID string, login ...string) *mqtttest.Client {
	s.Helper()
	connect := mqttwire.Connect{ClientID: clientID, Properties: mqtttest.Expiry(86400)}
	if login != nil {
		connect.HasUser, connect.User, connect.HasPassword, connect.Password = true, login[0], true, login[1]
	}
	return mqtttest.Dial(s.T, server.addresses["mqtt"], connect)
}

// storeMQTT gives a server a row of every MQTT table. The client "pump" stays connected, with a will and an unfinished
// exchange of QoS 2 in each direction. The client "worker" is away, with a message in its shared subscription's queue.
func (s shell) storeMQTT(server *process) {
	s.Helper()
	worker := s.resume(server, "worker")
	worker.Subscribe("$share/crew/jobs/#", 1)
	worker.Leave()
	pump := mqtttest.Dial(s.T, server.addresses["mqtt"], mqttwire.Connect{
		ClientID: "pump", Properties: mqtttest.Expiry(86400),
		Will: &mqttwire.Will{Topic: "pump/status", Payload: []byte("offline"), QoS: 1, Retain: true},
	})
	pump.SubscribeWith(mqttwire.Filter{Filter: "pump/v1.0/+", QoS: 2, RetainAsPublished: true}, &mqttwire.Properties{SubscriptionIDs: []uint32{7}})
	pump.Publish("jobs/oil", "change", 1)
	pump.PublishWith(mqttwire.Publish{Topic: "pump/status", Payload: []byte("online"), QoS: 1, Retain: true})
	pump.Send(&mqttwire.Publish{Topic: "pump/v1.0/speed", Payload: []byte("fast"), QoS: 2, PacketID: 99})
	pump.Drain()
}

// expectMQTT checks that a server has what storeMQTT stored, and has not published the will.
func (s shell) expectMQTT(server *process, login ...string) {
	s.Helper()
	pump := s.resume(server, "pump", login...)
	if p := pump.Receive(); !pump.Connack.SessionPresent || string(p.Payload) != "fast" || p.QoS != 2 || !p.Dup {
		s.Errorf("the session gave %+v", p)
	}
	pump.Send(&mqttwire.Publish{Topic: "pump/v1.0/speed", Payload: []byte("fast"), QoS: 2, PacketID: 99, Dup: true})
	if packets := pump.Drain(); len(packets) != 1 {
		s.Errorf("a repeat of QoS 2 gave %+v, want only a PUBREC", packets)
	}
	worker := s.resume(server, "worker", login...)
	worker.Subscribe("pump/status", 1)
	if job, status := worker.Receive(), worker.Receive(); string(job.Payload) != "change" || string(status.Payload) != "online" {
		s.Errorf("got %+v and %+v", job, status)
	}
}

// crashWithMQTT leaves coney.db as a server that was killed after storeMQTT.
func (s shell) crashWithMQTT() {
	s.Helper()
	server := s.serve("--mqtt 127.0.0.1:0")
	s.storeMQTT(server)
	s.kill(server)
}

// shows checks that a command's output has these parts, in order. Runs of white space count as one space.
func (s shell) shows(line string, parts ...string) {
	s.Helper()
	out := s.run(line)
	rest := strings.Join(strings.Fields(out), " ")
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			s.Errorf("coney %s wrote\n%s\nwhich lacks %s", line, out, part)
			return
		}
	}
}

const countMQTT = "MQTT: 2 sessions with 2 subscriptions, 1 retained message and 1 will."

func TestSessionsAndRetainedMessagesAreManagedWithoutAServer(t *testing.T) {
	s := newShell(t)
	s.crashWithMQTT()
	s.shows("inspect", countMQTT, "amq.mqtt.pump queue 1")
	s.shows("session list --sort ready", "CLIENT-ID", "pump false 1 0 1 false 1d 2", "worker false 0 0 1 false 1d 2")
	s.shows("session show pump", "queue amq.mqtt.pump", "pump/v1.0/+ 2 retain-as-published=true subscription-id=7")
	s.expect("session subscriptions worker --json", `[{"filter":"$share/crew/jobs/#","qos":1}]`+"\n")
	s.shows("status", "mqtt 2 sessions, of which 0 connected, with 2 subscriptions; 1 retained message; 0 dropped")
	s.shows("retained list", "TOPIC QOS BYTES TIME BODY pump/status 1 7", "offline") // opening the file has published the will
	s.feed("", "publish", "a.b c", "\x1b[2J", "--exchange", "amq.topic", "--header", "x-mqtt-retain=true")
	s.shows("retained list a/# --json", `{"topic":"a/b c","qos":1,"bytes":4`, `"body":"\u001b[2J"}`)
	if out := s.run("retained list"); strings.Contains(out, "\x1b") {
		t.Errorf("a payload reached the terminal: %q", out)
	}
	s.refuses("retained list a/#/b", 1, "# the whole last level")
	s.expect("retained delete +/status", "deleted 1 message\n")

	s.expect("queue purge amq.mqtt-share.crew/jobs/#", "purged 1 message\n")
	s.run("queue delete amq.mqtt.worker")
	s.refuses("session show worker", 1, `no MQTT session has the client id "worker"`)
	s.expect("session delete pump", "deleted it with 1 message\n")
	s.expect("queue list --json", "[]\n")
	s.shows("inspect --json", `"mqtt":{"sessions":0,"subscriptions":0,"retained":1,"wills":0}`)
	s.run("check")
}

func TestASnapshotHasMQTTsStateAndPublishesNoWillUntilItIsThawed(t *testing.T) {
	s := newShell(t)
	s.run("stream create log")
	live := s.serve("--mqtt 127.0.0.1:0")
	s.storeMQTT(live)
	s.run("snapshot whole.db")
	s.run("snapshot stream.db --stream log")
	s.run("snapshot queue.db --queue amq.mqtt.pump --queue amq.mqtt-share.crew/jobs/#")
	s.warns("nothing was selected", "snapshot", "past.db", "--until", "1h")
	s.stop(live, os.Interrupt)

	s.shows("inspect whole.db", countMQTT)
	s.shows("inspect queue.db", "MQTT: 1 session with 1 subscription, 0 retained messages and 0 wills.")
	s.shows("inspect past.db", "MQTT: 2 sessions with 2 subscriptions, 0 retained messages and 0 wills.")
	for _, name := range []string{"stream.db", "queue.db", "past.db"} {
		s.run("check --db " + name)
		if text := s.read(s.path(name)); strings.Contains(text, "pump.status") || name == "stream.db" && strings.Contains(text, "pump") {
			t.Errorf("%s has MQTT state that was not chosen", name)
		}
	}
	s.run("thaw queue.db")
	s.expect("consume amq.mqtt-share.crew/jobs/# --db queue.db", "change\n") // the queue outlives its members

	fork := s.serve("--mqtt 127.0.0.1:0 --fork --db whole.db")
	s.expectMQTT(fork)
	s.stop(fork, os.Interrupt)
	s.alter("whole.db", `UPDATE mqtt_session SET expires = 1 WHERE client_id = 'worker'`)
	s.run("session delete pump --db whole.db")
	s.shows("session list --db whole.db", "worker")
	s.shows("retained list --db whole.db", "online")
	s.run("thaw whole.db")
	s.shows("retained list --db whole.db", "offline")
	s.expect("session list --json --db whole.db", "[]\n")
}

func TestARecoveredFileServesMQTTAndKeepsTheBacklogs(t *testing.T) {
	crashed := newShell(t)
	crashed.crashWithMQTT()
	crashed.run("snapshot sound.db")
	const ofPump = `(SELECT id FROM mqtt_session WHERE client_id = 'pump')`
	for name, c := range map[string]struct{ damage, finding string }{
		"no session":   {`DELETE FROM mqtt_session`, "has lost its session"},
		"no queue":     {`DELETE FROM destination WHERE id = ` + ofPump, "lost its name"},
		"renamed":      {`UPDATE destination SET name = 'amq.mXtt.pump' WHERE id = ` + ofPump, "its MQTT session is damaged"},
		"one id twice": {`UPDATE mqtt_session SET client_id = 'worker'`, "its MQTT session is damaged"},
		"bad filter":   {`UPDATE binding SET arguments = replace(arguments, 'pump/', 'pu#p/')`, "subscription is damaged"},
		"bad JSON":     {`UPDATE binding SET arguments = substr(arguments, 2)`, "subscription is damaged"},
		"no amq.topic": {`DELETE FROM exchange WHERE name = 'amq.topic'`, "lost one of its ends"},
		"no exchanges": {`DELETE FROM exchange; DELETE FROM binding; DELETE FROM mqtt_retained_count`, "count of retained messages"},
		"bad bodies":   {`UPDATE mqtt_retained SET body = x'00'; UPDATE mqtt_will SET body = x'00'`, "checksum fails"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShell(t)
			s.write("damaged.db", crashed.read(crashed.path("sound.db")))
			s.alter("damaged.db", c.damage+`; DELETE FROM frozen`)
			if r := s.try("", "check", "--db", "damaged.db"); r.code != 1 || !strings.Contains(r.out+r.err, c.finding) {
				t.Errorf("check gave %+v", r)
			}
			s.try("", "recover", "coney.db", "--db", "damaged.db")
			s.run("check")
			server := s.serve("--mqtt 127.0.0.1:0")
			if got := s.feed("", "sql", "SELECT body FROM queue_messages ORDER BY 1"); got != "body\nchange\nfast\n" {
				t.Errorf("the queues have %q", got)
			}
			client := s.resume(server, "new")
			client.Subscribe("new/+", 1)
			client.Publish("new/topic", "works", 1)
			client.Receive()
			s.stop(server, os.Interrupt)
		})
	}
}

func TestMQTTsQueuesAreLeftOutOfExportsUnlessNamed(t *testing.T) {
	s := newShell(t)
	s.run("stream create blackbox --record")
	s.crashWithMQTT()
	whole := s.try("", "export")
	if whole.code != 0 || !strings.Contains(whole.err, "left out 3 queues of MQTT clients") || strings.Contains(whole.out, "amq.mqtt") {
		t.Errorf("export gave %+v", whole)
	}
	s.feed(whole.out, "import", "--db", "other.db")
	s.expect("merge coney.db --db hub.db", "blackbox: added 3, 0 already there\n")
	s.write("pump.jsonl", s.run("export --queue amq.mqtt.pump"))
	s.refuses("import pump.jsonl --db other.db", 1, "only an MQTT client can create it")
	s.refuses("replay --queue amq.mqtt.pump --to other.db", 1, "only an MQTT client can create it")
	s.run("import pump.jsonl --queue kept --db other.db")
	s.run("replay --queue amq.mqtt.pump --as kept --to other.db")
	s.expect("consume kept --db other.db", "fast\nfast\n")

	definitions := s.run("definitions export")
	if strings.Contains(definitions, "mqtt") {
		t.Errorf("the definitions have what no import can declare: %s", definitions)
	}
	s.feed(definitions, "definitions", "import")
	server := s.serve("--line 127.0.0.1:0")
	s.converse(server.addresses["line"], "TRACE pump.v1/0."+strings.Repeat("x", 4096)+" exchange=amq.topic", "destination=amq.mqtt.pump", "via=binding")
}

func TestDeletingAVhostDeletesItsSessionsWillsAndRetainedMessages(t *testing.T) {
	s := newShell(t)
	s.run("vhost create farm")
	server := s.serve("--mqtt 127.0.0.1:0")
	c := mqtttest.Dial(t, server.addresses["mqtt"], mqttwire.Connect{
		ClientID: "pump", HasUser: true, User: "farm:guest", HasPassword: true, Password: "guest", Properties: mqtttest.Expiry(60),
		Will: &mqttwire.Will{Topic: "gone", Payload: []byte("x"), Retain: true},
	})
	c.Subscribe("$share/g/#", 2)
	c.PublishWith(mqttwire.Publish{Topic: "a", Payload: []byte("x"), QoS: 2, Retain: true})
	s.shows("status --json", `"mqtt-sessions":1,"mqtt-connected":1,"mqtt-subscriptions":1,"mqtt-retained":1`)
	s.expect("session list --json", "[]\n")
	s.run("vhost delete farm")
	c.AwaitClose()
	if out := s.run("status --json") + s.run("inspect --json"); strings.Contains(out, `"mqtt`) {
		t.Errorf("something is left: %s", out)
	}
	s.run("check")
}

func TestAFileOfFormat1ServesMQTT(t *testing.T) {
	s := newShell(t)
	s.write("coney.db", s.read(formatFile(1, ".db")))
	server := s.serve("--mqtt 127.0.0.1:0")
	c := s.resume(server, "new", "ada", "first")
	c.PublishWith(mqttwire.Publish{Topic: "a/b", Payload: []byte("kept"), QoS: 2, Retain: true})
	c.Subscribe("a/#", 2)
	s.kill(server)
	if p := s.resume(s.serve("--mqtt 127.0.0.1:0"), "new", "ada", "first").Receive(); string(p.Payload) != "kept" {
		t.Errorf("got %+v", p)
	}
	s.run("check")
}
