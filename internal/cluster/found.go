package cluster

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/coney/coney/internal/offline/repair"
	"github.com/coney/coney/internal/store"
)

const (
	foundingInterval = 100 * time.Millisecond
	// lonePause gives a cluster that has grown from this node the time to call, before it founds another.
	lonePause = 5 * redialPause
)

// checkStart refuses a node that can never take part.
func (n *Node) checkStart() error {
	n.founders = slices.Sorted(maps.Keys(n.config.Peers))
	if r := n.disk.Roster; r.Index > 0 && !r.has(n.id) {
		return n.errRemoved()
	} else if n.disk.used && !slices.Contains(n.founders, n.config.Name) {
		return n.errUsed()
	}
	return nil
}

func (n *Node) errRemoved() error {
	return fmt.Errorf("node %s has been removed from its cluster, or replaced; to add it again, move %s and %s away first",
		n.config.Name, n.disk.path, n.disk.folder)
}

func (n *Node) errUsed() error {
	return fmt.Errorf("%s has contents of its own, which joining a cluster would replace: move it away, "+
		"or let it found a new cluster whose other nodes start without files", n.disk.path)
}

// awaitCluster runs until the node belongs to a cluster. That takes it in by itself, if it exists.
func (n *Node) awaitCluster() {
	began := time.Now()
	if len(n.founders) == 1 {
		sleep(n.life, lonePause)
	}
	for reported := ""; n.view().cluster == ""; {
		why, err := n.tryFounding()
		if err != nil {
			n.halt(err) // unless it has stopped already
		} else if why != reported && why != "" && time.Since(began) > time.Second {
			n.log.Info("waiting to join a cluster", "cause", why)
			reported = why
		}
		if !sleep(n.life, foundingInterval+min(time.Since(began)/20, time.Second)) {
			return
		}
	}
}

// tryFounding founds a cluster if every peer has answered that it belongs to none, and this node is the
// one that they would all choose: the one whose file has contents, or else the first by name. So nodes
// that have lost their disks never found a second cluster beside one that is only down.
func (n *Node) tryFounding() (why string, err error) {
	const add = "'coney cluster add' on one of its nodes lets this one in, unless it is listed already"
	if !slices.Contains(n.founders, n.config.Name) {
		return add, nil
	}
	var members []member
	var used []string
	for _, name := range n.founders {
		m, answer := member{Name: name, Address: n.config.Peers[name], Voter: true}, n.hello(probe)
		var unheard error
		if name != n.config.Name {
			answer, unheard = n.probe(m)
		}
		switch {
		case unheard != nil:
			why = fmt.Sprintf("founding one needs every peer, and node %s has not answered: %v", name, gist(unheard))
		case answer.Cluster != "" && n.view().used:
			return "", n.errUsed()
		case answer.Cluster != "":
			return fmt.Sprintf("node %s belongs to one; %s", name, add), nil
		case !slices.Equal(answer.Founders, n.founders):
			why = fmt.Sprintf("the --peers of node %s names other nodes: %s", name, strings.Join(answer.Founders, ", "))
		case answer.Used:
			used = append(used, name)
		}
		m.ID = answer.ID
		members = append(members, m)
	}
	switch founder := append(used, n.founders[0])[0]; {
	case why != "":
		return why, nil
	case len(used) > 1 && founder != n.config.Name && n.view().used:
		return "", fmt.Errorf("node %s has a file with contents too, and only one can found a cluster: %w", founder, n.errUsed())
	case len(used) > 1:
		return "nodes " + strings.Join(used, " and ") + " have files with contents, and only one can found it", nil
	case founder != n.config.Name:
		return "node " + founder + " is founding it", nil
	}
	if len(used) > 0 {
		if err := n.verify(n.Path()); err != nil {
			return "", fmt.Errorf("%s cannot found a cluster: %w", n.Path(), err)
		}
	}
	return "", n.do(func() error { return n.found(members) })
}

func (n *Node) found(members []member) error {
	if n.disk.Cluster == "" && n.claimed && n.disk.used {
		return n.errUsed()
	} else if n.disk.Cluster != "" || n.claimed {
		return nil
	}
	if err := n.disk.found(members); err != nil {
		return err
	}
	n.log.Info("founded a cluster", "nodes", strings.Join(n.founders, ","))
	n.learn(n.disk.Roster)
	n.campaignAt = n.ticks + 2 // once the links are up
	return n.startRaft()
}

// verify reads a whole file, so that its damage stays on this node.
func (n *Node) verify(path string) error {
	report, err := repair.Check(n.life, path)
	if err == nil && len(report.Findings) > 0 {
		return store.Damaged("%s", report.Findings[0])
	}
	return err
}

// meet acts on what another node has said of itself.
func (n *Node) meet(other *hello) {
	if _, listed := other.Roster.named(n.config.Name); listed {
		n.claimed = true
	}
	if n.disk.Cluster == "" && other.Cluster != "" && !n.disk.used && other.Roster.has(n.id) {
		n.disk.Cluster, n.disk.Admitted = other.Cluster, other.Roster.Index
		if !n.must(n.disk.save(n.disk.folder)) {
			return
		}
		n.log.Info("joined a cluster")
	}
	if other.Cluster == "" && !other.Used {
		n.enlist(other.Name, other.ID)
	} else if other.Cluster != "" && other.Cluster == n.disk.Cluster {
		n.learn(other.Roster)
	}
}

// learn takes note of a committed roster, and keeps a link to each other member of the latest.
func (n *Node) learn(r roster) {
	if r.Index >= max(n.latest.Index, n.disk.Admitted) {
		if n.latest = r; r.Index > 0 && !r.has(n.id) {
			n.halt(n.errRemoved())
			return
		}
	}
	for name, p := range n.peers {
		if m, listed := n.latest.named(name); !listed || m.ID != p.ID {
			p.stop()
			delete(n.peers, name)
		}
	}
	n.publish() // before a new link tells anyone of this node
	for _, m := range n.latest.Members {
		if m.ID != n.id && n.peers[m.Name] == nil {
			n.peers[m.Name] = n.startPeer(m)
		}
	}
}
