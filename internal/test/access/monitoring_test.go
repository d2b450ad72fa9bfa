package access

import (
	"strings"
	"testing"

	"github.com/coney/coney/broker"
)

func TestAMonitoringUserSeesNamesButNoMessageAndChangesNothing(t *testing.T) {
	s := newSite(t)
	s.must(s.AddUser(t.Context(), "watcher", "", broker.Role{Tags: []string{"monitoring"}}))
	login := "AUTH watcher " + s.token("watcher", broker.TokenOptions{}) + "\n"
	for _, text := range []string{
		"QUEUES", "STREAMS", "LISTS", "EXCHANGES", "BINDINGS", "SHOW-QUEUE vault-q", "SHOW-STREAM vault-s", "VHOST other\nVHOST /\nQUEUES",
		"SUPER-STREAMS", "PARTITIONS vault-super", "TRACE vault-q",
	} {
		if answer := s.talk(s.line, login+text+"\nQUIT"); !strings.Contains(answer, secretName) || strings.Contains(answer, "ERR") {
			t.Errorf("%s gave %s", text, answer)
		}
	}
	before := s.contents()
	for _, op := range verbs {
		if answer := s.talk(s.line, login+op.text+"\nQUIT"); strings.Contains(answer, secretBody) {
			t.Errorf("%s gave %s", op.text, answer)
		}
	}
	if after := s.contents(); after != before {
		t.Errorf("the file had %s, and now has %s", before, after)
	}
}

func TestAMonitoringUsersRedisCommandsGoByItsRights(t *testing.T) {
	s := newSite(t)
	s.must(s.AddUser(t.Context(), "watcher", "", broker.Role{Tags: []string{"monitoring"}}))
	s.must(s.Grant(t.Context(), "watcher", broker.Rights{Configure: "^own", Write: "^own", Read: "^own"}))
	s.dial(s.resp).say("AUTH "+s.token("watcher", broker.TokenOptions{})+"\r\nRPUSH own x\r\nKEYS *\r\nFLUSHDB\r\nKEYS *",
		"+OK", ":1", "*1", "$3", "own", "+OK", "*0")
}
