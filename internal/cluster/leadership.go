package cluster

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/coney/coney/internal/fault"
	"github.com/coney/coney/internal/store"
	"github.com/coney/coney/message"
)

// largestEntry is twice the largest message size that a broker can be configured with.
const largestEntry = 1 << 30

// closingTicks is how long a leader that hands over waits for its broker to close. The broker itself waits a second for
// consumers to settle their messages.
const closingTicks = int(2 * time.Second / tick)

// Leadership is the period in which this node leads and its broker has the file. It implements core.Cluster.
type Leadership struct {
	node *Node
	term uint64
	// serving ends when the broker should close. The broker can still commit until steppedDown is closed.
	serving     context.Context //nolint:containedctx // It is the leadership's own lifetime.
	stopServing context.CancelFunc
	steppedDown chan struct{}
	why         string // set before steppedDown is closed
	// answers has a buffer of one, since the broker's loop makes one request at a time.
	answers chan store.LogPosition
	stored  atomic.Uint64
	// changedMembers says that the running batch has requested a change of members, which a rollback would not undo.
	changedMembers atomic.Bool

	watch   stallWatch
	sockets socketList

	mu        sync.Mutex
	listeners map[string]*clientListener

	// These belong to the goroutine that drives Raft.
	reading   []byte
	successor uint64
	// closeBy is the tick at which the successor takes over, even if the broker has not closed.
	closeBy int
}

// startLeadership starts a broker, once this node leads and its file has all that earlier leaders have committed.
func (n *Node) startLeadership() {
	if n.leadership != nil || !n.leads() || n.leaveAt > 0 || n.logWorker.busy || n.fileWorker.busy {
		return
	}
	caughtUp := n.stored == n.disk.last() && n.stored.Term == n.status.GetTerm()
	if !caughtUp || n.raft.BasicStatus().LeadTransferee != raft.None {
		return
	}
	ls := &Leadership{node: n, term: n.committed.Term, steppedDown: make(chan struct{}), answers: make(chan store.LogPosition, 1), listeners: map[string]*clientListener{}}
	ls.serving, ls.stopServing = context.WithCancel(n.lifetime)
	n.leadership = ls
	n.updateView()
	n.workers.Go(func() {
		ls.Working() // until the broker's store is open
		err := n.config.Lead(ls.serving, ls)
		ls.stopServing()
		if !errors.Is(err, store.ErrNotLeader) && !n.okOrHalt(err) {
			return
		}
		ls.Working()
		identity, err := n.disk.file.Member()
		ls.Idle()
		if n.okOrHalt(err) {
			n.post(func() { n.endLeadership(identity.LogPosition) })
		}
	})
}

// endLeadership takes the file back from a broker that has closed.
func (n *Node) endLeadership(position store.LogPosition) {
	n.disk.applied, n.disk.stored, n.stored = position, position, position
	if n.leadership.successor != raft.None && n.leads() {
		n.raft.TransferLeader(n.leadership.successor)
	}
	n.leadership = nil
	n.updateView()
}

// handOver closes the broker cleanly, and then makes another node the leader.
func (n *Node) handOver(successor uint64) {
	if n.leadership != nil {
		n.leadership.successor, n.leadership.closeBy = successor, cmp.Or(n.leadership.closeBy, n.ticks+closingTicks)
		n.leadership.stopServing()
	} else if successor != raft.None {
		n.raft.TransferLeader(successor)
	}
}

// hurryHandOver stops waiting for a broker that is slow to close, since no client is served meanwhile.
func (n *Node) hurryHandOver() {
	if ls := n.leadership; ls != nil && ls.successor != raft.None && n.ticks >= ls.closeBy && n.leads() {
		n.stepDown()
		n.raft.TransferLeader(ls.successor)
		ls.successor = raft.None
	}
}

// handOverToBest hands over to the best successor, if this node leads.
func (n *Node) handOverToBest() { n.handOver(n.bestSuccessor()) }

