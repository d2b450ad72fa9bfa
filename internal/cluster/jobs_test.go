//go:build unix

package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/coney/coney/internal/jsonx"
)

func TestSchedulesAndUniqueKeysOutliveTheirLeader(t *testing.T) {
	t.Parallel()
	s := newCluster(t)
	order := s.awaitVoters(founders...)
	leader, follower := order[0], order[1]
	for _, command := range []string{"stream create ticks", "stream create probe", "queue create jobs", "publish jobs first --unique k", "queue update jobs --max-priority 3"} {
		s.run(follower, command)
	}
	_, err := s.try(follower, "", "schedule", "add", "tick", "* * * * * *", "ticks", "--missed", "all")
	s.must(err)
	s.run(follower, "consume ticks --from first --follow --count 1")
	s.kill(leader)
	s.awaitConfirm(follower)
	s.run(follower, "consume ticks --follow --count 1")
	s.run(follower, "schedule delete tick")

	var first int64
	for i, run := range strings.Fields(s.run(follower, "consume ticks --from first --json")) {
		planned := string(jsonx.Raw(run).Get("timestamp"))
		if i == 0 {
			_, err = fmt.Sscan(planned, &first)
			s.must(err)
		} else if planned != fmt.Sprint(first+int64(i)) {
			t.Errorf("run %d was planned for %s, and the first for %d", i, planned, first)
		}
	}
	s.run(follower, "publish jobs second --unique k")
	s.expect(follower, "consume jobs", "first\n")
	s.start(leader)
	s.converge(founders...)
}
