package cluster

import (
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

// health is what a node knows of its own disk.
type health struct {
	// stuck says that some work on the disk has made no progress for stuckAfter.
	stuck bool
	// yielding says that this node is a stuck leader, and that another node could lead instead.
	yielding bool
}

// checkHealth runs at each tick. A stuck leader transfers the leadership without waiting for its broker to close. It
// stays the leader if no other node could lead, since waiting is then best for its clients.
func (n *Node) checkHealth() {
	var brokerStalled time.Duration
	if n.leadership != nil {
		brokerStalled = n.leadership.watch.sample(n.device)
	}
	stalled := max(brokerStalled, n.workersStalled())
	n.stalledTicks.Store(uint32(stalled / tick))
	wasStuck, successor := n.stuck, raft.None
	n.stuck = stalled >= stuckAfter
	if n.stuck {
		successor = n.bestSuccessor()
	}
	n.yielding = successor != raft.None
	if n.yielding {
		n.stepDown()
		if n.raft.BasicStatus().LeadTransferee == raft.None {
			n.raft.TransferLeader(successor)
		}
	}
	if brokerStalled >= stuckAfter && n.leadership.hasSteppedDown() {
		n.leadership.sockets.closeAll() // the stuck broker cannot send its clients a reason
	}
	if n.stuck && !wasStuck {
		n.advance() // send Raft's messages first, since the warning may block on the same disk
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

// suppresses reports whether a message must not be sent. A stuck node does not campaign. A leader that yields sends no
// heartbeats, so that the others hold an election even if the transfer fails.
func (n *Node) suppresses(m *pb.Message) bool {
	return n.stuck && m.GetType() == pb.MsgPreVote || n.yielding && m.GetType() == pb.MsgHeartbeat
}
