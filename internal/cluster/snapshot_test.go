//go:build unix

package cluster_test

import (
	"strings"
	"testing"
)

// A download that a failover has broken must start again, since the new leader lacks the snapshot.
func TestSearchesAndSnapshotsWorkThroughAFollowerAndAfterAFailover(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	order := s.awaitVoters(founders...)
	leader, follower := order[0], order[1]
	first := s.talk(follower)
	for _, command := range []string{"STREAM log", `PUBLISH log :{"bar":1}`, `PUBLISH log :{"bar":5}`} {
		s.hear(first, command, "OK")
	}
	const ask = `SNAPSHOT slice where="json ->> 'bar' > 4"`
	s.hear(first, ask, "OK ready=")
	s.kill(leader)
	s.start(leader)
	s.awaitVoters(founders...)

	next := s.talk(follower)
	s.hear(next, "SNAPSHOT-PART slice", "ERR not-found")
	reply := next.ask(ask)
	for strings.Contains(reply, "ready=false") {
		reply = next.ask(ask)
	}
	if !strings.Contains(reply, " messages=1 ") {
		t.Errorf("the new leader's snapshot is %s", reply)
	}
	s.hear(next, "SNAPSHOT-PART slice count=6", "OK :SQLite")
	if _, plot := s.get(follower, "/api/queues/%2F/log/plot?field=bar"); !strings.Contains(plot, `,5]]`) {
		t.Errorf("the plot is %s", plot)
	}
}
