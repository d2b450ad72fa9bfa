package core

import (
	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// Cluster is what a broker leads. Its methods may wait for other nodes, but never for the loop.
type Cluster interface {
	store.Replicator
	Nodes() []Node
	Add(name, address string) error
	Remove(name string) error
	// Transfer begins to hand the leadership over, which closes the broker.
	Transfer(name string) error
}

// Node is a member of a cluster, as the node that answers sees it.
type Node struct {
	Name    string   `opt:"name"`
	Address string   `opt:"address"`
	Role    NodeRole `opt:"role"`
	// Reachable says that the answering node has lately heard from it.
	Reachable bool `opt:"reachable,always"`
	// Lag is how many committed entries of the log it is not known to have. Only a leader knows.
	Lag *int64 `opt:"lag"`
	// Trouble is why it is not reachable.
	Trouble string `opt:"trouble"`
}

// NodeRole is a node's part in its cluster.
type NodeRole string

// The roles. Only a leader and followers vote.
const (
	Leader   NodeRole = "leader"
	Follower NodeRole = "follower"
	// Learner is catching up, and becomes a follower when it has.
	Learner NodeRole = "learner"
	// Expected has been added, and has not been started yet.
	Expected NodeRole = "expected"
)

// Nodes returns the members of the broker's cluster by name, or none if it stands alone.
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

// releaseFile gives the file up, unless its node holds it.
func (b *Broker) releaseFile() error {
	if b.config.Lock != nil {
		return nil
	}
	return b.lock.Release()
}
