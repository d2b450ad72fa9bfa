package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/raft/v3"
)

// interregnum is how long clients stay with a leader that is no longer heard, while no other is known.
const interregnum = time.Second

// view is what the goroutine that drives Raft tells the others.
type view struct {
	// changed is closed when there is a new leader or tenure.
	changed chan struct{}

	cluster        string
	used           bool
	roster, latest roster
	tenure         *Tenure
	// reign is nil while there is no leader, for the reason why, and then since is from when.
	reign *reign
	since time.Time
	why   string
}

// reign is one leader's term, as this node sees it.
type reign struct {
	leader member
	term   uint64
	heard  time.Time
	lasts  context.Context //nolint:containedctx // It is the reign's own lifetime.
	end    context.CancelFunc
}

func (n *Node) view() view {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.seen
}

func (n *Node) publish() {
	before := n.view()
	v := before
	v.cluster, v.used, v.roster, v.latest, v.tenure = n.disk.Cluster, n.disk.used, n.disk.Roster, n.latest, n.tenure
	leader, known := n.latest.withID(n.status.Lead)
	switch r := v.reign; {
	case known && r != nil && r.leader.ID == leader.ID && r.term == n.status.GetTerm():
		r.heard = time.Now()
	case known:
		leader.Address = n.addressOf(leader)
		v.reign = &reign{leader: leader, term: n.status.GetTerm(), heard: time.Now()}
		v.reign.lasts, v.reign.end = context.WithCancel(n.life)
		n.log.Info("the cluster has a leader", "leader", leader.Name, "term", v.reign.term)
	case r != nil && time.Since(r.heard) > interregnum:
		v.reign, v.since = nil, r.heard
		n.log.Warn("the cluster has no leader", "cause", n.trouble())
	}
	if v.why = ""; !known || n.leads() && n.tenure == nil {
		v.why = n.trouble()
	}
	if before.reign != v.reign && before.reign != nil {
		before.reign.end()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.seen = v; before.reign != v.reign || before.tenure != v.tenure {
		n.seen.changed = make(chan struct{})
		close(before.changed)
	}
}

func (n *Node) reaches(m member) bool {
	p := n.peerWithID(m.ID)
	return m.ID == n.id || p != nil && p.reachable()
}

// count returns how many voters a roster has, and the names of those that this node does not reach.
func (n *Node) count(r roster) (voters int, silent []string) {
	for _, m := range r.Members {
		if m.Voter {
			if voters++; !n.reaches(m) {
				silent = append(silent, m.Name)
			}
		}
	}
	slices.Sort(silent)
	return voters, silent
}

func unreached(names []string) string { return strings.Join(names, " and ") + " cannot be reached" }

// trouble says why this node has no leader to offer.
func (n *Node) trouble() string {
	switch voters, silent := n.count(n.latest); {
	case n.life.Err() != nil:
		return "it is stopping"
	case n.stuck && n.leads():
		return "its disk does not respond"
	case n.disk.Cluster == "":
		return "it has not joined a cluster yet"
	case len(silent) > 0 && 2*len(silent) >= voters:
		return fmt.Sprintf("it is cut off from the majority: of %d voting nodes, %s", voters, unreached(silent))
	case n.leads() && n.tenure != nil && n.tenure.successor != raft.None:
		return "it is handing over the leadership"
	case n.leads():
		return "it is waiting for a majority to catch up"
	case n.status.Lead != raft.None:
		return "another node has been elected"
	case len(silent) > 0:
		return "no leader has been elected yet, and " + unreached(silent)
	}
	return "no leader has been elected yet"
}
