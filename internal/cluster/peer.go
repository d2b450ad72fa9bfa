package cluster

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
)

const (
	// Both ends of a link say something this often, and a node counts as reachable for a few of these.
	pingInterval = 250 * time.Millisecond
	heardFor     = 3 * pingInterval
	redialPause  = 100 * time.Millisecond
	linkBuffer   = 64 << 10
)

// peer is another member, and the two links that carry this node's messages to it.
type peer struct {
	member
	stop context.CancelFunc
	// Entries have a link of their own, so that heartbeats and votes do not wait behind them.
	control, entries outbox
	// reading watches the reads of the log for this peer.
	reading watch

	mu      sync.Mutex
	session context.Context //nolint:containedctx // It is the lifetime of the links, and nil without them.
	heard   time.Time
	failure error
	stalled time.Duration // for how long its disk has not moved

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
	ctx, stop := context.WithCancel(n.life)
	p := &peer{member: m, stop: stop, control: make(outbox, queueLength), entries: make(outbox, queueLength)}
	n.workers.Go(func() { n.keepLink(ctx, p) })
	return p
}

func (p *peer) reachable() bool { return p.trouble() == nil }

// canLead is false already while the peer's disk is on its way to being stuck, as when nodes share a disk.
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

func (p *peer) trouble() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.session == nil || time.Since(p.heard) >= heardFor {
		return cmp.Or(p.failure, errSilent)
	} else if p.stalled >= stuckAfter {
		return errStuck
	}
	return nil
}

func (p *peer) hear(session context.Context, stalled time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.session, p.heard, p.failure, p.stalled = session, time.Now(), nil, stalled
}

func (p *peer) fail(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.session, p.failure = nil, cause
}

// outbox holds the messages that wait for a link.
type outbox chan *pb.Message

// send never waits. Raft makes up for a message that is lost.
func (o outbox) send(m *pb.Message) {
	select {
	case o <- m:
	default:
	}
}

func (o outbox) clear() {
	for len(o) > 0 {
		<-o
	}
}

// keepLink logs a failure once it has lasted a moment, and again only when its kind changes.
func (n *Node) keepLink(ctx context.Context, p *peer) {
	reported, since := "", time.Now()
	for {
		l, answer, err := n.dial(ctx, p.member, n.hello(messages))
		if answer.Name != "" {
			n.post(func() { n.meet(answer) })
		}
		if err == nil {
			if reported != "" {
				n.log.Info("a node can be reached again", "node", p.Name)
			}
			err = n.runSession(ctx, p, l)
			reported, since = "", time.Now()
		}
		err = gist(err)
		if p.fail(err); ctx.Err() == nil && err.Error() != reported && time.Since(since) > time.Second {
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

// gist leaves out the ports, which differ each time.
func gist(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return errHungUp
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		return errSilent
	}
	return err
}
