package cluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
	"google.golang.org/protobuf/proto"

	"github.com/coney/coney/internal/core"
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/message"
)

// MaxNodes limits the size of a cluster. Beyond five nodes, the extra cost outweighs the extra safety.
const MaxNodes = 9

var (
	namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,62}$`)
	hostPattern = regexp.MustCompile(`^[A-Za-z0-9._:%-]{1,253}$`)
)

// CheckName returns an error unless name is valid for a node.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fault.Invalid("%.80q is not a node's name, which is up to 63 letters, digits and . _ @ -", name)
	}
	return nil
}

// CheckAddress returns an error unless address is a host and a port that could be dialled. It does no DNS lookup.
func CheckAddress(address string) error {
	host, port, _ := net.SplitHostPort(address) // both are empty if it fails
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || !hostPattern.MatchString(host) || net.ParseIP(host).IsUnspecified() {
		return fault.Invalid("%.80q is not the host:port at which other nodes reach a node", address)
	}
	return nil
}

// change is a request to change the members. The leader proposes one change at a time.
type change struct {
	// edit returns the new members, or nil if nothing needs to change. They differ from the current members in at most
	// one node.
	edit     func(current roster) ([]member, error)
	done     chan error
	proposed bool
}

func (n *Node) requestChange(edit func(roster) ([]member, error)) <-chan error {
	c := &change{edit: edit, done: make(chan error, 1)}
	n.changes = append(n.changes, c)
	return c.done
}

func (n *Node) finishChange(err error) {
	n.changes[0].done <- err
	n.changes = n.changes[1:]
}

func (n *Node) dropChanges() {
	for len(n.changes) > 0 {
		n.finishChange(outcomeUnknown{n.whyNoLeader()})
	}
}

// proposeChange proposes the first requested change. It waits until an entry of the leader's own term is committed,
// since only then is the leader's roster known to be the latest.
func (n *Node) proposeChange() {
	for len(n.changes) > 0 && !n.changes[0].proposed && n.leads() && n.committed.Term == n.raft.BasicStatus().GetTerm() {
		members, err := n.changes[0].edit(n.disk.Roster)
		if err == nil && members != nil {
			c := difference(n.disk.Roster, roster{Members: members})
			c.Context, err = json.Marshal(members)
			if err == nil {
				err = n.raft.ProposeConfChange(c)
			}
			if err == nil {
				n.changes[0].proposed = true
				return
			}
		}
		n.finishChange(err)
	}
}

// difference returns the Raft change that leads from one roster to the next. If Raft's members stay the same, the
// change names no node, and Raft ignores it.
func difference(before, after roster) *pb.ConfChange {
	for _, m := range before.Members {
		if m.ID != 0 && !after.has(m.ID) {
			return &pb.ConfChange{Type: pb.ConfChangeRemoveNode.Enum(), NodeId: new(m.ID)}
		}
	}
	for _, m := range after.Members {
		if old, known := before.withID(m.ID); m.ID != 0 && !known {
			return &pb.ConfChange{Type: pb.ConfChangeAddLearnerNode.Enum(), NodeId: new(m.ID)}
		} else if m.Voter && !old.Voter {
			return &pb.ConfChange{Type: pb.ConfChangeAddNode.Enum(), NodeId: new(m.ID)}
		}
	}
	return &pb.ConfChange{Type: pb.ConfChangeUpdateNode.Enum()}
}

// committedChange is an entry that changes the members.
type committedChange struct {
	*pb.ConfChange
	roster roster
}

// saveChange adds a committed change to the next write of the log, unless another change is being saved.
func (n *Node) saveChange(e *pb.Entry) {
	if n.writing.change != nil || n.gathered.change != nil {
		return
	}
	c := &committedChange{&pb.ConfChange{}, roster{Index: e.GetIndex()}}
	if n.okOrHalt(proto.Unmarshal(e.Data, c.ConfChange)) && n.okOrHalt(json.Unmarshal(c.Context, &c.roster.Members)) {
		n.gathered.change = c
	}
}

// applyChange runs once the change is saved.
func (n *Node) applyChange(c *committedChange) {
	n.raft.ApplyConfChange(c.ConfChange)
	n.logChange(n.disk.Roster, c.roster)
	n.disk.Roster = c.roster
	n.updateRoster(c.roster)
	if len(n.changes) > 0 && n.changes[0].proposed {
		n.finishChange(nil)
	}
	n.deliverCommitted()
}

func (m member) role() core.NodeRole {
	if m.ID == 0 {
		return core.Expected
	} else if !m.Voter {
		return core.Learner
	}
	return core.Follower
}

func (n *Node) logChange(before, after roster) {
	for _, m := range before.Members {
		if _, stays := after.named(m.Name); !stays {
			n.log.Info("a node has been removed", "node", m.Name)
		}
	}
	for _, m := range after.Members {
		if old, _ := before.named(m.Name); old != m {
			n.log.Info("a node has a new role", "node", m.Name, "role", m.role())
		}
	}
}

// addNewNode makes a learner of a new node that answers at a member's address. If that member already has another id,
// it has lost its disk. The old id is then removed first, and a later call adds the new id.
func (n *Node) addNewNode(name string, id uint64) {
	if !n.leads() || len(n.changes) > 0 {
		return // the new node's next hello calls this again
	}
	n.requestChange(func(current roster) ([]member, error) {
		m, listed := current.named(name)
		if !listed || m.ID == id || m.ID == n.id {
			return nil, nil
		} else if m.ID != 0 {
			id = 0
		}
		return current.with(member{Name: name, Address: m.Address, ID: id}), nil
	})
}

// promote makes a voter of a learner that is within a few entries of the leader. Under load, it may never get closer.
func (n *Node) promote() {
	const near = 8
	if !n.leads() || len(n.changes) > 0 {
		return
	}
	n.raft.WithProgress(func(id uint64, kind raft.ProgressType, progress tracker.Progress) {
		p := n.peerWithID(id)
		caughtUp := progress.State == tracker.StateReplicate && progress.Match+near >= n.committed.Index
		if kind != raft.ProgressTypeLearner || !caughtUp || p == nil || !p.reachable() {
			return
		}
		n.requestChange(func(current roster) ([]member, error) {
			m, listed := current.withID(id)
			if !listed || m.Voter {
				return nil, nil
			}
			m.Voter = true
			return current.with(m), nil
		})
	})
}

// changeMembers requests a change for an operator's command, and waits for the outcome.
func (ls *Leadership) changeMembers(edit func(roster) ([]member, error)) error {
	var done <-chan error
	err := ls.node.do(func() error {
		if !ls.hasSteppedDown() {
			done = ls.node.requestChange(edit)
		}
		return nil
	})
	if err != nil || done == nil {
		return ls.Confirm()
	}
	ls.changedMembers.Store(true)
	defer ls.watch.pause()()
	return <-done
}

// Add implements core.Cluster.
func (ls *Leadership) Add(name, address string) error {
	if err := cmp.Or(CheckName(name), CheckAddress(address)); err != nil {
		return err
	}
	n := ls.node
	return ls.changeMembers(func(current roster) ([]member, error) {
		same, exists := current.named(name)
		other, taken := current.find(func(m member) bool { return n.addressOf(m) == address })
		switch given := n.config.Peers[name]; {
		case exists && n.addressOf(same) == address:
			return nil, nil
		case exists:
			return nil, fault.New(message.ErrConflict, "node %s is at %s; to move it, change the other nodes' --peers", name, n.addressOf(same))
		case taken:
			return nil, fault.New(message.ErrConflict, "%s is the address of node %s", address, other.Name)
		case given != "" && given != address:
			return nil, fault.New(message.ErrConflict, "the --peers of node %s has %s at %s; change that, or use another name", n.config.Name, name, given)
		case len(current.Members) >= MaxNodes:
			return nil, fault.New(message.ErrLimit, "a cluster has at most %d nodes", MaxNodes)
		}
		return current.with(member{Name: name, Address: address}), nil
	})
}

func errNoNode(name string) error {
	return fault.New(message.ErrNotFound, "the cluster has no node named %.80q", name)
}

// Remove implements core.Cluster. It refuses to remove the leader, which could exit before the others knew of its
// removal.
func (ls *Leadership) Remove(name string) error {
	n := ls.node
	return ls.changeMembers(func(current roster) ([]member, error) {
		rest := roster{Members: current.without(name)}
		switch voters, silent := n.countVoters(rest); {
		case len(rest.Members) == len(current.Members):
			return nil, errNoNode(name)
		case voters == 0:
			return nil, fault.New(message.ErrConflict, "node %s is the last one; stop it, and see 'coney cluster detach --help'", name)
		case name == n.config.Name:
			return nil, fault.New(message.ErrConflict, "node %s is the leader; transfer the leadership first", name)
		case 2*len(silent) >= voters:
			return nil, fault.New(message.ErrConflict, "without node %s the cluster would have no majority, since %s", name, describeUnreachable(silent))
		}
		return rest.Members, nil
	})
}

// Transfer implements core.Cluster.
func (ls *Leadership) Transfer(name string) error {
	n := ls.node
	return n.do(func() error {
		m, listed := n.disk.Roster.named(name)
		switch {
		case !listed:
			return errNoNode(name)
		case m.ID == n.id || ls.hasSteppedDown(): // if the leader has stepped down, the end of the batch reports that
			return nil
		case !m.Voter || n.raft.Status().Progress[m.ID].State == tracker.StateSnapshot:
			return fault.New(message.ErrConflict, "node %s has not caught up yet", name)
		case !n.reaches(m):
			return fault.New(message.ErrConflict, "node %s cannot be reached: %v", name, n.peers[name].whyUnreachable())
		}
		n.handOver(m.ID)
		return nil
	})
}

// Nodes implements core.Cluster.
func (ls *Leadership) Nodes() (all []core.Node) {
	n := ls.node
	_ = n.do(func() error { // if the node has stopped, no client gets the result
		progress := n.raft.Status().Progress
		for _, m := range n.disk.Roster.Members {
			node := core.Node{Name: m.Name, Address: n.addressOf(m), Role: m.role(), Reachable: n.reaches(m)}
			if m.ID == n.id {
				node.Role = core.Leader
			}
			if p, known := progress[m.ID]; known {
				node.Lag = new(int64(n.committed.Index - min(p.Match, n.committed.Index)))
			}
			if p := n.peers[m.Name]; p != nil && !node.Reachable {
				node.Trouble = fmt.Sprint(p.whyUnreachable())
			}
			all = append(all, node)
		}
		return nil
	})
	slices.SortFunc(all, func(a, b core.Node) int { return cmp.Compare(a.Name, b.Name) })
	return all
}
