package access

import (
	"strings"
	"testing"

	"github.com/coney/coney/broker"
	"github.com/coney/coney/internal/test/brokertest"
)

// The tables of the transports try users who have no right on a name, or may read it. These users have some other right,
// and must not get more through a job, a schedule, an update or a search.
func TestOneRightGivesNoOther(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	admin := brokertest.DialLine(t, s.line, s.tokens["admin"])
	admin.Do("PUBLISH vault-q unique=k :CLASSIFIED", "SCHEDULE nightly @yearly vault-q :CLASSIFIED",
		"SCHEDULE topical @yearly other exchange=amq.topic :CLASSIFIED", "QUEUE feeder dead-letter-key=vault-q",
		"QUEUE own dead-letter-exchange=amq.topic dead-letter-key=own")
	for name, test := range map[string]struct {
		rights  broker.Rights
		setup   []string
		allowed string
		denied  string
	}{
		"writer": {rights: broker.Rights{Write: ".*"}, allowed: "PUBLISH vault-q unique=k :repeat", denied: `
			JOB vault-q k; CANCEL-JOB vault-q k; UNACKED vault-q; LATEST vault-s; DELETE-LATEST vault-s key=#
			DELETE-ORIGIN vault-s vault-device; PLOT vault-s field=$; TIMELINE vault-s text=C; BROWSE vault-s text=C; RETAINED
			UPDATE-QUEUE vault-q max-length=0; UPDATE-STREAM vault-s max-length=1; DECLARED vault-q
			SCHEDULE new @daily vault-q :x; SHOW-SCHEDULE nightly; DELETE-SCHEDULE nightly; DELETE-STREAM vault-super`},
		"configurer": {rights: broker.Rights{Configure: ".*"}, allowed: "DECLARED vault-q", denied: `
			SHOW-SCHEDULE nightly; SCHEDULE nightly @daily vault-q :x; LATEST vault-s; JOB vault-q k
			UPDATE-QUEUE vault-q dead-letter-key=mine; UPDATE-QUEUE feeder max-length=0; UPDATE-STREAM vault-s record=true
			UPDATE-QUEUE amq.mqtt.vault-device max-length=0; STREAM new partitions=2; UPDATE-VHOST / description=d`},
		"feeder": {rights: broker.Rights{Configure: "^feeder$", Write: "^feeder$", Read: "^feeder$"}, allowed: "DECLARED feeder", denied: `
			UPDATE-QUEUE feeder message-ttl=0s; SCHEDULE feeder @daily vault-q :x; DEVICES source=vault-s`},
		"super-writer": {rights: broker.Rights{Write: "^vault-super$"}, allowed: "SHOW-SUPER-STREAM vault-super", denied: `
			PUBLISH vault-super key=k :x`},
		"one-topic": {
			rights: everything, setup: []string{"TOPIC-PERMISSION one-topic amq.topic write=^own read=^own"},
			allowed: "PUBLISH own exchange=amq.topic :x", denied: `
			SCHEDULE new @daily other exchange=amq.topic :x; SCHEDULE new @daily own exchange=amq.topic headers={"CC":["other"]} :x
			SHOW-SCHEDULE topical; PUT amq.topic route=true key=other :x
			UPDATE-QUEUE own dead-letter-key=other; UPDATE-QUEUE own reset=dead-letter-key
			BROWSE amq.mqtt.vault-device text=C; UNACKED amq.mqtt.vault-device; JOB amq.mqtt.vault-device k`,
		},
		"device": {
			rights: broker.Rights{Write: ".*", Read: ".*"}, setup: []string{"TIE device gw-1"}, allowed: "LATEST vault-s", denied: `
			TRIM vault-s max-length=0; UPDATE-STREAM vault-s max-length=1; DELETE-LATEST vault-s origin=vault-device
			DELETE-ORIGIN vault-s vault-device; UNTIE device; SNAPSHOT a; FORWARD mine coney://127.0.0.1:1 pull=true`,
		},
	} {
		s.must(s.AddUser(t.Context(), name, "", broker.Role{}))
		s.must(s.Grant(t.Context(), name, test.rights))
		admin.Do(test.setup...)
		c := brokertest.DialLine(t, s.line, s.token(name, broker.TokenOptions{}))
		c.Do(test.allowed)
		before := s.contents()
		for _, op := range operations(map[need]string{more: test.denied}) {
			if reply := c.Ask(op.text); !strings.HasPrefix(reply, "ERR denied") || strings.Contains(reply, secretBody) {
				t.Errorf("%s: %s gave %s", name, op.text, reply)
			}
		}
		if after := s.contents(); after != before {
			t.Errorf("%s changed the file from\n%s\nto\n%s", name, before, after)
		}
	}
}
