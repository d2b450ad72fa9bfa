package cluster

import (
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

// health is what a node knows of its own disk.
type health struct {
	// stuck says that some work on the disk has not moved for stuckAfter.
	stuck bool
	// yielding says that this node is a stuck leader, and that another could take its place.
	yielding bool
}

// checkHealth runs at each tick. A stuck leader hands over without waiting for its broker to close. It
// stays if no other node could lead, since its clients then do best to wait.
func (n *Node) checkHealth() {
	var brokerStalled time.Duration
	if n.tenure != nil {
		brokerStalled = n.tenure.watch.sample(n.device)
	}
	stalled := max(brokerStalled, n.workersStalled())
	n.stalledTicks.Store(uint32(stalled / tick))
	wasStuck, successor := n.stuck, raft.None
	if n.stuck = stalled >= stuckAfter; n.stuck {
		successor = n.bestSuccessor()
	}
	if n.yielding = successor != raft.None; n.yielding {
		n.depose()
		if n.raft.BasicStatus().LeadTransferee == raft.None {
			n.raft.TransferLeader(successor)
		}
	}
	if brokerStalled >= stuckAfter && n.tenure.isDeposed() {
		n.tenure.sockets.closeAll() // the broker has no last words for its clients
	}
	if n.stuck && !wasStuck {
		n.advance() // first, since the warning may be written to the same disk
		n.log.Warn("the disk does not respond, so this node will not lead until it does", "file", n.Path())
	} else if wasStuck && !n.stuck {
		n.log.Info("the disk responds again", "file", n.Path())
	}
}

func (n *Node) workersStalled() time.Duration {
	longest := max(n.logWorker.watch.sample(n.device), n.fileWorker.watch.sample(n.device))
	for _, p := range n.peers {
		longest = max(longest, p.reading.sample(n.device))
	}
	return longest
}

// withholds keeps a stuck node from campaigning. A leader that yields sends no heartbeats, so that the
// others hold an election even if the transfer fails.
func (n *Node) withholds(m *pb.Message) bool {
	return n.stuck && m.GetType() == pb.MsgPreVote || n.yielding && m.GetType() == pb.MsgHeartbeat
}
