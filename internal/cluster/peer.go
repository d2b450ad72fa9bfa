package cluster

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/coney/coney/internal/portable"
)

const (
	// Both ends of a link send a ping at each pingInterval. A node counts as reachable for reachableFor after its last
	// ping.
	pingInterval = 250 * time.Millisecond
	reachableFor = 3 * pingInterval
	redialPause  = 100 * time.Millisecond
	linkBuffer   = 64 << 10
)

// peer is another member, and the two links that carry this node's messages to it.
type peer struct {
	member
	stop context.CancelFunc
	// Entries have a link of their own, so that heartbeats and votes do not wait behind them.
	control, entries sendQueue
	// reading notices if a read of the log for this peer stalls.
	reading stallWatch

	mu      sync.Mutex
	links   context.Context //nolint:containedctx // It is the lifetime of the links, and nil without them.
	heard   time.Time
	failure error
	stalled time.Duration // how long the peer's disk has made no progress

	// These belong to the goroutine that drives Raft.
	copying    bool
	copiedFrom uint64 // the log's base when the last copy began
	copyPause  time.Duration
}

func (n *Node) addressOf(m member) string { return cmp.Or(n.config.Peers[m.Name], m.Address) }

func (n *Node) peerWithID(id uint64) *peer {
	m, _ := n.latest.withID(id)
	return n.peers[m.Name]
}

func (n *Node) startPeer(m member) *peer {
	m.Address = n.addressOf(m)
	ctx, stop := context.WithCancel(n.lifetime)
	p := &peer{member: m, stop: stop, control: make(sendQueue, queueLength), entries: make(sendQueue, queueLength)}
	n.workers.Go(func() { n.keepLink(ctx, p) })
	return p
}

func (p *peer) reachable() bool { return p.whyUnreachable() == nil }

// canLead reports whether the peer could take over. A disk that is halfway to stuck rules the peer out, since nodes
// that share a disk get stuck at almost the same time.
func (p *peer) canLead() bool {
	p.mu.Lock()
	stalled := p.stalled
	p.mu.Unlock()
	return p.reachable() && stalled < stuckAfter/2
}

var (
	errSilent = errors.New("it does not answer")
	errHungUp = errors.New("it has hung up")
	errStuck  = errors.New("its disk does not respond")
)

func (p *peer) whyUnreachable() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.links == nil || time.Since(p.heard) >= reachableFor {
		return cmp.Or(p.failure, errSilent)
	} else if p.stalled >= stuckAfter {
		return errStuck
	}
	return nil
}

func (p *peer) hear(links context.Context, stalled time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.links, p.heard, p.failure, p.stalled = links, time.Now(), nil, stalled
}

func (p *peer) fail(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.links, p.failure = nil, cause
}

// sendQueue holds the messages that wait for a link.
type sendQueue chan *pb.Message

// send drops the message if the queue is full. Raft recovers from lost messages.
func (o sendQueue) send(m *pb.Message) {
	select {
	case o <- m:
	default:
	}
}

func (o sendQueue) clear() {
	for len(o) > 0 {
		<-o
	}
}

// keepLink dials a peer again and again, until ctx ends. It logs a failure once that has lasted a second, and again
// only when the cause changes.
func (n *Node) keepLink(ctx context.Context, p *peer) {
	reported, since := "", time.Now()
	for {
		l, answer, err := n.dial(ctx, p.member, n.hello(messages))
		if answer.Name != "" {
			n.post(func() { n.handleHello(answer) })
		}
		if err == nil {
			if reported != "" {
				n.log.Info("a node can be reached again", "node", p.Name)
			}
			err = n.runLinks(ctx, p, l)
			reported, since = "", time.Now()
		}
		err = rootCause(err)
		p.fail(err)
		if ctx.Err() == nil && err.Error() != reported && time.Since(since) > time.Second {
			n.log.Warn("a node cannot be reached", "node", p.Name, "address", p.Address, "cause", err)
			reported = err.Error()
		}
		if !sleep(ctx, redialPause) {
			return
		}
		p.control.clear()
		p.entries.clear()
	}
}

// rootCause returns the innermost error, or a plainer one in its place. That leaves out port numbers, which differ on
// each attempt.
func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	if errors.Is(err, io.EOF) || portable.IsHangUp(err) {
		return errHungUp
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return errSilent
	}
	return err
}
