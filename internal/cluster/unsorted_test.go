//go:build unix

package cluster_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestUnsortedMessagesOutliveTheirLeader(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	order := s.awaitVoters(founders...)
	leader, follower := order[0], order[1]
	c := s.talk(follower)
	for i := range 140 {
		s.hear(c, fmt.Sprint("QUEUE q", i), "OK")
		s.hear(c, fmt.Sprint("BIND amq.fanout q", i), "OK")
	}
	var bodies strings.Builder
	fanOut := func(count int) {
		c := s.talk(follower)
		for range count {
			body := fmt.Sprint(bodies.Len(), strings.Repeat("x", 1500))
			s.hear(c, "PUBLISH all exchange=amq.fanout :"+body, "OK")
			bodies.WriteString(body + "\n")
		}
	}
	fanOut(20)
	s.run(follower, "queue create probe")
	s.converge(founders...)
	if out, err := s.try(follower, "", "sql", "SELECT count(*) > 1000 FROM unsorted", "--csv"); err != nil || !strings.HasSuffix(strings.TrimSpace(out), "1") {
		t.Fatalf("a follower has few unsorted rows: %q, %v", out, err)
	}
	s.kill(leader)
	s.awaitConfirm(follower)
	fanOut(35) // enough to have the table sorted
	s.start(leader)
	s.expect(follower, "consume q7", bodies.String())
	s.converge(founders...)
}
