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
	// singleNodeDelay is how long a node that lists only itself waits before it founds a cluster. It may have lost its
	// disk, and the cluster that it founded earlier needs time to contact it.
	singleNodeDelay = 5 * redialPause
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

// awaitCluster runs until the node belongs to a cluster. It tries to found a cluster; an existing cluster that lists
// this node contacts it without being asked.
func (n *Node) awaitCluster() {
	began := time.Now()
	if len(n.founders) == 1 {
		sleep(n.lifetime, singleNodeDelay)
	}
	for reported := ""; n.view().cluster == ""; {
		why, err := n.tryFounding()
		if err != nil {
			n.halt(err) // does nothing if the node has stopped already
		} else if why != reported && why != "" && time.Since(began) > time.Second {
			n.log.Info("waiting to join a cluster", "cause", why)
			reported = why
		}
		if !sleep(n.lifetime, foundingInterval+min(time.Since(began)/20, time.Second)) {
			return
		}
	}
}

// tryFounding founds a cluster if every peer has answered that it belongs to none, and this node is the founder that
// they would all choose: the node whose file has contents, or else the first by name. Since every peer must answer,
// nodes that have lost their disks never found a second cluster while the first is only down. The result says why the
// node is still waiting.
func (n *Node) tryFounding() (why string, err error) {
	const add = "'coney cluster add' on one of its nodes lets this one in, unless it is listed already"
	if !slices.Contains(n.founders, n.config.Name) {
		return add, nil
	}
	var members []member
	var used []string
	for _, name := range n.founders {
		m, answer := member{Name: name, Address: n.config.Peers[name], Voter: true}, n.hello(probe)
		var probeErr error
		if name != n.config.Name {
			answer, probeErr = n.probe(m)
		}
		switch {
		case probeErr != nil:
			why = fmt.Sprintf("founding one needs every peer, and node %s has not answered: %v", name, rootCause(probeErr))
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
	if n.disk.Cluster == "" && n.listedByCluster && n.disk.used {
		return n.errUsed()
	} else if n.disk.Cluster != "" || n.listedByCluster {
		return nil
	}
	if err := n.disk.found(members); err != nil {
		return err
	}
	n.log.Info("founded a cluster", "nodes", strings.Join(n.founders, ","))
	n.updateRoster(n.disk.Roster)
	n.campaignAt = n.ticks + 2 // once the links are up
	return n.startRaft()
}

// verify checks a whole file, so that damage does not spread to other nodes.
func (n *Node) verify(path string) error {
	report, err := repair.Check(n.lifetime, path)
	if err == nil && len(report.Findings) > 0 {
		return store.Damaged("%s", report.Findings[0])
	}
	return err
}

// handleHello acts on another node's hello: this node may join that node's cluster, add that node, or update its
// roster.
func (n *Node) handleHello(other *hello) {
	if _, listed := other.Roster.named(n.config.Name); listed {
		n.listedByCluster = true
	}
	if n.disk.Cluster == "" && other.Cluster != "" && !n.disk.used && other.Roster.has(n.id) {
		n.disk.Cluster, n.disk.Admitted = other.Cluster, other.Roster.Index
		if !n.okOrHalt(n.disk.save(n.disk.folder)) {
			return
		}
		n.log.Info("joined a cluster")
	}
	if other.Cluster == "" && !other.Used {
		n.addNewNode(other.Name, other.ID)
	} else if other.Cluster != "" && other.Cluster == n.disk.Cluster {
		n.updateRoster(other.Roster)
	}
}

// updateRoster keeps a committed roster if it is the latest, and keeps a link to each other member of the latest
// roster.
func (n *Node) updateRoster(r roster) {
	if r.Index >= max(n.latest.Index, n.disk.Admitted) {
		n.latest = r
		if r.Index > 0 && !r.has(n.id) {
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
	n.updateView() // before a new link sends a hello, which is built from the view
	for _, m := range n.latest.Members {
		if m.ID != n.id && n.peers[m.Name] == nil {
			n.peers[m.Name] = n.startPeer(m)
		}
	}
}
