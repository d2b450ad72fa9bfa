package core

import (
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Cluster is the cluster that a broker leads. Its methods may wait for other nodes, but never for the loop.
type Cluster interface {
	store.Replicator
	Nodes() []Node
	Add(name, address string) error
	Remove(name string) error
	// Transfer starts to hand the leadership to another node. The broker closes when that happens.
	Transfer(name string) error
}

// Node is a member of a cluster, as the node that answers sees it.
type Node struct {
	Name    string   `opt:"name"`
	Address string   `opt:"address"`
	Role    NodeRole `opt:"role"`
	// Reachable says that the answering node has recently heard from this node.
	Reachable bool `opt:"reachable,always"`
	// Lag is how many committed log entries this node has not confirmed. Only the leader knows it.
	Lag *int64 `opt:"lag"`
	// Trouble is why this node is not reachable.
	Trouble string `opt:"trouble"`
}

// Votes reports whether the node counts towards a majority.
func (n Node) Votes() bool { return n.Role == Leader || n.Role == Follower }

// Quorum counts the nodes that vote, and those of them that are reachable.
type Quorum struct{ Voters, Reachable int64 }

// QuorumOf counts a cluster's nodes.
func QuorumOf(nodes []Node) (q Quorum) {
	for _, n := range nodes {
		if !n.Votes() {
			continue
		}
		q.Voters++
		if n.Reachable {
			q.Reachable++
		}
	}
	return q
}

// Spare returns how many more nodes may fail before the majority is lost. It is negative once the majority is lost.
func (q Quorum) Spare() int64 { return q.Reachable - (q.Voters/2 + 1) }

// NodeRole is a node's part in its cluster.
type NodeRole string

// The roles. Only a leader and followers vote.
const (
	Leader   NodeRole = "leader"
	Follower NodeRole = "follower"
	// Learner is a node that is catching up. It then becomes a follower.
	Learner NodeRole = "learner"
	// Expected is a node that has been added, but not started yet.
	Expected NodeRole = "expected"
)

// Nodes returns the members of the broker's cluster, sorted by name. It returns none if the broker is not in a cluster.
func (s *Session) Nodes() ([]Node, error) {
	if err := s.RequireMonitor(); err != nil || s.broker.config.Cluster == nil {
		return nil, err
	}
	return s.broker.config.Cluster.Nodes(), nil
}

// ChangeCluster lets an administrator act on the broker's cluster.
func (s *Session) ChangeCluster(change func(Cluster) error) error {
	if err := s.RequireAdmin(); err != nil {
		return err
	} else if s.broker.config.Cluster == nil {
		return fault.New(message.ErrConflict, "this broker is not in a cluster; 'coney serve --node NAME --cluster ADDR --peers LIST' makes it one")
	}
	return change(s.broker.config.Cluster)
}

// releaseFile unlocks the file, unless the lock belongs to a cluster's node.
func (b *Broker) releaseFile() error {
	if b.config.Lock != nil {
		return nil
	}
	return b.lock.Release()
}