// bestSuccessor returns the follower with a working disk that has the most of the log, or none.
func (n *Node) bestSuccessor() (best uint64) {
	var most uint64
	n.raft.WithProgress(func(id uint64, kind raft.ProgressType, progress tracker.Progress) {
		p := n.peerWithID(id)
		eligible := n.leads() && p != nil && p.canLead() && kind == raft.ProgressTypePeer
		if eligible && (best == raft.None || progress.Match > most) {
			best, most = id, progress.Match
		}
	})
	return best
}

// stepDown fails every request that waits for this node as the leader, and tells the broker to close.
func (n *Node) stepDown() {
	n.dropChanges()
	if ls := n.leadership; ls != nil && !ls.hasSteppedDown() {
		ls.why = n.whyNoLeader()
		close(ls.steppedDown)
		ls.stopServing()
		time.AfterFunc(closeTimeout, ls.sockets.closeAll) // in case the broker is stuck on its disk
	}
}

func (ls *Leadership) hasSteppedDown() bool {
	select {
	case <-ls.steppedDown:
		return true
	default:
		return false
	}
}

// ask runs begin on the goroutine that drives Raft, and waits for the answer. It returns false if the leader steps down
// first.
func (ls *Leadership) ask(begin func()) (position store.LogPosition, ok bool) {
	defer ls.watch.pause()()
	ls.node.post(func() {
		if !ls.hasSteppedDown() {
			begin()
		}
	})
	select {
	case position = <-ls.answers:
		return position, true
	case <-ls.steppedDown:
		return position, false
	}
}

// outcomeUnknown is the error of a leader that has stepped down, for a write that the next leader may still commit.
type outcomeUnknown struct{ why string }

func (d outcomeUnknown) Unwrap() []error {
	return []error{message.ErrOutcomeUnknown, store.ErrNotLeader}
}

func (d outcomeUnknown) Error() string {
	return "the write may or may not have been stored, since the node is no longer its cluster's leader: " + d.why
}

// Replicate implements [store.Replicator].
func (ls *Leadership) Replicate(writes []byte) (store.LogPosition, error) {
	if len(writes) > largestEntry {
		return store.LogPosition{}, fault.New(store.ErrNotLeader, "a transaction of %d bytes is more than a cluster can replicate", len(writes))
	}
	position, ok := ls.ask(func() {
		if ls.node.raft.Propose(writes) != nil { // Propose copies writes
			ls.node.stepDown()
		}
	})
	if !ok {
		return position, outcomeUnknown{ls.why}
	}
	ls.changedMembers.Store(false)
	return position, nil
}

// committed answers Replicate. During a leadership, only Replicate proposes normal entries with data.
func (ls *Leadership) committed(e *pb.Entry) {
	if ls != nil && !ls.hasSteppedDown() && e.GetTerm() == ls.term && len(e.Data) > 0 {
		ls.answers <- positionOf(e)
	}
}

// Stored implements [store.Replicator].
func (ls *Leadership) Stored(position store.LogPosition) { ls.stored.Store(position.Index) }

// Working implements [store.Replicator].
func (ls *Leadership) Working() { ls.watch.begin(ls.node.device) }

// Idle implements [store.Replicator].
func (ls *Leadership) Idle() { ls.watch.end() }

// reads numbers the calls of Confirm, so that each answer can be matched with its request.
var reads atomic.Uint64

// Confirm implements [store.Replicator].
func (ls *Leadership) Confirm() error {
	_, ok := ls.ask(func() {
		ls.reading = binary.AppendUvarint(nil, reads.Add(1))
		ls.node.raft.ReadIndex(ls.reading)
	})
	changedMembers := ls.changedMembers.Swap(false)
	if ok {
		return nil
	}
	if changedMembers {
		return outcomeUnknown{ls.why}
	}
	return fault.New(store.ErrNotLeader, "the node is no longer its cluster's leader: %s", ls.why)
}

func (ls *Leadership) confirmed(read []byte) {
	if ls != nil && !ls.hasSteppedDown() && slices.Equal(read, ls.reading) {
		ls.reading = nil
		ls.answers <- store.LogPosition{}
	}
}
