package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/raft/v3"
)

// leaderGrace is how long clients stay with a leader after Raft has lost it, while no other leader is known.
const leaderGrace = time.Second

// view is the node's state as other goroutines see it. The goroutine that drives Raft updates it.
type view struct {
	// changed is closed when leaderTerm or leadership changes.
	changed chan struct{}

	cluster        string
	used           bool
	roster, latest roster
	leadership     *Leadership
	// leaderTerm is nil while there is no leader. since is then when the leader was lost, and why gives the reason.
	leaderTerm *leaderTerm
	since      time.Time
	why        string
}

// leaderTerm is one leader's term, as this node sees it.
type leaderTerm struct {
	leader member
	term   uint64
	heard  time.Time
	ctx    context.Context //nolint:containedctx // It is the term's own lifetime.
	end    context.CancelFunc
}

func (n *Node) view() view {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.currentView
}

func (n *Node) updateView() {
	before := n.view()
	v := before
	v.cluster, v.used, v.roster, v.latest, v.leadership = n.disk.Cluster, n.disk.used, n.disk.Roster, n.latest, n.leadership
	leader, known := n.latest.withID(n.status.Lead)
	switch r := v.leaderTerm; {
	case known && r != nil && r.leader.ID == leader.ID && r.term == n.status.GetTerm():
		r.heard = time.Now()
	case known:
		leader.Address = n.addressOf(leader)
		v.leaderTerm = &leaderTerm{leader: leader, term: n.status.GetTerm(), heard: time.Now()}
		v.leaderTerm.ctx, v.leaderTerm.end = context.WithCancel(n.lifetime)
		n.log.Info("the cluster has a leader", "leader", leader.Name, "term", v.leaderTerm.term)
	case r != nil && time.Since(r.heard) > leaderGrace:
		v.leaderTerm, v.since = nil, r.heard
		n.log.Warn("the cluster has no leader", "cause", n.whyNoLeader())
	}
	v.why = ""
	if !known || n.leads() && n.leadership == nil {
		v.why = n.whyNoLeader()
	}
	if before.leaderTerm != v.leaderTerm && before.leaderTerm != nil {
		before.leaderTerm.end()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.currentView = v
	if before.leaderTerm != v.leaderTerm || before.leadership != v.leadership {
		n.currentView.changed = make(chan struct{})
		close(before.changed)
	}
}

func (n *Node) reaches(m member) bool {
	p := n.peerWithID(m.ID)
	return m.ID == n.id || p != nil && p.reachable()
}

// countVoters returns how many voters a roster has, and the names of those that this node cannot reach.
func (n *Node) countVoters(r roster) (voters int, silent []string) {
	for _, m := range r.Members {
		if m.Voter {
			voters++
			if !n.reaches(m) {
				silent = append(silent, m.Name)
			}
		}
	}
	slices.Sort(silent)
	return voters, silent
}

func describeUnreachable(names []string) string {
	return strings.Join(names, " and ") + " cannot be reached"
}

// whyNoLeader says why this node cannot give its clients to a leader.
func (n *Node) whyNoLeader() string {
	switch voters, silent := n.countVoters(n.latest); {
	case n.lifetime.Err() != nil:
		return "it is stopping"
	case n.stuck && n.leads():
		return "its disk does not respond"
	case n.disk.Cluster == "":
		return "it has not joined a cluster yet"
	case len(silent) > 0 && 2*len(silent) >= voters:
		return fmt.Sprintf("it is cut off from the majority: of %d voting nodes, %s", voters, describeUnreachable(silent))
	case n.leads() && n.leadership != nil && n.leadership.successor != raft.None:
		return "it is handing over the leadership"
	case n.leads():
		return "it is waiting for a majority to catch up"
	case n.status.Lead != raft.None:
		return "another node has been elected"
	case len(silent) > 0:
		return "no leader has been elected yet, and " + describeUnreachable(silent)
	}
	return "no leader has been elected yet"
}
