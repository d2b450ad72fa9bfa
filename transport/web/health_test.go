package web

import (
	"testing"

	"github.com/coney/coney/internal/core"
)

func TestAClusterIsCriticalWithoutASpareVoter(t *testing.T) {
	leader, up, down := core.Node{Role: core.Leader, Reachable: true}, core.Node{Role: core.Follower, Reachable: true}, core.Node{Role: core.Follower}
	learner := core.Node{Role: core.Learner, Reachable: true}
	for _, c := range []struct {
		members  []core.Node
		critical bool
	}{
		{nil, false},
		{[]core.Node{leader}, false},
		{[]core.Node{leader, up}, true},
		{[]core.Node{leader, up, up}, false},
		{[]core.Node{leader, up, down, learner}, true},
		{[]core.Node{leader, up, up, up, down}, false},
		{[]core.Node{leader, up, up, down, down}, true},
	} {
		if reason := whyQuorumIsCritical(c.members); (reason != "") != c.critical {
			t.Errorf("%+v: got %q, want critical to be %t", c.members, reason, c.critical)
		}
	}
}
