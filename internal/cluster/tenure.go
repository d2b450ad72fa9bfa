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

// largestEntry is twice the largest message that a broker can be set to take.
const largestEntry = 1 << 30

// closingTicks is how long a leader that hands over waits for its broker, which gives consumers a second to settle.
const closingTicks = int(2 * time.Second / tick)

// Tenure is the time for which a leader's broker has the file. It implements core.Cluster.
type Tenure struct {
	node *Node
	term uint64
	// serving ends when the broker should close. It can still commit until deposed is closed.
	serving context.Context //nolint:containedctx // It is the tenure's own lifetime.
	retire  context.CancelFunc
	deposed chan struct{}
	why     string // set before deposed is closed
	// answers has room for one, since the broker's loop asks one thing at a time.
	answers chan store.LogPosition
	stored  atomic.Uint64
	// inDoubt says that the batch has changed the members, which its rollback would not undo.
	inDoubt atomic.Bool

	watch   watch
	sockets socketList

	mu     sync.Mutex
	inlets map[string]*inlet

	// These belong to the goroutine that drives Raft.
	reading   []byte
	successor uint64
	// closeBy is the tick at which the successor takes over, even if the broker has not closed.
	closeBy int
}

// takeOffice starts a broker, once the file has all that earlier leaders have committed.
func (n *Node) takeOffice() {
	if n.tenure != nil || !n.leads() || n.leaveAt > 0 || n.logWorker.busy || n.fileWorker.busy {
		return
	}
	caughtUp := n.stored == n.disk.last() && n.stored.Term == n.status.GetTerm()
	if !caughtUp || n.raft.BasicStatus().LeadTransferee != raft.None {
		return
	}
	t := &Tenure{node: n, term: n.committed.Term, deposed: make(chan struct{}), answers: make(chan store.LogPosition, 1), inlets: map[string]*inlet{}}
	t.serving, t.retire = context.WithCancel(n.life)
	n.tenure = t
	n.publish()
	n.workers.Go(func() {
		t.Working() // until the broker's store is open
		err := n.config.Lead(t.serving, t)
		if t.retire(); !errors.Is(err, store.ErrNotLeader) && !n.must(err) {
			return
		}
		t.Working()
		owner, err := n.disk.file.Member()
		if t.Idle(); n.must(err) {
			n.post(func() { n.leaveOffice(owner.LogPosition) })
		}
	})
}

// leaveOffice takes the file back from a broker that has closed.
func (n *Node) leaveOffice(mark store.LogPosition) {
	n.disk.applied, n.disk.stored, n.stored = mark, mark, mark
	if n.tenure.successor != raft.None && n.leads() {
		n.raft.TransferLeader(n.tenure.successor)
	}
	n.tenure = nil
	n.publish()
}

// handOver closes the broker in good order, and then makes another node the leader.
func (n *Node) handOver(successor uint64) {
	if n.tenure != nil {
		n.tenure.successor, n.tenure.closeBy = successor, cmp.Or(n.tenure.closeBy, n.ticks+closingTicks)
		n.tenure.retire()
	} else if successor != raft.None {
		n.raft.TransferLeader(successor)
	}
}

// hurryHandOver stops waiting for a broker that is slow to close, since it serves no one meanwhile.
func (n *Node) hurryHandOver() {
	if t := n.tenure; t != nil && t.successor != raft.None && n.ticks >= t.closeBy && n.leads() {
		n.depose()
		n.raft.TransferLeader(t.successor)
		t.successor = raft.None
	}
}

// stepAside hands over to the best successor, if this node leads.
func (n *Node) stepAside() { n.handOver(n.bestSuccessor()) }

// bestSuccessor returns the follower with a working disk that has the most of the log, or none.
func (n *Node) bestSuccessor() (best uint64) {
	var most uint64
	n.raft.WithProgress(func(id uint64, kind raft.ProgressType, progress tracker.Progress) {
		p := n.peerWithID(id)
		if n.leads() && p != nil && p.canLead() && kind == raft.ProgressTypePeer && (best == raft.None || progress.Match > most) {
			best, most = id, progress.Match
		}
	})
	return best
}

// depose fails all that waits for this node as the leader.
func (n *Node) depose() {
	n.dropChanges()
	if t := n.tenure; t != nil && !t.isDeposed() {
		t.why = n.trouble()
		close(t.deposed)
		t.retire()
		time.AfterFunc(lastWords, t.sockets.closeAll) // in case the broker waits for its disk
	}
}

func (t *Tenure) isDeposed() bool {
	select {
	case <-t.deposed:
		return true
	default:
		return false
	}
}

// ask has Raft begin something, and waits for its answer.
func (t *Tenure) ask(begin func()) (mark store.LogPosition, ok bool) {
	defer t.watch.pause()()
	t.node.post(func() {
		if !t.isDeposed() {
			begin()
		}
	})
	select {
	case mark = <-t.answers:
		return mark, true
	case <-t.deposed:
		return mark, false
	}
}

// doubt is a deposed leader's error for what the next one may yet commit.
type doubt struct{ why string }

func (d doubt) Unwrap() []error { return []error{message.ErrOutcomeUnknown, store.ErrNotLeader} }

func (d doubt) Error() string {
	return "the write may or may not have been stored, since the node is no longer its cluster's leader: " + d.why
}

// Replicate implements [store.Replicator].
func (t *Tenure) Replicate(writes []byte) (store.LogPosition, error) {
	if len(writes) > largestEntry {
		return store.LogPosition{}, fault.New(store.ErrNotLeader, "a transaction of %d bytes is more than a cluster can replicate", len(writes))
	}
	mark, ok := t.ask(func() {
		if t.node.raft.Propose(writes) != nil { // it copies them
			t.node.depose()
		}
	})
	if !ok {
		return mark, doubt{t.why}
	}
	t.inDoubt.Store(false)
	return mark, nil
}

// committed answers Replicate. Within a tenure, only that proposes entries with data.
func (t *Tenure) committed(e *pb.Entry) {
	if t != nil && !t.isDeposed() && e.GetTerm() == t.term && len(e.Data) > 0 {
		t.answers <- markOf(e)
	}
}

// Stored implements [store.Replicator].
func (t *Tenure) Stored(mark store.LogPosition) { t.stored.Store(mark.Index) }

// Working implements [store.Replicator].
func (t *Tenure) Working() { t.watch.begin(t.node.device) }

// Idle implements [store.Replicator].
func (t *Tenure) Idle() { t.watch.end() }

// reads tells each confirmation from all others.
var reads atomic.Uint64

// Confirm implements [store.Replicator].
func (t *Tenure) Confirm() error {
	_, ok := t.ask(func() {
		t.reading = binary.AppendUvarint(nil, reads.Add(1))
		t.node.raft.ReadIndex(t.reading)
	})
	if inDoubt := t.inDoubt.Swap(false); ok {
		return nil
	} else if inDoubt {
		return doubt{t.why}
	}
	return fault.New(store.ErrNotLeader, "the node is no longer its cluster's leader: %s", t.why)
}

func (t *Tenure) confirmed(read []byte) {
	if t != nil && !t.isDeposed() && slices.Equal(read, t.reading) {
		t.reading = nil
		t.answers <- store.LogPosition{}
	}
}
