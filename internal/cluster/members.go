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

// MostNodes bounds a cluster. Each node beyond five costs more than it protects.
const MostNodes = 9

var (
	namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,62}$`)
	hostPattern = regexp.MustCompile(`^[A-Za-z0-9._:%-]{1,253}$`)
)

// CheckName refuses what cannot name a node.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fault.Invalid("%.80q is not a node's name, which is up to 63 letters, digits and . _ @ -", name)
	}
	return nil
}

// CheckAddress refuses what cannot be dialled. It looks up no name.
func CheckAddress(address string) error {
	host, port, _ := net.SplitHostPort(address) // both are empty if it fails
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || !hostPattern.MatchString(host) || net.ParseIP(host).IsUnspecified() {
		return fault.Invalid("%.80q is not the host:port at which other nodes reach a node", address)
	}
	return nil
}

// change is a wish for other members. The leader takes one at a time.
type change struct {
	// edit returns the members that should replace the current ones, or nil if those will do. They
	// differ in at most one node.
	edit     func(current roster) ([]member, error)
	done     chan error
	proposed bool
}

func (n *Node) wish(edit func(roster) ([]member, error)) <-chan error {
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
		n.finishChange(doubt{n.trouble()})
	}
}

// proposeChange waits for an entry of the leader's own term. Only then is its roster the latest.
func (n *Node) proposeChange() {
	for len(n.changes) > 0 && !n.changes[0].proposed && n.leads() && n.committed.Term == n.raft.BasicStatus().GetTerm() {
		members, err := n.changes[0].edit(n.disk.Roster)
		if err == nil && members != nil {
			c := difference(n.disk.Roster, roster{Members: members})
			if c.Context, err = json.Marshal(members); err == nil {
				err = n.raft.ProposeConfChange(c)
			}
			if n.changes[0].proposed = err == nil; err == nil {
				return
			}
		}
		n.finishChange(err)
	}
}

// difference returns what a new roster means to Raft, which ignores a change with no node.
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

// saveChange has the next write of the log save a committed change, unless one is being saved.
func (n *Node) saveChange(e *pb.Entry) {
	if n.writing.change != nil || n.gathered.change != nil {
		return
	}
	c := &committedChange{&pb.ConfChange{}, roster{Index: e.GetIndex()}}
	if n.must(proto.Unmarshal(e.Data, c.ConfChange)) && n.must(json.Unmarshal(c.Context, &c.roster.Members)) {
		n.gathered.change = c
	}
}

// applyChange runs once the change is saved.
func (n *Node) applyChange(c *committedChange) {
	n.raft.ApplyConfChange(c.ConfChange)
	n.logChange(n.disk.Roster, c.roster)
	n.disk.Roster = c.roster
	if n.learn(c.roster); len(n.changes) > 0 && n.changes[0].proposed {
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

// enlist takes in a new node that answers at a member's address. One that the member was before has
// lost its disk, and goes first.
func (n *Node) enlist(name string, id uint64) {
	if !n.leads() || len(n.changes) > 0 {
		return // it is met again soon
	}
	n.wish(func(current roster) ([]member, error) {
		m, listed := current.named(name)
		if !listed || m.ID == id || m.ID == n.id {
			return nil, nil
		} else if m.ID != 0 {
			id = 0
		}
		return current.with(member{Name: name, Address: m.Address, ID: id}), nil
	})
}

// promote gives a vote to a learner that has caught up, or is as near as a busy leader allows.
func (n *Node) promote() {
	const near = 8
	if !n.leads() || len(n.changes) > 0 {
		return
	}
	n.raft.WithProgress(func(id uint64, kind raft.ProgressType, progress tracker.Progress) {
		p := n.peerWithID(id)
		if kind != raft.ProgressTypeLearner || progress.State != tracker.StateReplicate || progress.Match+near < n.committed.Index || p == nil || !p.reachable() {
			return
		}
		n.wish(func(current roster) ([]member, error) {
			m, listed := current.withID(id)
			if !listed || m.Voter {
				return nil, nil
			}
			m.Voter = true
			return current.with(m), nil
		})
	})
}

// change waits for an operator's wish.
func (t *Tenure) change(edit func(roster) ([]member, error)) error {
	var done <-chan error
	if t.node.do(func() error {
		if !t.isDeposed() {
			done = t.node.wish(edit)
		}
		return nil
	}) != nil || done == nil {
		return t.Confirm()
	}
	t.inDoubt.Store(true)
	defer t.watch.pause()()
	return <-done
}

// Add implements core.Cluster.
func (t *Tenure) Add(name, address string) error {
	if err := cmp.Or(CheckName(name), CheckAddress(address)); err != nil {
		return err
	}
	n := t.node
	return t.change(func(current roster) ([]member, error) {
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
		case len(current.Members) >= MostNodes:
			return nil, fault.New(message.ErrLimit, "a cluster has at most %d nodes", MostNodes)
		}
		return current.with(member{Name: name, Address: address}), nil
	})
}

func errNoNode(name string) error {
	return fault.New(message.ErrNotFound, "the cluster has no node named %.80q", name)
}

// Remove implements core.Cluster. A leader stays, since it could leave before the rest knew that it may.
func (t *Tenure) Remove(name string) error {
	n := t.node
	return t.change(func(current roster) ([]member, error) {
		rest := roster{Members: current.without(name)}
		switch voters, silent := n.count(rest); {
		case len(rest.Members) == len(current.Members):
			return nil, errNoNode(name)
		case voters == 0:
			return nil, fault.New(message.ErrConflict, "node %s is the last one; stop it, and see 'coney cluster detach --help'", name)
		case name == n.config.Name:
			return nil, fault.New(message.ErrConflict, "node %s is the leader; transfer the leadership first", name)
		case 2*len(silent) >= voters:
			return nil, fault.New(message.ErrConflict, "without node %s the cluster would have no majority, since %s", name, unreached(silent))
		}
		return rest.Members, nil
	})
}

// Transfer implements core.Cluster.
func (t *Tenure) Transfer(name string) error {
	n := t.node
	return n.do(func() error {
		m, listed := n.disk.Roster.named(name)
		switch {
		case !listed:
			return errNoNode(name)
		case m.ID == n.id || t.isDeposed(): // which the batch's end reports
			return nil
		case !m.Voter || n.raft.Status().Progress[m.ID].State == tracker.StateSnapshot:
			return fault.New(message.ErrConflict, "node %s has not caught up yet", name)
		case !n.reaches(m):
			return fault.New(message.ErrConflict, "node %s cannot be reached: %v", name, n.peers[name].trouble())
		}
		n.handOver(m.ID)
		return nil
	})
}

// Nodes implements core.Cluster.
func (t *Tenure) Nodes() (all []core.Node) {
	n := t.node
	_ = n.do(func() error { // a node that has stopped answers no one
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
				node.Trouble = fmt.Sprint(p.trouble())
			}
			all = append(all, node)
		}
		return nil
	})
	slices.SortFunc(all, func(a, b core.Node) int { return cmp.Compare(a.Name, b.Name) })
	return all
}
